//! Exponentials, logarithms, roots and powers. Complex functions take their principal branch.

use std::f64::consts::{LN_2, LOG2_E};

use super::arithmetic::{magnifier, nonzero, normal_range};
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
pub fn exp2<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (LN_2 * output));
    x.exp2()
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
pub fn log2<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (LOG2_E / x));
    x.log2()
}

/// `ln(1 + x)`, accurate near 0.
#[primitive(residuals = input(0))]
pub fn log1p<T: Field>(x: T) -> T {
    jvp!(|dx| dx / (1 + x));
    x.ln_1p()
}

/// `ln(eᵃ + eᵇ)`. Equal infinities give that infinity, and split the slope evenly.
#[primitive(residuals = inputs)]
pub fn logaddexp<T: Real>(a: T, b: T) -> T {
    // From the inputs, since `a − output` cancels where both are large.
    jvp!(|da, db| {
        // a − b is NaN for equal infinities, whose gap counts as 0.
        let gap = select(compare(a, b, Eq) & compare(a - b, 0, Ne), 0, a - b);
        da * sigmoid(gap) + db * sigmoid(-gap)
    });
    a.max(b) + T::select(a.eq(b), LN_2, (-(a - b).abs()).exp().ln_1p())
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

/// `√(a² + b²)`, without overflow. The slopes at the origin are 0.
#[primitive(residuals = inputs | output(0))]
pub fn hypot<T: Real>(a: T, b: T) -> T {
    // The slopes do not depend on the scale, so it is moved to where the length is a normal number.
    jvp!(|da, db| {
        let scale = select(output.lt(f64::INFINITY), magnifier(output), 0.5);
        let length = nonzero(hypot(a * scale, b * scale));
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
        dx * select(is_tiny, y * output / x, slope) + dy * (output * log(nonzero(x)))
    });
    x.powf(y)
}
