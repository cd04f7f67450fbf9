//! A bounds-checked wrapper around the `gemm` crate.

#![expect(unsafe_code, reason = "`gemm` takes pointers and strides")]

use gemm::Parallelism;
use primula_ir::{FieldScalar, Layout};

use crate::memory::Span;

pub(super) struct Matrix {
    pub array: Span,
    /// Two axes, rows and then columns. Neither is empty.
    pub layout: Layout,
    pub is_conjugate: bool,
}

impl Matrix {
    /// A pointer to the first element. Checks that every element lies in the array.
    fn first<T>(&self) -> *mut T {
        let reach = self.layout.offset_range();
        let (least, end) = (reach.start as usize, reach.end as usize);
        self.array.pointer::<T>(least..end).wrapping_add(self.layout.start - least)
    }

    /// Up to `count` rows or columns, from number `first` on.
    fn part(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut layout = self.layout.clone();
        layout.start = layout.start.wrapping_add_signed(first as isize * layout.axes[axis].stride);
        layout.axes[axis].extent = count.min(layout.axes[axis].extent - first);
        Self { layout, ..*self }
    }
}

/// Multiplies in parts of at most `most` results, which `gemm` computes as dot products with no packing.
pub(super) fn multiply_by_dots<T: FieldScalar>([left, right]: &[Matrix; 2], result: &Matrix, most: usize) {
    let [m, n] = [0, 1].map(|axis| result.layout.axes[axis].extent);
    let count = most / m.min(n);
    for first in (0..m.max(n)).step_by(count) {
        match m > n {
            true => multiply::<T>(&left.part(0, first, count), right, &result.part(0, first, count)),
            false => multiply::<T>(left, &right.part(0, first, count), &result.part(1, first, count)),
        }
    }
}

/// Computes `result = left · rightᵀ`.
pub(super) fn multiply<T: FieldScalar>(left: &Matrix, right: &Matrix, result: &Matrix) {
    let [a, b, c] = [left, right, result].map(|matrix| &matrix.layout.axes[..]);
    let [m, n, k] = [c[0].extent, c[1].extent, a[1].extent];
    assert_eq!([a[0].extent, b[0].extent, b[1].extent], [m, n, k]);
    // SAFETY: the extents agree, and `first` checks that each matrix lies in its array. By the plan's invariant
    // nothing else reaches the result. `gemm` supports `T`.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k,
            result.first::<T>(), c[1].stride, c[0].stride, false,
            left.first::<T>(), a[1].stride, a[0].stride,
            right.first::<T>(), b[0].stride, b[1].stride,
            T::zero(), T::one(), false, left.is_conjugate, right.is_conjugate, Parallelism::None,
        );
    };
}
