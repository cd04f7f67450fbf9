//! `vjp!`. Each op's generated test also checks whichever modes it supports.

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

/// A block made of ops with rules, which broadcasts and reads an output.
#[primitive(residuals = input(1) | output(0))]
fn ratio<T: Field>(a: T, b: T) -> T {
    vjp!(|ct| (ct / conj(b), -ct * conj(output / b)));
    a / b
}

/// Several outputs, one of which has no derivative, and a slice of inputs.
#[primitive(residuals = inputs)]
fn squares(parts: &[Var]) -> (Var, Var, Var) {
    vjp!(|ct_total, ct_first, _| {
        let mut cotangents = Vec::from_iter(parts.iter().map(|part| ct_total * (2 * conj(part))));
        cotangents[0] += ct_first;
        cotangents
    });
    let total = parts.iter().map(|part| sum(part * part)).reduce(add).unwrap();
    (total, parts[0], compare(real(total), 0, Comparison::Gt))
}

#[primitive(residuals = input(0))]
fn cube<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x);
    vjp!(|ct| cube_backward(x, ct));
    y.iter_mut().zip(x).for_each(|(y, x)| *y = x.powi(3));
}

#[primitive]
fn cube_backward(x: f64, ct: f64) -> f64 {
    jvp!(unsupported);
    transpose!(ct, unsupported);
    3.0 * x * x * ct
}

#[test]
fn a_block_of_ops_gives_forward_mode_and_every_order() {
    assert_eq!(derivatives(|x| ratio(1.0, x), 1.0, 4), [-1.0, 2.0, -6.0, 24.0]);
    let (a, b) = (vector(&[2.0, 4.0]), Tensor::scalar(2.0));
    let graph = graph_at([&a, &b], |[a, b]| ratio(a, b));
    assert_eq!(run_reals(&graph.jvp(&[1]).unwrap(), &[&a, &b, &b])[1], [-1.0, -2.0]);
    assert_eq!(run_reals(&graph.vjp(&[0, 1]).unwrap(), &[&a, &b, &a])[1..], [vec![1.0, 2.0], vec![-5.0]]);
}

#[test]
fn the_op_linearizes_to_one_node_which_runs_and_differentiates() {
    let (x, dx) = (Tensor::scalar(2.0), Tensor::scalar(3.0));
    let (primal, linear) = graph_at([&x], |[x]| ratio(1.0, x)).linearize(&[0]).unwrap();
    assert_eq!(linear.op_count(), 1);
    assert!(linear.to_string().contains("linearized ratio("), "{linear}");
    let saved = run(&primal, &[&x]).split_off(1);
    let inputs = Vec::from_iter(saved.iter().chain([&dx]));
    assert_eq!(run_reals(&linear, &inputs), [[-0.75]]);
    assert_eq!(run_reals(&linear.grad(&[saved.len()]).unwrap(), &inputs), [[-0.25]]);
}

#[test]
fn an_unused_output_has_a_symbolic_zero_for_its_cotangent() {
    let x = vector(&[f64::INFINITY]);
    let gradient = graph_at([&x], |[x]| sum(squares([x]).1)).grad(&[0]).unwrap();
    assert_eq!(run_reals(&gradient, &[&x]), [[1.0]]);
}

#[test]
fn a_backward_kernel_gives_reverse_mode_and_a_clear_error_beyond() {
    assert_relative_eq!(derivatives(|x| cube(sin(x)), 1.0, 1)[0], 3.0 * 1_f64.sin().powi(2) * 1_f64.cos());
    let graph = trace([Type::f64([])], |[x]| cube(x)).unwrap();
    assert_fails(
        graph.jvp(&[0]),
        &["cube(f64[])", "forward mode transposes its `vjp!`", "cube_backward", "unsupported"],
    );
    assert_fails(graph.grad(&[0]).unwrap().grad(&[0]), &["cube_backward", "unsupported"]);

    let (_, linear) = graph.linearize(&[0]).unwrap();
    let batched = linear.vmap(2, &[None, Some(0)]).unwrap();
    for graph in [&linear, &batched, &batched.vmap(3, &[None, Some(0)]).unwrap()] {
        assert_fails(graph.compile(), &["cube_backward", "unsupported"]);
        assert_fails(graph.to_rust(primula::Interface::new("linear")), &["cube_backward", "unsupported"]);
    }
    let (x, ct) = (Tensor::scalar(2.0), Tensor::scalar(0.5));
    assert_eq!(run_reals(&linear.linear_transpose(&[1]).unwrap(), &[&x, &ct]), [[6.0]]);
}

