//! A `for_range` with literal bounds is a scan.

use primula::prelude::*;

use crate::support::*;

#[test]
fn it_counts_as_a_while_loop_does() {
    for (start, end) in [(0, 5), (-3, 2), (4, 4), (7, 3), (i32::MAX - 2, i32::MAX)] {
        let step = |i: Var, total: Var| total * 3 + i % 1000;
        let graph =
            trace([], |[]| (for_range(start, end, 0, step), while_range(start, end, 0, step))).unwrap();
        let results = run(&graph, &[]);
        assert_eq!(results[0], results[1]);
    }
    let unsigned = trace([], |[]| for_range(1, Tensor::scalar(4_u32), 0, |i, total| total + i)).unwrap();
    assert_eq!(run(&unsigned, &[]), [Tensor::scalar(6_u32)]);
}

#[test]
fn its_gradient_can_be_emitted_and_its_errors_name_it() -> Result<()> {
    let x = wave(&Type::f64([4]));
    let slopes =
        |end: i32| graph_at([&x], |[x]| grad(x, |x| for_range(1, end, 1.0, |i, y| y * x.take(i, 0))));
    assert!(
        slopes(4)
            .to_rust(primula::Interface::new("slopes").fallible(true))?
            .to_string()
            .contains("fn slopes")
    );
    assert_fails(slopes(5).compile()?.run(&[&x]), &["step 3 of a for_range", "index 4 is out of range"]);
    Ok(())
}

#[test]
fn the_memory_of_a_nest_follows_the_sum_of_its_lengths() {
    let x = wave(&Type::f64([100]));
    let derivatives = |loss: &dyn Fn(Var) -> Var| {
        graph_at([&x], |[x]| (grad(x, loss), grad(x, |x| grad(x, loss).sin().sum())))
    };
    let step = |y: Var| y + 1e-4 * y.sin();
    let nest = derivatives(&|x| for_range(0, 50, x, |_, y| for_range(0, 60, y, |_, y| step(y))).sum());
    let flat = derivatives(&|x| for_range(0, 3000, x, |_, y| step(y)).sum());
    assert!(peak_memory(&nest) * 10 < peak_memory(&flat));
    let [got, want] = [nest, flat].map(|graph| graph.compile().unwrap().run(&[&x]).unwrap());
    assert_close(&got, &want);
}

#[test]
fn long_loops_in_a_row_or_in_a_branch_do_not_all_keep_their_residuals() -> Result<()> {
    let long = |x: Var| for_range(0, 1000, x, |_, y| y + 1e-4 * y.sin());
    let slopes = trace([Type::f64([1000])], |[x]| grad(x, |x| (0..50).fold(x, |x, _| long(x)).sum()))?;
    assert!(peak_memory(&slopes) < 32 << 20);
    let rare = |x: Var| cond(x.gt(0), || for_range(0, 100_000_000, x, |_, y| y.sin()), || x);
    let listing = trace([Type::f64([])], |[x]| grad(x, rare))?.to_string();
    assert!(listing.contains("checkpoint[recomputed]"), "{listing}");
    Ok(())
}
