//! Bounds that a trait implies for types other than `Self`.
//!
//! A `where` clause on a trait must be repeated by everyone who uses the trait. A bound on an
//! associated type of a supertrait is implied instead, so `Self: Implies<f64, Type: Mul<Self>>`
//! lets generic code write `0.5 * x` with no clause of its own.

use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Rem, Shl, Shr, Sub, SubAssign,
};

/// Exposes `T` as an associated type, so that a supertrait bound can constrain it.
pub trait Names<T> {
    type Type;
}

impl<S, T> Names<T> for S {
    type Type = T;
}

/// `Names` with `Type` fixed to `T`, so a bound on `Type` is a bound on `T`.
pub trait Implies<T>: Names<T, Type = T> {}

impl<S, T> Implies<T> for S {}

/// The four arithmetic operators with one right operand and one result.
pub trait Arithmetic<Rhs, Out>:
    Add<Rhs, Output = Out> + Sub<Rhs, Output = Out> + Mul<Rhs, Output = Out> + Div<Rhs, Output = Out>
{
}

impl<T, Rhs, Out> Arithmetic<Rhs, Out> for T where
    T: Add<Rhs, Output = Out> + Sub<Rhs, Output = Out> + Mul<Rhs, Output = Out> + Div<Rhs, Output = Out>
{
}

/// `+=`, `-=`, `*=` and `/=`, with one right operand.
pub trait Assignments<Rhs>: AddAssign<Rhs> + SubAssign<Rhs> + MulAssign<Rhs> + DivAssign<Rhs> {}

impl<T: AddAssign<Rhs> + SubAssign<Rhs> + MulAssign<Rhs> + DivAssign<Rhs>, Rhs> Assignments<Rhs> for T {}

/// [`Arithmetic`] and `%`.
pub trait Operators<Rhs, Out>: Arithmetic<Rhs, Out> + Rem<Rhs, Output = Out> {}

impl<T: Arithmetic<Rhs, Out> + Rem<Rhs, Output = Out>, Rhs, Out> Operators<Rhs, Out> for T {}

/// `&`, `|`, `^` and the shifts.
pub trait Bitwise<Rhs, Out>:
    BitAnd<Rhs, Output = Out>
    + BitOr<Rhs, Output = Out>
    + BitXor<Rhs, Output = Out>
    + Shl<Rhs, Output = Out>
    + Shr<Rhs, Output = Out>
{
}

impl<T, Rhs, Out> Bitwise<Rhs, Out> for T where
    T: BitAnd<Rhs, Output = Out>
        + BitOr<Rhs, Output = Out>
        + BitXor<Rhs, Output = Out>
        + Shl<Rhs, Output = Out>
        + Shr<Rhs, Output = Out>
{
}

/// Number literals on either side of an operator with a `T`.
///
/// An implied bound hides the impls of `f64` from inference, so arithmetic between plain numbers is
/// listed too: without it `2.0 * PI` would not compile.
pub trait WithLiterals<T>:
    Implies<T, Type: Arithmetic<f64, T> + Arithmetic<i32, T>>
    + Implies<f64, Type: Arithmetic<T, T> + Arithmetic<f64, f64>>
    + Implies<i32, Type: Arithmetic<T, T> + Arithmetic<i32, i32>>
{
}

impl<S, T> WithLiterals<T> for S
where
    T: Arithmetic<f64, T> + Arithmetic<i32, T>,
    f64: Arithmetic<T, T> + Arithmetic<f64, f64>,
    i32: Arithmetic<T, T> + Arithmetic<i32, i32>,
{
}
