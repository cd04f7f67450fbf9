//! Functions of a matrix. Their rules do not pass through eigenvectors, so they hold at repeated values too.

use super::batches::{Entry, definite, each, each_mut, for_each, order, right_side, sides};
use super::gaps::{gaps, largest, resolution};
use super::matrices::{Matrices, epsilon, magnitude};
use super::system::columns;
use crate::prelude::*;
use crate::rules::arithmetic::or_one;

/// The pseudo-inverse. A singular value counts as 0 up to `10·min(max(m, n), 100)·ε` of the largest. The derivatives are
/// those at a constant rank.
#[primitive(residuals = input(0) | output(0))]
pub fn pinv(a: Var) -> Result<Var> {
    jvp!(|da| {
        let [m, n] = sides(&a.shape())?;
        if m < n { pinv_tangent(a.h(), output.h(), da.h()).h() } else { pinv_tangent(a, output, da) }
    });
    let ([m, n], (u, s, vh)) = (sides(&a.shape())?, svd(a));
    // JAX's cutoff keeps growing with the size, until in single precision it takes every value of a million rows for 0.
    let is_zero = s.le(10.0 * m.max(n).min(100) as f64 * epsilon(s.dtype()) * largest(s));
    Ok(matmul(vh.h() * select(is_zero, 0, recip(s)).row(), u.h()))
}

/// The formula of Golub and Pereyra (1973), for a tall matrix. No product in it is larger than the matrix.
fn pinv_tangent(a: Var, p: Var, da: Tangent) -> Tangent {
    // The square of `p` may leave the range of floats where the slope does not.
    let size = or_one(magnitude(p));
    let (unit, within) = (p / size, matmul(da.h(), p.h()));
    let outside = da.h() - matmul(matmul(da.h(), a * size), unit);
    matmul(matmul(unit, unit.h()), outside * size) * size
        + matmul(within - matmul(matmul(p, a), within) - matmul(p, da), p)
}

/// The shortest `x` that minimizes `|a·x − b|`, with the rank and the derivatives of [`pinv()`]. `b` is as for [`solve()`].
#[primitive]
pub fn lstsq(a: Var, b: Var) -> Result<Var> {
    jvp!(derive);
    transpose!(b);
    check!(a = |rng| rng.uniform([2, 3, 2], -1.0..1.0), b = right_side);
    let (right, inverse) = (columns(b, sides(&a.shape())?[0])?, pinv(a));
    // A product with the inverse alone leaves a residual that grows with the condition number.
    let rough = matmul(inverse, right);
    let x = rough + matmul(inverse, right - matmul(a, rough));
    Ok(if b.rank() == 1 { reduce_sum(x, [a.rank() - 1]) } else { x })
}

/// The matrix exponential. A matrix that is not finite gives NaN.
#[primitive(residuals = input(0))]
pub fn expm<T: FieldScalar + Entry>(a: In<T>, y: Out<T>) -> Result<()> {
    shape!(order(a.shape()).map(|_| a.clone()));
    jvp!(|da| expm_frechet(a, da));
    batch!(|_| (expm(a), 0));
    check!(a = definite);
    let n = order(a.shape())?;
    for_each(a.shape(), each(&a, 2).zip(each_mut(&mut y, 2)), |(a, y)| T::expm(a, y, n));
    Ok(())
}

/// The derivative of [`expm()`] at `a` along `e`. It is a corner of the exponential of `[[a, e], [0, a]]`.
#[primitive(residuals = inputs)]
pub fn expm_frechet(a: Var, e: Var) -> Result<Var> {
    jvp!(|da, de| {
        let (n, size) = (order(&a.shape())?, or_one(magnitude(e)));
        let change = expm_frechet(doubled(a, e / size), da.quadrant(0, 0) + da.quadrant(1, 1));
        // A zero `e` overrides an overflow. Elsewhere its term is 0 anyway, and must keep its own derivative.
        let is_overridden = magnitude(e).eq(0) & !magnitude(expm(a)).lt(f64::INFINITY);
        expm_frechet(a, de) + strong_mul(select(is_overridden, 0, size), change.block(0..n, n..2 * n))
    });
    transpose!(e, |ct| expm_frechet(a.h(), ct));
    check!(a = definite, e = definite);
    let n = order(&a.shape())?;
    ensure!(a.shape() == e.shape(), "`e` must have the shape of `a`");
    // The size of `e` must not add to the number of squarings.
    Ok(strong_mul(magnitude(e), expm(doubled(a, e / or_one(magnitude(e)))).block(0..n, n..2 * n)))
}

fn doubled(a: Var, e: Var) -> Var {
    a.quadrant(0, 0) + e.quadrant(0, 1) + a.quadrant(1, 1)
}

/// The Hermitian part of `a` to a power: 0.5 gives its square root, and −0.5 whitens. It is NaN where an eigenvalue has no
/// such real power. The first derivative holds at repeated eigenvalues, and higher ones are NaN there.
#[primitive(residuals = saved(w) | saved(v))]
pub fn hermitian_power(a: Var, #[param] exponent: f64, #[saved] w: Var, #[saved] v: Var) -> Var {
    save!((w, v) = spectrum(a)?);
    jvp!(|da| {
        let (values, slopes) = (pow(w, exponent), |w| exponent * pow(w, exponent - 1.0));
        spectral_tangent(w, v, values, da, slopes, |log_ratio| values.column() * expm1(exponent * log_ratio))
    });
    check!(a = definite);
    matmul(v * pow(w, exponent).row(), v.h())
}

/// The logarithm of the Hermitian part of `a`, which is NaN or infinite unless that is positive definite. The first
/// derivative holds at repeated eigenvalues, and higher ones are NaN there.
#[primitive(residuals = saved(w) | saved(v))]
pub fn hermitian_log(a: Var, #[saved] w: Var, #[saved] v: Var) -> Var {
    save!((w, v) = spectrum(a)?);
    jvp!(|da| spectral_tangent(w, v, log(w), da, recip, |log_ratio| log_ratio));
    check!(a = definite);
    matmul(v * log(w).row(), v.h())
}

/// [`eigh()`], with 0 for an eigenvalue that only rounding has made negative.
fn spectrum(a: Var) -> Result<(Var, Var)> {
    let (n, (w, v)) = (order(&a.shape())?, eigh(a));
    Ok((w - select(w.lt(0) & w.ge(-resolution(w, n)), stop_gradient(w), 0), v))
}

/// The formula of Daleckii and Krein: in the eigenbasis, the change is scaled by the divided differences of the function.
/// `rise` gives the difference of two close values without cancellation, from the logarithm of their eigenvalues' ratio.
fn spectral_tangent(
    w: Var,
    v: Var,
    values: Var,
    da: Tangent,
    slopes: impl Fn(Var) -> Var,
    rise: impl Fn(Var) -> Var,
) -> Tangent {
    let (gap, start) = (gaps(w), w.column());
    let rises = select(abs(gap).lt(0.5 * abs(start)), rise(log1p(gap / start)), gaps(values));
    let differences = select(gap.eq(0), slopes(start + 0.5 * gap), rises / gap);
    matmul(matmul(v, matmul(v.h(), matmul(da.hermitian(), v)) * differences), v.h())
}
