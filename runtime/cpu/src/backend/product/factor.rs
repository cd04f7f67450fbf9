//! A factor of a matrix product, and the packing of its blocks for the [microkernels](super::microkernel).
//!
//! The rows and the terms of a factor may each span several axes, as the windows of a convolution do. Packing reads them
//! through their strides, so they are never stored whole.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use primula_ir::prelude::*;
use primula_ir::{Axis, Layout, Run};

use super::microkernel::{self, Real, Strided};
use crate::backend::simd::{Level, prefetch, with_widest_simd};
use crate::memory::{LINE, Span};

pub(super) const ROWS: usize = 0;
pub(super) const TERMS: usize = 1;

/// The lines that are packed side by side, a run at a time.
const TOGETHER: usize = 8;

/// A batch of matrices in one array. The offset of an element is the sum of those in the three layouts, which are merged.
#[derive(Clone)]
pub(crate) struct Factor {
    pub batch: Layout,
    /// The rows, and the positions that are summed over. Both start at 0.
    pub groups: [Layout; 2],
    pub is_conjugate: bool,
}

impl Factor {
    /// Whether one stride describes its rows, and one its terms.
    pub(super) fn is_plain(&self) -> bool {
        self.groups.iter().all(|group| group.axes.len() == 1)
    }

    /// Whether it is plain, and each row is contiguous.
    pub(super) fn is_dense(&self) -> bool {
        self.is_plain() && self.innermost(TERMS).stride == 1
    }

    /// Whether it has no more axes than panels do.
    pub(super) fn is_paneled(&self) -> bool {
        self.groups[ROWS].axes.len() <= 2 && self.groups[TERMS].axes.len() == 1
    }

    pub(super) fn innermost(&self, group: usize) -> Axis {
        self.groups[group].axes[self.groups[group].axes.len() - 1]
    }

    /// The length of the contiguous runs in a group.
    pub(super) fn run_length(&self, group: usize) -> usize {
        if self.innermost(group).stride == 1 { self.innermost(group).extent } else { 1 }
    }

    /// Whether packing reads it about as fast as it would a row-major copy.
    pub fn has_long_runs(&self, dtype: DType) -> bool {
        self.is_plain() || self.run_length(ROWS).max(self.run_length(TERMS)) * dtype.size() >= LINE / 2
    }

    /// The group along which it is cheaper to read.
    pub(super) fn finer_group(&self) -> usize {
        let merit = |group| {
            let Axis { extent, stride } = self.innermost(group);
            extent.min(16) * 16 / stride.unsigned_abs().clamp(1, 16)
        };
        if merit(TERMS) > merit(ROWS) { TERMS } else { ROWS }
    }
}

/// Some rows and terms of one matrix of a factor.
#[derive(Clone)]
pub(super) struct Block<'a> {
    pub factor: &'a Factor,
    pub array: Span,
    /// The offset of the whole matrix.
    pub start: usize,
    pub ranges: [Range<usize>; 2],
}

/// What packing needs besides a block and its room.
pub(super) struct Packer<'a> {
    pub level: Level,
    /// As [`microkernel::widths`] gives them.
    pub widths: [usize; 2],
    /// The reals in an element.
    pub parts: usize,
    pub runs: &'a mut Vec<Run>,
}

