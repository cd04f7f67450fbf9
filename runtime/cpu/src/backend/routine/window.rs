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
    /// Two layouts of the same shape: the window placed at the array's origin, and the result or update.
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
        let layouts = Layout::merged_together([window, other.clone()]);
        Self { dtype, layouts, moves, start: start.clone(), start_dtype }
    }

    /// Visits each run of the window with the matching run of the result or update. The start is clamped to fit.
    #[inline]
    fn for_each_run(&self, start: Span, mut visit: impl FnMut(Run, Run)) {
        let moves = self.moves.iter().enumerate().map(|(axis, &Axis { extent, stride })| {
            integer(start, self.start_dtype, self.start.offset(axis)).clamp(0, extent as i64 - 1) as isize
                * stride
        });
        let shift = moves.sum();
        let Ok(()) = Layout::for_each_run::<2, Infallible>(&self.layouts, |[window, other]| {
            visit(Run { start: window.start.wrapping_add_signed(shift), ..window }, other);
            Ok(())
        });
    }

    pub fn read(&self, array: Span, start: Span, result: Span) {
        with_bytes_of!(self.dtype, T => self.for_each_run(start, |from, to| copy::<T>((array, from), (result, to))));
    }

    pub fn write(&self, array: Span, start: Span, update: Span) {
        with_bytes_of!(self.dtype, T => self.for_each_run(start, |to, from| copy::<T>((update, from), (array, to))));
    }

    pub fn add(&self, array: Span, start: Span, update: Span) {
        with_summed!(self.dtype.real(), T => self.for_each_run(start, |to, from| {
            fold_run::<T, T>((array.all_mut(), &to), (update.all(), &from), self.dtype.parts(), T::plus);
        }));
    }
}

/// One element of an array of any integer type.
fn integer(array: Span, dtype: DType, offset: usize) -> i64 {
    match dtype {
        DType::I32 => array.get::<i32>(offset).into(),
        DType::U32 => array.get::<u32>(offset).into(),
        _ => array.get(offset),
    }
}
