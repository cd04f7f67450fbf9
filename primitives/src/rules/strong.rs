//! Products and quotients in which a zero value outweighs an infinity or a NaN, as a zero tangent always does.

use crate::prelude::*;

/// `a·b`, but 0 wherever `a` is 0, even if `b` is infinite or NaN.
#[primitive(residuals = inputs)]
pub fn strong_mul<T: Field>(a: T, b: T) -> T {
    jvp!(|da, db| strong_mul(da, b) + strong_mul(a, db));
    transpose!(a, |ct| strong_mul(ct, conj(b)));
    transpose!(b, |ct| strong_mul(conj(a), ct));
    T::select(a.eq(0), 0, a * b)
}

/// `a / b`, but 0 wherever `a` is 0, even if `b` is 0 or NaN.
#[primitive(residuals = input(1) | output(0))]
pub fn strong_div<T: Field>(a: T, b: T) -> T {
    jvp!(|da, db| strong_div(da - strong_mul(output, db), b));
    transpose!(a, |ct| strong_div(ct, conj(b)));
    T::select(a.eq(0), 0, a / b)
}
