//! Circular and hyperbolic functions, and their inverses.

use crate::Comparison::Lt;
use crate::prelude::*;

/// The sine.
#[primitive(residuals = input(0))]
pub fn sin<T: Field>(x: T) -> T {
    jvp!(|dx| dx * cos(x));
    x.sin()
}

/// The cosine.
#[primitive(residuals = input(0))]
pub fn cos<T: Field>(x: T) -> T {
    jvp!(|dx| dx * -sin(x));
    x.cos()
}

/// The tangent.
#[primitive(residuals = output(0))]
pub fn tan<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (1 + output * output));
    x.tan()
}

/// The inverse sine.
#[primitive(residuals = input(0))]
pub fn asin<T: Real>(x: T) -> T {
    jvp!(|dx| dx * rsqrt((1 - x) * (1 + x)));
    x.asin()
}

/// The inverse cosine.
#[primitive(residuals = input(0))]
pub fn acos<T: Real>(x: T) -> T {
    jvp!(|dx| dx * -rsqrt((1 - x) * (1 + x)));
    x.acos()
}

/// The inverse tangent.
#[primitive(residuals = input(0))]
pub fn atan<T: Real>(x: T) -> T {
    jvp!(|dx| dx / (1 + x * x));
    x.atan()
}

/// The angle of the point `(x, y)`, between −π and π.
#[primitive(residuals = inputs)]
pub fn atan2<T: Real>(y: T, x: T) -> T {
    jvp!(|dy, dx| {
        let r = hypot(x, y);
        dy * (x / r / r) - dx * (y / r / r)
    });
    y.atan2(x)
}

/// The hyperbolic sine.
#[primitive(residuals = input(0))]
pub fn sinh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * cosh(x));
    x.sinh()
}

/// The hyperbolic cosine.
#[primitive(residuals = input(0))]
pub fn cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * sinh(x));
    x.cosh()
}

/// The hyperbolic tangent.
#[primitive(residuals = input(0))]
pub fn tanh<T: Field>(x: T) -> T {
    // From the input, since `1 − output²` cancels in the tails.
    jvp!(|dx| dx * sech_squared(x));
    x.tanh()
}

/// `1 / cosh² x`, the slope of [`tanh()`], without overflow.
#[primitive(residuals = input(0) | output(0))]
pub fn sech_squared(x: Var) -> Result<Var> {
    jvp!(|dx| dx * (-2 * tanh(x) * output));
    ensure!(x.dtype().is_differentiable(), "it is not defined on {}; convert to a float first", x.dtype());
    if x.dtype().kind() == Kind::Real {
        let e = exp(-2 * abs(x));
        return Ok(4 * e / ((1 + e) * (1 + e)));
    }
    // Near a pole `1 + e` would cancel, so this takes cosh x = cos ix until that is just an exponential.
    let left = select(compare(real(x), 0, Lt), x, -x);
    let is_far = compare(real(left), -20, Lt);
    Ok(integer_pow(select(is_far, 2 * exp(left), recip(cos(Complex::I * select(is_far, 0, x)))), 2))
}

/// The inverse hyperbolic sine.
#[primitive(residuals = input(0))]
pub fn asinh<T: Real>(x: T) -> T {
    jvp!(|dx| dx / hypot(x, 1));
    x.asinh()
}

/// The inverse hyperbolic cosine.
#[primitive(residuals = input(0))]
pub fn acosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (rsqrt(x - 1) * rsqrt(x + 1)));
    x.acosh()
}

/// The inverse hyperbolic tangent.
#[primitive(residuals = input(0))]
pub fn atanh<T: Real>(x: T) -> T {
    jvp!(|dx| dx / ((1 - x) * (1 + x)));
    x.atanh()
}
