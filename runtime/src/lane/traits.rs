//! What a lane kernel can do with its element type. Each trait names a set of element types.

use std::fmt::Debug;
use std::iter::{Product, Sum};
use std::ops::{BitAnd, BitOr, BitXor, Neg, Not, Rem, Shl, Shr};

use super::implied::{Arithmetic, Assignments, WithLiterals};
use super::symbolic::Symbolic;
use super::table::{self, Row};
use super::{Lane, Mask};
use crate::prelude::*;
use crate::trace::{Constant, Fixed, Join, Mode, Operand};

/// Any element of a lane kernel.
///
/// The value is symbolic, so a kernel cannot branch on it: compare with [`eq`](Self::eq) or
/// [`lt`](Comparable::lt), and choose with [`select`](Self::select). `T::from(0.5)` is a constant, and
/// methods take literals directly. An element is also an operand of any elementwise op, as in `sigmoid(x)`.
pub trait Element:
    Symbolic<Bool = Mask>
    + Copy
    + Debug
    + From<f64>
    + From<i32>
    + 'static
    + Operand<Mode = Self, Linearity = Fixed>
    + Mode
    + Join<Self, Joined = Self>
    + Join<Constant, Joined = Self>
{
    /// The element type that this instance of the kernel is for.
    const DTYPE: DType;
    /// The family of `DTYPE`. A kernel can branch on it with a plain `if` to pick a formula.
    const KIND: Kind = Self::DTYPE.kind();

    /// `a` where the condition holds, and `b` elsewhere. Both are computed.
    fn select(condition: Mask, a: impl Into<Self>, b: impl Into<Self>) -> Self;
    /// `self == other`.
    fn eq(self, other: impl Into<Self>) -> Mask;

    /// `self != other`.
    fn ne(self, other: impl Into<Self>) -> Mask;

    /// Converts to another element type, as [`AnyScalar::cast`](crate::AnyScalar::cast) does.
    fn cast<U: Element>(self) -> U {
        U::from_handle(self.handle().convert(Self::DTYPE, U::DTYPE))
    }
}

/// An integer or a bool.
pub trait Bits:
    Element + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}

/// An integer, real or complex number. Integers wrap, and `x / 0` is `x`.
pub trait Number:
    Element
    + Arithmetic<Self, Self>
    + WithLiterals<Self>
    + WithLiterals<<Self as Number>::Real>
    + Neg<Output = Self>
    + Assignments<Self>
    + Assignments<f64>
    + Sum
    + Product
    + Join<Mask, Joined = Self>
{
    /// The type of a complex number's parts. For any other type it is `Self`.
    type Real: Ordered;
    /// The complex type of the same precision.
    type Complex: Field;

    /// The real part.
    fn re(self) -> Self::Real;
    /// The imaginary part, which is zero unless the type is complex.
    fn im(self) -> Self::Real;
    /// Builds a number from its parts. A type that is not complex keeps only the first.
    fn from_parts(re: Self::Real, im: Self::Real) -> Self;
    /// Multiplies each part by a real number. `x * T::from_parts(k, 0.into())` would turn ∞ into NaN.
    fn scale(self, factor: impl Into<Self::Real>) -> Self {
        let factor = factor.into();
        Self::from_parts(self.re() * factor, self.im() * factor)
    }
    /// The complex conjugate.
    fn conj(self) -> Self;
    /// The absolute value, or the modulus.
    fn abs(self) -> Self::Real;
    /// An integer power, by repeated squaring.
    fn powi(self, n: i32) -> Self;

    /// The row of a constant table at an index. A row is a number, which gives a `Self`, or an array of numbers, which
    /// gives an array of `Self`.
    ///
    /// A real index is truncated, and any index is clamped to the table. No derivative passes through it.
    fn lookup<R: Row>(table: &'static [R], index: impl Ordered) -> R::Of<Self> {
        table::row(table, index)
    }
}

/// An integer or a real. Its methods are those of [`Comparable`].
pub trait Ordered: Comparable + Number<Real = Self> {}

impl<T: Comparable + Number<Real = T>> Ordered for T {}

/// The methods of [`Ordered`] and [`Real`] elements; write one of those as the bound. The remainder
/// has the dividend's sign, and an integer `x % 0` is 0.
// `Real` cannot extend `Ordered`: it would state `T::Real` twice, which rustc finds ambiguous.
pub trait Comparable: Number + Rem<Output = Self> {
    /// `self < other`.
    fn lt(self, other: impl Into<Self>) -> Mask;
    /// `self <= other`.
    fn le(self, other: impl Into<Self>) -> Mask;
    /// The smaller of the two, or NaN if either is.
    fn min(self, other: impl Into<Self>) -> Self;
    /// The larger of the two, or NaN if either is.
    fn max(self, other: impl Into<Self>) -> Self;

