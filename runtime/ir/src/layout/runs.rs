//! Iterates over a layout in runs of evenly spaced elements.

use std::ops::Range;

use super::{Axis, Layout};
use crate::prelude::*;

/// Consecutive positions whose offsets are evenly spaced.
pub struct Run {
    /// The positions, relative to the start of the requested range.
    pub lanes: Range<usize>,
    pub start: usize,
    pub stride: isize,
}

impl Run {
    #[inline(always)]
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { start, stride, .. } = *self;
        (0..self.lanes.len()).map(move |step| start.wrapping_add_signed(step as isize * stride))
    }

    /// The offsets as a range. The stride must be 1.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.lanes.len()
    }
}

impl Layout {
    /// Visits each run of the innermost axis, in layouts of one shape. They must have an axis, and not be empty.
    #[inline(always)]
    pub fn for_each_run<const N: usize, E>(
        layouts: &[Self; N],
        mut visit: impl FnMut([Run; N]) -> Result<(), E>,
    ) -> Result<(), E> {
        let planes = Planes::new(layouts);
        for plane in 0..planes.count {
            let starts = planes.starts(plane);
            for row in 0..planes.rows {
                visit(planes.row(starts, row))?;
            }
        }
        Ok(())
    }

    /// Cuts a range of positions, counted in row-major order, into runs. There must be an axis.
    #[inline(always)]
    pub fn runs(&self, positions: Range<usize>) -> Runs<'_> {
        let (mut rest, mut offset) = (positions.start, self.start);
        let mut index: SmallVec<[usize; 8]> = smallvec![0; self.axes.len()];
        for (index, axis) in index.iter_mut().zip(&self.axes).rev() {
            (*index, rest) =
                if rest < axis.extent { (rest, 0) } else { (rest % axis.extent, rest / axis.extent) };
            offset = offset.wrapping_add_signed(*index as isize * axis.stride);
        }
        Runs { axes: &self.axes, index, offset, lanes: 0..positions.len() }
    }
}

/// The two innermost axes of layouts of one shape. It keeps this setup from being instantiated for each visitor.
struct Planes<'a, const N: usize> {
    layouts: &'a [Layout; N],
    count: usize,
    rows: usize,
    columns: usize,
    /// The row stride and the column stride of each layout.
    strides: [[isize; 2]; N],
}

impl<'a, const N: usize> Planes<'a, N> {
    fn new(layouts: &'a [Layout; N]) -> Self {
        let (rank, axes) = (layouts[0].axes.len(), &layouts[0].axes);
        let columns = axes[rank - 1].extent;
        let rows = rank.checked_sub(2).map_or(1, |axis| axes[axis].extent);
        let innermost = [rank.saturating_sub(2), rank - 1];
        let strides = layouts.each_ref().map(|layout| innermost.map(|axis| layout.axes[axis].stride));
        let count = axes[..rank.saturating_sub(2)].iter().map(|axis| axis.extent).product();
        Self { layouts, count, rows, columns, strides }
    }

    fn starts(&self, plane: usize) -> [usize; N] {
        let first = plane * self.rows * self.columns;
        self.layouts.each_ref().map(|layout| if first == 0 { layout.start } else { layout.offset(first) })
    }

    #[inline(always)]
    fn row(&self, starts: [usize; N], row: usize) -> [Run; N] {
        std::array::from_fn(|at| Run {
            lanes: 0..self.columns,
            start: starts[at].wrapping_add_signed(row as isize * self.strides[at][0]),
            stride: self.strides[at][1],
        })
    }
}

pub struct Runs<'a> {
    axes: &'a [Axis],
    index: SmallVec<[usize; 8]>,
    offset: usize,
    lanes: Range<usize>,
}

impl Iterator for Runs<'_> {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let (inner, outer) = self.axes.split_last().filter(|_| !self.lanes.is_empty())?;
        let (column, rows) = self.index.split_last_mut()?;
        let end = self.lanes.end.min(self.lanes.start + inner.extent - *column);
        let run = Run { lanes: self.lanes.start..end, start: self.offset, stride: inner.stride };
        self.lanes.start = end;

        let mut step = -(std::mem::take(column) as isize) * inner.stride;
        for (index, axis) in rows.iter_mut().zip(outer).rev() {
            if *index + 1 < axis.extent {
                *index += 1;
                step += axis.stride;
                break;
            }
            step -= std::mem::take(index) as isize * axis.stride;
        }
        self.offset = self.offset.wrapping_add_signed(step);
        Some(run)
    }
}
