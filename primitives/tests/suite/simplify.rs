//! `simplify`, with and without algebra.

use primula::SimplifyOptions;
use primula::prelude::*;

use crate::support::*;

fn algebraic(graph: &Graph) -> Graph {
    graph.simplify_with(&SimplifyOptions::new().algebraic(true))
}

#[test]
fn exact_identities_apply_to_a_fixed_point() {
    let graph = trace([Type::f64([3]), Type::i32([3])], |[x, n]| {
        let one = cond(compare(constant(DType::F64, 2.0), 1, Comparison::Gt), || 1.0, || sum(x));
        let same = select(true, -(-((x * one - 0.0) / 1.0 + -0.0)), exp(x));
        (scan((same, x), 0..9, |(kept, unused), _| ((kept * 1, sin(unused)), ())).0.0, n + (n - n) * n)
    });
    let simple = graph.unwrap().simplify();
    assert_eq!(simple.to_string(), "graph(v0: f64[3], v1: i32[3]) {\n  return v0, v1\n}");
}

#[test]
fn algebra_needs_the_option_since_it_changes_results() {
    type Function = fn(Var) -> Var;
    let cases: [(Function, f64); 8] = [
        (|x| x * 0.0, 0.0),
        (|x| 0.0 / x, 0.0),
        (|x| x + (-x), 0.0),
        (|x| x - (x + 0), 0.0),
        (|x| x / x, 1.0),
        (|x| x * (1 / x), 1.0),
        (|x| recip(x) * x, 1.0),
        (|x| cos(sin(x) * (x - x)), 1.0),
    ];
    let x = vector(&[f64::NAN, f64::INFINITY, -0.0, 0.0, -3.0]);
    let bits = |graph: &Graph| {
        Vec::from_iter(reals(&graph.interpret(&[&x]).unwrap()[0]).into_iter().map(f64::to_bits))
    };
    for (function, value) in cases {
        let graph = graph_at([&x], |[x]| function(x));
        assert_eq!((bits(&graph.simplify()), graph.simplify().op_count()), (bits(&graph), graph.op_count()));
        assert_eq!((bits(&algebraic(&graph)), algebraic(&graph).op_count()), (vec![value.to_bits(); 5], 0));
    }
}

#[test]
fn no_rewrite_changes_a_type_an_integer_quotient_or_a_derivative() {
    let n = Tensor::from(vec![0, 1, 5]);
    let graph = graph_at([&n], |[n]| (n * (1 / n), n / n, sum(n) + mul(0, n)));
    assert_eq!(run(&algebraic(&graph), &[&n]), run(&graph, &[&n]));
    let straight_through = trace([Type::f64([])], |[x]| x - stop_gradient(x)).unwrap();
    assert_eq!(
        run_reals(&algebraic(&straight_through).grad(&[0]).unwrap(), &[&Tensor::scalar(2.0)]),
        [[1.0]]
    );
}
