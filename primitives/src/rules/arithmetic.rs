//! Arithmetic. Integers wrap.

use crate::Comparison::{Eq, Lt};
use crate::prelude::*;

/// `a + b`.
#[primitive]
pub fn add<T: Number>(a: T, b: T) -> T {
    transpose!((a, b), |ct| (ct, ct));
    a + b
}

/// `a − b`.
#[primitive]
pub fn sub<T: Number>(a: T, b: T) -> T {
    transpose!((a, b), |ct| (ct, -ct));
    a - b
}

/// `−x`.
#[primitive]
pub fn neg<T: Number>(x: T) -> T {
    transpose!(|ct| -ct);
    -x
}

/// `a·b`.
#[primitive(residuals = input(0) | input(1))]
pub fn mul<T: Number>(a: T, b: T) -> T {
    transpose!(a, |ct| ct * conj(b));
    transpose!(b, |ct| conj(a) * ct);
    a * b
}

/// `a / b`. For integers it truncates, `a / 0` is `a`, and `MIN / −1` is `MIN`.
#[primitive(residuals = input(1) | output(0))]
pub fn div<T: Number>(a: T, b: T) -> T {
    // Dividing by b twice, and never by b², keeps the tails finite.
    jvp!(|da, db| (da - db * output) / b);
    transpose!(a, |ct| ct / conj(b));
    a / b
}

/// The remainder of `a / b`, with the sign of `a`. For integers, `a % 0` is 0.
#[primitive(residuals = inputs | output(0))]
pub fn rem<T: Ordered>(a: T, b: T) -> T {
    // The whole quotient comes from the remainder, since `a / b` may round up to the next one.
    jvp!(|da, db| da - db * round((a - output) / b));
    a % b
}

/// `1 / x`.
#[primitive(residuals = output(0))]
pub fn recip<T: Field>(x: T) -> T {
    jvp!(|dx| dx * -output * output);
    x.recip()
}

/// `xⁿ`. For integers, a negative `n` gives the quotient `1 / x⁻ⁿ`.
#[primitive(residuals = input(0))]
pub fn integer_pow<T: Number>(x: T, #[param] n: i32) -> T {
    jvp!(|dx| match n {
        0 => Tangent::ZERO,
        i32::MIN => dx * (n * integer_pow(x, n) / x),
        _ => dx * (n * integer_pow(x, n - 1)),
    });
    x.powi(n)
}

/// `|x|`. The slope at 0 is 0.
#[primitive(residuals = input(0))]
pub fn abs<T: Number>(x: T) -> T::Real {
    // The output is real, so the engine takes the real part.
    jvp!(|dx| dx * conj(sign(x)));
    x.abs()
}

/// `x / |x|`. The value and the slope at 0 are 0.
#[primitive(residuals = input(0) | output(0))]
pub fn sign<T: Number>(x: T) -> T {
    // A complex sign only turns: by the part of dx across x, over |x|.
    jvp!(|dx| match x.dtype().kind() {
        Kind::Complex => imag(dx * conj(output)) * (Complex::I * output / or_one(abs(x))),
        _ => Tangent::ZERO,
    });
    let (re, im) = (x.re(), x.im());
    if T::KIND != Kind::Complex {
        return T::select(re.gt(0), 1, T::select(re.lt(0), -1, x));
    }
    // Scaled first, since the modulus may overflow or be subnormal.
    let largest = re.abs().max(im.abs());
    let modulus = T::from_parts(re / largest, im / largest).abs();
    T::select(x.eq(0), x, T::from_parts(re / largest / modulus, im / largest / modulus))
}

/// Rounds down.
#[primitive]
pub fn floor<T: Real>(x: T) -> T {
    jvp!(zero);
    x.floor()
}

/// Rounds up.
#[primitive]
pub fn ceil<T: Real>(x: T) -> T {
    jvp!(zero);
    x.ceil()
}

/// Rounds to the nearest integer, and halves to even.
#[primitive]
pub fn round<T: Real>(x: T) -> T {
    jvp!(zero);
    x.round_ties_even()
}

/// The larger of the two, or NaN if either is. A tie splits the slope evenly.
#[primitive(residuals = inputs)]
pub fn maximum<T: Ordered>(a: T, b: T) -> T {
    jvp!(|da, db| select(compare(b, a, Lt), da, select(compare(a, b, Lt), db, 0.5 * da + 0.5 * db)));
    a.max(b)
}

/// The smaller of the two, or NaN if either is. A tie splits the slope evenly.
#[primitive(residuals = inputs)]
pub fn minimum<T: Ordered>(a: T, b: T) -> T {
    jvp!(|da, db| select(compare(a, b, Lt), da, select(compare(b, a, Lt), db, 0.5 * da + 0.5 * db)));
    a.min(b)
}

/// `minimum(maximum(x, low), high)`. At a bound, the slope is split with that bound.
#[primitive]
pub fn clamp(x: Var, low: Var, high: Var) -> Var {
    minimum(maximum(x, low), high)
}

/// `x`, with 1 in place of 0: a safe divisor or argument of `log` where the other factor is 0.
pub(super) fn or_one(x: Var) -> Var {
    select(compare(x, 0, Eq), 1, x)
}

/// The least and the greatest normal number of a float type.
pub(super) fn normal_range(dtype: DType) -> (f64, f64) {
    match dtype.real() {
        DType::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::MIN_POSITIVE, f64::MAX),
    }
}

/// A power of two that takes a size away from the subnormal numbers, or 1 if it is far from them.
pub(super) fn magnifier(size: Var) -> Var {
    const STEP: f64 = (1_u64 << 60) as f64;
    select(size.lt(normal_range(size.dtype()).0 * STEP), constant(size.dtype(), STEP), 1)
}
