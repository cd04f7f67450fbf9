//! Forward mode, reverse mode, and what they are built from.

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

fn square() -> Graph {
    trace([Type::f64([])], |[x]| x * x).unwrap()
}

#[test]
fn a_square_has_the_published_value_tangent_and_cotangent() {
    let x = Tensor::scalar(3.0);
    assert_eq!(run_reals(&square().jvp(&[0]).unwrap(), &[&x, &Tensor::scalar(1.5)]), [[9.0], [9.0]]);
    assert_eq!(run_reals(&square().vjp(&[0]).unwrap(), &[&x, &Tensor::scalar(2.0)]), [[9.0], [12.0]]);
    assert_eq!(run_reals(&square().value_and_grad(&[0]).unwrap(), &[&x]), [[9.0], [6.0]]);
}

#[test]
fn a_graph_prints_as_a_listing_with_equal_nodes_shared_and_dead_ones_gone() {
    let graph = trace([Type::f32([2, 3])], |[x]| {
        let _unused = cos(x);
        reduce_sum(exp(x) * 0.5 + exp(x), [1])
    });
    let listing = "graph(v0: f32[2, 3]) {
  v1: f32[2, 3] = exp(v0)
  v2: f32[2, 3] = mul(v1, 0.5)
  v3: f32[2, 3] = add(v2, v1)
  v4: f32[2] = reduce_sum(v3, axes=[1])
  return v4
}";
    assert_eq!(graph.unwrap().to_string(), listing);
}

#[test]
fn gradients_compose_to_any_order() {
    assert_eq!(derivatives(|x| x * x * x * x, 2.0, 5), [32.0, 48.0, 48.0, 24.0, 0.0]);
    assert_relative_eq!(derivatives(tanh, 0.0, 5)[..], [1.0, 0.0, -2.0, 0.0, 16.0], epsilon = 1e-12);
}

#[test]
fn forward_over_reverse_equals_reverse_over_forward() {
    let (x, v) = (vector(&[0.3, -0.7]), vector(&[1.0, 2.0]));
    let loss = graph_at([&x], |[x]| exp(sum(x * x)));
    let forward = run_reals(&loss.grad(&[0]).unwrap().jvp(&[0]).unwrap(), &[&x, &v]);
    let seeds = [Tensor::scalar(0.0), Tensor::scalar(1.0)];
    let reverse = run_reals(&loss.jvp(&[0]).unwrap().vjp(&[0]).unwrap(), &[&x, &v, &seeds[0], &seeds[1]]);
    // H·v = e^|x|²·(2v + 4x·(x·v))
    let expected = [2.0 - 1.32, 4.0 + 3.08].map(|term| term * 0.58_f64.exp());
    assert_relative_eq!(forward[1][..], expected, max_relative = 1e-14);
    assert_relative_eq!(reverse[2][..], expected, max_relative = 1e-14);
}

#[test]
fn linearize_then_transpose_is_the_vjp() {
    let (x, ct) = (vector(&[0.5, 2.0]), vector(&[1.0, -3.0]));
    let graph = graph_at([&x], |[x]| exp(x) * x);
    let (primal, linear) = graph.linearize(&[0]).unwrap();
    let residuals = run(&primal, &[&x]).split_off(1);
    let adjoint = linear.linear_transpose(&[residuals.len()]).unwrap();
    let pulled = run(&adjoint, &Vec::from_iter(residuals.iter().chain([&ct])));
    assert_relative_eq!(
        reals(&pulled[0])[..],
        [1.5 * 0.5_f64.exp(), -9.0 * 2_f64.exp()],
        max_relative = 1e-15
    );
}

#[test]
fn a_linear_function_leaves_no_residuals() {
    let graph = trace([Type::f64([2, 3])], |[x]| sum(2.0 * transpose(x, [1, 0]) + 1.0)).unwrap();
    assert_eq!(graph.linearize(&[0]).unwrap().0.output_types().len(), 1);
}

#[test]
fn absent_tangents_emit_no_ops() {
    let graph = trace(vec![Type::f64([4]); 2], |v| v[0] / exp(sin(v[1])) + v[1]).unwrap();
    let (_, linear) = graph.linearize(&[0]).unwrap();
    assert_eq!(linear.op_count(), 1, "{linear}");
}

#[test]
fn an_unused_input_has_a_zero_gradient_of_its_own_type() {
    let (x, unused) = (Tensor::scalar(1.0), Tensor::from(vec![1_f32, 2.0]));
    let gradient = graph_at([&x, &unused], |[x, _]| x * x).grad(&[1, 0]).unwrap();
    assert_eq!(run(&gradient, &[&x, &unused]), [vec![0_f32; 2].into(), Tensor::scalar(2.0)]);
}

#[test]
fn cotangents_are_summed_over_broadcast_axes_and_return_in_their_inputs_type() {
    let column = Tensor::new([2, 1], vec![1_f32, 2.0]).unwrap();
    let (row, k) = (vector(&[10.0, 20.0, 30.0]), Tensor::scalar(1.0));
    let gradient = graph_at([&column, &row, &k], |[a, b, k]| sum(a * b + k)).grad(&[0, 1, 2]).unwrap();
    let expected = [Tensor::new([2, 1], vec![60_f32; 2]).unwrap(), vector(&[3.0; 3]), Tensor::scalar(6.0)];
    assert_eq!(run(&gradient, &[&column, &row, &k]), expected);
}

