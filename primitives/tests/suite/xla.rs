//! Runs graphs on the plugin that `PRIMULA_PJRT_PLUGIN` names. With this feature, `support::run` does so for every other suite too.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use primula::prelude::*;
use primula::xla::{Client, ClientOptions};
use primula::{ErrorKind, Source, Split, stablehlo};

use crate::support::{assert_close, assert_fails, graph_at, reals, run, tabulate, wave};

static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::new().unwrap());

fn client_of(devices: usize) -> Client {
    Client::with_options(&ClientOptions::new().devices(devices)).unwrap()
}

pub fn run_if_exported(graph: &Graph, inputs: &[&Tensor]) -> Option<(Source, Vec<Tensor>)> {
    match CLIENT.compile(inputs, |inputs| graph.call(inputs)) {
        Err(error) if matches!(error.kind(), ErrorKind::OpaqueKernel | ErrorKind::NoDerivative) => None,
        compiled => Some(compiled.and_then(|code| Ok((code.source().clone(), code.run(inputs)?))).unwrap()),
    }
}

fn on_xla(graph: &Graph, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    CLIENT.compile(inputs, |inputs| graph.call(inputs))?.run(inputs)
}

/// Every bit agrees with the reference interpreter, except in a NaN.
#[track_caller]
fn assert_exact(graph: &Graph, inputs: &[&Tensor]) {
    for (index, (got, want)) in
        on_xla(graph, inputs).unwrap().iter().zip(graph.interpret(inputs).unwrap()).enumerate()
    {
        let digits = |tensor: &Tensor| match tensor.dtype().kind() {
            Kind::Real => format!("{:?}", reals(tensor)),
            _ => format!("{:?}", tensor.convert(DType::I64).unwrap().as_slice::<i64>()),
        };
        assert_eq!(digits(got), digits(&want), "output {index} of {graph}");
    }
}

/// Each number against each.
fn pairs(numbers: &Tensor) -> [Tensor; 2] {
    let size = numbers.shape().size();
    [[size, 1], [1, size]].map(|shape| numbers.reshape(shape).unwrap())
}

#[test]
fn integers_keep_their_conventions() {
    let numbers = Tensor::from([
        0,
        1,
        -1,
        7,
        -7,
        31,
        32,
        33,
        64,
        65,
        i32::MIN.into(),
        i32::MAX.into(),
        i64::MIN,
        i64::MAX,
        0x1234_5678_9abc_def1,
    ]);
    for dtype in [DType::I32, DType::I64, DType::U32] {
        let [a, b] = &pairs(&numbers.convert(dtype).unwrap());
        let graph = graph_at([a, b], |[a, b]| {
            vec![
                a / b,
                a % b,
                shl(a, b),
                shr(a, b),
                mul_hi(a, b),
                a * b,
                clz(a),
                a.abs(),
                -a,
                a.minimum(b),
                a / 0,
            ]
        });
        assert_exact(&graph, &[a, b]);
    }
}

#[test]
fn floats_keep_their_conventions() {
    let sizes = [0.0, 0.5, 1.0, 2.5, 49.0, 2147483648.0, 4294967296.0, 9.3e18, 1e30, f64::INFINITY, f64::NAN];
    for dtype in [DType::F32, DType::F64] {
        let [a, b] = &pairs(
            &Tensor::from_iter(sizes.into_iter().flat_map(|size| [size, -size])).convert(dtype).unwrap(),
        );
        let graph = graph_at([a, b], |[a, b]| {
            let conversions = [DType::Bool, DType::I32, DType::I64, DType::U32].map(|dtype| a.convert(dtype));
            let narrowed = (a + 0.1).convert(DType::F32).convert(dtype);
            (
                conversions,
                [
                    narrowed,
                    a.maximum(b),
                    a.minimum(b),
                    (a / 49).floor(),
                    a % b,
                    (a + 1e20) - 1e20,
                    a * 1e30 * 1e-30,
                    a + 0.0,
                ],
            )
        });
        assert_exact(&graph, &[a, b]);
    }
    let long = tabulate(&Type::f32([3, 1000]), |at| if at == 1500 { f64::NAN } else { at as f64 }.into());
    assert_exact(
        &graph_at([&long], |[x]| (x.reduce_max([1]), x.reduce_min([1]), x.argmax(1), x.argsort(1))),
        &[&long],
    );
}

