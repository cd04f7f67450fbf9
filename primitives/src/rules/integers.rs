//! Exact operations on the bits of integers.

use crate::prelude::*;

/// `x << count`, in the type of `x`. The count is taken modulo the width.
#[primitive]
pub fn shl<T: Integer, N: Integer>(x: T, count: N) -> T {
    x << count.cast()
}

/// `x >> count`, in the type of `x`, which keeps the sign of a signed one. The count is taken modulo the width.
#[primitive]
pub fn shr<T: Integer, N: Integer>(x: T, count: N) -> T {
    x >> count.cast()
}

/// How many zero bits come before the first one, which for 0 is the width.
#[primitive]
pub fn clz<T: Integer>(x: T) -> T {
    x.leading_zeros()
}

/// The upper half of the exact product.
#[primitive]
pub fn mul_hi<T: Integer>(a: T, b: T) -> T {
    a.mul_hi(b)
}

/// The exact product, as its lower half and its upper half.
#[primitive]
pub fn mul_wide<T: Integer>(a: T, b: T) -> (T, T) {
    (a * b, a.mul_hi(b))
}

/// The same bits, as a type of the same size. No derivative passes through an integer.
#[primitive]
pub fn bitcast<T: Ordered, U: Ordered>(x: T, #[param] dtype: DType) -> U {
    jvp!(|dx| if x.dtype() == dtype { dx } else { Tangent::ZERO });
    x.bitcast()
}
