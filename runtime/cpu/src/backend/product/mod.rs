//! Batches of matrix products.
//!
//! This file cuts a product into tiles for threads, and keeps long sums from drifting. [`blocking`] cuts a tile for the caches,
//! [`factor`] packs its blocks, and [`microkernel`] multiplies them. [`strong`] then applies strong zeros.

mod blocking;
mod factor;
mod microkernel;
mod strong;

use std::ops::Range;

use bytemuck::cast_slice_mut;
use num_integer::Integer;
use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use self::blocking::{Blocking, THIN, Target};
pub(crate) use self::factor::Factor;
use self::factor::{Block, TERMS};
pub(crate) use self::microkernel::widths;
use crate::backend::simd::Level;
use crate::memory::{LINE, Span};
use crate::resize::Resize;
use crate::threads::{Worker, Workers};

/// A longer sum is cut into stretches of this many terms. In single precision, their results are added in `f64`.
const STRETCH: usize = 4096;

/// The most rows of a tile.
const TALLEST: usize = 1536;

/// The most columns of a tile that has totals.
const WIDEST: usize = 256;

/// Less work than this many multiplications in single precision does not pay for waking a thread.
const SMALLEST_SHARED: usize = 1 << 21;

/// Packing or storing a byte takes about as long as this many multiplications in single precision.
const PER_BYTE: usize = 2;

/// A batch of strided matrices in one array.
#[derive(Clone)]
pub(crate) struct Matrices {
    /// Where each matrix starts.
    pub batch: Layout,
    pub rows: Axis,
    pub columns: Axis,
}

/// Multiplies each left matrix by the transpose of the right one.
#[derive(Clone)]
pub(crate) struct Product {
    pub level: Level,
    pub dtype: DType,
    /// For each factor, whether it has strong zeros: it is a tangent, so `0·∞` and `0·NaN` are 0.
    pub is_strong: [bool; 2],
    pub factors: [Factor; 2],
    /// Its rows or its columns are contiguous, and no two elements alias.
    pub result: Matrices,
}

impl Matrices {
    /// Where every element of the batch lies.
    pub fn layout(&self) -> Layout {
        let axes = self.batch.axes.iter().copied().chain([self.rows, self.columns]).collect();
        Layout { start: self.batch.start, axes }
    }
}

/// A product with its factors in the order that its method needs.
struct Oriented<'a> {
    product: &'a Product,
    blocking: Blocking,
    sides: [usize; 2],
    /// The rows, the columns and the terms.
    sizes: [usize; 3],
}

impl Product {
    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        [self.result.rows.extent, self.result.columns.extent, self.factors[0].groups[TERMS].size()]
    }

    pub fn resized(&self, resize: &Resize<'_>) -> Self {
        let factors = self.factors.each_ref().map(|factor| Factor {
            batch: resize.layout(&factor.batch),
            groups: factor.groups.each_ref().map(|group| resize.layout(group)),
            ..*factor
        });
        let [rows, columns] = [self.result.rows, self.result.columns].map(|axis| resize.axis(axis));
        Self {
            factors,
            result: Matrices { batch: resize.layout(&self.result.batch), rows, columns },
            ..*self
        }
    }

    /// The multiplications of the whole batch, counted in single precision.
    pub fn multiplications(&self) -> usize {
        let each = self.dtype.size() / 4 * self.dtype.parts();
        self.sizes().into_iter().chain([self.result.batch.size()]).fold(each, usize::saturating_mul)
    }

    /// Whether it pays for several threads. Small and thin matrices spend most of their time on moving elements.
    fn is_shared(&self) -> bool {
        let ([m, n, k], count) = (self.sizes(), self.result.batch.size());
        let bytes = ((m * n + m * k + n * k) * self.dtype.size()).saturating_mul(count);
        self.multiplications().saturating_add(bytes.saturating_mul(PER_BYTE)) >= SMALLEST_SHARED
    }

    fn oriented(&self) -> Oriented<'_> {
        let (sizes @ [m, n, k], level, dtype) = (self.sizes(), self.level, self.dtype);
        let is_thin = m.min(n) <= THIN || m.max(n) <= 2 * THIN && k >= 32 * THIN;
        let is_dots = is_thin
            && k >= 4 * THIN
            && dtype.parts() == 1
            && self.factors.iter().all(|factor| factor.run_length(TERMS) >= THIN);
        let is_swapped = if is_dots { m < n } else { self.result.columns.stride != 1 };
        let sides @ [left, right] = if is_swapped { [1, 0] } else { [0, 1] };
        let (sizes, factors) = ([sizes[left], sizes[right], k], [&self.factors[left], &self.factors[right]]);
        let blocking = match is_dots {
            true => Blocking::by_dots(level, dtype, factors),
            false => Blocking::by_panels(level, dtype, sizes, factors),
        };
        Oriented { product: self, blocking, sides, sizes }
    }

    pub fn working_bytes(&self) -> usize {
        let oriented = self.oriented();
        let [m, n, _] = oriented.sizes;
        oriented
            .tile_bytes([m.min(TALLEST), if oriented.has_totals() { n.min(WIDEST) } else { n }])
            .iter()
            .sum()
    }

    pub fn run(&self, factors: [Span; 2], result: Span, workers: &mut Workers) -> Result<()> {
        let (oriented, count) = (self.oriented(), self.result.batch.size());
        let threads = if self.is_shared() { workers.threads() } else { 1 };
        let ([m, n, _], streamed) = (oriented.sizes, oriented.blocking.streamed_width(oriented.sizes));
        let is_whole = threads == 1 && streamed.is_none() && !oriented.has_totals() && m <= TALLEST;
        let [height, width] = match streamed {
            _ if is_whole => [m, n],
            Some(width) => [m.min(TALLEST), if oriented.has_totals() { width.min(WIDEST) } else { width }],
            None => oriented.tile_extents(threads / threads.gcd(&count).max(count / 4).min(threads)),
        };
        let [down, across] = if is_whole { [1, 1] } else { [m.div_ceil(height), n.div_ceil(width)] };
        // A loop often reads a large factor again at once. Going back over each thread's tiles starts with those that are still cached.
        workers.is_returning ^= streamed.is_some();
        let (is_returning, tiles) = (workers.is_returning && streamed.is_some(), count * down * across);
        let tile = |mut index: usize, worker: &mut Worker| {
            if is_returning {
                let first = index - index % tiles.div_ceil(threads);
                index = tiles.min(first + tiles.div_ceil(threads)) - 1 - (index - first);
            }
            let (matrix, tile) =
                if down * across == 1 { (index, 0) } else { index.div_rem(&(down * across)) };
            let (row, column) = if across == 1 { (tile, 0) } else { tile.div_rem(&across) };
            let ranges =
                [row * height..m.min((row + 1) * height), column * width..n.min((column + 1) * width)];
            oriented.multiply(matrix, ranges, factors, result, worker)
        };
        match threads {
            1 => (0..tiles).try_for_each(|index| tile(index, workers.own())),
            _ => workers.for_each_chunk(tiles, tile),
        }
    }
}