#[test]
fn a_large_product_has_strong_zeros() {
    let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let sprinkled = |ty: &Type, period: usize| {
        tabulate(ty, |at| {
            if at % period == 1 { special[at / period % 3] } else { (at % 5) as f64 - 2.0 }.into()
        })
    };
    let sparse =
        |ty: &Type| tabulate(ty, |at| if at * at % 7 == 1 { (at % 3) as f64 - 1.0 } else { 0.0 }.into());
    let (a, b, seed) = (
        sprinkled(&Type::f32([30, 20]), 37),
        sprinkled(&Type::f32([20, 40]), 53),
        sparse(&Type::f32([30, 40])),
    );
    let product = graph_at([&a, &b], |[a, b]| a.matmul(b));
    run(&product.vjp(&[0, 1]).unwrap(), &[&a, &b, &seed]);
    let (x, w, seed) = (
        sprinkled(&Type::f64([2, 4, 8, 8]), 97),
        sprinkled(&Type::f64([4, 2, 3, 3]), 31),
        sparse(&Type::f64([2, 4, 3, 6])),
    );
    let layer = graph_at([&x, &w], |[x, w]| conv(x, w, [2, 1], [(0, 0); 2], [1, 1], 2));
    run(&layer.vjp(&[0, 1]).unwrap(), &[&x, &w, &seed]);
    let (l, b) = (
        Tensor::from([[f64::INFINITY, 0.0, 0.0], [f64::NAN, 2.0, 0.0], [1.0, 1.0, 4.0]]),
        Tensor::from([0.0, 2.0, 5.0]),
    );
    assert_exact(&graph_at([&l, &b], |[l, b]| triangular_solve(l, b, true, false)), &[&l, &b]);
}

#[test]
fn a_large_complex_product_keeps_an_infinity_beside_a_strong_zero() {
    let infinite = Complex::new(f64::INFINITY, 0.0);
    let a = tabulate(&Type::c64([30, 20]), |at| if at == 0 || at == 20 { infinite } else { 1.0.into() });
    let seed = tabulate(&Type::c64([30, 40]), |at| if at < 40 { 0.0.into() } else { Complex::new(1.0, 1.0) });
    let b = Tensor::zeros(Type::c64([20, 40])).unwrap();
    let pullback = graph_at([&a, &b], |[a, b]| a.matmul(b)).vjp(&[1]).unwrap();
    let slope = on_xla(&pullback, &[&a, &b, &seed]).unwrap().pop().unwrap();
    let slope = slope.as_slice::<Complex<f64>>().unwrap();
    assert_eq!(slope[..40], [Complex::new(f64::INFINITY, f64::INFINITY); 40]);
    assert_eq!(slope[40..], [Complex::new(29.0, 29.0); 760]);
}

#[test]
fn the_gradient_of_a_large_table_that_a_loop_indexes_does_not_drift() {
    let (table, terms) = (Tensor::from(vec![1.0_f32; 20_000]), Tensor::from(vec![0.1_f32; 100_003]));
    let graph = graph_at([&table, &terms], |[table, xs]| {
        scan(table.at(1), xs, |sum, x| (sum + table.take(x.convert(DType::I32), 0) * x, ())).0
    });
    let slope = reals(&on_xla(&graph.grad(&[0]).unwrap(), &[&table, &terms]).unwrap()[0]);
    assert!((slope[0] / 10_000.3 - 1.0).abs() < 1e-6, "{}", slope[0]);
    assert_eq!(slope[1..3], [1.0, 0.0]);
}

#[test]
fn long_sums_do_not_drift() {
    let (weight, terms) = (Tensor::from([1.0_f32, 2.0]), Tensor::from(vec![0.1_f32; 1 << 20]));
    let total = graph_at([&weight, &terms], |[w, xs]| scan(0.0, xs, |sum, x| (sum + (w * x).sum(), ())).0);
    let lookups = graph_at([&weight, &terms], |[w, xs]| (w.take(xs.convert(DType::I32), 0) * xs).sum());
    for graph in [total, lookups] {
        let slope = reals(&on_xla(&graph.grad(&[0]).unwrap(), &[&weight, &terms]).unwrap()[0])[0];
        assert!((slope / 104_857.6 - 1.0).abs() < 1e-5, "{slope}");
    }
}

