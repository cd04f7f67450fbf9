//! Accumulators for the routines that add, and prefix sums along an axis.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use primula_ir::Run;
use primula_ir::prelude::*;

use crate::backend::total::Compensated;
use crate::memory::{Buffer, Span};

/// A real or integer element type. `Sum` is an accumulator in which a long sum does not drift.
pub(super) trait Summed: Pod {
    type Sum: Pod;

    fn start(self) -> Self::Sum;
    fn add(sum: Self::Sum, term: Self) -> Self::Sum;
    fn value(sum: Self::Sum) -> Self;

    #[inline]
    fn plus(self, term: Self) -> Self {
        Self::value(Self::add(self.start(), term))
    }
}

macro_rules! summed {
    ($($T:ty: $Sum:ty = $start:expr, $add:expr, $value:expr;)*) => {$(
        impl Summed for $T {
            type Sum = $Sum;

            #[inline]
            fn start(self) -> $Sum {
                $start(self)
            }

            #[inline]
            fn add(sum: $Sum, term: Self) -> $Sum {
                $add(sum, term.start())
            }

            #[inline]
            fn value(sum: $Sum) -> Self {
                $value(sum)
            }
        }
    )*};
}

summed! {
    u32: u32 = u32::from, u32::wrapping_add, u32::from;
    u64: u64 = u64::from, u64::wrapping_add, u64::from;
    f32: f64 = f64::from, std::ops::Add::add, |sum| sum as f32;
    f64: Compensated = |first| Compensated(first, 0.0), Compensated::plus, Compensated::value;
}

/// Evaluates `$body` with `$T` aliased to the [`Summed`] type of `$dtype`. Signed integers add as unsigned ones.
macro_rules! with_summed {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::with_type!($dtype, $T => $body;
            F32 f32, F64 f64, I64 u64, I32 | U32 u32; "only the parts of numbers are added")
    };
}
pub(super) use with_summed;

/// The size in bytes of `count` accumulators for `dtype`.
pub(super) fn bytes(dtype: DType, count: usize) -> usize {
    with_summed!(dtype.real(), T => count.saturating_mul(dtype.parts() * size_of::<<T as Summed>::Sum>()))
}

/// Folds a run of terms into a run of totals. Each element has `parts` scalars: 2 if it is complex, or else 1.
#[inline(always)]
pub(super) fn fold_run<A: Copy, T: Copy>(
    (totals, to): (&mut [A], &Run),
    (terms, from): (&[T], &Run),
    parts: usize,
    fold: impl Fn(A, T) -> A,
) {
    if to.stride == 1 && from.stride == 1 {
        let count = to.lanes.len() * parts;
        let pairs = totals[to.start * parts..][..count].iter_mut().zip(&terms[from.start * parts..][..count]);
        return pairs.for_each(|(total, &term)| *total = fold(*total, term));
    }
    let mut fold = |to: usize, from: usize| totals[to] = fold(totals[to], terms[from]);
    for (to, from) in to.offsets().zip(from.offsets()) {
        // A loop over the parts would be vectorized for nothing.
        fold(to * parts, from * parts);
        if parts == 2 {
            fold(2 * to + 1, 2 * from + 1);
        }
    }
}

/// The prefix sums of a row-major array, along an axis of stride `width`.
#[derive(Clone)]
pub(crate) struct PrefixSum {
    pub dtype: DType,
    pub extent: usize,
    pub width: usize,
}

impl PrefixSum {
    pub fn run(&self, terms: Span, result: Span, buffer: &mut Buffer) -> Result<()> {
        let totals = buffer.bytes(bytes(self.dtype, self.width))?;
        with_summed!(self.dtype.real(), T => self.add::<T>(terms, result, cast_slice_mut(totals)));
        Ok(())
    }

    fn add<T: Summed>(&self, terms: Span, result: Span, totals: &mut [T::Sum]) {
        let terms = terms.all::<T>();
        let mut offset = 0;
        for lines in terms.chunks(self.extent * totals.len()) {
            if totals.len() == 1 {
                // An accumulator in a register avoids the latency of store forwarding.
                let mut total = Zeroable::zeroed();
                for &term in lines {
                    total = T::add(total, term);
                    result.set(offset, T::value(total));
                    offset += 1;
                }
                continue;
            }
            totals.fill(Zeroable::zeroed());
            for line in lines.chunks(totals.len()) {
                for (total, &term) in totals.iter_mut().zip(line) {
                    *total = T::add(*total, term);
                    result.set(offset, T::value(*total));
                    offset += 1;
                }
            }
        }
    }
}
