//! Real functions that are recorded as formulas over the basic ones, so that no back end needs them.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG10_2, LOG10_E, PI};

use super::{Number, Real};
use crate::prelude::*;

pub fn powi<T: Number>(x: T, n: i32) -> T {
    // Inverting first keeps an intermediate from overflowing where the result is subnormal, but
    // multiplies the rounding error by n. Inverting last is the better trade for a normal result.
    let (mut square, mut power) = (x, None);
    let mut bits = n.unsigned_abs();
    while bits > 0 {
        if bits & 1 == 1 {
            power = Some(power.map_or(square, |power| power * square));
        }
        square = square * square;
        bits >>= 1;
    }
    let power = power.unwrap_or(T::from(1));
    match T::KIND {
        _ if n >= 0 => power,
        // An integer power may have wrapped, so the base decides whether the reciprocal is zero.
        _ if T::DTYPE == DType::U32 => T::select(x.eq(1) | x.eq(0), 1 / power, 0),
        Kind::Integer => T::select(x.eq(1) | (x + 1).eq(0) | x.eq(0), 1 / power, 0),
        _ => 1 / power,
    }
}

/// `√(1 − x²)`, with one rounding before the root.
fn unit_circle_height<T: Real>(x: T) -> T {
    x.mul_add(-x, 1.0).sqrt()
}

/// The angle of a point in the first quadrant. It avoids infinite quotients, which WGSL need not preserve.
fn angle<T: Real>(rise: T, run: T) -> T {
    let is_steep = rise.gt(run);
    let slope = T::select(is_steep, run, rise) / T::select(is_steep, rise, run);
    // The quotients 0/0 and ∞/∞ stand for the axis and the diagonal.
    let least = T::select(rise.eq(run), T::select(rise.eq(0.0), 0.0, 1.0), slope).atan();
    T::select(is_steep, FRAC_PI_2 - least, least)
}

pub fn asin<T: Real>(x: T) -> T {
    angle(x.abs(), unit_circle_height(x)).copysign(x)
}

pub fn acos<T: Real>(x: T) -> T {
    let angle = angle(unit_circle_height(x), x.abs());
    T::select(x.lt(0.0), PI - angle, angle)
}

pub fn atan2<T: Real>(y: T, x: T) -> T {
    let angle = angle(y.abs(), x.abs());
    T::select(x.is_sign_negative(), PI - angle, angle).copysign(y)
}

pub fn hypot<T: Real>(x: T, y: T) -> T {
    // A power of two brings the squares into range without rounding.
    let (x, y) = (x.abs(), y.abs());
    let (largest, bound) = (x.max(y), T::MIN_POSITIVE.sqrt().recip() * T::EPSILON);
    let shift = T::MIN_POSITIVE.sqrt() * T::EPSILON;
    let scale = T::select(largest.gt(bound), shift, T::select(largest.lt(1.0 / bound), 1.0 / shift, 1.0));
    let (a, b) = (x * scale, y * scale);
    T::select(x.is_infinite() | y.is_infinite(), f64::INFINITY, a.mul_add(a, b * b).sqrt() / scale)
}

/// `e^a / 2` for `a ≥ 0`, which is finite a little beyond where `e^a` is.
fn half_exp<T: Real>(a: T) -> T {
    // The subtraction is exact for a large `a`, and e¹⁶ is within a quarter of an ulp in both types.
    let large = a.gt(32.0);
    T::select(large, a - 16.0, a).exp() * T::select(large, 0.5 * 16_f64.exp(), 0.5)
}

pub fn sinh<T: Real>(x: T) -> T {
    let a = x.abs();
    let t = a.exp_m1();
    let moderate = 0.5 * (t + t / (t + 1.0));
    T::select(a.gt(32.0), half_exp(a), moderate).copysign(x)
}

pub fn cosh<T: Real>(x: T) -> T {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

/// Above this threshold, `√(x² ± 1)` rounds to `x`, and `x²` may overflow.
const HUGE: f64 = 1e9;

pub fn asinh<T: Real>(x: T) -> T {
    let a = x.abs();
    let huge = a.gt(HUGE);
    let excess = a.mul_add(a / (1.0 + a.mul_add(a, 1.0).sqrt()), a);
    (T::select(huge, a - 1.0, excess).ln_1p() + T::select(huge, LN_2, 0.0)).copysign(x)
}

pub fn acosh<T: Real>(x: T) -> T {
    let (t, huge) = (x - 1.0, x.gt(HUGE));
    let excess = t + t.mul_add(t, 2.0 * t).sqrt();
    T::select(x.lt(1.0), f64::NAN, T::select(huge, t, excess).ln_1p() + T::select(huge, LN_2, 0.0))
}

pub fn atanh<T: Real>(x: T) -> T {
    let a = x.abs();
    let twice = a + a;
    T::select(a.gt(1.0), f64::NAN, 0.5 * twice.mul_add(a / (1.0 - a), twice).ln_1p()).copysign(x)
}

/// Splits off a power of two, whose logarithm is exact in a short leading part and a small rest.
pub fn log10<T: Real>(x: T) -> T {
    const LEADING: f64 = 1233.0 / 4096.0;
    const REST: f64 = 4.605_038_981_195_214e-6;
    const _: () = assert!(LEADING + REST == LOG10_2);
    let most = -T::MIN_POSITIVE.log2();
    let exponent = x.log2().round_ties_even().max(-most).min(most);
    exponent * LEADING + (x * (-exponent).exp2()).ln().mul_add(LOG10_E, exponent * REST)
}

pub fn cbrt<T: Real>(x: T) -> T {
    // One step of Newton's method removes the error of the logarithm.
    let guess = (x.abs().log2() / 3).exp2().copysign(x);
    let root = guess - (guess - x / (guess * guess)) / 3;
    T::select(root.is_nan(), x, root)
}
