//! What the derivatives of eigenvectors and singular vectors share: the gaps between values, and the free phases.
//!
//! The vectors of a repeated value have no derivative, so the rules scale by NaN there. Strong zeros keep that NaN out
//! of a derivative that does not read those vectors.

use super::matrices::{Matrices, epsilon};
use crate::prelude::*;
use crate::rules::triangles::is_diagonal;
use crate::rules::windows::pad_last;

/// The largest modulus among each matrix's values, or 0 if there are none. It broadcasts against them.
pub fn largest(values: Var) -> Var {
    let sizes = pad_last(abs(stop_gradient(values)), values.rank(), [[0, 1, 0]].into_iter());
    reduce_max(sizes, [values.rank() - 1]).column()
}

/// The distance within which rounding cannot tell two values of a matrix of this order apart.
pub fn resolution(values: Var, order: usize) -> Var {
    // A larger matrix of single precision is decomposed in double, so only its own rounding counts.
    let order = if values.dtype().real() == DType::F32 { order.min(16) } else { order };
    8.0 * (order as f64).sqrt() * epsilon(values.dtype()) * largest(values)
}

/// `1 / x`, or NaN where `x` is within the resolution of 0.
pub fn resolved_inverse(x: Var, resolution: Var) -> Var {
    select(abs(x).gt(resolution), recip(x), f64::NAN)
}

/// `change / divisors` off the diagonal, and 0 on it.
pub fn off_diagonal_ratio(change: Tangent, divisors: Var, resolution: Var) -> Tangent {
    let n = change.shape()[change.rank() - 1];
    change * select(is_diagonal(n, n), 0, resolved_inverse(divisors, resolution))
}

/// Entry (i, j) is value j less value i.
pub fn gaps(values: Var) -> Var {
    values.row() - values.column()
}

/// For each pair of a general matrix's eigenvalues, whether their gap exceeds a hundred times their errors. The diagonal is true.
///
/// The errors are first-order bounds from the residuals, entry by entry. So they do not depend on how the matrix is scaled.
pub fn are_apart(a: Var, values: Var, right: Var, left: Var) -> Var {
    let [a, values, right, left] = [a, values, right, left].map(stop_gradient);
    let rounding = epsilon(a.dtype()) * matmul(abs(a), abs(right));
    let residuals = abs(matmul(a, right) - right * values.row()) + rounding;
    let (errors, n) = (reduce_sum(abs(left) * residuals.h(), [a.rank() - 1]), a.shape()[a.rank() - 1]);
    abs(gaps(values)).gt(100 * (errors.row() + errors.column())) | is_diagonal(n, n)
}

/// The multiple of each column to subtract from its tangent, so that the column's largest entry stays real.
pub fn phase_drift(vectors: Var, change: Tangent) -> Tangent {
    if vectors.dtype().kind() != Kind::Complex || vectors.shape().size() == 0 {
        return Tangent::ZERO;
    }
    let axis = vectors.rank() - 2;
    let pivots = argmax(real(vectors), axis).row();
    imag(gather(change, pivots, axis)) * (Complex::I / gather(vectors, pivots, axis))
}

/// Passes the tangents of values and their vectors through the two guards below. A last value of 0 counts as a tie if
/// `is_singular`, since its vectors are free too.
pub fn guarded(
    values: Var,
    is_singular: bool,
    of_values: Tangent,
    of_vectors: Tangent,
) -> (Tangent, Tangent) {
    let (rank, n) = (values.rank(), values.shape()[values.rank() - 1]);
    let has_next = Var::lift(iota(DType::I64, [n], 0)).lt(Tensor::scalar(n as i64 - 1)) | is_singular;
    let ties = values.eq(pad_last(values, rank, NEXT.into_iter())) & has_next;
    let ties = convert(ties, DType::I32);
    guard_ties(guard_curvature(of_values, values, ties), of_vectors, ties)
}

/// The padding that moves each element of the last axis one place down.
const NEXT: [[isize; 3]; 1] = [[-1, 1, 0]];

/// Its first two operands, unchanged. `ties` is not 0 for a value that equals the next. If the vectors have a cotangent,
/// then tied values whose own cotangents differ get NaN.
///
/// That catches a 0/0 which strong zeros would hide: `V·log(Λ)·Vᴴ` at the identity gives `V` a cotangent of 0, as if it
/// had discarded those vectors.
#[primitive(residuals = input(2))]
pub fn guard_ties(values: Var, vectors: Var, #[index] ties: Var) -> Result<(Var, Var)> {
    transpose!((values, vectors), |of_values, of_vectors| {
        if of_vectors.is_symbolic_zero() {
            return (of_values, of_vectors);
        }
        (unless_split(of_values, ties), of_vectors)
    });
    check!(ties = |rng| rng.integers([3], 0..1), unreached = 1);
    ensure!(
        ties.rank() > 0 && ties.shape() == values.shape(),
        "`values` must have an axis, and the shape of `ties`"
    );
    Ok((values, vectors))
}

/// `x`, unchanged. It is a tangent of `values`, whose `ties` are as for [`guard_ties()`]. If the values move too, as in
/// a second derivative, then tied ones get NaN where the tangents of `x` differ.
///
/// That catches the same 0/0 in the Hessian of `Σ (λ − 1)²` at the identity, where every slope is 0.
#[primitive(residuals = input(1) | input(2))]
pub fn guard_curvature(x: Var, values: Var, #[index] ties: Var) -> Result<Var> {
    jvp!(|dx, dvalues| if dvalues.is_symbolic_zero() { dx } else { unless_split(dx, ties) });
    transpose!(x, |ct| guard_curvature(ct, values, ties));
    check!(ties = |rng| rng.integers([3], 0..1), unreached = 1);
    ensure!(
        ties.rank() > 0 && ties.shape() == x.shape() && ties.shape() == values.shape(),
        "`x` must have an axis, and the shape of `values` and of `ties`"
    );
    Ok(x)
}

/// `change`, or NaN where it differs between a tied value and the next.
fn unless_split(change: Tangent, ties: Var) -> Tangent {
    let steps = change - pad_last(change, ties.rank(), NEXT.into_iter());
    change + select(ties.eq(0), Tangent::ZERO, steps * f64::NAN)
}
