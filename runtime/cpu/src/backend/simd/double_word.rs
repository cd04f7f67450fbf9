//! Sums and products that also give their rounding error, for results that need twice the precision.

use super::Vector;

/// `a + b` and its rounding error (Fast2Sum). `a` must be zero or have the larger exponent.
#[inline(always)]
pub fn sum<V: Vector>(a: V, b: V) -> (V, V) {
    let total = a + b;
    (total, (a - total) + b)
}

#[inline(always)]
pub fn product<V: Vector>(a: V, b: V) -> (V, V) {
    let rounded = a * b;
    (rounded, a.fused_mul_add(b, -rounded))
}