#[test]
fn a_literal_takes_the_other_operands_type_unless_its_kind_is_wider() {
    let graph =
        trace([Type::f32([]), Type::i64([])], |[x, n]| (x * 0.5, 2 * x, n + 1, n * 0.5, x * Complex::I));
    let dtypes = Vec::from_iter(graph.unwrap().output_types().iter().map(Type::dtype));
    assert_eq!(dtypes, [DType::F32, DType::F32, DType::I64, DType::F64, DType::C32]);
}

#[test]
fn code_that_is_generic_over_values_takes_references_and_literals() {
    fn polynomial<V: Value>(x: &V) -> V {
        let mut square = x.clone();
        square *= x;
        2.0 * &square - x / 4.0 + sqrt(&square) * (2.0 * 0.5) + -square.clone()
    }
    assert_eq!(derivatives(|x| polynomial(&x), 1.0, 2), [2.75, 2.0]);
}

#[test]
fn a_chain_of_twenty_thousand_ops_needs_no_deep_stack() {
    let work = || derivatives(|x| (0..10_000).fold(x, |y, _| y * 1.0001 + 0.0), 1.0, 1)[0];
    let slope = std::thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap();
    assert_relative_eq!(slope, 1.0001_f64.powi(10_000), max_relative = 1e-11);
}

#[primitive]
fn widened(x: Var) -> Var {
    check!(skip);
    convert(x, DType::F64)
}

#[test]
fn a_value_whose_type_comes_from_literals_does_not_widen_what_it_meets() {
    let graph = trace([Type::f32([2]), Type::bool([2])], |[x, mask]| {
        let weak = [
            x * select(mask, 1.0, 0.0),
            x * (mask * 0.5),
            x * clamp(0.5, 0, 1),
            x * (0.5 * iota(DType::I32, [2], 0)),
            x * (mask * 0.5).reshape([2, 1]).t().at(0),
            x * (mask * 0.5).sum() * (mask * 0.5).mean(),
            x * take(mask * 0.5, iota(DType::I32, [2], 0), 0).softmax(0),
            x * broadcast_in_dim(0.5, [2], []),
        ];
        let wide = convert(mask * 0.5, DType::F64);
        (weak, [x * wide, x * wide.mean(), x * constant(DType::F64, 0.5), x * widened(mask * 2)])
    });
    let dtypes = Vec::from_iter(graph.unwrap().output_types().iter().map(Type::dtype));
    assert_eq!(dtypes, [[DType::F32; 8].as_slice(), &[DType::F64; 4]].concat());

    let (x, mask) = (Eager::from(Tensor::scalar(3_f32)), Eager::from(Tensor::from([true, false])));
    assert_eq!((x * mask.select(1.0, 0.0).mean()).tensor().unwrap(), Tensor::scalar(1.5_f32));
}

#[test]
fn a_long_chain_of_constants_joins_any_trace() {
    let chain = (0..20_000).fold(iota(DType::F64, [2], 0), |c, _| maximum(&c, &c) + 1.0);
    for factor in [1.0, 2.0] {
        let x = Tensor::scalar(factor);
        let outputs = graph_at([&x], |[x]| x * &chain).interpret(&[&x]).unwrap();
        assert_eq!(reals(&outputs[0]), [20_000.0 * factor, 20_001.0 * factor]);
    }
}

/// A rule that has run a few times is recorded, and replayed from then on.
#[test]
fn a_long_chain_has_the_derivative_of_its_links() {
    let link = |x: Var, k: Var| {
        sin(x * k) + select(compare(x, 0.2, Comparison::Lt), x, 0.0) / 4.0 - convert(k, DType::F32) * 0.1
    };
    let (mut x, k, mut slopes) = (Tensor::scalar(0.7), Tensor::scalar(1.1), [1.0, 0.0]);
    let (start, one) = (x.clone(), graph_at([&x, &k], |[x, k]| link(x, k)).value_and_grad(&[0, 1]).unwrap());
    for _ in 0..30 {
        let outputs = run(&one, &[&x, &k]);
        let [by_x, by_k] = [1, 2].map(|index| reals(&outputs[index])[0]);
        (x, slopes) = (outputs[0].clone(), [by_x * slopes[0], by_x * slopes[1] + by_k]);
    }
    let chain = graph_at([&x, &k], |[x, k]| (0..30).fold(x, |x, _| link(x, k)));
    let reverse = run_reals(&chain.grad(&[0, 1]).unwrap(), &[&start, &k]).concat();
    let forward = run_reals(&chain.jvp(&[0]).unwrap(), &[&start, &k, &Tensor::scalar(1.0)])[1][0];
    approx::assert_relative_eq!(
        [reverse[0], reverse[1], forward][..],
        [slopes[0], slopes[1], slopes[0]],
        max_relative = 1e-6
    );
}
