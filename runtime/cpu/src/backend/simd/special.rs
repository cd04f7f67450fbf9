//! The error functions. Each has one formula for its whole domain, so no lane computes a branch that it
//! does not use.

use super::double_word::product;
use super::{Vector, exponential};

/// `1 − e^(−g)`, where `g = −ln erfc` is nearly quadratic. The result is 1 beyond the fitted range.
#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let a = x.abs().at_most(if V::IS_SINGLE { 4.0 } else { 6.0 });
    exponential::moderate_expm1(-a.mul_add(a.polynomial(V::FITTED.erf), a)).copysign(x)
}

/// `e^(−x²)·(1 + P) / (1 + 2x)`. The result is 0 beyond the fitted range.
#[inline(always)]
pub fn erfc<V: Vector>(x: V) -> V {
    let a = x.abs().at_most(if V::IS_SINGLE { 10.5 } else { 27.5 });
    // Written as a step from −1, the argument keeps the digits of a small `a`.
    let p = (a / (a + 3.0)).mul_add(2.0, -1.0).polynomial(V::FITTED.erfc);
    let inverse = a.splat(1.0) / a.mul_add(2.0, 1.0);
    let rough = p.mul_add(inverse, inverse);
    let ratio = (rough.fused_mul_add(a * -2.0, 1.0) + (p - rough)).mul_add(inverse, rough);

    let (square, square_low) = product(a, a);
    let (n, r) = exponential::reduce(-square);
    let tail = exponential::scale(ratio.mul_add(exponential::excess(r - square_low), ratio), n);
    tail.unless(x.lt(0.0), -tail + 2.0)
}
