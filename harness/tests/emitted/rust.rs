//! Emitted Rust, as its caller sees it.

use std::process::Command;

use primula::Interface;
use primula::prelude::*;
use primula_examples::targets::rustc;

/// What a program prints, whose `main` has these statements.
fn output_of(items: &str, statements: &str) -> String {
    let folder = rustc(&format!("{items}\nfn main() {{ {statements} }}"), &[]).unwrap();
    String::from_utf8(Command::new(folder.path().join("out")).output().unwrap().stdout).unwrap()
}

#[test]
fn what_is_used_once_is_inlined_and_the_rest_is_named() -> Result<()> {
    let graph = trace([Type::f64([]), Type::f64([])], |[x, y]| {
        let radius = sqrt(x * x + y * y);
        (x - 2 * y) / radius + radius
    })?;
    let source = graph.to_rust(Interface::new("f").inputs(["x", "y"]))?;
    let lines = Vec::from_iter(source.lines().skip(2));
    let expected = [
        "pub fn f(x: f64, y: f64) -> f64 {",
        "    let v0 = (x * x + y * y).sqrt();",
        "    (x - 2.0 * y) / v0 + v0",
        "}",
    ];
    assert_eq!(lines, expected);
    Ok(())
}

#[test]
fn a_long_chain_is_cut_into_short_lines() -> Result<()> {
    let graph = trace([Type::u32([])], |[x]| (0..5000).fold(x, |x, step| (x ^ step) * 3))?;
    let source = graph.to_rust("chain")?;
    assert!(source.lines().all(|line| line.len() < 240), "{source}");
    let expected = (0..5000).fold(7_u32, |x, step| (x ^ step).wrapping_mul(3));
    assert_eq!(output_of(&source, r#"print!("{}", chain(7));"#), expected.to_string());
    Ok(())
}

#[test]
fn buffers_are_written_in_place_and_a_bad_index_is_an_error() -> Result<()> {
    let graph = trace([Type::i32([6]), Type::u32([5]), Type::i32([1])], |[keys, counts, at]| {
        let (counts, ranks) = scan(counts, keys, |counts, key| {
            let before = load(counts, key);
            (store(counts, key, before + 1), before)
        });
        (ranks, counts, take(counts, at, 0))
    })?;
    let names = Interface::new("rank").inputs(["keys", "counts", "at"]).outputs(["ranks", "counts", "one"]);
    let caller = r#"
        let (mut counts, mut ranks) = ([0, 0, 0, 0, 10], [9; 6]);
        let one = rank(&[4, 1, 4, 7, 1, 4], &mut counts, &[1], &mut ranks);
        print!("{one:?} {counts:?} {ranks:?} {:?}", rank(&[0; 6], &mut [0; 5], &[5], &mut [0; 6]));"#;
    let output = output_of(&graph.to_rust(names.buffer("ranks").fallible(true))?, caller);
    assert!(output.starts_with("Ok([2]) [0, 2, 0, 0, 13] [10, 0, 11, 0, 1, 12] Err(\"take("), "{output}");
    assert!(output.contains("an index is out of range for axis 0, of extent 5"), "{output}");
    Ok(())
}

#[test]
fn no_name_of_the_callers_meets_one_of_ours() -> Result<()> {
    let table = Tensor::from(vec![1, 2, 3, 4, 5, 6]);
    let graph = trace([(); 6].map(|()| Type::i32([])), |[a, b, c, d, e, _]| {
        let ramp = cumsum(a * table + b, 0);
        for_range(0, c, d, |at, total| total * e + load(ramp, at) * load(ramp, at))
    })?;
    let plain = graph.to_rust("f")?;
    let mut ours = Vec::from_iter(plain.split(|c: char| !c.is_alphanumeric() && c != '_'));
    ours.retain(|word| word.starts_with(char::is_alphabetic) && graph.to_rust(*word).is_ok());
    ours.sort_unstable();
    ours.dedup();
    let (mut items, mut calls) = (String::new(), String::new());
    for (number, names) in ours.windows(6).enumerate() {
        items +=
            &graph.to_rust(Interface::new(format!("g{number}")).inputs(names.to_vec()).outputs(["out"]))?;
        calls += &format!("print!(\"{{}} \", g{number}(1, 1, 2, 1, 3, 0));");
    }
    // (1·3 + 2²)·3 + 5²
    assert_eq!(output_of(&items, &calls), "46 ".repeat(ours.len() - 5));
    Ok(())
}

#[test]
fn arithmetic_needs_no_standard_library() -> Result<()> {
    let loss = trace([Type::f32([4, 9]), Type::f32([9]), Type::i64([3])], |[w, x, n]| {
        let hidden = relu(matmul(w, x));
        sum(abs(hidden - 1) / maximum(hidden, 0.5)) * reduce_max(x, [0]) * sum(clz(n) / n)
    })?;
    let library = |graph: &Graph| {
        let source =
            format!("//! A crate.\n#![no_std]\n#![deny(missing_docs, unsafe_code)]\n{}", graph.to_rust("f")?);
        rustc(&source, &["--crate-type=lib", "--emit=metadata"])
    };
    library(&loss.value_and_grad(&[0, 1])?).unwrap();
    assert!(library(&trace([Type::f32([])], |[x]| exp(x))?).is_err());
    Ok(())
}

#[test]
fn the_gradient_of_a_lookup_takes_no_pass_over_the_table_in_each_step() -> Result<()> {
    let graph = trace([Type::f64([500]), Type::i32([5])], |[table, keys]| {
        let step =
            |total, key| (total + load(table, key) * load(table, key + 1) + take(table, key & 7, 0), ());
        scan(0.0, keys, step).0
    })?;
    let source = graph.grad(&[0])?.to_rust("slopes")?;
    assert!(!source.lines().any(|line| line.starts_with("        for ") && line.contains("500")), "{source}");
    let caller =
        r#"print!("{:?}", &slopes(&std::array::from_fn(|at| at as f64), &[1, 2, 499, -9, 12])[..4]);"#;
    assert_eq!(output_of(&source, caller), "[0.0, 3.0, 5.0, 3.0]");
    Ok(())
}

#[test]
fn arrays_of_one_shape_share_a_loop_and_need_no_memory() -> Result<()> {
    let graph = trace([Type::f32([5, 7])], |[x]| sum(gelu(x) * tanh(x * x)))?.grad(&[0])?;
    let source = graph.to_rust("slopes")?;
    assert_eq!([source.matches("for ").count(), source.matches("let mut ").count()], [1, 1], "{source}");
    Ok(())
}

#[test]
fn arrays_of_different_lengths_share_memory() -> Result<()> {
    let graph = trace([Type::i32([40])], |[x]| {
        (0..30).fold(x, |x, step| cumsum(slice(x, [1], [40 - step], [1]), 0) & 255)
    })?;
    let source = graph.to_rust("shrink")?;
    assert!(source.matches("let mut t").count() <= 3, "{source}");
    let expected = graph.interpret(&[&vec![3; 40].into()])?.remove(0);
    assert_eq!(
        output_of(&source, r#"print!("{:?}", shrink(&[3; 40]));"#),
        format!("{:?}", expected.as_slice::<i32>()?)
    );
    Ok(())
}

#[test]
fn an_update_needs_a_copy_only_if_it_reads_other_positions() -> Result<()> {
    type Update = fn(Var) -> Var;
    let updates: [(Update, _, _); 2] =
        [(|x| 2 * x + 1, 0, "[3, 5, 7, 9, 11]"), (|x| x + 10 * reverse(x, [0]), 1, "[51, 42, 33, 24, 15]")];
    for (update, copies, expected) in updates {
        let source =
            trace([Type::i32([5])], |[x]| update(x))?.to_rust(Interface::new("step").outputs(["x0"]))?;
        assert_eq!(source.matches("let mut t").count(), copies, "{source}");
        assert_eq!(
            output_of(&source, r#"let mut x = [1, 2, 3, 4, 5]; step(&mut x); print!("{x:?}");"#),
            expected
        );
    }
    Ok(())
}

#[test]
fn a_store_that_bounds_make_dead_is_left_out() -> Result<()> {
    let graph = trace([Type::f32([7]), Type::u32([]), Type::f32([])], |[x, i, v]| {
        cumsum(x, 0).at(3) + select(i.lt(0), sum(store(x, i, v)), v)
    })?;
    assert_eq!(output_of(&graph.to_rust("f")?, r#"print!("{}", f(&[1.0; 7], 2, 10.0));"#), "14");
    Ok(())
}

#[test]
fn a_loop_reports_its_bound() -> Result<()> {
    let halved = trace([Type::f32([])], |[x]| bounded_while_loop(2, x, |x| x.gt(1), |x| x / 2))?;
    for (graph, result) in [(halved.grad(&[0])?, 0.25), (halved, 1.0)] {
        crate::support::assert_fails(
            graph.to_rust("f"),
            "may reach its bound of 2 steps; make the interface `fallible`",
        );
        assert_eq!(
            output_of(
                &graph.to_rust(Interface::new("f").fallible(true))?,
                r#"print!("{:?}", [f(4.0), f(5.0)]);"#
            ),
            format!(
                r#"[Ok({result:?}), Err("bounded_while_loop: the condition still holds at the bound of 2 steps")]"#
            )
        );
    }
    Ok(())
}

#[test]
fn a_gradient_that_is_summed_over_steps_does_not_drift() -> Result<()> {
    let graph = trace([Type::f32([]), Type::f32([])], |[w, x]| {
        scan(0.0, 0..100_000, |total, _| (total + w * x, ())).0
    })?;
    let source = graph.grad(&[0])?.to_rust("slope")?;
    let slope: f64 = output_of(&source, r#"print!("{}", slope(1.0, 0.1));"#).parse().unwrap();
    // A plain sum gives 9998.56.
    approx::assert_relative_eq!(slope, 1e4, max_relative = 1e-6);
    Ok(())
}
