//! Activation functions.
//!
//! The smooth ones take their slope from the input, since the output has lost the tail's digits. Where
//! `x` multiplies a factor that has underflowed, it is first limited, so that `∞·0` makes no NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::complex::by_kind;
use super::special::NORMAL_PEAK;
use crate::Comparison::Gt;
use crate::prelude::*;

/// Beyond this, `e^−x` is 0 in every type.
const FAR: f64 = 1000.0;
/// `2·√(2/π)`, and that times 0.044715.
const LINEAR: f64 = FRAC_2_SQRT_PI * SQRT_2;
const CUBIC: f64 = LINEAR * 0.044715;

/// `max(x, 0)`. The slope at 0 is 0.
#[primitive(residuals = output(0))]
pub fn relu<T: Ordered>(x: T) -> T {
    jvp!(|dx| select(compare(output, 0, Gt), dx, Tangent::ZERO));
    x.max(0)
}

/// `1 / (1 + e⁻ˣ)`.
#[primitive(residuals = input(0) | output(0))]
pub fn sigmoid<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (output * sigmoid(-x)));
    logistic(x)
}

/// `ln(1 + eˣ)`.
#[primitive(residuals = input(0))]
pub fn softplus<T: Real>(x: T) -> T {
    jvp!(|dx| dx * sigmoid(x));
    x.max(0) + (-x.abs()).exp().ln_1p()
}

/// `x·sigmoid(x)`.
#[primitive(residuals = input(0))]
pub fn silu<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (sigmoid(x) * (1 + clamp(x, -FAR, FAR) * sigmoid(-x))));
    x.max(-FAR) * logistic(x)
}

/// `x·Φ(x)`, where `Φ` is the standard normal distribution function.
#[primitive(residuals = input(0))]
pub fn gelu<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (0.5 * erfc(-FRAC_1_SQRT_2 * x) + NORMAL_PEAK * clamp(x, -FAR, FAR) * exp(-0.5 * x * x)));
    x.max(-FAR) * (0.5 * (-FRAC_1_SQRT_2 * x).erfc())
}

/// `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`, an approximation of [`gelu()`].
#[primitive(residuals = input(0))]
pub fn gelu_tanh<T: Real>(x: T) -> T {
    // (1 + tanh v) / 2 is sigmoid(2v), which keeps the left tail.
    jvp!(|dx| {
        let t = clamp(x, -FAR, FAR);
        let u = t * (LINEAR + CUBIC * (t * t));
        dx * (sigmoid(u) * (1 + t * (LINEAR + 3.0 * CUBIC * (t * t)) * sigmoid(-u)))
    });
    let t = x.max(-FAR).min(FAR);
    x.max(-FAR) * logistic(t * (LINEAR + CUBIC * (t * t)))
}

fn logistic<T: Field>(x: T) -> T {
    let is_left = x.re().lt(0);
    let e = by_kind(x, |x| -x.abs(), |z| T::select(is_left, z, -z)).exp();
    T::select(is_left, e, 1) / (1 + e)
}
