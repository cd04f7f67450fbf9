//! Batches of matrix products, through `gemm`.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use num_integer::Integer;
use primula_ir::prelude::*;
use primula_ir::{AnyScalar, Axis, Complex, FieldScalar, Layout};

use super::factor::Factor;
use super::gemm::{self, Matrix};
use super::strong;
use crate::memory::{Buffer, Span};
use crate::threads::{Worker, Workers};

/// In single precision, or with a packed factor, a dot product of over twice this length is cut into blocks of it.
/// Their results are summed in `f64`.
const BLOCK_TERMS: usize = 1024;
/// About this many rows of a factor are packed at a time.
const PACKED_ROWS: usize = 256;
/// Fewer multiplications than this, counted in single precision, do not pay for waking a thread.
const SMALLEST_SHARED: usize = 1 << 22;

/// The most rows of a factor for which dot products beat packing.
const THIN: usize = 16;

/// Strips start at a multiple of this, so that they fill whole vectors.
const GRAIN: usize = 16;
/// `gemm` changes its summation order if the result has at most `SMALL_RESULT` elements, or if there are more than
/// `SMALL_TERMS` terms and no extent of the result exceeds `SMALL_EXTENT`.
const SMALL_RESULT: usize = 256;
const SMALL_TERMS: usize = 512;
const SMALL_EXTENT: usize = 64;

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
    pub dtype: DType,
    /// For each factor, whether it has strong zeros: it is a tangent, so `0·∞` and `0·NaN` are 0.
    pub is_strong: [bool; 2],
    pub factors: [Factor; 2],
    /// No two elements of the result alias.
    pub result: Matrices,
}

impl Matrices {
    /// Where every element of the batch lies.
    pub fn layout(&self) -> Layout {
        let axes = self.batch.axes.iter().copied().chain([self.rows, self.columns]).collect();
        Layout { start: self.batch.start, axes }
    }

    /// A submatrix of matrix `index` of the batch.
    fn part(&self, array: Span, index: usize, rows: &Range<usize>, columns: &Range<usize>) -> Matrix {
        let whole = Layout { start: self.batch.offset(index), axes: smallvec![self.rows, self.columns] };
        let axes =
            whole.axes.iter().zip([rows, columns]).map(|(&axis, kept)| Axis { extent: kept.len(), ..axis });
        let start = whole.offset(rows.start * self.columns.extent + columns.start);
        Matrix { array, layout: Layout { start, axes: axes.collect() }, is_conjugate: false }
    }
}

/// Range number `index`, when `0..extent` is cut into `count` nearly equal strips.
fn strip(index: usize, count: usize, extent: usize) -> Range<usize> {
    let edge = |index: usize| if index == count { extent } else { extent / GRAIN * index / count * GRAIN };
    edge(index)..edge(index + 1)
}

