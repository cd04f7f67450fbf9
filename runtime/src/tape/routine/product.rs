//! Batches of matrix products, through `gemm`.

#![expect(unsafe_code, reason = "`gemm` takes pointers and strides")]

use bytemuck::{Pod, cast_slice_mut};
use gemm::Parallelism;
use num_complex::Complex;
use smallvec::smallvec;

use crate::array::{DType, FieldScalar};
use crate::error::Result;
use crate::tape::layout::{Axis, Layout};
use crate::tape::memory::{Buffer, Span};
use crate::tape::threads::Workers;

/// A longer single-precision sum is taken in blocks of this many terms, which are added in double.
const BLOCK_TERMS: usize = 1024;
/// Fewer multiplications than this, counted in single precision, do not pay for waking a thread.
const SMALLEST_SHARED: usize = 1 << 22;

/// A batch of strided matrices in one array.
#[derive(Clone)]
pub(in crate::tape) struct Matrices {
    /// Where each matrix starts.
    pub batch: Layout,
    pub rows: Axis,
    pub columns: Axis,
    pub is_conjugate: bool,
}

/// Multiplies each left matrix by the transpose of the right one.
#[derive(Clone)]
pub(in crate::tape) struct Product {
    pub dtype: DType,
    pub factors: [Matrices; 2],
    /// No two of its elements are at the same offset.
    pub result: Matrices,
}

impl Matrices {
    fn matrix(&self, index: usize) -> Layout {
        Layout { start: self.batch.offset(index), axes: smallvec![self.rows, self.columns] }
    }

    /// The first element of a matrix, once all its elements are known to be in the array.
    fn first<T>(&self, index: usize, array: Span) -> *mut T {
        let matrix = self.matrix(index);
        let (least, end) = (matrix.reach().start as usize, matrix.reach().end as usize);
        array.pointer::<T>(least..end).wrapping_add(matrix.start - least)
    }
}

impl Product {
    /// `[m, n, k]`.
    pub fn sizes(&self) -> [usize; 3] {
        [self.result.rows.extent, self.result.columns.extent, self.factors[0].columns.extent]
    }

    pub fn working_bytes(&self) -> usize {
        let [m, n, k] = self.sizes();
        if self.dtype.real() == DType::F32 && k > 2 * BLOCK_TERMS { (m * n).saturating_mul(16) } else { 0 }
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
        if count > 1 && work.saturating_mul(count) >= SMALLEST_SHARED && work < 16 * SMALLEST_SHARED {
            let each =
                |index, rows: &mut Buffer| multiply(self, index, factors, result, Parallelism::None, rows);
            return workers.for_each_chunk(count, |index, worker| each(index, &mut worker.rows));
        }
        // `gemm` shares out the result's elements, and sums each in the same order on any number of threads.
        let threads = if work >= SMALLEST_SHARED { rayon::current_num_threads() } else { 1 };
        let parallelism = if threads > 1 { Parallelism::Rayon(threads) } else { Parallelism::None };
        (0..count).try_for_each(|index| {
            multiply(self, index, factors, result, parallelism, &mut workers.own().rows)
        })
    }

    fn multiply<T: FieldScalar + Pod>(
        &self,
        index: usize,
        arrays: [Span; 2],
        result: Span,
        parallelism: Parallelism,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let ([m, n, k], [a, b], c) = (self.sizes(), &self.factors, &self.result);
        assert!([a.rows.extent, b.rows.extent, b.columns.extent] == [m, n, k]);
        let [left, right, target] =
            [a.first::<T>(index, arrays[0]), b.first(index, arrays[1]), c.first(index, result)];
        let multiply = |from: usize, terms: usize| {
            assert!(from + terms <= k);
            let skipped = [a, b].map(|matrices| from as isize * matrices.columns.stride);
            // SAFETY: `first` checked that all three matrices lie in their arrays, and the factors here are parts
            // of two. By the schedule's invariant nothing else reaches the result. `gemm` supports `T`.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    m, n, terms,
                    target, c.columns.stride, c.rows.stride, false,
                    left.offset(skipped[0]), a.columns.stride, a.rows.stride,
                    right.offset(skipped[1]), b.rows.stride, b.columns.stride,
                    T::zero(), T::one(), false, a.is_conjugate, b.is_conjugate, parallelism,
                );
            };
        };
        if self.working_bytes() == 0 {
            multiply(0, k);
            return Ok(());
        }
        let (totals, matrix): (&mut [Complex<f64>], _) =
            (cast_slice_mut(buffer.bytes(self.working_bytes())?), c.matrix(index));
        let offsets = || matrix.runs(0..m * n).flat_map(|run| run.offsets());
        totals.fill(Complex::ZERO);
        for from in (0..k).step_by(BLOCK_TERMS) {
            multiply(from, BLOCK_TERMS.min(k - from));
            totals
                .iter_mut()
                .zip(offsets())
                .for_each(|(total, at)| *total += result.get::<T>(at).cast::<Complex<f64>>());
        }
        totals
            .iter()
            .zip(offsets())
            .for_each(|(total, at)| result.set::<T>(at, crate::AnyScalar::cast(*total)));
        Ok(())
    }
}
