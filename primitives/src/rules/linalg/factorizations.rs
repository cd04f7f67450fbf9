//! The Cholesky, LU and QR factorizations.

use super::batches::{
    Entry, definite, each, each_mut, fault, first_failure, for_each, order, per_matrix, sides,
};
use super::exported;
use super::matrices::Matrices;
use super::solvers::substitution;
use crate::prelude::*;
use crate::rules::triangles::is_diagonal;
use crate::stablehlo::require;

/// The lower triangular `l` for which `l·lᴴ` is the Hermitian part of `a`. It is an error unless that is positive definite.
#[primitive(residuals = output(0))]
pub fn cholesky<T: FieldScalar + Entry>(a: In<T>, l: Out<T>) -> Result<()> {
    shape!(order(a.shape()).map(|_| a.clone()));
    jvp!(|da| cholesky_tangent(output, da));
    batch!(|_| (cholesky(a), 0));
    stablehlo!(exported::cholesky(a).and_then(|(l, is_definite)| require(
        is_definite,
        "the matrix is not positive definite",
        l
    )));
    check!(a = definite);
    let n = order(a.shape())?;
    let failed =
        first_failure(a.shape(), each(&a, 2).zip(each_mut(&mut l, 2)), |(a, l)| T::cholesky(a, l, n));
    failed.map_or(Ok(()), |index| Err(fault(a.shape(), index, "is not positive definite")))
}

/// [`cholesky()`], and a bool for each matrix. That is false if it is not positive definite, and its factor is then NaN.
#[primitive(residuals = output(0))]
pub fn try_cholesky<T: FieldScalar + Entry>(a: In<T>, l: Out<T>, is_definite: Out<bool>) -> Result<()> {
    shape!(order(a.shape()).map(|_| (a.clone(), per_matrix(&a, DType::Bool, &[]))));
    jvp!(|da| cholesky_tangent(output.0, da));
    batch!(|_| (try_cholesky(a), 0));
    stablehlo!(
        exported::cholesky(a)
            .map(|(l, is_definite)| (select(is_definite.column().column(), l, f64::NAN), is_definite))
    );
    check!(a = definite);
    let n = order(a.shape())?;
    is_definite.fill(true);
    for_each(
        a.shape(),
        each(&a, 2).zip(each_mut(&mut l, 2)).zip(is_definite.iter_mut()),
        |((a, l), is_definite)| {
            *is_definite = T::cholesky(a, l, n);
            if !*is_definite {
                l.fill(f64::NAN.cast());
            }
        },
    );
    Ok(())
}

/// `l·Φ(l⁻¹·da·l⁻ᴴ)`, where `Φ` keeps the lower half. A large matrix goes by bands of rows, which skips most of the zeros.
fn cholesky_tangent(l: Var, da: Tangent) -> Tangent {
    let (n, axis) = (l.shape()[l.rank() - 1], l.rank() - 2);
    let divided = |x: Tangent| {
        let rows = x.shape()[axis];
        substitution(l.block(0..rows, 0..rows), x, true, false, false, false)
    };
    let (once, height) = (divided(da.hermitian()), n.div_ceil((n / 120).clamp(1, 4)).next_multiple_of(16));
    if height >= n {
        return matmul(l, divided(once.h()).lower_half());
    }
    let bands = (0..n).step_by(height).map(|start| {
        let (rows, end) = (start..n.min(start + height), n.min(start + height));
        let band = divided(once.block(rows.clone(), 0..end).h()).h();
        let half = 0.5 * (tril(band, start as i32) + tril(band, start as i32 - 1));
        matmul(l.block(start..n, rows), half).bordered([start, 0], [0, n - end])
    });
    bands.reduce(|sum, band| sum + band).expect("the matrix is not empty")
}

/// `(rows, l, u)` for which `l·u` is `a` with its rows taken in the order of the `i64` indices `rows`. The factors are
/// thin, and `l` has a unit diagonal. The matrix may be singular, and need not be square.
#[primitive]
pub fn lu(a: Var) -> Result<(Var, Var, Var)> {
    let ([m, n], (factors, rows)) = (sides(&a.shape())?, lu_factor(a));
    let (l, u) = unpacked(factors, m, n);
    Ok((rows, l, u))
}