#[primitive]
fn clip_gradient(x: Var) -> Var {
    vjp!(|ct| clip(ct));
    check!(skip);
    x
}

#[primitive]
fn clip(ct: f64) -> f64 {
    jvp!(unsupported);
    transpose!(ct, unsupported);
    check!(skip);
    ct.clamp(-1.0, 1.0)
}

#[primitive]
fn clipped_inside(x: Var) -> Var {
    check!(skip);
    clip_gradient(x)
}

#[test]
fn each_call_gets_its_own_cotangent() {
    let leaf = Eager::leaf(2.0);
    (0.5 * clip_gradient(&leaf) + 3 * clip_gradient(&leaf)).backward().unwrap();
    assert_eq!(leaf.grad().unwrap(), 1.5.into());

    let (x, weights) = (Tensor::scalar(2.0), vector(&[0.5, 3.0]));
    let called = graph_at([&x], |[x]| clip_gradient(x));
    let calls: [&dyn Fn(Var) -> Var; 5] = [
        &clip_gradient,
        &clipped_inside,
        &|x| called.call(x)[0],
        &|x| checkpoint(|| clip_gradient(x)),
        &|x| cond(x.gt(0), || clip_gradient(x), || x),
    ];
    for call in calls {
        let unrolled = graph_at([&x], |[x]| 0.5 * call(x) + 3 * call(x));
        let looped =
            graph_at([&x], |[x]| scan(0.0, &weights, |total, weight| (total + weight * call(x), ())).0);
        for graph in [unrolled.simplify(), looped.simplify(), unrolled, looped] {
            assert_eq!(run_reals(&graph.grad(&[0]).unwrap(), &[&x]), [[1.5]]);
        }
    }
}

#[test]
fn each_example_of_a_batch_gets_its_own_cotangent() {
    let (xs, weights) = (vector(&[2.0, 2.0]), vector(&[0.5, 3.0]));
    let around = graph_at([&xs, &weights], |[xs, weights]| {
        grad(xs, |xs| vmap((xs, weights), 0, |(x, weight): (Var, Var)| weight * clip_gradient(x)).sum())
    });
    let inside = graph_at([&xs, &weights], |[xs, weights]| {
        vmap(weights, 0, |weight| grad(xs.at(0), |shared| weight * clip_gradient(shared)))
    });
    for graph in [around, inside] {
        assert_eq!(run_reals(&graph, &[&xs, &weights]), [[0.5, 1.0]]);
    }
}

#[test]
fn a_tape_still_computes_equal_calls_once() {
    let twice = trace([Type::f64([9])], |[x]| cube(x) + cube(x)).unwrap();
    assert_eq!((twice.op_count(), twice.compile().unwrap().to_string().matches("cube").count()), (3, 1));
}

#[test]
fn a_reverse_rule_sees_each_example_of_a_carry_that_they_start_alike() {
    let (w, counts) = (Tensor::scalar(1.0), Tensor::from([1, 2, 2]));
    let graph = graph_at([&w, &counts], |[w, counts]| {
        grad(w, |w| vmap(counts, 0, |count| for_range(0, count, w, |_, c| 2 * clip_gradient(c))).sum())
    });
    assert_eq!(run(&graph, &[&w, &counts]), [Tensor::scalar(3.0)]);
}
