//! Batches of matrix products, through `gemm`. This is the only unsafe code in Primula.

#![expect(unsafe_code, reason = "`gemm` takes pointers and strides")]

use num_complex::Complex;

use super::layout::{Axis, Layout};
use crate::array::{AnyScalar, DType, Data, FieldScalar};

/// A longer single-precision sum is taken in blocks of this many terms, which are added in double.
const BLOCK_TERMS: usize = 1024;

/// A batch of strided matrices in one array.
#[derive(Clone)]
pub(super) struct Matrices {
    /// Where each matrix starts.
    pub batch: Layout,
    pub free: Axis,
    pub contracted: Axis,
}

/// Gives a row-major array with the axes batch, left free, right free.
#[derive(Clone)]
pub(super) struct Product(pub [Matrices; 2]);

impl Matrices {
    /// The first element of each matrix, once every element of that matrix is known to be in `array`.
    fn starts<T>(&self, array: &[T]) -> impl Iterator<Item = *const T> {
        let reach = [self.free, self.contracted].map(|axis| (axis.extent as i128 - 1) * axis.stride as i128);
        let (back, forth) = (reach[0].min(0) + reach[1].min(0), reach[0].max(0) + reach[1].max(0));
        self.batch.runs(0..self.batch.size()).flat_map(|run| run.offsets()).map(move |start| {
            assert!(start as i128 + back >= 0 && start as i128 + forth < array.len() as i128);
            array.as_ptr().wrapping_add(start)
        })
    }
}

impl Product {
    pub fn run(&self, left: &Data, right: &Data, result: &mut Data) {
        match result.dtype() {
            DType::F32 => self.multiply::<f32>(left, right, result),
            DType::F64 => self.multiply::<f64>(left, right, result),
            DType::C32 => self.multiply::<Complex<f32>>(left, right, result),
            DType::C64 => self.multiply::<Complex<f64>>(left, right, result),
            _ => unreachable!("integer contractions are lowered to sums"),
        }
    }

    fn multiply<T: FieldScalar>(&self, left: &Data, right: &Data, result: &mut Data) {
        let [a, b] = &self.0;
        let (m, n, k) = (a.free.extent, b.free.extent, a.contracted.extent);
        assert_eq!(k, b.contracted.extent);
        let operands = a.starts(left.slice::<T>()).zip(b.starts(right.slice::<T>()));
        for (result, (left, right)) in result.slice_mut::<T>().chunks_exact_mut(m * n).zip(operands) {
            let multiply = |result: &mut [T], from: usize, terms: usize| {
                assert!(from + terms <= k && result.len() == m * n);
                let skipped = [a, b].map(|matrices| from as isize * matrices.contracted.stride);
                // SAFETY: `starts` checked that the m×k and k×n strided elements lie in their slices, and
                // these are some of them. `result` is an exclusive m×n row-major block, so it overlaps
                // neither. `T` is one of the four types that `gemm` supports.
                #[rustfmt::skip]
                unsafe {
                    gemm::gemm(
                        m, n, terms,
                        result.as_mut_ptr(), 1, n as isize, false,
                        left.offset(skipped[0]), a.contracted.stride, a.free.stride,
                        right.offset(skipped[1]), b.free.stride, b.contracted.stride,
                        T::zero(), T::one(), false, false, false, gemm::Parallelism::None,
                    );
                };
            };
            if T::DTYPE.real() == DType::F64 || k <= 2 * BLOCK_TERMS {
                multiply(result, 0, k);
                continue;
            }
            let mut totals = vec![Complex::<f64>::ZERO; m * n];
            for from in (0..k).step_by(BLOCK_TERMS) {
                multiply(result, from, BLOCK_TERMS.min(k - from));
                totals
                    .iter_mut()
                    .zip(&*result)
                    .for_each(|(total, part)| *total += part.cast::<Complex<f64>>());
            }
            result.iter_mut().zip(totals).for_each(|(element, total)| *element = total.cast());
        }
    }
}