#[test]
fn what_fails_on_a_tape_fails_here() {
    type Program = fn(Var, Var) -> Var;
    let programs: [(Program, &str); 9] = [
        (|x, n| x.take(n, 0), "index 7 is out of range for axis 0, of extent 2"),
        (|x, n| index_add(x, -n, 1.0, 1), "index -7 is out of range for axis 1"),
        (|x, n| cond(n.gt(0), || x.take(n, 0), || x.at(0)), "index 7 is"),
        (|x, n| for_range(0, n, 0.0, |i, sum| sum + x.take(i, 0).sum()), "index 2 is"),
        (
            |x, n| scan(0.0, stack([n.minimum(0), n, n + 1], 0), |sum, i| (sum + x.take(i, 0).sum(), ())).0,
            "index 7 is",
        ),
        // The clamped index would give a loop that never ends.
        (|x, n| while_loop(x.take(n, 0).sum(), |y| y.ne(0), |y| y * 2), "index 7 is"),
        (
            |x, _| bounded_while_loop(3, x, |x| x.sum().lt(1e9), |x| x * 2),
            "still holds at the bound of 3 steps",
        ),
        (|x, _| cholesky(stack([x.t().matmul(x), x], 0)), "not positive definite"),
        (|x, _| triangular_solve(x - 1, x, true, false), "singular"),
    ];
    let inputs = [&Tensor::from([[1.0, 2.0], [3.0, 4.0]]), &Tensor::scalar(7)];
    for (program, cause) in programs {
        let graph = graph_at(inputs, |[x, n]| program(x, n));
        let (got, want) =
            (on_xla(&graph, &inputs).unwrap_err(), graph.compile().unwrap().run(&inputs).unwrap_err());
        assert!(got.to_string().contains(cause), "{got}");
        assert_eq!((got.kind(), got.location()), (want.kind(), want.location()), "{got}");
    }
    let untaken = graph_at(inputs, |[x, n]| cond(n.lt(2), || x.take(n, 0), || x.at(0)));
    assert_exact(&untaken, &inputs);
}

/// The real cube root, or with `is_broken`, an operation that does not exist.
#[primitive(residuals = output(0))]
fn cube_root<T: RealScalar>(x: In<T>, y: Out<T>, #[param] is_broken: bool) {
    shape!(x);
    jvp!(|dx| dx / (3 * output * output));
    check!(x = 0.5..2.0, is_broken = [false]);
    stablehlo!(
        stablehlo::op(if is_broken { "stablehlo.root" } else { "stablehlo.cbrt" }, &[x], "", [x.ty()])?[0]
    );
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x.cbrt());
}

#[test]
fn an_authors_kernel_runs_by_its_form() {
    let x = Tensor::from([-8.0, 27.0]);
    let loss = |is_broken| graph_at([&x], |[x]| cube_root(x, is_broken).sum()).value_and_grad(&[0]).unwrap();
    assert_close(&on_xla(&loss(false), &[&x]).unwrap(), &[1.0.into(), [1.0 / 12.0, 1.0 / 27.0].into()]);
    assert_fails(on_xla(&loss(true), &[&x]), &["XLA refuses the module", "stablehlo.root"]);
}

#[test]
fn any_name_stays_text() -> Result<()> {
    let names = ["a\"} }\n// \\", "%0 ünï\0", "{}"];
    let inputs = BTreeMap::from(names.map(|name| (name, Tensor::scalar(name.len() as f64))));
    assert_eq!(CLIENT.compile(&inputs, |inputs| inputs)?.run(&inputs)?, inputs);
    Ok(())
}

#[test]
fn every_type_and_shape_crosses_to_the_devices_and_back() -> Result<()> {
    let client = client_of(2);
    for &dtype in DType::ALL {
        for shape in [&[4, 2, 6][..], &[2, 0], &[0, 4], &[2]] {
            let tensor = wave(&Type::new(dtype, shape));
            assert_eq!(client.upload(&tensor)?.tensor()?, tensor);
            for axis in 0..shape.len() {
                assert_eq!(client.upload_split(&tensor, axis)?.tensor()?, tensor);
            }
        }
        let tensor = wave(&Type::new(dtype, [3, 20]));
        let constants = CLIENT
            .compile::<Type, _, _, _>((), |()| (Var::lift(&tensor), Var::lift(&tensor).at(0)))?
            .run::<Tensor>(())?;
        assert_eq!(constants, (tensor.clone(), Eager::from(&tensor).at(0).tensor()?));
    }
    Ok(())
}

