//! What a tangent is scaled by under [`Graph::with_strong_zeros`].

use crate::Comparison::Eq;
use crate::prelude::*;

/// `a·b`, but 0 wherever `a` is 0, even if `b` is infinite or NaN.
#[primitive(residuals = inputs)]
pub fn strong_mul<T: Field>(a: T, b: T) -> T {
    jvp!(|da, db| strong_mul(da, b) + absorbing_mul(a, db));
    transpose!(a, |ct| strong_mul(ct, conj(b)));
    transpose!(b, |ct| absorbing_mul(conj(a), ct));
    T::select(a.eq(0), 0, a * b)
}

/// `a / b`, but 0 wherever `a` is 0, even if `b` is 0 or NaN.
#[primitive(residuals = input(1) | output(0))]
pub fn strong_div<T: Field>(a: T, b: T) -> T {
    jvp!(|da, db| strong_div(da - absorbing_mul(output, db), b));
    transpose!(a, |ct| strong_div(ct, conj(b)));
    T::select(a.eq(0), 0, a / b)
}

/// `x·dy`, but 0 wherever either is. Both branches are that product, so its own derivatives are right.
fn absorbing_mul(x: Var, dy: Tangent) -> Tangent {
    select(compare(x, 0, Eq), strong_mul(x, dy), strong_mul(dy, x))
}
