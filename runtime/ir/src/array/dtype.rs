//! Element types and their promotion.

use std::fmt;
use std::str::FromStr;

use crate::prelude::*;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`.
    Bool,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `u32`.
    U32,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `Complex<f32>`.
    C32,
    /// `Complex<f64>`.
    C64,
}

/// The family of an element type. Promotion moves towards the greater kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// `bool`.
    Bool,
    /// `i32`, `i64` and `u32`.
    Integer,
    /// `f32` and `f64`.
    Real,
    /// `c32` and `c64`.
    Complex,
}

impl DType {
    /// Every element type.
    pub const ALL: &'static [Self] =
        &[Self::Bool, Self::I32, Self::I64, Self::U32, Self::F32, Self::F64, Self::C32, Self::C64];

    /// The name used in listings and errors, such as `f32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U32 => "u32",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::C32 => "c32",
            Self::C64 => "c64",
        }
    }

    /// The family of this type.
    pub const fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::I32 | Self::I64 | Self::U32 => Kind::Integer,
            Self::F32 | Self::F64 => Kind::Real,
            Self::C32 | Self::C64 => Kind::Complex,
        }
    }

    /// Whether values of this type have tangents, as real and complex ones do.
    pub const fn is_differentiable(self) -> bool {
        matches!(self.kind(), Kind::Real | Kind::Complex)
    }

    /// The type of a complex type's parts. Any other type is returned unchanged.
    pub const fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            other => other,
        }
    }

    /// The complex type of the same precision; `c64` for integers and bool.
    pub const fn complex(self) -> Self {
        match self {
            Self::F32 | Self::C32 => Self::C32,
            _ => Self::C64,
        }
    }

    /// The common type of two operands: the wider kind, then the wider float. An integer with a float is that float,
    /// and two different integers are `i64`.
    pub fn promote(self, other: Self) -> Self {
        let (low, high) = if self.kind() <= other.kind() { (self, other) } else { (other, self) };
        match high.kind() {
            _ if low == high => high,
            Kind::Integer if low.kind() == Kind::Integer => Self::I64,
            Kind::Real if low == Self::F64 => Self::F64,
            Kind::Complex if low.real() == Self::F64 => Self::C64,
            _ => high,
        }
    }
}

#[easy_ext::ext(DTypeExt)]
#[doc(hidden)]
pub impl DType {
    /// The common type of an operand of this type and a literal, which has a kind but no width.
    fn promote_literal(self, literal: Kind) -> Self {
        match literal {
            _ if literal <= self.kind() => self,
            Kind::Complex => self.complex(),
            _ => literal.default_dtype(),
        }
    }

    /// Bytes per element.
    fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    /// How many real numbers make one element.
    fn parts(self) -> usize {
        if self.kind() == Kind::Complex { 2 } else { 1 }
    }
}

#[easy_ext::ext(KindExt)]
#[doc(hidden)]
pub impl Kind {
    /// The type of a literal of this kind when no other operand determines it.
    fn default_dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::Integer => DType::I32,
            Self::Real => DType::F64,
            Self::Complex => DType::C64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|dtype| dtype.name() == name);
        found.copied().ok_or_else(|| Error::new(format!("`{name}` is not one of {}", list(Self::ALL))))
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn promotion_follows_the_table() {
        let table = [
            (F32, F64, F64),
            (F32, C32, C32),
            (F64, C32, C64),
            (C32, C64, C64),
            (I64, F32, F32),
            (I64, C32, C32),
            (I32, I64, I64),
            (I32, U32, I64),
            (Bool, U32, U32),
        ];
        for (a, b, expected) in table {
            assert_eq!((a.promote(b), b.promote(a)), (expected, expected), "{a} with {b}");
        }
    }

    #[test]
    fn promotion_does_not_depend_on_the_order_of_operands() {
        for &a in DType::ALL {
            for &b in DType::ALL {
                assert_eq!(a.promote(b), b.promote(a));
                for &c in DType::ALL {
                    assert_eq!(a.promote(b).promote(c), a.promote(b.promote(c)));
                }
            }
        }
    }
}
