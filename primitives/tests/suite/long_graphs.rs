//! No pass recurses over the depth of a graph, or follows each of its paths.

use primula::prelude::*;

use crate::support::*;

/// Takes a chain through every stage, on a small stack.
fn chain(steps: usize, stack: usize) {
    let stages = move || {
        let graph = trace([Type::f64([])], |[x]| (0..steps).fold(x, |y, _| y + 1e-7 * sin(y))).unwrap();
        let gradient = graph.value_and_grad(&[0]).unwrap().simplify();
        let tape = gradient.compile().unwrap();
        assert!(gradient.to_string().lines().count() > steps && tape.to_string().lines().count() > steps);
        assert_eq!(graph.jacobian_sparsity(&[0]).unwrap().column_indices(), [0]);
        assert_eq!(graph.vmap(2, &[Some(0)]).unwrap().op_count(), 3 * steps);
        tape.run(&[&Tensor::scalar(1.0)]).unwrap()
    };
    let outputs = std::thread::Builder::new().stack_size(stack).spawn(stages).unwrap().join().unwrap();
    let (value, slope) =
        (0..steps).fold((1.0_f64, 1.0), |(y, slope), _| (y + 1e-7 * y.sin(), slope * (1.0 + 1e-7 * y.cos())));
    assert_close(&outputs, &[value, slope].map(Tensor::scalar));
}

#[test]
fn a_long_chain_needs_little_stack() {
    chain(10_000, 256 << 10);
}

#[test]
#[ignore = "slow unless optimised: cargo test --release -p primula long_graphs -- --ignored"]
fn so_does_a_chain_of_a_million_steps() {
    chain(1_000_000, 2 << 20);
}

#[test]
fn heavy_sharing_stays_linear() {
    let graph = trace([Type::f64([])], |[x]| (0..1000).fold(x, |y, _| y * y + y)).unwrap();
    let curvature = graph.hessian(&[0]).unwrap().simplify();
    assert!(curvature.op_count() < 30 * 1000, "{}", curvature.op_count());
    assert_eq!(run_reals(&curvature, &[&Tensor::scalar(0.0)]), [[2000.0]]);
}

#[test]
fn a_long_scalar_program_keeps_its_strong_zeros() {
    let chain = |x: Var| (0..6000).fold(x.sqrt(), |y, _| (0.5 * x * y).sin() + 0.1);
    let slope = |x: Var| grad(x, |x| select(x.gt(0), chain(x), 3 * x));
    let once = trace([Type::f64([])], |[x]| slope(x)).unwrap();
    let looped = trace([Type::f64([])], |[x]| scan(x, 0..5, |x, _| (x - slope(x), ())).0).unwrap();
    let (tape, outside, inside) = (once.compile().unwrap(), Tensor::scalar(-1.0), Tensor::scalar(1.0));
    assert_eq!(tape.run(&[&outside]).unwrap(), [3.0.into()]);
    let [got, expected] = [tape.run(&[&inside]), once.interpret(&[&inside])]
        .map(|results| results.unwrap()[0].as_slice::<f64>().unwrap()[0]);
    approx::assert_relative_eq!(got, expected, max_relative = 1e-12);
    assert_eq!(looped.compile().unwrap().run(&[&outside]).unwrap(), [(-16.0).into()]);
}