fn unpacked(factors: Var, m: usize, n: usize) -> (Var, Var) {
    let k = m.min(n);
    (select(is_diagonal(m, k), 1, tril(factors.block(0..m, 0..k), -1)), triu(factors.block(0..k, 0..n), 0))
}

/// Both factors of [`lu()`] in one matrix, and its `rows`.
#[primitive(residuals = output(0) | output(1))]
pub fn lu_factor<T: FieldScalar + Entry>(a: In<T>, factors: Out<T>, rows: Out<i64>) -> Result<()> {
    shape!(sides(a.shape()).map(|[m, _]| (a.clone(), per_matrix(&a, DType::I64, &[m]))));
    jvp!(|da| {
        let ((factors, rows), [m, n], axis) = (output, sides(&a.shape())?, a.rank() - 2);
        // Only the first `k` pivots are divided by. The rest of the matrix is their Schur complement, and may be 0.
        let (k, da) = (n.min(m.saturating_sub(1)), gather(da, rows.column(), axis));
        let (square, below, right) =
            (factors.block(0..k, 0..k), factors.block(k..m, 0..k), factors.block(0..k, k..n));
        let by_l = |x: Tangent| substitution(square, x, true, true, false, false);
        let by_u = |x: Tangent| substitution(square, x.h(), false, false, true, false).h();
        let (core, (l, u)) = (by_l(by_u(da.block(0..k, 0..k))), unpacked(square, k, k));
        let (lower, upper) = (tril(core, -1), triu(core, 0));
        let of_below = by_u(da.block(k..m, 0..k)) - matmul(below, upper);
        let of_right = by_l(da.block(0..k, k..n)) - matmul(lower, right);
        let of_rest = da.block(k..m, k..n) - matmul(of_below, right) - matmul(below, of_right);
        let halves = [[matmul(l, lower) + matmul(upper, u), of_right], [of_below, of_rest]];
        concatenate(halves.map(|half| concatenate(half, axis + 1)), axis)
    });
    batch!(|_| (lu_factor(a), 0));
    // A matrix with no columns still has its rows in order.
    each_mut(&mut rows, 1).for_each(|rows| rows.iter_mut().zip(0..).for_each(|(row, index)| *row = index));
    let matrices = each(&a, 2).zip(each_mut(&mut factors, 2)).zip(each_mut(&mut rows, 1));
    for_each(a.shape(), matrices, |((a, factors), rows)| T::lu(a, factors, rows));
    Ok(())
}

/// The thin factors `(q, r)`. The columns of `q` are orthonormal, and the diagonal of `r` is real and not negative. The
/// derivatives need that diagonal to have no zero.
#[primitive(residuals = output(0) | output(1))]
pub fn qr<T: FieldScalar + Entry>(a: In<T>, q: Out<T>, r: Out<T>) -> Result<()> {
    shape!({
        let [m, n] = sides(a.shape())?;
        (per_matrix(&a, a.dtype(), &[m, m.min(n)]), per_matrix(&a, a.dtype(), &[m.min(n), n]))
    });
    jvp!(|da| {
        let ((q, r), [m, k]) = (output, sides(&output.0.shape())?);
        let divided =
            substitution(r.block(0..k, 0..k), da.block(0..m, 0..k).h(), false, false, true, false).h();
        let within = matmul(q.h(), divided);
        let rotation = within.lower_half() - within.lower_half().h();
        (divided + matmul(q, rotation - within), triu(matmul(q.h(), da) - matmul(rotation, r), 0))
    });
    batch!(|_| (qr(a), 0));
    let ([m, _], has_q) = (sides(a.shape())?, q.is_read());
    let matrices = each(&a, 2).zip(each_mut(&mut q, 2)).zip(each_mut(&mut r, 2));
    for_each(a.shape(), matrices, |((a, q), r)| T::qr(a, m, has_q.then_some(q), r));
    Ok(())
}
