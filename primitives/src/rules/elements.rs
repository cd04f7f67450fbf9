//! Element types: constants, conversions, and the parts of a complex number.

use crate::prelude::*;

/// A scalar of this type. A value that an integer type cannot hold is an error.
#[primitive]
pub fn constant<T: Element>(#[param] dtype: DType, #[param] value: f64) -> T {
    check!(value = [1.0]);
    T::from(value)
}

/// An array of this type and shape, with one value in every element.
#[primitive(shape_polymorphic)]
pub fn full(#[param] dtype: DType, #[param] shape: Shape, #[param] value: f64) -> Var {
    jvp!(zero);
    check!(shape = [[2, 3]], value = [1.0]);
    Var::lift(broadcast_in_dim(constant(dtype, value), shape, []))
}

/// Converts to an element type. A float truncates and saturates to an integer, with NaN as 0, and a
/// complex number gives its real part.
#[primitive]
pub fn convert<T: Element, U: Element>(x: T, #[param] dtype: DType) -> U {
    transpose!(|ct| ct);
    x.cast()
}

/// `x`, with a derivative of zero. As a function it is still linear, so `linear_transpose` passes through it.
#[primitive]
pub fn stop_gradient<T: Element>(x: T) -> T {
    jvp!(zero);
    transpose!(|ct| ct);
    // The rule is not the derivative, on purpose.
    check!(skip);
    x
}

/// The complex conjugate.
#[primitive]
pub fn conj<T: Number>(x: T) -> T {
    transpose!(|ct| conj(ct));
    x.conj()
}

/// The real part.
#[primitive]
pub fn real<T: Number>(x: T) -> T::Real {
    transpose!(|ct| ct);
    x.re()
}

/// The imaginary part.
#[primitive]
pub fn imag<T: Number>(x: T) -> T::Real {
    transpose!(|ct| if x.dtype().kind() == Kind::Complex { ct * Complex::I } else { Tangent::ZERO });
    x.im()
}
