//! The plain Rust types of elements, as tensors and array kernels see them.

use std::fmt::{Debug, Display};
use std::iter::{Product, Sum};
use std::ops::Neg;

use num_complex::Complex;
use num_traits::{Float, FloatConst, FromPrimitive, NumAssign, NumCast, PrimInt};

use super::literal::{narrow, widen};
use super::{DType, Data, Literal};

/// Converts elements to and from `Data`, bytes and `Literal`. It also seals the scalar traits.
pub trait Stored: Sized {
    #[doc(hidden)]
    fn wrap(elements: Vec<Self>) -> Data;
    #[doc(hidden)]
    fn unwrap(data: &Data) -> Option<&[Self]>;
    #[doc(hidden)]
    fn unwrap_mut(data: &mut Data) -> Option<&mut Vec<Self>>;
    #[doc(hidden)]
    fn from_bytes(bytes: &[u8]) -> &[Self];
    #[doc(hidden)]
    fn from_bytes_mut(bytes: &mut [u8]) -> &mut [Self];
    #[doc(hidden)]
    fn to_literal(self) -> Literal;
    #[doc(hidden)]
    fn from_literal(value: Literal) -> Self;
}

/// Any of the eight element types. Its `Default` is zero.
pub trait AnyScalar: Stored + Copy + Default + PartialEq + Debug + Display + Send + Sync + 'static {
    /// The run-time name of this type.
    const DTYPE: DType;

    /// Converts to another element type. Integers wrap; a float is truncated and saturates, with
    /// NaN as 0; a complex number gives its real part.
    fn cast<U: AnyScalar>(self) -> U {
        U::from_literal(self.to_literal())
    }
}

/// An integer, real or complex element.
pub trait Scalar: AnyScalar + NumAssign + NumCast + FromPrimitive + Sum + Product {
    /// The sum, which wraps for integers as it does on the tape.
    fn wrapping_add(self, other: Self) -> Self {
        self + other
    }

    /// The product, which wraps for integers as it does on the tape.
    fn wrapping_mul(self, other: Self) -> Self {
        self * other
    }
}

/// An integer or real element.
pub trait OrderedScalar: Scalar + PartialOrd {}

/// An integer element, such as an index.
pub trait IntegerScalar: OrderedScalar + PrimInt + Into<i64> {}

/// A real or complex element.
pub trait FieldScalar: Scalar + Neg<Output = Self> {
    /// The real type of the same precision.
    type Real: RealScalar;
    /// The complex type of the same precision.
    type Complex: FieldScalar<Real = Self::Real>;

    /// The real part.
    fn re(self) -> Self::Real;
    /// The imaginary part, which is zero for a real type.
    fn im(self) -> Self::Real;
    /// Builds a number from its parts. A real type keeps only the first.
    fn from_parts(re: Self::Real, im: Self::Real) -> Self;

    /// The complex conjugate.
    fn conj(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }
}

/// `f32` or `f64`. Its `Complex` is `Complex<Self>`.
pub trait RealScalar:
    FieldScalar<Real = Self, Complex = Complex<Self>> + OrderedScalar + Float + FloatConst
{
}

macro_rules! stored {
    ($($scalar:ty, $dtype:ident, |$x:ident| $to:expr, |$value:ident| $from:expr;)*) => {$(
        impl AnyScalar for $scalar {
            const DTYPE: DType = DType::$dtype;
        }

        impl Stored for $scalar {
            fn wrap(elements: Vec<Self>) -> Data {
                Data::$dtype(elements)
            }

            #[inline]
            fn unwrap(data: &Data) -> Option<&[Self]> {
                if let Data::$dtype(elements) = data { Some(elements) } else { None }
            }

            #[inline]
            fn unwrap_mut(data: &mut Data) -> Option<&mut Vec<Self>> {
                if let Data::$dtype(elements) = data { Some(elements) } else { None }
            }

            #[inline]
            fn from_bytes(bytes: &[u8]) -> &[Self] {
                bytemuck::checked::cast_slice(bytes)
            }

            #[inline]
            fn from_bytes_mut(bytes: &mut [u8]) -> &mut [Self] {
                bytemuck::checked::cast_slice_mut(bytes)
            }

            #[inline]
            fn to_literal(self) -> Literal {
                let $x = self;
                $to
            }

            #[inline]
            fn from_literal(value: Literal) -> Self {
                let $value = value.cast(DType::$dtype);
                $from
            }
        }
    )*};
}

stored! {
    bool, Bool, |x| Literal::Bool(x), |value| !value.is_zero();
    i32, I32, |x| Literal::Integer(x.into()), |value| value.integer() as i32;
    i64, I64, |x| Literal::Integer(x), |value| value.integer();
    u32, U32, |x| Literal::Integer(x.into()), |value| value.integer() as u32;
    f32, F32, |x| Literal::Real(widen(x)), |value| narrow(value.re());
    f64, F64, |x| Literal::Real(x), |value| value.re();
    Complex<f32>, C32, |z| Literal::Complex(Complex::new(z.re.into(), z.im.into())),
        |value| Complex::new(value.re() as f32, value.im() as f32);
    Complex<f64>, C64, |z| Literal::Complex(z), |value| Complex::new(value.re(), value.im());
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Scalar for $integer {
            fn wrapping_add(self, other: Self) -> Self {
                <$integer>::wrapping_add(self, other)
            }

            fn wrapping_mul(self, other: Self) -> Self {
                <$integer>::wrapping_mul(self, other)
            }
        }
        impl OrderedScalar for $integer {}
        impl IntegerScalar for $integer {}
    )*};
}

integers!(i32, i64, u32);

macro_rules! floats {
    ($($real:ty),*) => {$(
        impl Scalar for $real {}
        impl OrderedScalar for $real {}
        impl RealScalar for $real {}
        impl FieldScalar for $real {
            type Real = Self;
            type Complex = Complex<Self>;

            fn re(self) -> Self {
                self
            }

            fn im(self) -> Self {
                0.0
            }

            fn from_parts(re: Self, _: Self) -> Self {
                re
            }
        }

        impl Scalar for Complex<$real> {}
        impl FieldScalar for Complex<$real> {
            type Real = $real;
            type Complex = Self;

            fn re(self) -> $real {
                self.re
            }

            fn im(self) -> $real {
                self.im
            }

            fn from_parts(re: $real, im: $real) -> Self {
                Self::new(re, im)
            }
        }
    )*};
}

floats!(f32, f64);