    /// `self > other`.
    #[track_caller]
    fn gt(self, other: impl Into<Self>) -> Mask {
        other.into().lt(self)
    }

    /// `self >= other`.
    #[track_caller]
    fn ge(self, other: impl Into<Self>) -> Mask {
        other.into().le(self)
    }

    /// The same bits, as a type of the same size.
    #[track_caller]
    fn bitcast<U: Comparable>(self) -> U {
        U::from_handle(self.handle().bitcast(Self::DTYPE, U::DTYPE))
    }

    /// Whether this is NaN.
    #[track_caller]
    fn is_nan(self) -> Mask {
        self.ne(self)
    }
}

/// An `i32`, `i64` or `u32`. Shifts are taken modulo the width.
pub trait Integer: Ordered + Bits + Shl<Output = Self> + Shr<Output = Self> {
    /// The number of leading zero bits, which for 0 is the width of the type.
    fn leading_zeros(self) -> Self;
    /// The upper half of the exact product. `*` gives the lower half.
    fn mul_hi(self, other: impl Into<Self>) -> Self;
}

/// A real or complex number. Complex functions take their principal branch.
pub trait Field:
    Number<Real = <Self as Field>::Part, Complex = <Self as Field>::Whole>
    + Join<Lane<i32>, Joined = Self>
    + Join<Lane<i64>, Joined = Self>
    + Join<Lane<u32>, Joined = Self>
{
    /// `T::Real`, restated with a stronger bound.
    #[doc(hidden)]
    type Part: Real;
    /// `T::Complex`, restated with a stronger bound.
    #[doc(hidden)]
    type Whole: Field<Part = Self::Part>;

    /// `1 / self`.
    fn recip(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// `e^self`.
    fn exp(self) -> Self;
    /// `e^self − 1`, accurate near zero.
    fn exp_m1(self) -> Self;
    /// The natural logarithm.
    fn ln(self) -> Self;
    /// `ln(1 + self)`, accurate near zero.
    fn ln_1p(self) -> Self;
    /// `self` to a power, with C's special cases for reals.
    fn powf(self, exponent: impl Into<Self>) -> Self;
    /// The sine.
    fn sin(self) -> Self;
    /// The cosine.
    fn cos(self) -> Self;
    /// The hyperbolic tangent.
    fn tanh(self) -> Self;
}

/// An `f32` or an `f64`.
pub trait Real: Field<Part = Self> + Comparable {
    /// The gap between 1 and the next number of this type.
    const EPSILON: f64;
    /// The smallest positive normal number of this type.
    const MIN_POSITIVE: f64;
    /// The largest finite number of this type.
    const MAX: f64;

    /// `self * a + b`, rounded once.
    fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self;
    /// The magnitude of `self` with the sign of `sign`.
    fn copysign(self, sign: impl Into<Self>) -> Self;
    /// Rounds down.
    fn floor(self) -> Self;
    /// Rounds up.
    fn ceil(self) -> Self;
    /// Rounds to the nearest integer, and halves to even.
    fn round_ties_even(self) -> Self;
    /// `2^self`.
    fn exp2(self) -> Self;
    /// The logarithm to base 2.
    fn log2(self) -> Self;
    /// The logarithm to base 10, which is a whole number at a power of ten.
    fn log10(self) -> Self;
    /// The cube root.
    fn cbrt(self) -> Self;
    /// The tangent.
    fn tan(self) -> Self;
    /// The inverse sine.
    fn asin(self) -> Self;
    /// The inverse cosine.
    fn acos(self) -> Self;
    /// The inverse tangent.
    fn atan(self) -> Self;
    /// The angle of the point `(x, self)`, between −π and π.
    fn atan2(self, x: impl Into<Self>) -> Self;
    /// `√(self² + other²)`, without overflow.
    fn hypot(self, other: impl Into<Self>) -> Self;
    /// The hyperbolic sine.
    fn sinh(self) -> Self;
    /// The hyperbolic cosine.
    fn cosh(self) -> Self;
    /// The inverse hyperbolic sine.
    fn asinh(self) -> Self;
    /// The inverse hyperbolic cosine.
    fn acosh(self) -> Self;
    /// The inverse hyperbolic tangent.
    fn atanh(self) -> Self;
    /// The error function.
    fn erf(self) -> Self;
    /// `1 − erf(self)`, accurate in the tail.
    fn erfc(self) -> Self;

    /// Whether this is neither infinite nor NaN.
    #[track_caller]
    fn is_finite(self) -> Mask {
        self.abs().lt(f64::INFINITY)
    }

    /// Whether this is positive or negative infinity.
    #[track_caller]
    fn is_infinite(self) -> Mask {
        self.abs().eq(f64::INFINITY)
    }

    /// Whether the sign bit is set, as it is for −0.
    #[track_caller]
    fn is_sign_negative(self) -> Mask {
        Self::from(1.0).copysign(self).lt(0.0)
    }
}