impl Block<'_> {
    /// Up to `count` rows or terms, after the first `skipped`.
    pub fn part(&self, group: usize, skipped: usize, count: usize) -> Self {
        let (mut part, Range { start, end }) = (self.clone(), &self.ranges[group]);
        part.ranges[group] = start + skipped..(*end).min(start + skipped + count);
        part
    }

    pub fn extent(&self, group: usize) -> usize {
        self.ranges[group].len()
    }

    /// The offset of an element in the array.
    pub fn offset(&self, position: [usize; 2]) -> usize {
        let own = |group: usize| match &self.factor.groups[group].axes[..] {
            [axis] => ((self.ranges[group].start + position[group]) as isize * axis.stride).cast_unsigned(),
            _ => self.factor.groups[group].offset(self.ranges[group].start + position[group]),
        };
        self.start.wrapping_add(own(ROWS)).wrapping_add(own(TERMS))
    }

    /// Whether one stride describes its rows, and each is contiguous. That may hold for a block of a factor that is not dense.
    pub fn is_dense(&self) -> bool {
        let is_one_run = |group: usize| {
            let extent = self.factor.innermost(group).extent;
            self.ranges[group].start % extent + self.extent(group) <= extent
        };
        self.factor.innermost(TERMS).stride == 1 && is_one_run(ROWS) && is_one_run(TERMS)
    }

    /// The rows, the terms and their parts, where they lie. The factor must be plain, or the block dense.
    pub fn in_place(&self, parts: usize) -> Strided {
        let axis = |group| Axis {
            extent: self.extent(group),
            stride: self.factor.innermost(group).stride * parts as isize,
        };
        let axes = [axis(ROWS), axis(TERMS), Axis { extent: parts, stride: 1 }];
        Strided { array: self.array, start: self.offset([0, 0]) * parts, axes }
    }

    /// The block as panels of this many rows, if it already lies in memory as such. They must divide it.
    pub fn as_panels(&self, width: usize, parts: usize) -> Option<Strided> {
        let ([terms], rows) = (&self.factor.groups[TERMS].axes[..], &self.ranges[ROWS]) else { return None };
        let between = match self.factor.groups[ROWS].axes[..] {
            [Axis { stride: 1, .. }] => width as isize,
            [outer, Axis { extent, stride: 1 }] if extent == width && rows.start.is_multiple_of(width) => {
                outer.stride
            }
            _ => return None,
        };
        let axis = |extent, stride: isize| Axis { extent, stride: stride * parts as isize };
        let line = Axis { extent: width * parts, stride: 1 };
        let axes = [axis(rows.len() / width, between), axis(self.extent(TERMS), terms.stride), line];
        Some(Strided { array: self.array, start: self.offset([0, 0]) * parts, axes })
    }
}

/// The distance between packed lines of this many reals. It is an odd number of cache lines, so that they do not evict each other.
pub(super) fn pitch(length: usize, size: usize) -> usize {
    ((length * size).div_ceil(LINE) | 1) * LINE / size
}

fn strided<T: Real>(room: &mut [T], axes: [(usize, usize); 3]) -> Strided {
    let axes = axes.map(|(extent, stride)| Axis { extent, stride: stride as isize });
    Strided { array: Span::of_working(cast_slice_mut(room)), start: 0, axes }
}

impl Packer<'_> {
    /// Packs a block as lines along one group. The result has the axes of [`Block::in_place`].
    pub fn lines<T: Real>(&mut self, block: &Block<'_>, along: usize, room: &mut [T]) -> Strided {
        let pitch = pitch(block.extent(along) * self.parts, size_of::<T>());
        self.find_runs(block, along, usize::MAX, 0);
        self.copy(block, along, room, pitch);
        let axis = |group| (block.extent(group), if group == along { self.parts } else { pitch });
        strided(room, [axis(ROWS), axis(TERMS), (self.parts, 1)])
    }

    /// Packs a right factor as panels. A panel has a line for each term, with as many rows as a tile has columns.
    pub fn panels<T: Real>(&mut self, block: &Block<'_>, room: &mut [T], staging: &mut [T]) -> Strided {
        let (lanes, width) = (self.widths[0] / size_of::<T>(), self.widths[1] / size_of::<T>());
        let (rows, terms) = (block.extent(ROWS) * self.parts, block.extent(TERMS));
        let (count, size) = (rows.div_ceil(width), terms * width);
        let room = &mut room[..count * size];
        if block.factor.finer_group() == ROWS || self.parts == 2 {
            // Lanes past the last row are multiplied too, and a subnormal number there would be slow.
            if rows & (lanes - 1) != 0 {
                room[(count - 1) * size..].fill(T::zero());
            }
            self.find_runs(block, ROWS, width / self.parts, size / self.parts);
            self.copy(block, ROWS, room, width);
        } else {
            let pitch = pitch(terms, size_of::<T>());
            self.find_runs(block, TERMS, usize::MAX, 0);
            for row in (0..rows).step_by(lanes) {
                let staging = &mut staging[..lanes * pitch];
                staging[lanes.min(rows - row) * pitch..].fill(T::zero());
                self.copy(&block.part(ROWS, row, lanes), TERMS, staging, pitch);
                microkernel::transpose(
                    self.level,
                    staging,
                    &mut room[row / width * size + row % width..],
                    width,
                    terms,
                );
            }
        }
        strided(room, [(count, size), (terms, width), (width, 1)])
    }

    /// Lists the runs of a group, each with the place of its elements in a packed line. That line is cut into pieces of `width`
    /// elements, which start `distance` apart.
    fn find_runs(&mut self, block: &Block<'_>, group: usize, width: usize, distance: usize) {
        self.runs.clear();
        let (mut piece, mut filled) = (0, 0);
        for Run { mut lanes, mut start, stride } in
            block.factor.groups[group].runs(block.ranges[group].clone())
        {
            while !lanes.is_empty() {
                let count = lanes.len().min(width - filled);
                self.runs.push(Run { lanes: piece + filled..piece + filled + count, start, stride });
                (lanes.start, start) =
                    (lanes.start + count, start.wrapping_add_signed(count as isize * stride));
                (piece, filled) =
                    if filled + count == width { (piece + distance, 0) } else { (piece, filled + count) };
            }
        }
    }

    /// Copies the runs once for each position of the other group, to lines that are `pitch` reals apart.
    fn copy<T: Real>(&self, block: &Block<'_>, along: usize, room: &mut [T], pitch: usize) {
        let (source, parts) = (block.array.all::<T>(), self.parts);
        let lines = block.factor.groups[1 - along].runs(block.ranges[1 - along].clone());
        let mut starts = lines
            .flat_map(|run| run.offsets())
            .map(|start| block.start.wrapping_add(start).wrapping_mul(parts));
        let mut next = || {
            let mut firsts = [0; TOGETHER];
            let count = firsts.iter_mut().zip(&mut starts).map(|(first, start)| *first = start).count();
            (firsts, count)
        };
        let (mut ahead, is_plain) = (next(), block.factor.is_plain());
        for line in (0..block.extent(1 - along)).step_by(TOGETHER) {
            let (firsts, count) = std::mem::replace(&mut ahead, next());
            with_widest_simd!(self.level, simd => {
                for run in &*self.runs {
                    // The lines of a plain matrix are far apart, and too short for the processor's own prefetcher.
                    let prefetched = if is_plain && run.stride == 1 { run.lanes.len() * parts } else { 0 };
                    for at in (0..prefetched).step_by(LINE / size_of::<T>()) {
                        let start = source.as_ptr().wrapping_add(run.start.wrapping_mul(parts)).wrapping_add(at);
                        for &first in &ahead.0[..ahead.1] {
                            prefetch(simd, start.wrapping_add(first).cast());
                        }
                    }
                    copy_run(source, &firsts[..count], run, parts, &mut room[line * pitch + run.lanes.start * parts..], pitch);
                }
            });
        }
    }
}

