//! Patterns, and sparse Jacobians and Hessians.

use primula::prelude::*;

use crate::support::*;

#[track_caller]
fn assert_pattern(n: usize, function: impl FnOnce(Var, Var) -> Var, rows: &str) {
    let graph = trace([Type::f64([n]), Type::i32([2])], |[x, at]| function(x, at)).unwrap();
    let drawing = graph.jacobian_sparsity(&[0]).unwrap().to_string();
    assert_eq!(Vec::from_iter(drawing.lines().skip(1)).join(" "), rows);
    assert_sparse_agrees(&graph, &[0], &[&wave(&Type::f64([n])), &Tensor::from(vec![1, 0])]);
}

fn part(x: Var, start: usize, stop: usize) -> Var {
    slice(x, [start], [stop], [1])
}

/// Reverses a vector, as far as the engine knows in any way.
#[primitive]
fn opaque<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x.clone());
    transpose!(|ct| opaque(ct));
    y.iter_mut().zip(x.iter().rev()).for_each(|(y, &x)| *y = x);
}

#[primitive]
fn backward_kernel<T: Real>(ct: T) -> T {
    transpose!(ct, unsupported);
    2.0 * ct
}

#[primitive]
fn doubled<T: Real>(x: T) -> T {
    vjp!(|ct| backward_kernel(ct));
    2.0 * x
}

#[test]
fn a_pattern_follows_each_element() {
    assert_pattern(3, |x, _| sin(x) * reverse(x, [0]), "x.x .x. x.x");
    assert_pattern(3, |x, _| cumsum(x, 0), "x.. xx. xxx");
    assert_pattern(
        3,
        |x, _| concatenate([part(x, 2, 3), pad(part(x, 0, 1), [1], [0], [0])], 0),
        "..x ... x..",
    );
    assert_pattern(4, |x, _| softmax(reshape(x, [2, 2]), 0), "x.x. .x.x x.x. .x.x");
    assert_pattern(4, |x, _| matmul(reshape(x, [2, 2]), reshape(x, [2, 2])), "xxx. xx.x x.xx .xxx");
    assert_pattern(3, |x, _| x * floor(sum(x)) + stop_gradient(sum(x)), "x.. .x. ..x");
}

#[test]
fn constant_indices_masks_and_factors_count() {
    let matrix = Tensor::new([2, 3], vec![1.0, 0.0, 2.0, 0.0, 3.0, 0.0]).unwrap();
    assert_pattern(3, |x, _| matmul(&matrix, x), "x.x .x.");
    assert_pattern(3, |x, _| x * vector(&[1.0, 0.0, 2.0]), "x.. ... ..x");
    assert_pattern(4, |x, _| tril(reshape(x, [2, 2]), 0), "x... .... ..x. ...x");
    assert_pattern(3, |x, _| take(x, (iota(DType::I32, [3], 0) + 1) % 3, 0), ".x. ..x x..");
    assert_pattern(3, |x, _| index_add(x, Tensor::from(vec![2, 2]), part(x, 0, 2), 0), "x.. .x. xxx");
    assert_pattern(3, |x, _| dynamic_update_slice(x, part(x, 0, 1), Tensor::from(vec![9])), "x.. .x. x..");
}

#[test]
fn unknown_indices_and_opaque_ops_are_conservative() {
    assert_pattern(4, |x, at| take(reshape(x, [2, 2]), at, 1), "xx.. xx.. ..xx ..xx");
    assert_pattern(4, |x, at| dynamic_slice(reshape(x, [2, 2]), at, [1, 2]), "x.x. .x.x");
    assert_pattern(3, |x, at| index_add(x, part(at, 0, 1), part(x, 0, 1), 0), "x.. xx. x.x");
    assert_pattern(3, |x, _| opaque(part(x, 0, 2)), "xx. xx.");
}

#[test]
fn a_pattern_passes_through_loops_and_branches() {
    let shift = |x: Var| pad(x, [1], [-1], [0]);
    assert_pattern(4, |x, _| scan(x, 0..2, |y, _| (shift(y), ())).0, ".... .... x... .x..");
    assert_pattern(
        3,
        |x, _| scan(0.0, 0..3, |before, i| (take(x, i, 0), before * take(x, i, 0))).1,
        "... xx. .xx",
    );
    assert_pattern(3, |x, _| cond(compare(sum(x), 0, Comparison::Gt), || x, || shift(x)), "x.. xx. .xx");
    assert_pattern(3, |x, _| checkpoint(|| vmap(x, 0, |x| sum(x * x))), "x.. .x. ..x");
    let is_large = |y: Var| compare(sum(abs(y)), 1, Comparison::Gt);
    assert_pattern(3, |x, _| capped_loop(9, x, is_large, shift), "x.. xx. xxx");
}

