//! Circular functions. The forward ones write their argument as `n·π/2 + r`, with `|r| ≤ π/4`.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::Vector;

/// `(n, sin r, cos r)`.
#[inline(always)]
fn reduce<V: Vector>(x: V) -> (V, V, V) {
    let (n, half_pi) = ((x * FRAC_2_PI).round(), V::FITTED.half_pi);
    let r = n.fused_mul_add(-half_pi[2], n.fused_mul_add(-half_pi[1], n.fused_mul_add(-half_pi[0], x)));
    (n, small_sin(r), small_cos(r))
}

#[inline(always)]
fn small_sin<V: Vector>(r: V) -> V {
    let z = r * r;
    (r * z).mul_add(z.polynomial(V::FITTED.sin), r)
}

#[inline(always)]
fn small_cos<V: Vector>(r: V) -> V {
    let z = r * r;
    z.mul_add(z.polynomial(V::FITTED.cos), 1.0)
}

/// Whether `x` is a nonzero scalar with `n = 0`, so that skipping the argument reduction changes no bit.
#[inline(always)]
fn is_reduced<V: Vector>(x: V) -> bool {
    V::IS_SCALAR && x.is_within(0.785) && V::is_clear(x.eq(0.0))
}

/// Falls back to `function` for arguments so large that a three-term π/2 is too imprecise.
#[inline(always)]
fn with_large<V: Vector>(x: V, result: V, function: fn(f64) -> f64) -> V {
    let is_large = x.abs().gt(if V::IS_SINGLE { 1e5 } else { 1e12 });
    if V::is_clear(is_large) { result } else { result.unless_rare(is_large, function, x) }
}

#[inline(always)]
fn is_odd<V: Vector>(n: V) -> V::Mask {
    (n * 0.5).floor().lt(n * 0.5)
}

/// `sin(n·π/2 + r)`.
#[inline(always)]
fn in_quadrant<V: Vector>(n: V, sine: V, cosine: V) -> V {
    let value = sine.unless(is_odd(n), cosine);
    value.unless(is_odd((n * 0.5).floor()), -value)
}

#[inline(always)]
pub fn sin<V: Vector>(x: V) -> V {
    if is_reduced(x) {
        return small_sin(x);
    }
    let (n, sine, cosine) = reduce(x);
    with_large(x, in_quadrant(n, sine, cosine).unless(x.eq(0.0), x), libm::sin)
}

#[inline(always)]
pub fn cos<V: Vector>(x: V) -> V {
    if is_reduced(x) {
        return small_cos(x);
    }
    let (n, sine, cosine) = reduce(x);
    with_large(x, in_quadrant(n + 1.0, sine, cosine), libm::cos)
}

#[inline(always)]
pub fn tan<V: Vector>(x: V) -> V {
    let (n, sine, cosine) = reduce(x);
    let ratio = sine.unless(is_odd(n), -cosine) / cosine.unless(is_odd(n), sine);
    with_large(x, ratio.unless(x.eq(0.0), x), libm::tan)
}

/// Measures the angle from the nearest multiple of π/4.
#[inline(always)]
pub fn atan<V: Vector>(x: V) -> V {
    let (a, one) = (x.abs(), x.splat(1.0));
    let (past_axis, past_diagonal) = (a.gt(SQRT_2 - 1.0), a.gt(SQRT_2 + 1.0));
    let rise = a.unless(past_axis, a - 1.0).unless(past_diagonal, -1.0);
    let run = one.unless(past_axis, a + 1.0).unless(past_diagonal, a);
    let quarters = x.splat(0.0).unless(past_axis, 0.5).unless(past_diagonal, 1.0);
    let t = rise / run;
    let z = t * t;
    let small = (t * z).mul_add(z.polynomial(V::FITTED.atan), quarters * V::FITTED.half_pi[1]);
    quarters.mul_add(V::FITTED.half_pi[0], t + small).copysign(x)
}