/// Copies a run from each of several starts, to lines that are `pitch` reals apart.
#[inline(always)]
fn copy_run<T: Copy>(source: &[T], firsts: &[usize], run: &Run, parts: usize, room: &mut [T], pitch: usize) {
    let (length, stride) = (run.lanes.len() * parts, run.stride);
    let starts = firsts.iter().map(|first| first.wrapping_add(run.start.wrapping_mul(parts))).enumerate();
    macro_rules! each {
        (|$start:ident, $to:ident| $copy:expr) => {
            for (line, $start) in starts {
                let $to = &mut room[line * pitch..][..length];
                $copy
            }
        };
    }
    match (stride, parts, length) {
        (1, _, 16..) => copy_chunks::<T, 16, 1>(source, starts, length, room, pitch),
        (1, _, 4..) => copy_chunks::<T, 4, 1>(source, starts, length, room, pitch),
        (2, 1, 8..) => copy_chunks::<T, 8, 2>(source, starts, length, room, pitch),
        (_, 1, _) => each!(|start, to| for (to, at) in to.iter_mut().zip(0..) {
            *to = source[start.wrapping_add_signed(at * stride)];
        }),
        _ => each!(|start, to| for (to, at) in to.as_chunks_mut::<2>().0.iter_mut().zip(0..) {
            to.copy_from_slice(&source[start.wrapping_add_signed(2 * at * stride)..][..2]);
        }),
    }
}

/// Copies `N` elements at a time. The last chunk may overlap the one before it. Runs are too short to pay for a call of `memcpy`.
#[inline(always)]
fn copy_chunks<T: Copy, const N: usize, const STRIDE: usize>(
    source: &[T],
    starts: impl Iterator<Item = (usize, usize)> + Clone,
    length: usize,
    room: &mut [T],
    pitch: usize,
) {
    for chunk in 0..length.div_ceil(N) {
        let first = (chunk * N).min(length - N);
        for (line, start) in starts.clone() {
            let from = &source[start + first * STRIDE..][..(N - 1) * STRIDE + 1];
            let chunk: [T; N] = std::array::from_fn(|at| from[at * STRIDE]);
            room[line * pitch + first..][..N].copy_from_slice(&chunk);
        }
    }
}
