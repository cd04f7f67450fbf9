//! Initializes, merges and stores the accumulators ("totals") of a reduction.

use std::ops::Range;

use num_traits::AsPrimitive;
use primula_ir::Reduction;
use primula_ir::prelude::*;

use super::places::Place;
use crate::backend::{Compensated, Total, with_lane_type};
use crate::memory::Span;

/// The totals, their rounding errors if those are kept, and the result.
pub(super) type Spans = (Span, Option<Span>, Span);

/// The reduction of one `part` of a result, whose elements have `parts` scalars of type `dtype` (two if complex).
pub(super) struct Totals {
    pub reduction: Reduction,
    pub dtype: DType,
    pub part: usize,
    pub parts: usize,
    /// The places of the totals, of their rounding errors and of the result.
    pub places: (Place, Option<Place>, Place),
    /// The number of totals per row, or overall for a reduction across rows.
    pub count: usize,
}

impl Totals {
    fn is_real(&self) -> bool {
        self.dtype.kind() == Kind::Real
    }

    #[inline]
    pub fn start(&self, range: Range<usize>, (totals, errors, _): Spans) {
        let reduction = self.reduction;
        let bits = if self.is_real() {
            f64::identity(reduction).to_bits()
        } else {
            i64::identity(reduction).cast_unsigned()
        };
        totals.slice_mut(range.clone()).fill(bits);
        errors.into_iter().for_each(|errors| errors.slice_mut(range.clone()).fill(0.0));
    }

    pub fn merge(&self, range: Range<usize>, (totals, errors, _): Spans, (others, their_errors, _): Spans) {
        fn merge<T: Total>(reduction: Reduction, totals: &mut [T], others: &[T]) {
            totals.iter_mut().zip(others).for_each(|(total, &other)| *total = total.fold(other, reduction));
        }

        match errors.zip(their_errors) {
            Some((errors, theirs)) => {
                let ours = totals.slice_mut(range.clone()).iter_mut().zip(errors.slice_mut(range.clone()));
                let theirs = others.slice(range.clone()).iter().zip(theirs.slice(range));
                for ((total, error), (&other, &their_error)) in ours.zip(theirs) {
                    Compensated(*total, *error) =
                        Compensated(*total, *error).plus(Compensated(other, their_error));
                }
            }
            None if self.is_real() => {
                merge::<f64>(self.reduction, totals.slice_mut(range.clone()), others.slice(range))
            }
            None => merge::<i64>(self.reduction, totals.slice_mut(range.clone()), others.slice(range)),
        }
    }

    #[inline]
    pub fn finish(&self, range: Range<usize>, (totals, errors, result): Spans) {
        if let Some(errors) = errors {
            let places = range.clone().map(|at| at * self.parts + self.part);
            return range
                .zip(places)
                .for_each(|(at, to)| result.set(to, Compensated(totals.get(at), errors.get(at)).value()));
        }
        let results = range.start * self.parts + self.part..range.end * self.parts;
        with_lane_type!(self.dtype, T => match self.is_real() {
            true => narrow::<f64, T>(totals.slice(range), result.slice_mut(results), self.parts),
            false => narrow::<i64, T>(totals.slice(range), result.slice_mut(results), self.parts),
        });
    }
}

/// Converts the totals to every `step`th result.
fn narrow<W: AsPrimitive<T>, T: Copy + 'static>(totals: &[W], results: &mut [T], step: usize) {
    let store = |(result, total): (&mut T, &W)| *result = total.as_();
    // The compiler vectorizes only the first of these.
    match step {
        1 => results.iter_mut().zip(totals).for_each(store),
        _ => results.iter_mut().step_by(step).zip(totals).for_each(store),
    }
}