impl Oriented<'_> {
    /// The rows and the columns of a tile, so that the tiles of one matrix divide evenly among this many threads.
    fn tile_extents(&self, threads: usize) -> [usize; 2] {
        let ([m, n, _], grains) = (self.sizes, [microkernel::ROWS, self.blocking.panel_width]);
        let mut counts = [m.div_ceil(TALLEST), if self.has_totals() { n.div_ceil(WIDEST) } else { 1 }];
        // Tiles side by side read the same rows, and those above each other pack the same panels. Loops split by rows, so a tie goes to them.
        while threads > 1
            && !(counts[0] * counts[1]).is_multiple_of(threads)
            && counts[0] * counts[1] < 4 * threads
        {
            counts[usize::from(n / counts[1] > (m / counts[0]).max(grains[1]))] += 1;
        }
        [0, 1].map(|axis| self.sizes[axis].div_ceil(counts[axis]).next_multiple_of(grains[axis]))
    }

    fn has_totals(&self) -> bool {
        self.product.dtype.real() == DType::F32 && self.sizes[2] > STRETCH
    }

    /// The terms in a stretch. Without totals, there is only one.
    fn stretch(&self) -> usize {
        if self.has_totals() { STRETCH } else { self.sizes[2] }
    }

    /// The bytes for the totals of a tile, and for its packed blocks.
    fn tile_bytes(&self, [m, n]: [usize; 2]) -> [usize; 2] {
        let totals =
            if self.has_totals() { m * n * self.product.dtype.parts() * size_of::<f64>() } else { 0 };
        [totals.next_multiple_of(LINE), self.blocking.bytes([m, n, self.stretch()])]
    }

    fn multiply(
        &self,
        index: usize,
        ranges: [Range<usize>; 2],
        arrays: [Span; 2],
        result: Span,
        worker: &mut Worker,
    ) -> Result<()> {
        let (Product { factors, result: matrices, dtype, is_strong, .. }, k) = (self.product, self.sizes[2]);
        let ([left, right], axes) = (self.sides, [matrices.rows, matrices.columns]);
        let whole =
            Target { array: result, start: matrices.batch.offset(index), axes: [axes[left], axes[right]] };
        let target =
            whole.part(0, ranges[0].start, ranges[0].len()).part(1, ranges[1].start, ranges[1].len());
        let bytes = self.tile_bytes([ranges[0].len(), ranges[1].len()]);
        let (totals, room) = worker.rows.bytes(bytes[0] + bytes[1])?.split_at_mut(bytes[0]);
        let (totals, mut terms) = (cast_slice_mut(totals), 0..0);
        while terms.end < k {
            terms = terms.end..k.min(terms.end + self.stretch());
            let block = |side: usize, rows: &Range<usize>| {
                let (factor, ranges) = (&factors[side], [rows.clone(), terms.clone()]);
                Block { factor, array: arrays[side], start: factor.batch.offset(index), ranges }
            };
            let blocks = [block(left, &ranges[0]), block(right, &ranges[1])];
            self.blocking.multiply(&blocks, target, room, &mut worker.runs);
            strong::repair(&self.blocking, &blocks, [is_strong[left], is_strong[right]], target)?;
            if self.has_totals() {
                add_to_totals(totals, target, dtype.parts(), [terms.start == 0, terms.end == k]);
            }
        }
        Ok(())
    }
}

/// Adds a tile in single precision to its totals. After the last stretch, the totals replace it.
fn add_to_totals(totals: &mut [f64], mut tile: Target, parts: usize, [is_first, is_last]: [bool; 2]) {
    if tile.axes[1].stride != 1 {
        tile.axes.reverse();
    }
    let length = tile.axes[1].extent * parts;
    for (row, totals) in totals.chunks_exact_mut(length).take(tile.axes[0].extent).enumerate() {
        let first = tile.offset([row, 0]) * parts;
        for (total, own) in totals.iter_mut().zip(tile.array.slice_mut::<f32>(first..first + length)) {
            *total = f64::from(*own) + if is_first { 0.0 } else { *total };
            *own = if is_last { *total as f32 } else { *own };
        }
    }
}