#[test]
fn any_split_gives_the_results_of_the_tape() -> Result<()> {
    let function = |(x, w, rows): (Var, Var, Var)| {
        let (loss, slope) =
            value_and_grad(w, |w| x.matmul(w).softmax(1).cumsum(0).take(rows, 0).sort(0).powi(2).mean());
        (loss, w - slope)
    };
    let inputs = (wave(&Type::f64([32, 16])), wave(&Type::f64([16, 24])), Tensor::from([3, 31, 0, 3]));
    let (client, expected) = (client_of(4), compile(&inputs, function)?.run(&inputs)?);
    let splits = [
        Split::new(),
        Split::new().input("", 0),
        Split::new().input("1", 1).output("1", 1),
        Split::new().input("0", 1).output("1", 0),
    ];
    for split in &splits {
        let code = client.compile_split(&inputs, split, function)?;
        assert_close(&code.run(&inputs)?.leaves(), &expected.leaves());
        assert_fails(
            code.run((&inputs.0, &inputs.1, Tensor::from([0, 1, 2, 32]))),
            &["index 32 is out of range"],
        );
    }
    Ok(())
}

#[test]
fn an_input_that_does_not_fit_is_named() -> Result<()> {
    let (client, x) = (client_of(2), Tensor::from([1.0, 2.0]));
    let code = client.compile_split((&x, &x), &Split::new().input("1", 0), |(a, b)| a * b)?;
    let (whole, halves) = (client.upload(&x)?, client.upload_split(&x, 0)?);
    assert_eq!(code.run((&whole, &halves))?.tensor()?, [1.0, 4.0].into());
    assert_fails(
        code.run((&whole, &whole)),
        &["input `1` was compiled as split along axis 0, but the array is not split"],
    );
    assert_fails(code.run((client_of(2).upload(&x)?, &halves)), &["input `0` is an array of another client"]);
    assert_fails(code.run((&x, Tensor::scalar(1))), &["input `1` was compiled for f64[2], but is i32[]"]);
    assert_fails(
        client.upload_split(Tensor::from([1, 2, 3]), 0),
        &["3 of its axis 0 do not divide among 2 devices"],
    );
    assert_fails(client.compile(&x, |x| broadcast_in_dim(x, [1 << 44, 2], [1]))?.run(&x), &["memory"]);
    assert_fails(Client::with_options(&ClientOptions::new().devices(0)), &["at least one device"]);
    Ok(())
}

#[test]
fn an_unfit_plugin_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let library = |name: &str, source: &str| {
        let (path, built) = (folder.path().join(format!("{name}.rs")), folder.path().join(name));
        std::fs::write(&path, source).unwrap();
        assert!(
            Command::new("rustc")
                .args(["--crate-type=cdylib", "-o"])
                .args([&built, &path])
                .status()
                .unwrap()
                .success()
        );
        built
    };
    let with_table = |size: usize, minor: u64| {
        format!(
            "#[no_mangle] pub extern \"C\" fn GetPjrtApi() -> &'static [u64; 200] {{ &const {{ let mut t = [0; 200]; t[0] = {size}; t[4] = {minor} << 32; t }} }}"
        )
    };
    let plugins = [
        (folder.path().join("missing"), "No such file"),
        (library("other", ""), "no function `GetPjrtApi`"),
        (folder.path().join("other.rs"), "cannot be loaded"),
        (library("old", &with_table(1600, 12)), "version 0.12 of the API"),
        (library("hollow", &with_table(1600, 81)), "lacks function"),
    ];
    for (path, cause) in plugins {
        let error = Client::with_options(&ClientOptions::new().plugin(&path)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Xla);
        assert_fails(Err::<(), _>(error), &[path.to_str().unwrap(), cause]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_freed_in_any_order() -> Result<()> {
    let resident = || {
        std::fs::read_to_string("/proc/self/statm")
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            << 12
    };
    let (x, before) = (Tensor::from(vec![1.0_f32; 16 << 20]), resident());
    for round in 0..24 {
        let client = Client::new()?;
        let code = client.compile((&x, Tensor::scalar(0)), |(x, at)| x + x.take(at, 0))?;
        let (input, at) = client.upload((&x, Tensor::scalar(0)))?;
        let output = code.run((&input, at))?;
        assert!(code.run((&input, client.upload(Tensor::scalar(-1))?)).is_err());
        let mut owners: [Box<dyn Send>; 3] = [Box::new(client), Box::new(code), Box::new(input)];
        owners.rotate_left(round % 3);
        let kept = (round % 2 == 0).then_some(output);
        drop(owners);
        assert!(kept.is_none_or(|output| output.tensor().unwrap().as_slice::<f32>().unwrap()[5] == 2.0));
    }
    // Keeping any one array of each round would take 1.5 GiB.
    assert!(resident() < before + (1 << 30));
    Ok(())
}
