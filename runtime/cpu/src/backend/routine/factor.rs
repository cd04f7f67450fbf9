//! A factor of a matrix product, whose rows and terms may each span several axes.
//!
//! `gemm` takes one stride for each. A factor that needs more, as the windows of a convolution do, is packed a block at
//! a time, so it is never stored whole.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use primula_ir::{Axis, Layout, Run};

use super::gemm::Matrix;
use crate::memory::Span;

/// A batch of matrices in one array. The offset of an element is the sum of those in the three layouts, which are merged.
#[derive(Clone)]
pub(crate) struct Factor {
    pub batch: Layout,
    pub rows: Layout,
    /// The positions that are summed over.
    pub terms: Layout,
    pub is_conjugate: bool,
}

impl Factor {
    /// Whether its blocks must be packed.
    pub fn is_packed(&self) -> bool {
        self.rows.axes.len() > 1 || self.terms.axes.len() > 1
    }

    /// Some rows and terms of one matrix of the batch. If the block must be packed, it is written to `room`.
    pub(super) fn block<T: Pod>(
        &self,
        array: Span,
        index: usize,
        ranges: [&Range<usize>; 2],
        room: &mut [u8],
    ) -> Matrix {
        let (groups, first, is_conjugate) =
            ([&self.rows, &self.terms], self.batch.offset(index), self.is_conjugate);
        let innermost = groups.map(|group| group.axes[group.axes.len() - 1]);
        let with_strides = |start: usize, strides: [isize; 2]| Layout {
            start,
            axes: (0..2).map(|at| Axis { extent: ranges[at].len(), stride: strides[at] }).collect(),
        };
        if !self.is_packed() {
            let start =
                (0..2).fold(first, |start, at| start.wrapping_add(groups[at].offset(ranges[at].start)));
            return Matrix {
                array,
                layout: with_strides(start, innermost.map(|axis| axis.stride)),
                is_conjugate,
            };
        }

        // The block is contiguous along the group that has the longer runs.
        let inner = usize::from(innermost[1].extent >= innermost[0].extent);
        let (runs, width) = (Vec::from_iter(groups[inner].runs(ranges[inner].clone())), ranges[inner].len());
        let lines = groups[1 - inner].runs(ranges[1 - inner].clone()).flat_map(|run| run.offsets());
        for (line, start) in cast_slice_mut(room).chunks_exact_mut(width).zip(lines) {
            copy_runs::<T>(array.all(), first.wrapping_add(start), &runs, line);
        }
        let mut strides = [width as isize; 2];
        strides[inner] = 1;
        Matrix { array: Span::of_working(room), layout: with_strides(0, strides), is_conjugate }
    }
}

fn copy_runs<T: Copy>(source: &[T], shift: usize, runs: &[Run], line: &mut [T]) {
    for run in runs {
        let (start, to) = (run.start.wrapping_add(shift), &mut line[run.lanes.clone()]);
        if run.stride == 1 {
            to.copy_from_slice(&source[start..][..to.len()]);
        } else {
            to.iter_mut()
                .zip(0..)
                .for_each(|(to, step)| *to = source[start.wrapping_add_signed(step * run.stride)]);
        }
    }
}
