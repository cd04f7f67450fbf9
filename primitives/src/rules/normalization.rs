//! Softmax and norms, of real elements along one axis.

use super::arithmetic::{magnifier, normal_range, or_one};
use super::reductions::{half_over, restore, restore_tangent};
use crate::Comparison::{Eq, Gt, Lt};
use crate::prelude::*;

/// From this `eps` on, a root mean square has a finite reciprocal, by which it is faster to multiply than to divide.
const USUAL_EPS: f64 = 1e-30;

/// `eˣ / Σ eˣ`. An entry of −∞ has weight 0, even if all are, and makes no NaN in a derivative.
#[primitive(residuals = output(0), shape_polymorphic)]
pub fn softmax(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(|dx| unmasked(output * deviation(dx, output, axis)?, output));
    let weights = exp(x - restore(peak(x, axis)?, x, &[axis])?);
    Ok(weights * restore(recip(or_one(reduce_sum(weights, [axis]))), x, &[axis])?)
}

/// `x − logsumexp(x)`. An entry of −∞ stays so.
#[primitive(residuals = output(0), shape_polymorphic)]
pub fn log_softmax(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(|dx| deviation(dx, exp(output), axis)?);
    let shifted = x - restore(peak(x, axis)?, x, &[axis])?;
    // The logarithm is below 0 only if every entry is −∞, where subtracting it would give NaN.
    Ok(shifted - restore(maximum(log_total(shifted, axis), 0), x, &[axis])?)
}

/// `ln Σ eˣ`, which is −∞ for no entries, or if all are −∞. The slopes are the weights of [`softmax()`].
#[primitive(residuals = input(0), shape_polymorphic)]
pub fn logsumexp(x: Var, #[axis] axis: usize) -> Result<Var> {
    // Not `exp(x − output)`, which cancels where `x` is large.
    jvp!(|dx| {
        let weights = softmax(x, axis);
        reduce_sum(unmasked(dx, weights) * weights, [axis])
    });
    let peak = peak(x, axis)?;
    Ok(peak + log_total(x - restore(peak, x, &[axis])?, axis))
}

/// `√(mean(x²) + eps)`, without overflow or underflow. The slopes where it is 0 are 0.
#[primitive(residuals = input(0) | output(0), shape_polymorphic)]
pub fn root_mean_square(x: Var, #[axis] axis: usize, #[param] eps: f64) -> Result<Var> {
    jvp!(|dx| {
        let x = magnified(x, axis, eps)?;
        let size = if eps > 0.0 { output } else { root_mean_square(x, axis, eps) };
        mean(dx * (x / restore(or_one(size), x, &[axis])?), [axis])
    });
    scaled_root_mean_square(x, x, axis, eps)
}

/// Divides by the largest entry of `like` before it squares. No entry of `x` may be far larger than that.
fn scaled_root_mean_square(x: Var, like: Var, axis: usize, eps: f64) -> Result<Var> {
    ensure!(eps >= 0.0, "`eps` must not be negative or NaN");
    let (least, most) = normal_range(x.dtype());
    let scale = clamp(largest(abs(real_only(like)?), axis)?, eps.sqrt().max(least), most);
    let squares = reduce_sum_squares(x * restore(recip(scale), x, &[axis])?, [axis]);
    Ok(scale * sqrt(squares / x.shape()[axis] as f64 + integer_pow(eps.sqrt() / scale, 2)))
}

/// `x / √(mean(x²) + eps)`.
#[primitive(residuals = input(0) | output(0), shape_polymorphic)]
pub fn rms_norm(x: Var, #[axis] axis: usize, #[param] eps: f64) -> Result<Var> {
    // The tangent is (dx − y·mean(y·dx)) / r, which cancels for an entry that dominates. So the multiple
    // of y that matches that entry is split from dx, and its image is known: y·eps / r³.
    jvp!(|dx| {
        let (y, r) = (output, restore(root_mean_square(x, axis, eps), x, &[axis])?);
        let n = x.shape()[axis] as f64;
        let leads = compare(y * y, 0.75 * n, Gt);
        let along = total(select(leads, dx / select(leads, y, 1), Tangent::ZERO), axis)? * y;
        let rest = select(leads, Tangent::ZERO, dx - along);
        (rest - y * total(y * rest, axis)? / n + along * integer_pow(eps.sqrt() / r, 2)) / r
    });
    let x = magnified(x, axis, eps)?;
    Ok(divided(x, restore(root_mean_square(x, axis, eps), x, &[axis])?, eps))
}

/// `√(variance + eps)`, where the variance divides by the extent. The slopes where it is 0 are 0.
#[primitive(residuals = input(0), shape_polymorphic)]
pub fn standard_deviation(x: Var, #[axis] axis: usize, #[param] eps: f64) -> Result<Var> {
    jvp!(|dx| {
        let (centred, size) = half_centred(magnified(x, axis, eps)?, axis, eps)?;
        mean(dx * (centred / restore(or_one(size), x, &[axis])?), [axis])
    });
    Ok(2 * half_centred(x, axis, eps)?.1)
}

