//! Accumulators of reductions. They are `f64` or `i64`, so that a long `f32` sum does not drift.

use bytemuck::{Pod, Zeroable};
use primula_ir::Reduction;

pub(crate) trait Total: Pod {
    const LEAST: Self;
    const GREATEST: Self;

    fn fold(self, other: Self, reduction: Reduction) -> Self;

    #[inline(always)]
    fn identity(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::zeroed(),
            Reduction::Max => Self::LEAST,
            Reduction::Min => Self::GREATEST,
        }
    }
}

impl Total for f64 {
    const LEAST: Self = Self::NEG_INFINITY;
    const GREATEST: Self = Self::INFINITY;

    #[inline(always)]
    fn fold(self, other: Self, reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => self + other,
            Reduction::Max if self > other || self.is_nan() => self,
            Reduction::Min if self < other || self.is_nan() => self,
            Reduction::Max | Reduction::Min => other,
        }
    }
}

impl Total for i64 {
    const LEAST: Self = Self::MIN;
    const GREATEST: Self = Self::MAX;

    #[inline(always)]
    fn fold(self, other: Self, reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => self.wrapping_add(other),
            Reduction::Max => self.max(other),
            Reduction::Min => self.min(other),
        }
    }
}

/// A sum and the accumulated rounding error of its additions (TwoSum).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Compensated(pub f64, pub f64);

impl Compensated {
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let sum = self.0 + other.0;
        let added = sum - self.0;
        Self(sum, self.1 + other.1 + ((self.0 - (sum - added)) + (other.0 - added)))
    }

    /// After an overflow the error is NaN, and the sum alone is right. Adding an error of 0 would turn −0 into 0, so its negative is subtracted.
    #[inline(always)]
    pub fn value(self) -> f64 {
        if self.1.is_finite() { self.0 - (0.0 - self.1) } else { self.0 }
    }
}
