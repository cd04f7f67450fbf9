//! Linear algebra at sizes on both sides of the plain loops, and at the points where it degenerates. This file has what the tests share.

mod derivatives;
mod failures;
mod values;

use primula::check_graph;
use primula::prelude::*;

use crate::support::*;

/// A matrix of full rank, whose entries have no pattern.
fn generic(dtype: DType, shape: impl Into<Shape>) -> Tensor {
    tabulate(&Type::new(dtype, shape), |at| {
        Complex::new(((at * at) as f64 + 1.0).sin(), ((at * at) as f64 * 0.7).cos())
    })
}

fn adjoint(a: Var) -> Var {
    a.t().conj()
}

fn diagonal(values: &[f64]) -> Tensor {
    embed_diag(Eager::from(vector(values)), 0, 1).tensor().unwrap()
}

/// The matrix with these eigenvalues in a generic basis.
fn rotated(values: &[f64]) -> Tensor {
    let q = qr(Eager::from(generic(DType::F64, [values.len(); 2]))).0;
    matmul(&q * vector(values), q.t()).tensor().unwrap()
}

/// The members of each pair must agree.
#[track_caller]
fn assert_identities(a: &Tensor, pairs: impl Fn(Var) -> Vec<(Var, Var)>) {
    let sides = graph_at([a], |[a]| pairs(a).into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let results = sides.compile().unwrap().run(&[a]).unwrap();
    let (got, want) = results.split_at(results.len() / 2);
    assert_close(got, want);
}

/// The gradient of a weighted sum, by reverse mode, by forward mode and eagerly.
fn gradients(a: &Tensor, weights: &Tensor, function: fn(Var) -> Var) -> [Tensor; 3] {
    let loss = graph_at([a], |[a]| (function(a) * weights).sum());
    let [reverse, forward] =
        [loss.grad(&[0]), loss.jacfwd(&[0])].map(|graph| graph.unwrap().compile().unwrap().run(&[a]));
    let eager = grad(Eager::from(a), |a| loss.call(a).remove(0)).tensor();
    [reverse.unwrap().remove(0), forward.unwrap().remove(0), eager.unwrap()]
}

#[track_caller]
fn assert_gradient(a: &Tensor, weights: &Tensor, function: fn(Var) -> Var, want: &Tensor) {
    gradients(a, weights, function)
        .into_iter()
        .for_each(|got| assert_close(&[got], std::slice::from_ref(want)));
}
