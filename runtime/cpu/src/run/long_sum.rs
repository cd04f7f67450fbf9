//! Compensated summation for a carry that accumulates a gradient over the iterations of a loop.
//!
//! The iterations add to the carry without compensation. After each block of iterations, the carry is added to a
//! separate total, and is replaced by the rounding error of that addition.

use std::ops::Range;

use bytemuck::Pod;
use num_traits::Float;
use primula_ir::prelude::*;
use primula_ir::ssa::ELEMENTS_PER_TERM;
use primula_ir::{BLOCK, Chain, Region};

use crate::memory::Span;

/// The most elements that are flushed per iteration, on average, since an iteration may touch only one element.
const ELEMENTS_PER_STEP: usize = 1024;
/// The assumed number of terms in an iteration whose inner loops have no bound.
const GUESSED_TERMS: usize = 8;

pub(crate) struct LongSum {
    pub result: usize,
    /// The bytes of the total in the loop's working memory.
    total: Range<usize>,
    dtype: DType,
    /// The number of iterations in a block.
    pub period: usize,
}

impl LongSum {
    /// Returns `None` if the loop fits in one block. `reserve` allocates working memory for an
    /// array.
    pub fn new(
        sum: &Chain,
        ty: &Type,
        region: &Region,
        reserve: impl FnOnce(&Type) -> Range<usize>,
    ) -> Option<Self> {
        // Up to eight additions in one iteration count as one, so that a cheap loop flushes its totals less often.
        let unit = 1 << (BLOCK / sum.repeats.max(sum.terms() / 8)).max(1).ilog2();
        let dtype = ty.dtype().real();
        let flushed = match sum.terms() {
            _ if !sum.is_sparse || dtype != DType::F64 => ELEMENTS_PER_STEP * region.steps_per_turn(),
            usize::MAX => ELEMENTS_PER_TERM * GUESSED_TERMS,
            terms => ELEMENTS_PER_TERM.saturating_mul(terms).min(ELEMENTS_PER_STEP),
        };
        let period = (ty.size() / flushed).max(1).next_multiple_of(unit);
        (period < region.control.max_trips()).then(|| Self {
            result: sum.output,
            total: reserve(ty),
            dtype,
            period,
        })
    }

    pub fn total(&self, working: Span) -> Span {
        working.part(self.total.start, 0..self.total.len())
    }

    /// Adds `term` to `sum`, and leaves the rounding error in `term`.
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
