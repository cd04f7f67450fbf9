//! One number whose type is known only at run time.

use std::fmt;
use std::hash::{Hash, Hasher};

use num_complex::Complex;

use super::{DType, Kind};
use crate::prelude::*;

/// A number of any kind, held in that kind's widest type. Floats compare by their bits.
#[derive(Clone, Copy, Debug)]
pub enum Literal {
    /// A `bool`.
    Bool(bool),
    /// An `i32`, `i64` or `u32`.
    Integer(i64),
    /// An `f32` or `f64`.
    Real(f64),
    /// A `c32` or `c64`.
    Complex(Complex<f64>),
}

impl Literal {
    pub const ZERO: Self = Self::Integer(0);
    pub const ONE: Self = Self::Integer(1);

    pub fn kind(self) -> Kind {
        match self {
            Self::Bool(_) => Kind::Bool,
            Self::Integer(_) => Kind::Integer,
            Self::Real(_) => Kind::Real,
            Self::Complex(_) => Kind::Complex,
        }
    }

    /// The real part.
    #[inline]
    pub fn re(self) -> f64 {
        match self {
            Self::Bool(x) => x.into(),
            Self::Integer(x) => x as f64,
            Self::Real(x) => x,
            Self::Complex(z) => z.re,
        }
    }

    /// The imaginary part.
    #[inline]
    pub fn im(self) -> f64 {
        if let Self::Complex(z) = self { z.im } else { 0.0 }
    }

    /// The real part, truncated.
    #[inline]
    pub fn integer(self) -> i64 {
        if let Self::Integer(x) = self { x } else { self.re() as i64 }
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.re() == 0.0 && self.im() == 0.0
    }

    /// Whether this is a real ±2ⁿ. Multiplying by one is exact unless the product overflows or is subnormal.
    pub fn is_power_of_two(self) -> bool {
        matches!(self, Self::Real(x) if x.is_normal() && x.to_bits() << 12 == 0)
    }

    /// Converts to the value that `dtype` would store. Integers wrap, and floats saturate.
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        let single = |x: f64| widen(narrow(x));
        match (dtype, self) {
            (DType::Bool, _) => Self::Bool(self.re() != 0.0),
            (DType::I32, Self::Integer(x)) => Self::Integer((x as i32).into()),
            (DType::U32, Self::Integer(x)) => Self::Integer((x as u32).into()),
            (DType::I32, _) => Self::Integer((self.re() as i32).into()),
            (DType::U32, _) => Self::Integer((self.re() as u32).into()),
            (DType::I64, _) => Self::Integer(self.integer()),
            // Going through f64 would round twice.
            (DType::F32, Self::Integer(x)) => Self::Real((x as f32).into()),
            (DType::F32, _) => Self::Real(single(self.re())),
            (DType::F64, _) => Self::Real(self.re()),
            (DType::C32, Self::Integer(x)) => Self::Complex(f64::from(x as f32).into()),
            (DType::C32, _) => Self::Complex(Complex::new(single(self.re()), single(self.im()))),
            (DType::C64, _) => Self::Complex(Complex::new(self.re(), self.im())),
        }
    }

    /// The bits of this value in a type that is not complex, in the low bytes of a word.
    #[inline]
    pub fn to_word(self, dtype: DType) -> u64 {
        match dtype {
            DType::Bool => (!self.is_zero()).into(),
            DType::I32 | DType::U32 => (self.integer() as u32).into(),
            DType::I64 => self.integer().cast_unsigned(),
            DType::F32 => narrow(self.re()).to_bits().into(),
            _ => self.re().to_bits(),
        }
    }

    /// The inverse of [`to_word`](Self::to_word).
    #[inline]
    pub fn from_word(word: u64, dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool(word as u8 != 0),
            DType::I32 => Self::Integer((word as i32).into()),
            DType::U32 => Self::Integer((word as u32).into()),
            DType::I64 => Self::Integer(word.cast_signed()),
            DType::F32 => Self::Real(widen(f32::from_bits(word as u32))),
            _ => Self::Real(f64::from_bits(word)),
        }
    }

    /// Checks that an integer would not wrap in an integer type.
    #[inline]
    pub fn check_fits(self, dtype: DType) -> Result<()> {
        let are_integers = self.kind() == Kind::Integer && dtype.kind() == Kind::Integer;
        ensure!(!are_integers || self.cast(dtype) == self, "{dtype} cannot hold {self}");
        Ok(())
    }

    /// The real part and, for a complex number, the imaginary part.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        let parts = match self {
            Self::Complex(z) => [Some(Self::Real(z.re)), Some(Self::Real(z.im))],
            other => [Some(other), None],
        };
        parts.into_iter().flatten()
    }

    /// The inverse of [`parts`](Self::parts): takes one part, or two for a complex type.
    #[inline]
    pub fn from_parts(dtype: DType, parts: &mut impl Iterator<Item = Self>) -> Self {
        let mut next = || parts.next().unwrap_or(Self::ZERO);
        match dtype.kind() {
            Kind::Complex => Self::Complex(Complex::new(next().re(), next().re())),
            _ => next(),
        }
    }

    fn key(self) -> (Kind, u64, u64) {
        let low = if let Self::Integer(x) = self { x as u64 } else { self.re().to_bits() };
        (self.kind(), low, self.im().to_bits())
    }

    /// Prints the shortest digits that identify this value in `dtype`.
    pub fn display(self, dtype: DType) -> String {
        let real = |x: f64| match dtype.real() {
            DType::F32 => format!("{:?}", x as f32),
            _ => format!("{x:?}"),
        };
        match self {
            Self::Bool(x) => x.to_string(),
            Self::Integer(x) => x.to_string(),
            Self::Real(x) => real(x),
            Self::Complex(z) => {
                let sign = if z.im.is_sign_negative() { '-' } else { '+' };
                format!("{}{sign}{}i", real(z.re), real(z.im.abs()))
            }
        }
    }
}

/// How many more bits an `f64` has in its significand than an `f32`.
const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
const SIGNIFICAND: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;

/// `x as f64`, except that a NaN keeps its sign and payload, since `bitcast` can observe them.
#[inline]
pub(super) fn widen(x: f32) -> f64 {
    if !x.is_nan() {
        return x.into();
    }
    let infinity = if x.is_sign_negative() { f64::NEG_INFINITY } else { f64::INFINITY };
    f64::from_bits(infinity.to_bits() | u64::from(x.to_bits() & SIGNIFICAND) << EXTRA_BITS)
}

/// `x as f32`, and the inverse of [`widen`].
#[inline]
pub(super) fn narrow(x: f64) -> f32 {
    let payload = (x.to_bits() >> EXTRA_BITS) as u32 & SIGNIFICAND;
    if !x.is_nan() || payload == 0 {
        return x as f32;
    }
    let infinity = if x.is_sign_negative() { f32::NEG_INFINITY } else { f32::INFINITY };
    f32::from_bits(infinity.to_bits() | payload)
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display(DType::F64))
    }
}
