//! Exponentials, logarithms, roots and powers. Complex functions take their principal branch.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::arithmetic::{magnifier, normal_range, or_one};
use super::complex::{self, by_kind};
use crate::Comparison::{Eq, Ne};
use crate::prelude::*;

/// `eˣ`.
#[primitive(residuals = output(0))]
pub fn exp<T: Field>(x: T) -> T {
    jvp!(|dx| dx * output);
    x.exp()
}

/// `2ˣ`.
#[primitive(residuals = output(0))]
pub fn exp2<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (LN_2 * output));
    by_kind(x, Real::exp2, complex::exp2)
}

/// `eˣ − 1`, accurate near 0.
#[primitive(residuals = input(0))]
pub fn expm1<T: Field>(x: T) -> T {
    // From the input, since `output + 1` cancels in the left tail.
    jvp!(|dx| dx * exp(x));
    x.exp_m1()
}

/// The natural logarithm.
#[primitive(residuals = input(0))]
pub fn log<T: Field>(x: T) -> T {
    jvp!(|dx| dx / x);
    x.ln()
}

/// The logarithm to base 2.
#[primitive(residuals = input(0))]
pub fn log2<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (LOG2_E / x));
    by_kind(x, Real::log2, |z| z.ln().scale(LOG2_E))
}

/// The logarithm to base 10. It is a whole number at a power of ten.
#[primitive(residuals = input(0))]
pub fn log10<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (LOG10_E / x));
    by_kind(x, Real::log10, |z| z.ln().scale(LOG10_E))
}

/// `x·ln y`, which is 0 where `x` is, even at `y = 0`. So is the slope by `y` there.
#[primitive(residuals = inputs)]
pub fn xlogy<T: Real>(x: T, y: T) -> T {
    jvp!(|dx, dy| dx * log(y) + dy * strong_div(x, y));
    T::select(x.eq(0) & !y.is_nan(), 0, x * y.ln())
}

/// `ln(1 + x)`, accurate near 0.
#[primitive(residuals = input(0))]
pub fn log1p<T: Field>(x: T) -> T {
    jvp!(|dx| dx / (1 + x));
    x.ln_1p()
}

/// `ln(eᵃ + eᵇ)`. Equal infinities give that infinity, and split the slope evenly. An imaginary part lies between −π and π.
#[primitive(residuals = inputs)]
pub fn logaddexp<T: Field>(a: T, b: T) -> T {
    // From the inputs, since `a − output` cancels where both are large.
    jvp!(|da, db| {
        // a − b is NaN for equal infinities, whose gap counts as 0.
        let gap = select(compare(a, b, Eq) & compare(a - b, 0, Ne), 0, a - b);
        da * sigmoid(gap) + db * sigmoid(-gap)
    });
    if T::KIND == Kind::Complex {
        return complex::logaddexp(a, b);
    }
    let (a, b) = (a.re(), b.re());
    (a.max(b) + T::Real::select(a.eq(b), LN_2, (-(a - b).abs()).exp().ln_1p())).cast()
}

/// `√x`.
#[primitive(residuals = output(0))]
pub fn sqrt<T: Field>(x: T) -> T {
    jvp!(|dx| dx / (2 * output));
    x.sqrt()
}

/// `1 / √x`.
#[primitive(residuals = output(0))]
pub fn rsqrt<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (-0.5 * output * output * output));
    x.sqrt().recip()
}

/// The real cube root.
#[primitive(residuals = output(0))]
pub fn cbrt<T: Real>(x: T) -> T {
    jvp!(|dx| dx / (3 * output * output));
    x.cbrt()
}

/// `√(a² + b²)`, without overflow. The slopes at the origin are 0.
#[primitive(residuals = inputs | output(0))]
pub fn hypot<T: Real>(a: T, b: T) -> T {
    // The slopes do not depend on the scale, so it is moved to where the length is a normal number.
    jvp!(|da, db| {
        let scale = select(output.lt(f64::INFINITY), magnifier(output), 0.5);
        let length = or_one(hypot(a * scale, b * scale));
        da * (a * scale / length) + db * (b * scale / length)
    });
    a.hypot(b)
}

/// `xʸ`. At `x = 0` the slopes are the true ones where those are finite, and both are 0 at (0, 0).
#[primitive(residuals = inputs | output(0))]
pub fn pow<T: Field>(x: T, y: T) -> T {
    jvp!(|dx, dy| {
        let lower = select(compare(x, 0, Eq) & compare(y, 0, Eq), 1, y - 1);
        let mut slope = y * pow(x, lower);
        if x.dtype().kind() == Kind::Real {
            // A large `y` is even, and `y − 1` rounds to another even number.
            slope = select(x.lt(0) & y.abs().gt(2) & (y - lower).ne(1), -slope, slope);
        }
        // The power of a subnormal may overflow where the slope does not.
        let is_tiny = x.ne(0) & x.abs().lt(normal_range(x.dtype()).0) & y.abs().lt(0.5);
        dx * select(is_tiny, y * output / x, slope) + dy * (output * log(or_one(x)))
    });
    x.powf(y)
}
