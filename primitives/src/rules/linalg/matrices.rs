//! Matrix notation for values and tangents.

use std::ops::Range;

use crate::prelude::*;

pub trait Matrices: Sized {
    /// The conjugate transpose.
    fn h(self) -> Self;
    /// `(A + Aᴴ) / 2`.
    fn hermitian(self) -> Self;
    /// The lower triangle, with half of the diagonal.
    fn lower_half(self) -> Self;
    fn diagonal(self) -> Self;
    /// The sum of the elements of each matrix.
    fn total(self) -> Self;
    fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self;
    /// With this many rows and columns of zeros before it and after it.
    fn bordered(self, before: [usize; 2], after: [usize; 2]) -> Self;
    /// As one block of a square matrix of twice the order, which is zero elsewhere.
    fn quadrant(self, row: usize, column: usize) -> Self;
    /// Vectors as matrices of one row, so that they scale columns.
    fn row(self) -> Self;
    /// Vectors as matrices of one column, so that they scale rows.
    fn column(self) -> Self;
}

macro_rules! matrices {
    ($($Type:ty),*) => {$(
        impl Matrices for $Type {
            fn h(self) -> Self {
                conj(swap_axes(self, -1, -2))
            }

            fn hermitian(self) -> Self {
                0.5 * (self + self.h())
            }

            fn lower_half(self) -> Self {
                0.5 * (tril(self, 0) + tril(self, -1))
            }

            fn diagonal(self) -> Self {
                extract_diag(self, self.rank() - 2, self.rank() - 1)
            }

            fn total(self) -> Self {
                reduce_sum(self, [self.rank() - 2, self.rank() - 1])
            }

            fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
                let batch = &self.shape()[..self.rank() - 2];
                let start = [vec![0; batch.len()], vec![rows.start, columns.start]].concat();
                slice(self, start, [batch, &[rows.end, columns.end]].concat(), vec![1; self.rank()])
            }

            fn bordered(self, before: [usize; 2], after: [usize; 2]) -> Self {
                let widths = |own: [usize; 2]| [&vec![0; self.rank() - 2][..], &own.map(|width| width as isize)].concat();
                pad(self, widths(before), widths(after), vec![0; self.rank()])
            }

            fn quadrant(self, row: usize, column: usize) -> Self {
                let n = self.shape()[self.rank() - 1];
                self.bordered([row * n, column * n], [(1 - row) * n, (1 - column) * n])
            }

            fn row(self) -> Self {
                expand_dims(self, self.rank() - 1)
            }

            fn column(self) -> Self {
                expand_dims(self, self.rank())
            }
        }
    )*};
}

matrices!(Var, Tangent);

/// An identity matrix for each of these square matrices.
pub fn identity_like(a: Var) -> Var {
    let rank = a.rank();
    Var::lift(broadcast_in_dim(eye(a.dtype(), a.shape()[rank - 1]), a.shape(), [rank - 2, rank - 1]))
}

/// The Frobenius norm of each matrix, which broadcasts against it and has no derivative.
pub fn magnitude(a: Var) -> Var {
    norm(stop_gradient(a), [a.rank() - 2, a.rank() - 1]).column().column()
}

pub fn epsilon(dtype: DType) -> f64 {
    if dtype.real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}
