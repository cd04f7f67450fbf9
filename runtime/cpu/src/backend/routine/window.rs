//! Reads and writes a window whose start is known only at run time.

use std::convert::Infallible;

use primula_ir::prelude::*;
use primula_ir::{Axis, Layout, Run};

use super::indexed::copy;
use super::sums::{Summed, fold_run, with_summed};
use super::with_bytes_of;
use crate::memory::Span;

#[derive(Clone)]
pub(crate) struct Window {
    dtype: DType,
    /// Two layouts of the same shape: the result or update, and the window placed at the array's origin.
    layouts: [Layout; 2],
    /// For each axis of the array, the number of valid start positions and the stride.
    moves: Vec<Axis>,
    start: Layout,
    start_dtype: DType,
}

impl Window {
    /// `array` is the layout of the whole array, `other` that of the result or update, and `start` that of the indices.
    pub fn new(
        (array, dtype): (&Layout, DType),
        other: &Layout,
        (start, start_dtype): (&Layout, DType),
    ) -> Self {
        let (mut window, mut moves) = (array.clone(), Vec::new());
        for (axis, &Axis { extent, .. }) in window.axes.iter_mut().zip(&other.axes) {
            moves.push(Axis { extent: axis.extent - extent + 1, stride: axis.stride });
            axis.extent = extent;
        }
        let layouts = Layout::merged_together([other.clone(), window]);
        Self { dtype, layouts, moves, start: start.clone(), start_dtype }
    }

    /// The distance of the window from the array's origin. The start is clamped to fit.
    fn shift(&self, start: Span) -> isize {
        let moves = self.moves.iter().enumerate().map(|(axis, &Axis { extent, stride })| {
            let word = start.word(self.start.offset(axis), self.start_dtype.size());
            Literal::from_word(word, self.start_dtype).integer().clamp(0, extent as i64 - 1) as isize * stride
        });
        moves.sum()
    }

    pub fn read(&self, array: Span, start: Span, result: Span) {
        let (layouts, shift) = (&self.layouts, self.shift(start));
        with_bytes_of!(self.dtype, T => for_each_run(layouts, shift, |to, from| copy::<T>((array, from), (result, to))));
    }

    pub fn write(&self, array: Span, start: Span, update: Span) {
        write(self.dtype, &self.layouts, self.shift(start), update, array);
    }

    pub fn add(&self, array: Span, start: Span, update: Span) {
        add(self.dtype, &self.layouts, self.shift(start), update, array);
    }
}

/// Visits each run of the result or update with the matching run of a window that is moved by `shift`.
#[inline]
fn for_each_run(layouts: &[Layout; 2], shift: isize, mut visit: impl FnMut(Run, Run)) {
    let Ok(()) = Layout::for_each_run::<2, Infallible>(layouts, |[other, window]| {
        visit(other, Run { start: window.start.wrapping_add_signed(shift), ..window });
        Ok(())
    });
}

/// Copies `update`, at the first layout, to the window of `array` at the second.
pub(super) fn write(dtype: DType, layouts: &[Layout; 2], shift: isize, update: Span, array: Span) {
    with_bytes_of!(dtype, T => for_each_run(layouts, shift, |from, to| copy::<T>((update, from), (array, to))));
}

/// Likewise, but adds.
pub(super) fn add(dtype: DType, layouts: &[Layout; 2], shift: isize, update: Span, array: Span) {
    with_summed!(dtype.real(), T => for_each_run(layouts, shift, |from, to| {
        fold_run::<T, T>((array.all_mut(), &to), (update.all(), &from), dtype.parts(), T::plus);
    }));
}
