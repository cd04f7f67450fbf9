//! Affine index expressions. Views of views fold into one, which costs nothing and prints as a person would write it.

use std::ops::{Add, Mul};

use crate::lane::Reg;
use crate::prelude::*;

/// A constant plus multiples of `i32` registers. The registers are never negative, but their factors may be.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Offset {
    pub constant: i64,
    pub terms: SmallVec<[(Reg, i64); 2]>,
}

impl Offset {
    pub fn fixed(constant: usize) -> Self {
        Self { constant: constant as i64, terms: SmallVec::new() }
    }

    pub(super) fn of(reg: Reg) -> Self {
        Self { constant: 0, terms: smallvec![(reg, 1)] }
    }

    pub fn as_fixed(&self) -> Option<usize> {
        self.terms.is_empty().then_some(self.constant as usize)
    }

    pub fn regs(&self) -> impl Iterator<Item = Reg> {
        self.terms.iter().map(|&(reg, _)| reg)
    }

    /// The row-major offset of a position.
    pub(super) fn within(shape: &[usize], position: &[Self]) -> Self {
        let axes = shape.iter().zip(position);
        axes.fold(Self::default(), |offset, (&extent, index)| offset * extent as i64 + index)
    }

    /// `[q, r]` such that the offset is `q·divisor + r`. Each term whose factor is a multiple of `divisor` goes to `q`.
    pub(super) fn split(&self, divisor: i64) -> [Self; 2] {
        let (whole, rest): (SmallVec<_>, _) =
            self.terms.iter().copied().partition(|(_, factor)| factor % divisor == 0);
        let terms = whole.into_iter().map(|(reg, factor): (Reg, i64)| (reg, factor / divisor)).collect();
        [
            Self { constant: self.constant.div_euclid(divisor), terms },
            Self { constant: self.constant.rem_euclid(divisor), terms: rest },
        ]
    }
}

impl Add<&Offset> for Offset {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.constant += other.constant;
        for &(reg, factor) in &other.terms {
            match self.terms.iter_mut().find(|(own, _)| *own == reg) {
                Some((_, own)) => *own += factor,
                None => self.terms.push((reg, factor)),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
        self
    }
}

impl Mul<i64> for Offset {
    type Output = Self;

    fn mul(mut self, scale: i64) -> Self {
        self.constant *= scale;
        self.terms.iter_mut().for_each(|(_, factor)| *factor *= scale);
        self.terms.retain(|(_, factor)| *factor != 0);
        self
    }
}