impl Product {
    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        [self.result.rows.extent, self.result.columns.extent, self.factors[0].terms.size()]
    }

    fn is_packed(&self) -> bool {
        self.factors.iter().any(Factor::is_packed)
    }

    /// Whether one factor has few rows, and both are contiguous along their many terms. `gemm` would then spend most of
    /// its time on transposing the other.
    fn is_thin(&self) -> bool {
        let [m, n, k] = self.sizes();
        let is_contiguous = |factor: &Factor| !factor.is_packed() && factor.terms.is_contiguous();
        m.min(n) <= THIN && k >= 4 * THIN && self.factors.iter().all(is_contiguous)
    }

    /// How many terms one call of `gemm` adds.
    fn block_terms(&self) -> usize {
        let k = self.sizes()[2];
        if (self.dtype.real() == DType::F32 || self.is_packed()) && k > 2 * BLOCK_TERMS {
            BLOCK_TERMS
        } else {
            k
        }
    }

    /// The bytes for the totals and for each packed factor, of a tile with this many rows and columns.
    fn tile_bytes(&self, extents: [usize; 2]) -> [usize; 3] {
        let (terms, [m, n]) = (self.block_terms(), extents);
        let packed = |side: usize| {
            if self.factors[side].is_packed() { extents[side] * terms * self.dtype.size() } else { 0 }
        };
        [if terms < self.sizes()[2] { (m * n).saturating_mul(16) } else { 0 }, packed(0), packed(1)]
    }

    pub fn working_bytes(&self) -> usize {
        let widest = |side: usize| {
            let most = if self.factors[side].is_packed() { PACKED_ROWS + 2 * GRAIN } else { usize::MAX };
            self.sizes()[side].min(most)
        };
        self.tile_bytes([widest(0), widest(1)]).into_iter().fold(0, usize::saturating_add)
    }

    pub fn run(&self, factors: [Span; 2], result: Span, workers: &mut Workers) -> Result<()> {
        let multiply = match self.dtype {
            DType::F32 => Self::multiply::<f32>,
            DType::F64 => Self::multiply::<f64>,
            DType::C32 => Self::multiply::<Complex<f32>>,
            DType::C64 => Self::multiply::<Complex<f64>>,
            _ => unreachable!("integer contractions are lowered to sums"),
        };
        let count = self.result.batch.size();
        let work =
            self.sizes().into_iter().fold(self.dtype.size() / 4 * self.dtype.parts(), usize::saturating_mul);
        let is_large = work.saturating_mul(count) >= SMALLEST_SHARED;
        let threads = if is_large { rayon::current_num_threads() } else { 1 };
        let [down, across] = self.grid(threads.div_ceil(count));
        let tile = |index: usize, worker: &mut Worker| {
            let (matrix, tile) = index.div_rem(&(down * across));
            let ([m, n, _], (row, column)) = (self.sizes(), tile.div_rem(&across));
            let ranges = [strip(row, down, m), strip(column, across, n)];
            multiply(self, matrix, ranges, factors, result, &mut worker.rows)
        };
        match threads {
            1 => (0..count * down * across).try_for_each(|index| tile(index, workers.own())),
            _ => workers.for_each_chunk(count * down * across, tile),
        }
    }

    /// The number of row strips and column strips of each result, given the threads per matrix. The result does not
    /// depend on the threads: either the tiles do not, or none is small enough to change `gemm`'s summation order.
    fn grid(&self, threads: usize) -> [usize; 2] {
        let [m, n, k] = self.sizes();
        if self.is_packed() {
            return [0, 1].map(|side| {
                if self.factors[side].is_packed() { [m, n][side].div_ceil(PACKED_ROWS) } else { 1 }
            });
        }
        let least = if k <= SMALL_TERMS { 2 * GRAIN } else { SMALL_EXTENT + 1 };
        let narrowest = least.max(SMALL_RESULT / m.min(n) + 1).next_multiple_of(GRAIN);
        let strips = |extent: usize, wanted: usize| wanted.min(extent / narrowest).max(1);
        // Prefer row strips: loops also split by rows, so each thread finds its rows in its own cache.
        if 2 * m >= n {
            [strips(m, threads), strips(n, threads / strips(m, threads))]
        } else {
            [strips(m, threads / strips(n, threads)), strips(n, threads)]
        }
    }

    fn multiply<T: FieldScalar + Pod>(
        &self,
        index: usize,
        [rows, columns]: [Range<usize>; 2],
        arrays: [Span; 2],
        result: Span,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let target = self.result.part(result, index, &rows, &columns);
        let (bytes, k, step) =
            (self.tile_bytes([rows.len(), columns.len()]), self.sizes()[2], self.block_terms());
        let (totals, packed) = buffer.bytes(bytes.iter().sum())?.split_at_mut(bytes[0]);
        let (totals, (left, right)) =
            (cast_slice_mut::<_, Complex<f64>>(totals), packed.split_at_mut(bytes[1]));
        let offsets = || target.layout.runs(0..target.layout.size()).flat_map(|run| run.offsets());
        totals.fill(Complex::ZERO);
        for from in (0..k).step_by(step) {
            let terms = from..k.min(from + step);
            let factors = [
                self.factors[0].block::<T>(arrays[0], index, [&rows, &terms], left),
                self.factors[1].block::<T>(arrays[1], index, [&columns, &terms], right),
            ];
            match self.is_thin() {
                true => gemm::multiply_by_dots::<T>(&factors, &target, SMALL_RESULT),
                false => gemm::multiply::<T>(&factors[0], &factors[1], &target),
            }
            strong::repair::<T>(&factors, self.is_strong, &target)?;
            if step == k {
                return Ok(());
            }
            for (total, at) in totals.iter_mut().zip(offsets()) {
                *total += target.array.get::<T>(at).cast::<Complex<f64>>();
            }
        }
        for (total, at) in totals.iter().zip(offsets()) {
            target.array.set::<T>(at, AnyScalar::cast(*total));
        }
        Ok(())
    }
}
