//! Keeps a gradient that is summed over the steps of a loop from drifting.
//!
//! The steps add to their carry plainly. After each block of them, the carry moves to a total, and keeps only what
//! that addition has lost.

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;
use primula_ir::prelude::*;
use primula_ir::{BLOCK, Chain};

use crate::memory::Span;

/// The most elements that a loop settles for each of its steps, which may each touch only one.
const ELEMENTS_PER_STEP: usize = 1024;

pub(crate) struct LongSum {
    pub result: usize,
    /// Where the total is in the loop's working memory.
    total: Range<usize>,
    dtype: DType,
    /// How many steps make a block.
    pub period: usize,
}

impl LongSum {
    /// Gives nothing if a loop of so many steps is all one block. `reserve` takes working memory for an array.
    pub fn new(
        sum: &Chain,
        ty: &Type,
        steps: usize,
        reserve: impl FnOnce(&Type) -> Range<usize>,
    ) -> Option<Self> {
        let unit = 1 << (BLOCK / sum.repeats).max(1).ilog2();
        let period = (ty.size() / ELEMENTS_PER_STEP).max(1).next_multiple_of(unit);
        let dtype = ty.dtype().real();
        (period < steps).then(|| Self { result: sum.output, total: reserve(ty), dtype, period })
    }

    pub fn total(&self, working: Span) -> Span {
        working.part(self.total.start, 0..self.total.len())
    }

    /// Adds `term` to `sum`, and leaves the rounding error in its place.
    pub fn accumulate(&self, sum: Span, term: Span) {
        if self.dtype == DType::F32 { accumulate::<f32>(sum, term) } else { accumulate::<f64>(sum, term) }
    }
}

fn accumulate<T: Float + Pod>(sums: Span, terms: Span) {
    for (sum, term) in sums.all_mut::<T>().iter_mut().zip(terms.all_mut::<T>()) {
        let next = *sum + *term;
        let lost = *term - (next - *sum);
        (*sum, *term) = (next, if lost.is_finite() { lost } else { T::zero() });
    }
}
