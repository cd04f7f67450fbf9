//! Exponentials. Each writes its argument as `n·ln 2 + r`, with `|r| ≤ ½·ln 2`.

use std::f64::consts::{LN_2, LOG2_E};

use super::Vector;

/// Beyond this power of two, every result has overflowed or underflowed.
#[inline(always)]
fn exponent_limit<V: Vector>() -> f64 {
    V::BIAS + f64::from(V::FRACTION_BITS) + 4.0
}

/// `(n, r)`.
#[inline(always)]
pub(super) fn reduce<V: Vector>(x: V) -> (V, V) {
    let n = (x * LOG2_E).round();
    (n, n.mul_add(-V::FITTED.ln_2[1], n.mul_add(-V::FITTED.ln_2[0], x)))
}

/// `e^r − 1`.
#[inline(always)]
pub(super) fn excess<V: Vector>(r: V) -> V {
    (r * r).mul_add(r.polynomial(V::FITTED.exp), r)
}

/// `x·2^n`, in two steps so that `n` may lie beyond the normal exponents.
#[inline(always)]
pub(super) fn scale<V: Vector>(x: V, n: V) -> V {
    let half = (n * 0.5).floor();
    x * half.power_of_two() * (n - half).power_of_two()
}

#[inline(always)]
pub(super) fn clamp<V: Vector>(x: V) -> V {
    let limit = exponent_limit::<V>() * LN_2;
    x.at_most(limit).at_least(-limit)
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    // Both paths give the same bits. The first serves wherever the result is normal.
    if !V::any(x.abs().gt((V::BIAS - 2.0) * LN_2)) {
        let (n, r) = reduce(x);
        let power = n.power_of_two();
        return excess(r).mul_add(power, power);
    }
    let (n, r) = reduce(clamp(x));
    scale(excess(r) + 1.0, n)
}

#[inline(always)]
pub fn exp2<V: Vector>(x: V) -> V {
    let x = x.at_most(exponent_limit::<V>()).at_least(-exponent_limit::<V>());
    let n = x.round();
    scale(excess((x - n) * LN_2) + 1.0, n)
}

/// `e^x − 1`, where `e^x` is far from overflow and underflow.
#[inline(always)]
pub(super) fn moderate_expm1<V: Vector>(x: V) -> V {
    let (n, r) = reduce(x);
    let power = n.power_of_two();
    power.mul_add(excess(r), power - 1.0)
}

#[inline(always)]
pub fn expm1<V: Vector>(x: V) -> V {
    // Half of the result is computed, since `2^n` overflows before the result does.
    let (n, r) = reduce(x.at_most((V::BIAS + 1.25) * LN_2).at_least(-40.0));
    let power = (n - 1.0).power_of_two();
    (power.mul_add(excess(r), power - 0.5) * 2.0).unless(x.abs().lt(V::EPSILON / 4.0), x)
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let t = moderate_expm1(x.abs().at_most(20.0) * 2.0);
    (t / (t + 2.0)).copysign(x)
}
