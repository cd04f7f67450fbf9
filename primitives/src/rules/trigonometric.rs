//! Circular and hyperbolic functions, and their inverses. Complex ones have the branch cuts of C99, on which the sign of a
//! zero picks the side. Their guards against overflow lie beyond the generated tests, so `complex.jsonl` covers those.

use super::complex::{self, by_kind};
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
#[primitive(residuals = input(0) | output(0))]
pub fn tan<T: Field>(x: T) -> T {
    // Far from the real axis, `1 + output²` cancels.
    jvp!(|dx| dx * if is_complex(x) { sech_squared(Complex::I * x) } else { 1 + output * output });
    by_kind(x, Real::tan, complex::tan)
}

/// The inverse sine.
#[primitive(residuals = input(0))]
pub fn asin<T: Field>(x: T) -> T {
    jvp!(|dx| dx * asin_slope(x));
    check!(unreached = 1);
    by_kind(x, Real::asin, complex::asin)
}

/// The inverse cosine.
#[primitive(residuals = input(0))]
pub fn acos<T: Field>(x: T) -> T {
    jvp!(|dx| dx * -asin_slope(x));
    check!(unreached = 1);
    by_kind(x, Real::acos, complex::acos)
}

/// The inverse tangent.
#[primitive(residuals = input(0))]
pub fn atan<T: Field>(x: T) -> T {
    jvp!(|dx| if is_complex(x) { dx / (x - Complex::I) / (x + Complex::I) } else { dx / (1 + x * x) });
    check!(unreached = 2);
    by_kind(x, Real::atan, complex::atan)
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
pub fn sinh<T: Field>(x: T) -> T {
    jvp!(|dx| dx * cosh(x));
    by_kind(x, Real::sinh, complex::sinh)
}

/// The hyperbolic cosine.
#[primitive(residuals = input(0))]
pub fn cosh<T: Field>(x: T) -> T {
    jvp!(|dx| dx * sinh(x));
    by_kind(x, Real::cosh, complex::cosh)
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
#[primitive(residuals = input(0) | output(0))]
pub fn asinh<T: Field>(x: T) -> T {
    jvp!(|dx| {
        if !is_complex(x) {
            return dx / hypot(x, 1);
        }
        // √(1 + x²) is ±x long before the square overflows.
        let root = sqrt((x - Complex::I) * (x - Complex::new(0.0, -1.0)));
        dx / select(abs(x).lt(1e9), root, select(real(output).lt(0), -x, x))
    });
    check!(unreached = 1);
    by_kind(x, Real::asinh, complex::asinh)
}

/// The inverse hyperbolic cosine.
#[primitive(residuals = input(0))]
pub fn acosh<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (rsqrt(x - 1) * rsqrt(plus_one(x))));
    check!(unreached = 1);
    by_kind(x, Real::acosh, complex::acosh)
}

/// The inverse hyperbolic tangent.
#[primitive(residuals = input(0))]
pub fn atanh<T: Field>(x: T) -> T {
    jvp!(|dx| if is_complex(x) { dx / (1 - x) / (1 + x) } else { dx / ((1 - x) * (1 + x)) });
    check!(unreached = 2);
    by_kind(x, Real::atanh, complex::atanh)
}

fn is_complex(x: Var) -> bool {
    x.dtype().kind() == Kind::Complex
}

/// A sum would turn an imaginary part of −0 into 0.
fn plus_one(x: Var) -> Var {
    x - -1
}

fn asin_slope(x: Var) -> Var {
    if is_complex(x) { rsqrt(-(x - 1)) * rsqrt(plus_one(x)) } else { rsqrt((1 - x) * (1 + x)) }
}
