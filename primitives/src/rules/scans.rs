//! Running products, maxima and sums of exponentials, as parallel prefix scans. Their work is linear in the length.

use super::arithmetic::{normal_range, or_one};
use super::normalization::real_only;
use super::positions::slice_along;
use super::product::{counter, drifts, exponent, rounding_error, scaled};
use crate::Rng;
use crate::prelude::*;

/// The running product along an axis. No partial product overflows, in the slopes either, and the derivatives are the true
/// ones at zeros.
#[primitive(residuals = input(0))]
pub fn cumprod(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(|dx| {
        let (factors, steps, exponents) = normalized(x, axis);
        let earlier = previous(running_products(factors, axis)?, 1.0, axis);
        let [steps, exponents] = [steps, exponents].map(|powers| convert(powers, counter(x, axis)));
        scaled_recurrence(factors, strong_mul(earlier, dx), steps, exponents, axis)
    });
    ensure!(x.dtype() != DType::Bool, "it is not defined on bool");
    if !x.dtype().is_differentiable() || x.shape().extent(axis)? < 2 {
        return running_products(x, axis);
    }
    let (factors, _, exponents) = normalized(x, axis);
    Ok(scaled(running_products(factors, axis)?, exponents))
}

/// Returns `(factors, steps, exponents)`. The factors are `x·2^steps`, and any run of them has a product near 1. The running
/// products of `x` are theirs times `2^exponents`.
fn normalized(x: Var, axis: usize) -> (Var, Var, Var) {
    let size = log2(abs(stop_gradient(x)));
    let exponents = floor(cumsum(select(abs(size).lt(f64::INFINITY), size, 0), axis));
    let steps = previous(exponents, 0.0, axis) - exponents;
    (scaled(x, steps), steps, exponents)
}

fn running_products(x: Var, axis: usize) -> Result<Var> {
    if !drifts(x, x.shape().extent(axis)?) {
        return Ok(prefixes([x], axis, &|[a], [b]| [a * b])?[0]);
    }
    let [products, errors] =
        prefixes([x, zeros_like(x)], axis, &|[a, c], [b, d]| [a * b, c + d + rounding_error(a, b)])?;
    Ok(products * exp(errors))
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
    transpose!(b, |ct| reverse(linear_recurrence(backwards(a, axis), reverse(ct, [axis]), axis), [axis]));
    ensure!(
        a.ty() == b.ty() && a.dtype().is_differentiable(),
        "`a` and `b` must have one real or complex type and one shape"
    );
    // The product of a stretch of factors may overflow, where the recurrence only multiplies a zero by each of them.
    let times = |c: Var, x: Var| select(x.eq(0) & abs(c).eq(f64::INFINITY), 0, strong_mul(c, x));
    if !drifts(a, a.shape().extent(axis)?) {
        return Ok(prefixes([a, b], axis, &|[a, b], [c, d]| [times(c, a), times(c, b) + d])?[1]);
    }
    let corrected = |[a, b, first]: [Var; 3], [c, d, second]: [Var; 3]| {
        [times(c, a), times(c, b) * exp(second) + d, first + second + rounding_error(a, c)]
    };
    Ok(prefixes([a, b, zeros_like(a)], axis, &corrected)?[1])
}

/// `y·2^q`, where `y` is the [`linear_recurrence()`] of `a` and `b·2^p`. If the running products of `a` are near 1, nothing
/// overflows or underflows before the result does.
#[primitive(residuals = input(0) | input(2) | input(3) | output(0))]
pub fn scaled_recurrence(
    a: Var,
    b: Var,
    #[index] p: Var,
    #[index] q: Var,
    #[axis] axis: usize,
) -> Result<Var> {
    jvp!(|da, db| {
        let (earlier, counter) = (previous(output, 0.0, axis), q.dtype().promote(DType::I32));
        let powers = convert(exponent(earlier), counter) - previous(q, 0.0, axis);
        let change = da * (earlier * exp2(-exponent(earlier)));
        scaled_recurrence(a, db, p, q, axis) + scaled_recurrence(a, change, powers, q, axis)
    });
    transpose!(b, |ct| {
        let [p, q] = [p, q].map(|powers| reverse(powers, [axis]));
        reverse(scaled_recurrence(backwards(a, axis), reverse(ct, [axis]), q, p, axis), [axis])
    });
    check!(a = factors, b = factors, p = powers, q = powers, unreached = 2);
    ensure!(
        a.ty() == b.ty() && a.dtype().is_differentiable() && p.shape() == a.shape() && q.shape() == a.shape(),
        "`a` and `b` must have one real or complex type, and all operands one shape"
    );
    // These stand in for infinite exponents, which WGSL lacks. Each of the three exceeds any sum of the smaller ones.
    let [unbounded_factor, unbounded_term, zero_factor] = [60, 90, 100].map(|power| 2_f64.powi(power));
    let [p, q] = [p, q].map(|powers| convert(powers, a.dtype().real()));
    let size = select(abs(b).lt(f64::INFINITY), round(log2(or_one(abs(b)))), unbounded_term);
    let sizes = select(b.eq(0), -unbounded_term, size) + p;

    // Each `y` is kept relative to the largest term that reaches it. No term gets past a factor of 0.
    let gates = select(abs(a).lt(f64::INFINITY), zeros_like(sizes), unbounded_factor);
    let gates = select(a.eq(0), -zero_factor, gates);
    let [_, largest] = prefixes([gates, sizes], axis, &|[a, b], [c, d]| [a + c, maximum(b + c, d)])?;
    let largest = minimum(largest, unbounded_factor);
    let factors = scaled(a, minimum(previous(largest, 0.0, axis) - largest, 0));
    Ok(scaled(linear_recurrence(factors, scaled(b, p - largest), axis), largest + q))
}

fn factors(rng: &mut Rng) -> Tensor {
    rng.uniform([5, 2], -2.0..2.0)
}

fn powers(rng: &mut Rng) -> Tensor {
    rng.integers([5, 2], -3..4)
}

/// The factors of the adjoint of a recurrence, which runs along the reversed axis.
fn backwards(a: Var, axis: usize) -> Var {
    previous(reverse(conj(a), [axis]), 0.0, axis)
}

fn zeros_like(x: Var) -> Var {
    Var::lift(full(x.dtype(), x.shape(), 0.0))
}

/// The element before each one along an axis, and `first` for the first.
fn previous(x: Var, first: f64, axis: usize) -> Var {
    let extent = x.shape()[axis];
    let head = full(x.dtype(), slice_along(x, axis, 0..extent.min(1), 1).shape(), first);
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
