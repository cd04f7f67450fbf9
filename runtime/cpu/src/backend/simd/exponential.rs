//! Exponentials. Each writes its argument as `n·ln 2 + r`, with `|r| ≤ ½·ln 2`.

use std::f64::consts::{LN_2, LOG2_E};

use super::Vector;

/// Beyond this power of two, every result has overflowed or underflowed.
#[inline(always)]
fn exponent_limit<V: Vector>() -> f64 {
    V::BIAS + f64::from(V::FRACTION_BITS) + 4.0
}

/// `(t, r)`, where `t = 1/EPSILON + bias + n`. Adding so large a number is what rounds `n`.
#[inline(always)]
fn reduce_biased<V: Vector>(x: V, bias: f64) -> (V, V) {
    let t = x.mul_add(LOG2_E, 1.0 / V::EPSILON + bias);
    let n = t - (1.0 / V::EPSILON + bias);
    (t, n.mul_add(-V::FITTED.ln_2[1], n.mul_add(-V::FITTED.ln_2[0], x)))
}

/// `n` as [`scale`] takes it, and `r`.
#[inline(always)]
pub(super) fn reduce<V: Vector>(x: V) -> (V, V) {
    reduce_biased(x, 2.0 * V::BIAS)
}

/// `e^r − 1`.
#[inline(always)]
pub(super) fn excess<V: Vector>(r: V) -> V {
    (r * r).mul_add(r.polynomial(V::FITTED.exp), r)
}

/// `x·2^n`, in two steps so that `n` may lie beyond the normal exponents.
#[inline(always)]
pub(super) fn scale<V: Vector>(x: V, n: V) -> V {
    let (first, second) = n.factors_of_power();
    x * first * second
}

/// `e^r·2^n`, for an `n` within the limit. At the lower limit, which every masked score reaches, it scales 0 instead, since
/// a product that underflows takes Intel's processors about a hundred cycles.
#[inline(always)]
fn assembled<V: Vector>(r: V, n: V) -> V {
    let is_lowest = n.lt(1.0 / V::EPSILON + 2.0 * V::BIAS - exponent_limit::<V>() + 1.0);
    scale((excess(r) + 1.0).unless(is_lowest, 0.0), n)
}

#[inline(always)]
pub(super) fn clamp<V: Vector>(x: V) -> V {
    let limit = exponent_limit::<V>() * LN_2;
    x.at_most(limit).at_least(-limit)
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    // The fast path applies wherever the result is normal.
    if x.is_within((V::BIAS - 2.0) * LN_2) {
        let (n, r) = reduce_biased(x, V::BIAS);
        let power = n.power_of_two();
        return excess(r).mul_add(power, power);
    }
    let (n, r) = reduce(clamp(x));
    assembled(r, n)
}

#[inline(always)]
pub fn exp2<V: Vector>(x: V) -> V {
    let x = x.at_most(exponent_limit::<V>()).at_least(-exponent_limit::<V>());
    let shift = 1.0 / V::EPSILON + 2.0 * V::BIAS;
    let n = x + shift;
    assembled((x - (n - shift)) * LN_2, n)
}

/// `e^x − 1`, where `e^x` is far from overflow and underflow.
#[inline(always)]
pub(super) fn moderate_expm1<V: Vector>(x: V) -> V {
    let (n, r) = reduce_biased(x, V::BIAS);
    let power = n.power_of_two();
    power.mul_add(excess(r), power - 1.0)
}

#[inline(always)]
pub fn expm1<V: Vector>(x: V) -> V {
    // Half of the result is computed, since `2^n` overflows before the result does.
    let (n, r) = reduce_biased(x.at_most((V::BIAS + 1.25) * LN_2).at_least(-40.0), V::BIAS - 1.0);
    let power = n.power_of_two();
    (power.mul_add(excess(r), power - 0.5) * 2.0).unless(x.abs().lt(V::EPSILON / 4.0), x)
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let t = moderate_expm1(x.abs().at_most(20.0) * 2.0);
    (t / (t + 2.0)).copysign(x)
}
