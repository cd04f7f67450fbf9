//! Running products, maxima and sums of exponentials, as parallel prefix scans. Their work is linear in the length.

use super::arithmetic::{normal_range, or_one};
use super::normalization::real_only;
use super::positions::slice_along;
use super::product::{drifts, rounding_error, scaled};
use crate::prelude::*;

/// The running product along an axis. No partial product overflows, and the derivatives are the true ones at zeros.
#[primitive]
pub fn cumprod(x: Var, #[axis] axis: usize) -> Result<Var> {
    ensure!(x.dtype() != DType::Bool, "it is not defined on bool");
    let products = |x| Ok(prefixes([x], axis, &|[a], [b]| [a * b])?[0]);
    if !x.dtype().is_differentiable() || x.shape().extent(axis)? < 2 {
        return products(x);
    }
    // Powers of two bring each running product near 1, and with it the product of any stretch of factors.
    let size = log2(abs(stop_gradient(x)));
    let exponents = round(cumsum(select(abs(size).lt(f64::INFINITY), size, 0), axis));
    let steps = previous(exponents, 0.0, axis) - exponents;
    let factors = scaled(x, steps);
    if !drifts(x, x.shape()[axis]) {
        return Ok(scaled(products(factors)?, exponents));
    }
    let none = Var::lift(broadcast_in_dim(constant(x.dtype(), 0.0), x.shape(), []));
    let [products, errors] =
        prefixes([factors, none], axis, &|[a, c], [b, d]| [a * b, c + d + rounding_error(a, b)])?;
    Ok(scaled(products * exp(errors), exponents))
}

/// The running maximum along an axis, which is NaN from the first NaN on. Ties split the slope evenly.
#[primitive(residuals = input(0) | output(0))]
pub fn cummax(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(|dx| {
        let (stays, is_tied) = (convert(output.eq(previous(output, 0.0, axis)), x.dtype()), !x.lt(output));
        linear_recurrence(stays, select(is_tied, dx, Tangent::ZERO), axis)
            / linear_recurrence(stays, convert(is_tied, x.dtype()), axis)
    });
    ensure!(matches!(x.dtype().kind(), Kind::Integer | Kind::Real), "{} has no order", x.dtype());
    Ok(prefixes([x], axis, &|[a], [b]| [maximum(a, b)])?[0])
}

/// The running [`logsumexp()`] along an axis.
#[primitive(residuals = input(0))]
pub fn cumlogsumexp(x: Var, #[axis] axis: usize) -> Result<Var> {
    // The weights come from the running maximum, since `x − output` cancels where `x` is large.
    jvp!(|dx| {
        let most = normal_range(x.dtype()).1;
        let peaks = clamp(cummax(stop_gradient(x), axis), -most, most);
        let (decay, weights) = (exp(previous(peaks, -most, axis) - peaks), exp(x - peaks));
        linear_recurrence(decay, strong_mul(weights, dx), axis)
            / or_one(linear_recurrence(decay, weights, axis))
    });
    Ok(prefixes([real_only(x)?], axis, &|[a], [b]| [logaddexp(a, b)])?[0])
}

/// The `y` with `y[i] = a[i]·y[i − 1] + b[i]` along an axis, from `y[0] = b[0]`. A factor of 0 forgets even an infinity.
#[primitive(residuals = input(0) | output(0))]
pub fn linear_recurrence(a: Var, b: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(|da, db| linear_recurrence(a, db + da * previous(output, 0.0, axis), axis));
    transpose!(b, |ct| {
        let factors = previous(reverse(conj(a), [axis]), 0.0, axis);
        reverse(linear_recurrence(factors, reverse(ct, [axis]), axis), [axis])
    });
    ensure!(
        a.ty() == b.ty() && a.dtype().is_differentiable(),
        "`a` and `b` must have one real or complex type and one shape"
    );
    // The product of a stretch of factors may overflow, where the recurrence only multiplies a zero by each of them.
    let times = |c: Var, x: Var| select(x.eq(0) & abs(c).eq(f64::INFINITY), 0, strong_mul(c, x));
    Ok(prefixes([a, b], axis, &|[a, b], [c, d]| [times(c, a), times(c, b) + d])?[1])
}

/// The element before each one along an axis, and `first` for the first.
fn previous(x: Var, first: f64, axis: usize) -> Var {
    let extent = x.shape()[axis];
    let head =
        broadcast_in_dim(constant(x.dtype(), first), slice_along(x, axis, 0..extent.min(1), 1).shape(), []);
    concatenate((head, slice_along(x, axis, 0..extent.saturating_sub(1), 1)), axis)
}

type Combine<'a, const N: usize> = &'a dyn Fn([Var; N], [Var; N]) -> [Var; N];

/// Combines each prefix along an axis by an associative function. It scans the sums of neighbours, which gives the odd
/// positions, and each even position then takes one more step.
fn prefixes<const N: usize>(items: [Var; N], axis: usize, combine: Combine<'_, N>) -> Result<[Var; N]> {
    let (shape, n) = (items[0].shape(), items[0].shape().extent(axis)?);
    if n < 2 {
        return Ok(items);
    }
    let every = |items: [Var; N], step, start, stop| items.map(|x| slice_along(x, axis, start..stop, step));
    let odd = prefixes(combine(every(items, 2, 0, n - 1), every(items, 2, 1, n)), axis, combine)?;
    let even = combine(every(odd, 1, 0, (n - 1) / 2), every(items, 2, 2, n));

    let (paired, flat) = (every(odd, 1, 0, (n - 1) / 2), shape.with_extent(axis, (n - 1) / 2 * 2)?);
    let (first, last) = (every(items, 1, 0, 1), every(odd, 1, (n - 1) / 2, n / 2));
    let middle = |at: usize| reshape(stack([paired[at], even[at]], axis + 1), &flat);
    Ok(std::array::from_fn(|at| concatenate([first[at], middle(at), last[at]], axis)))
}