#[test]
fn a_loop_that_reads_a_nan_has_a_pattern() {
    let graph = graph_at([&vector(&[4.0, 1.0])], |[x]| {
        let missing = Var::lift(vector(&[f64::NAN, 0.0]));
        let is_large = |y: Var| compare(sum(y), 2, Comparison::Gt);
        while_loop(x, is_large, |y| select(compare(y, missing, Comparison::Eq), y, y / 2))
    });
    assert_eq!(Vec::from_iter(graph.sparse_jacobian(&[0]).unwrap().sparsity.entries()), [(0, 0), (1, 1)]);
}

#[test]
fn a_graph_with_only_one_mode_uses_that() {
    let x = vector(&[1.0, 2.0, 4.0]);
    let sparse = graph_at([&x], |[x]| doubled(part(x, 1, 3))).sparse_jacobian(&[0]).unwrap();
    assert_eq!(
        (Vec::from_iter(sparse.sparsity.entries()), run_reals(&sparse.graph, &[&x])),
        (vec![(0, 1), (1, 2)], vec![vec![2.0; 2]])
    );

    let halved = graph_at([&x], |[x]| while_loop(sum(x), |y| compare(y, 2, Comparison::Gt), |y| y / 2));
    let sparse = halved.sparse_jacobian(&[0]).unwrap();
    assert_eq!((sparse.passes, run_reals(&sparse.graph, &[&x])), (3, vec![vec![0.25; 3]]));
}

#[test]
fn a_tridiagonal_jacobian_of_any_size_takes_three_passes() {
    let n = 100_000;
    let x = wave(&Type::f64([n]));
    let graph = graph_at([&x], |[x]| pad(x, [1], [-1], [0]) + x * x + 3 * pad(x, [-1], [1], [0]));
    let sparse = graph.sparse_jacobian(&[0]).unwrap();
    assert_eq!(
        (sparse.passes, sparse.sparsity.shape(), sparse.sparsity.row_offsets()[n]),
        (3, (n, n), 3 * n - 2)
    );
    let (tape, x_values) = (sparse.graph.compile().unwrap(), reals(&x));
    assert!(tape.peak_memory() < 200 * n);
    let expected =
        sparse.sparsity.entries().map(|(row, column)| [1.0, 2.0 * x_values[row], 3.0][column + 1 - row]);
    assert!(reals(&tape.run(&[&x]).unwrap()[0]) == Vec::from_iter(expected));
}

#[test]
fn a_dense_row_and_a_dense_column_take_a_pass_each() {
    let (x, k) = (wave(&Type::f64([200])), Tensor::scalar(0.5));
    let graph = graph_at([&x, &k], |[x, k]| sum(sin(k * x)));
    assert_eq!(graph.sparse_jacobian(&[0, 1]).unwrap().passes, 1);
    let hessian = graph.sparse_hessian(&[0, 1]).unwrap();
    assert_eq!((hessian.passes, hessian.sparsity.column_indices().len()), (3, 601));
    assert_eq!(hessian.sparsity, graph.hessian_sparsity(&[0, 1]).unwrap());
    assert_sparse_agrees(&graph.grad(&[0, 1]).unwrap(), &[0, 1], &[&x, &k]);
}

#[test]
fn a_pattern_may_be_empty_or_need_many_colours_or_be_refused() {
    let x = wave(&Type::f64([70]));
    assert_eq!(graph_at([&x], |[x]| floor(x)).sparse_jacobian(&[0]).unwrap().passes, 0);
    assert_sparse_agrees(&graph_at([&x], |[x]| floor(x)), &[0], &[&x]);
    assert_sparse_agrees(&graph_at([&x], |[x]| x * sum(x * x)), &[0], &[&x]);
    assert_fails(
        trace([Type::c64([2])], |[z]| z).unwrap().sparse_jacobian(&[0]),
        &["sparse_jacobian: input 0 is c64[2]"],
    );
    assert_fails(
        trace([Type::f32([1 << 48])], |[x]| x).unwrap().jacobian_sparsity(&[0]),
        &["cannot allocate"],
    );
}
