//! `vmap`, Jacobians, and derivatives inside a trace.

use primula::prelude::*;

use crate::catalog;
use crate::support::*;

#[test]
fn inputs_are_mapped_along_any_axis_or_shared() {
    let (rows, w) = (Tensor::new([2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap(), vector(&[1.0, 10.0]));
    let one = graph_at([&w, &w], |[x, w]| (sum(x * w), w));
    assert_eq!(
        run_reals(&one.vmap(3, &[Some(1), None]).unwrap(), &[&rows, &w]),
        [vec![41.0, 52.0, 63.0], [1.0, 10.0].repeat(3)]
    );
    assert_eq!(one.vmap(0, &[Some(0), None]).unwrap().output_types(), [Type::f64([0]), Type::f64([0, 2])]);

    let outer = graph_at([&rows, &w], |[rows, w]| {
        vmap(w, 0, |k| vmap((rows, k), [Some(1), None], |(x, k)| k * sum(x)))
    });
    assert_eq!(run_reals(&outer, &[&rows, &w]), [[5.0, 7.0, 9.0, 50.0, 70.0, 90.0]]);
}

#[test]
fn every_standard_op_batches_without_a_loop() {
    for sample in catalog::samples() {
        let graph = [DType::F64, DType::I32, DType::U32]
            .into_iter()
            .find_map(|dtype| sample.graph(dtype).ok())
            .unwrap();
        let count = graph.input_types().len();
        for bits in 0..1 << count {
            let axes = Vec::from_iter((0..count).map(|input| (bits >> input & 1 == 1).then_some(0)));
            let tape = graph.vmap(7, &axes).unwrap().compile().unwrap();
            assert!(!tape.to_string().contains("scan["), "{tape}");
        }
    }
}

/// The running product along a vector, with no batching rule.
#[primitive(residuals = input(0) | output(0))]
fn cumprod<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!({
        ensure!(x.rank() == 1, "it takes a vector");
        x.clone()
    });
    vjp!(|ct| reverse(cumsum(reverse(ct * output, [0]), 0), [0]) / x);
    check!(x = 0.5..2.0);
    let mut product = T::one();
    for (y, &x) in y.iter_mut().zip(x) {
        product *= x;
        *y = product;
    }
}

/// Both its inputs.
#[primitive]
fn both<T: RealScalar>(x: In<T>, w: In<T>, first: Out<T>, second: Out<T>) {
    shape!((x.clone(), w.clone()));
    transpose!((x, w), |a, b| (a, b));
    batch!(|[of_x, of_w]| ((x, w), (of_x, of_w)));
    first.copy_from_slice(&x);
    second.copy_from_slice(&w);
}

/// The identity, whose gradient is cut to a tenth.
#[primitive]
fn damped(x: Var, _other: Var) -> Var {
    vjp!(|ct| (0.1 * ct, sum(ct)));
    check!(skip);
    x
}

#[test]
fn a_downstream_op_batches_by_its_rule_or_by_a_loop() {
    let x = Tensor::new([2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let graph = graph_at([&x], |[x]| sum(vmap(x, 1, |x| cumprod(both(x, x).0))));
    assert_eq!(
        run_reals(&graph.value_and_grad(&[0]).unwrap(), &[&x]),
        [vec![38.0], vec![5.0, 6.0, 7.0, 1.0, 2.0, 3.0]]
    );
    assert_eq!(graph.to_string().matches("scan[3]").count(), 1, "{graph}");
}

#[test]
fn a_batched_composite_keeps_its_own_rule() {
    let (x, k) = (Tensor::new([2, 2], vec![1.0; 4]).unwrap(), Tensor::scalar(0.0));
    let graph = graph_at([&x, &k], |[x, k]| sum(vmap(x, 0, |row| vmap(row, 0, |x| damped(x, k)))));
    assert_eq!(run_reals(&graph.grad(&[0, 1]).unwrap(), &[&x, &k]), [vec![0.1; 4], vec![4.0]]);

    let (_, linear) = graph_at([&k, &k], |[x, k]| damped(x, k)).linearize(&[0]).unwrap();
    let adjoint = linear.vmap(2, &[Some(0)]).unwrap().linear_transpose(&[0]).unwrap();
    assert_eq!(run_reals(&adjoint, &[&vector(&[10.0, 20.0])]), [[1.0, 2.0]]);
}

#[test]
fn jacobians_have_a_block_for_each_output_and_input() {
    let (x, k) = (vector(&[1.0, 2.0, 3.0]), Tensor::scalar(2.0));
    let graph = graph_at([&x, &k], |[x, k]| (k * slice(x, [1], [3], [1]), sum(x * x)));
    for jacobian in [graph.jacfwd(&[1, 0]).unwrap(), graph.jacrev(&[1, 0]).unwrap()] {
        assert_eq!(
            jacobian.output_types(),
            [Type::f64([2]), Type::f64([2, 3]), Type::f64([]), Type::f64([3])]
        );
        let blocks = [vec![2.0, 3.0], vec![0.0, 2.0, 0.0, 0.0, 0.0, 2.0], vec![0.0], vec![2.0, 4.0, 6.0]];
        assert_eq!(run_reals(&jacobian, &[&x, &k]), blocks);
    }
}

#[test]
fn a_hessian_agrees_with_its_products() {
    let (x, k) = (vector(&[1.0, 2.0]), Tensor::scalar(3.0));
    let graph = graph_at([&x, &k], |[x, k]| k * k * reduce_prod(x, [0]));
    let blocks = [vec![0.0, 9.0, 9.0, 0.0], vec![12.0, 6.0], vec![12.0, 6.0], vec![4.0]];
    assert_eq!(run_reals(&graph.hessian(&[0, 1]).unwrap(), &[&x, &k]), blocks);
    assert_eq!(
        run_reals(&graph.hvp(&[0, 1]).unwrap(), &[&x, &k, &vector(&[1.0, 0.0]), &k]),
        [vec![36.0, 27.0], vec![24.0]]
    );
}

#[test]
fn a_jacobian_needs_a_real_side() {
    let turn = trace([Type::f64([])], |[t]| exp(Complex::I * t)).unwrap();
    assert_eq!(complexes(&run(&turn.jacfwd(&[0]).unwrap(), &[&Tensor::scalar(0.0)])[0]), [Complex::I]);
    assert_fails(turn.jacrev(&[0]), &["jacrev: output 0 is c64[]", "`real` and `imag`"]);
    assert_fails(trace([Type::c32([2])], |[z]| abs(z)).unwrap().jacfwd(&[0]), &["input 0 is c32[2]"]);
    assert_fails(trace([Type::f32([2])], |[x]| argmax(x, 0)).unwrap().jacfwd(&[0]), &["`select_outputs`"]);
    assert_fails(trace([Type::f32([2])], |[x]| x).unwrap().hessian(&[0]), &["hessian", "real scalar"]);
}

#[test]
fn nested_derivatives_do_not_confuse_their_perturbations() {
    assert_eq!(derivatives(|x| x * grad(Var::lift(1.0), |y| x + y), 1.0, 1), [1.0]);
    assert_eq!(derivatives(|x| x * grad(x, |y| x + y), 1.0, 1), [1.0]);
    assert_eq!(derivatives(|x| x * jvp(x, 1.0, |y| x * y).1, 3.0, 2), [6.0, 2.0]);
    assert_eq!(derivatives(|x| grad(x, |y| y * grad(y, |z| x * y * z * z)), 2.0, 1), [72.0]);
}

#[test]
fn a_force_from_an_energy_is_differentiated_by_its_parameter() {
    let (x, k) = (vector(&[1.0, 2.0]), Tensor::scalar(3.0));
    let graph = graph_at([&x, &k], |[x, k]| {
        let energy = |x: Var| k * sum(x * x * x);
        let (value, force) = value_and_grad(x, energy);
        let (_, pulled) = vjp([x, k], x, |[x, k]| k * x);
        (value + sum(force), pulled, hessian(x, energy), jacfwd(k, |k| k * x), jacrev(x, energy))
    });
    let expected = [&[72.0][..], &[3.0, 6.0], &[5.0], &[18.0, 0.0, 0.0, 36.0], &[1.0, 2.0], &[9.0, 36.0]];
    assert_eq!(run_reals(&graph, &[&x, &k]), expected);
    assert_eq!(run_reals(&graph.select_outputs(&[0]).unwrap().grad(&[1]).unwrap(), &[&x, &k]), [[24.0]]);
}

#[test]
fn bad_batches_and_tangents_are_errors_that_name_the_cause() {
    let fails = |function: fn(Var) -> Var, parts: &[&str]| {
        assert_fails(trace([Type::f32([2, 3])], |[x]| function(x)), &[parts, &["batching.rs"]].concat());
    };
    fails(
        |x| vmap((x, x), [Some(0), Some(1)], |(a, _)| a),
        &["vmap: the batch sizes differ", "has 2", "has 3"],
    );
    fails(|x| vmap(x, 2, |a| a), &["f32[2, 3], which has no axis 2"]);
    fails(|x| vmap(x, [None], |a| a), &["no input is mapped"]);
    fails(|x| vmap(x, [], |a| a), &["`axes` has length 0, for 1 input"]);
    fails(|x| grad(x, |a| a), &["grad", "real scalar"]);
    fails(|x| grad(Var::lift(3), |n| sum(x) * n), &["grad: input 0 is i32[], which has no derivative"]);
    fails(|x| jvp(x, 1.0, |a| a).1, &["jvp: tangent 0 must be f32[2, 3], not f32[]"]);
    fails(|x| trace([x.ty(), x.ty()], |[a, b]| a + b).unwrap().call(x)[0], &["call: expected 2 inputs"]);

    let graph = trace([Type::f32([2])], |[x]| x).unwrap();
    assert_fails(graph.vmap(3, &[Some(2)]), &["vmap", "has no axis 2"]);
    assert_fails(graph.vmap(3, &[]), &["the graph has 1 input"]);
    assert_fails(graph.vmap(usize::MAX, &[None]), &["overflows"]);
}