/// `(x − mean) / √(variance + eps)`, where the variance divides by the extent.
#[primitive(residuals = input(0) | output(0), shape_polymorphic)]
pub fn layer_norm(x: Var, #[axis] axis: usize, #[param] eps: f64) -> Result<Var> {
    jvp!(|dx| {
        let size = restore(standard_deviation(x, axis, eps), x, &[axis])?;
        let rest = dx - average(dx, axis)? - output * average(output * dx, axis)?;
        if eps >= USUAL_EPS { rest * recip(size) } else { rest / size }
    });
    let (centred, size) = half_centred(magnified(x, axis, eps)?, axis, eps)?;
    Ok(divided(centred, restore(size, x, &[axis])?, eps))
}

/// With no `eps`, a norm does not depend on the scale. So this moves tiny entries to where their norm has all its digits.
fn magnified(x: Var, axis: usize, eps: f64) -> Result<Var> {
    if eps != 0.0 {
        return Ok(x);
    }
    Ok(x * restore(magnifier(largest(abs(real_only(x)?), axis)?), x, &[axis])?)
}

/// Half of `x − mean`, since the whole could overflow, and half of `√(variance + eps)`.
fn half_centred(x: Var, axis: usize, eps: f64) -> Result<(Var, Var)> {
    // The first mean is rounded at the size of `x`, which may dwarf the spread. The second removes that error, which is
    // negligible if the spread is so large that the second sum overflows.
    let count = x.shape().extent(axis)? as f64;
    let rough = reduce_sum(real_only(x)? * half_over(count, x.dtype())?, [axis]);
    let near = 0.5 * x - restore(stop_gradient(rough), x, &[axis])?;
    let total = reduce_sum(near, [axis]);
    let centred = near - restore(select(total.abs().lt(f64::INFINITY), total / count, 0), x, &[axis])?;
    // Taking the scale from `near` lets one pass find both it and the second mean.
    Ok((centred, scaled_root_mean_square(centred, stop_gradient(near), axis, eps / 4.0)?))
}

fn divided(x: Var, size: Var, eps: f64) -> Var {
    if eps >= USUAL_EPS { x * recip(size) } else { x / size }
}

pub(super) fn real_only(x: Var) -> Result<Var> {
    ensure!(x.dtype().kind() == Kind::Real, "it is not defined on {}, only on f32, f64", x.dtype());
    Ok(x)
}

/// The largest entry, or 0 if there is none.
fn largest(x: Var, axis: usize) -> Result<Var> {
    Ok(if x.shape().extent(axis)? == 0 { reduce_sum(x, [axis]) } else { reduce_max(x, [axis]) })
}

/// What to subtract before `exp`: the largest entry if that is finite, and else 0.
pub(super) fn peak(x: Var, axis: usize) -> Result<Var> {
    let largest = largest(real_only(x)?, axis)?;
    Ok(select(compare(abs(largest), f64::INFINITY, Lt), largest, 0))
}

/// `ln Σ eˣ` where the largest entry is 0. If its term of 1 dominates, that is kept apart, so that tiny ones
/// still count.
pub(super) fn log_total(shifted: Var, axis: usize) -> Var {
    let terms = exp(shifted);
    let total = reduce_sum(terms, [axis]);
    let others = reduce_sum(select(compare(terms, 1, Eq), 0, terms), [axis]);
    log1p(select(compare(floor(total), 1, Eq), others, total - 1))
}

/// `dx` less its mean under weights that sum to 1.
///
/// Any shift of `dx` leaves that as it is. Measuring from the entry that has most of the weight, if one
/// does, avoids the cancellation in `1 − weight`.
fn deviation(dx: Tangent, weights: Var, axis: usize) -> Result<Tangent> {
    let shifted = dx - total(select(compare(weights, 0.75, Gt), dx, Tangent::ZERO), axis)?;
    Ok(shifted - total(unmasked(shifted, weights) * weights, axis)?)
}

/// Zero where the weight is, so that an infinite tangent or cotangent there makes no NaN.
pub(super) fn unmasked(dx: Tangent, weights: Var) -> Tangent {
    select(compare(weights, 0, Eq), Tangent::ZERO, dx)
}

/// The sum along an axis, at every position of that axis.
fn total(terms: Tangent, axis: usize) -> Result<Tangent> {
    restore_tangent(reduce_sum(terms, [axis]), &terms.shape(), &[axis])
}

/// Likewise the mean.
fn average(terms: Tangent, axis: usize) -> Result<Tangent> {
    restore_tangent(mean(terms, [axis]), &terms.shape(), &[axis])
}
