//! Logarithms and powers. Each writes its argument as `(1 + f)·2^e`, and uses
//! `ln(1 + f) = 2·atanh s` with `s = f / (2 + f)`.

use std::f64::consts::LOG2_E;

use super::double_word::{product, sum};
use super::{Vector, exponential};

/// `(f, e)`, for a positive finite `x`.
#[inline(always)]
fn reduce<V: Vector>(x: V) -> (V, V) {
    // Scaling every small number is as good as scaling just the subnormal ones.
    let is_small = x.lt(V::EPSILON);
    let (significand, e) = x.unless(is_small, x * (1.0 / V::EPSILON)).split_exponent();
    (significand - 1.0, e.unless(is_small, e - f64::from(V::FRACTION_BITS)))
}

/// `ln(1 + f)`. Since `2s = f − s·f`, the rounding of `s` touches only the smaller term.
#[inline(always)]
fn ln_significand<V: Vector>(f: V) -> V {
    let s = f / (f + 2.0);
    let z = s * s;
    s.mul_add(z.mul_add(z.polynomial(V::FITTED.log), -f), f)
}

/// `ln x + correction`, given `(f, e)`.
#[inline(always)]
fn corrected_ln<V: Vector>((f, e): (V, V), correction: V) -> V {
    e.mul_add(V::FITTED.ln_2[0], ln_significand(f) + e.mul_add(V::FITTED.ln_2[1], correction))
}

/// A logarithm of `x`, from a formula of `(f, e)`.
#[inline(always)]
fn logarithm<V: Vector>(x: V, formula: impl Fn((V, V)) -> V) -> V {
    let least = if V::IS_SINGLE { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    if V::is_clear(x.lt(least) | !x.lt(f64::INFINITY)) {
        let (significand, e) = x.split_exponent();
        return formula((significand - 1.0, e));
    }
    with_limits(x, formula(reduce(x)))
}

/// The logarithm of `x`, given its value wherever `x` is positive and finite.
#[inline(always)]
fn with_limits<V: Vector>(x: V, logarithm: V) -> V {
    let limit = x.unless(x.eq(0.0), f64::NEG_INFINITY).unless(x.lt(0.0), f64::NAN);
    limit.unless(x.gt(0.0) & x.lt(f64::INFINITY), logarithm)
}

#[inline(always)]
pub fn ln<V: Vector>(x: V) -> V {
    logarithm(
        x,
        #[inline(always)]
        |parts| corrected_ln(parts, x.splat(0.0)),
    )
}

#[inline(always)]
pub fn log2<V: Vector>(x: V) -> V {
    logarithm(
        x,
        #[inline(always)]
        |(f, e)| ln_significand(f).mul_add(LOG2_E, e),
    )
}

#[inline(always)]
pub fn ln_1p<V: Vector>(x: V) -> V {
    let u = x + 1.0;
    logarithm(
        u,
        #[inline(always)]
        |parts| corrected_ln(parts, (x - (u - 1.0)) / u),
    )
    .unless(x.eq(0.0), x)
}

/// `ln x` as a pair `(high, low)`, with ten extra bits of precision, since a power magnifies the error by up to 2¹⁰.
#[inline(always)]
fn precise_ln<V: Vector>(x: V) -> (V, V) {
    let fitted = V::FITTED;
    let (f, e) = reduce(x);
    let (denominator, denominator_low) = sum(f.splat(2.0), f);
    let s = f / denominator;
    let s_low = (s.fused_mul_add(-denominator, f) - s * denominator_low) / denominator;

    let (z, z_low) = product(s, s);
    let (cube, cube_low) = product(z, s);
    let (factor, factor_low) = sum(s.splat(fitted.two_thirds[0]), z * z.polynomial(fitted.pow));
    let (tail, tail_low) = product(cube, factor);
    let tail_low =
        cube.mul_add(factor_low + fitted.two_thirds[1], z_low.mul_add(s, cube_low).mul_add(factor, tail_low));

    // The slope of atanh is 1 + z + z² + ….
    let (high, low) = sum(s * 2.0, tail);
    let low = (s_low * 2.0).mul_add(z.mul_add(z + 1.0, 1.0), tail_low) + low;
    let (high, carry) = sum(e * fitted.ln_2[0], high);
    sum(high, e.mul_add(fitted.ln_2[1], low + carry))
}

/// `x^y`, with C's special cases.
#[inline(always)]
pub fn pow<V: Vector>(x: V, y: V) -> V {
    let base = x.abs();
    let (high, low) = precise_ln(base);
    let (exponent, error) = product(y, with_limits(base, high));
    let clamped = exponential::clamp(exponent);
    let (n, r) = exponential::reduce(clamped);
    let r = r.unless(clamped.eq(exponent), r + y.mul_add(low, error));
    let magnitude = exponential::scale(exponential::excess(r) + 1.0, n).unless(base.eq(1.0) & y.eq(y), 1.0);

    let is_whole = y.floor().eq(y);
    let is_odd = is_whole & !((y * 0.5).floor() * 2.0).eq(y);
    let is_undefined = !is_whole & x.lt(0.0) & x.gt(f64::NEG_INFINITY);
    magnitude
        .unless(is_odd, magnitude.copysign(x))
        .unless(is_undefined, f64::NAN)
        .unless(y.eq(0.0) | x.eq(1.0), 1.0)
}
