//! The error functions, the normal distribution function, and their inverses.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::fits::{ERFCX, ERFCX_SLOPE, ERFINV, ERFINV_TAIL};
use crate::prelude::*;

/// `1 / √(2π)`.
pub(in crate::rules) const NORMAL_PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// The error function.
#[primitive(residuals = input(0))]
pub fn erf<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (FRAC_2_SQRT_PI * exp(-x * x)));
    x.erf()
}

/// `1 − erf x`, accurate in the tail.
#[primitive(residuals = input(0))]
pub fn erfc<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (-FRAC_2_SQRT_PI * exp(-x * x)));
    x.erfc()
}

/// `e^(x²)·erfc x`, which does not underflow.
#[primitive(residuals = input(0) | output(0))]
pub fn erfcx<T: Real>(x: T) -> T {
    // The two terms of the slope cancel in the right tail, which therefore has a fit of its own.
    jvp!(|dx| {
        let z = integer_pow(recip(x), 2);
        dx * select(x.gt(4), z * ERFCX_SLOPE.of(z), 2 * x * output - FRAC_2_SQRT_PI)
    });
    let (is_left, size) = (x.lt(0), folded(x));
    T::select(is_left, 2 * exp_of_square(size, 1.0) - scaled_tail(size), scaled_tail(size))
}

/// `ln Φ(x)`, where `Φ` is the standard normal distribution function.
#[primitive(residuals = input(0) | output(0))]
pub fn log_ndtr<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (NORMAL_PEAK * select(x.lt(0), 2 / erfcx(-FRAC_1_SQRT_2 * x), exp(-0.5 * x * x - output))));
    let ratio = 0.5 * scaled_tail(FRAC_1_SQRT_2 * folded(x));
    T::select(x.lt(0), ratio.ln() - 0.5 * x * x, (-ratio * exp_of_square(x, -0.5)).ln_1p())
}

/// The inverse of [`erf()`]. It is ±∞ at ±1, and NaN beyond.
#[primitive(residuals = output(0))]
pub fn erfinv<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (exp(output * output) / FRAC_2_SQRT_PI));
    inverse_erf(x, (1 - x) * (1 + x))
}

/// The quantile of the standard normal distribution. It is −∞ at 0, ∞ at 1, and NaN beyond.
#[primitive(residuals = output(0))]
pub fn ndtri<T: Real>(p: T) -> T {
    jvp!(|dp| dp * (exp(0.5 * output * output) / NORMAL_PEAK));
    SQRT_2 * inverse_erf(2 * p - 1, 4 * p * (1 - p))
}

/// `|x|`, with a slope of 1 at 0.
fn folded<T: Real>(x: T) -> T {
    T::select(x.lt(0), -x, x)
}

/// [`erfcx()`] of an argument that is not negative.
fn scaled_tail<T: Real>(x: T) -> T {
    ERFCX.at(1 - 6 / (x + 3)) / (x + 0.5)
}

/// `e^(k·x²)` for a power of two `k`, corrected for the rounding of the square. Past 40 it is 0 or ∞ in every type.
fn exp_of_square<T: Real>(x: T, k: f64) -> T {
    let x = x.min(40);
    let square = x * x;
    (k * square).exp() * (1 + k * x.mul_add(x, -square))
}

/// `rest` is `1 − x²`, which the caller computes without cancellation. The variable `w` is from Giles (2010).
fn inverse_erf<T: Real>(x: T, rest: T) -> T {
    let w = -rest.ln();
    let root = w.sqrt();
    // Only an infinite `w` lies outside the fit's interval.
    let tail = root * ERFINV_TAIL.at(root.sqrt().recip().max(0.1875));
    T::select(w.lt(6.25), x * ERFINV.at(w), tail.copysign(x))
}
