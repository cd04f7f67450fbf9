//! Finds the eigenvector of a known eigenvalue in quadratic time, once the matrix is in Hessenberg form.

use faer::{Col, Mat};

use super::entry::Wide;

/// A solution is scaled down once an element is this large.
const LARGE: f64 = 1e100;

/// A matrix of about unit size as `q·h·qᴴ`, where `q` is unitary and `h` is zero below its first subdiagonal.
pub(super) struct Hessenberg {
    h: Mat<Wide>,
    q: Mat<Wide>,
}

impl Hessenberg {
    /// Uses Givens rotations, which skip the zeros of a matrix that is nearly triangular already.
    pub fn new(matrix: &Mat<Wide>) -> Self {
        let (n, mut h) = (matrix.nrows(), matrix.clone());
        let mut q = Mat::<Wide>::identity(n, n);
        for (column, row) in (0..n).flat_map(|column| (column + 2..n).rev().map(move |row| (column, row))) {
            let (a, b) = (h[(row - 1, column)], h[(row, column)]);
            if b == Wide::ZERO {
                continue;
            }
            let [c, s] = [a, b].map(|x| x / a.norm().hypot(b.norm()));
            for j in column..n {
                let (x, y) = (h[(row - 1, j)], h[(row, j)]);
                (h[(row - 1, j)], h[(row, j)]) = (c.conj() * x + s.conj() * y, c * y - s * x);
            }
            for target in [&mut h, &mut q] {
                for i in 0..n {
                    let (x, y) = (target[(i, row - 1)], target[(i, row)]);
                    (target[(i, row - 1)], target[(i, row)]) = (c * x + s * y, c.conj() * y - s.conj() * x);
                }
            }
        }
        Self { h, q }
    }

    /// One step of inverse iteration, from Wilkinson's start. The vector has unit length.
    pub fn eigenvector(&self, value: Wide) -> Col<Wide> {
        // Each row is stored as a column, so that it is contiguous.
        let (n, mut rows) = (self.h.nrows(), self.h.transpose().to_owned());
        (0..n).for_each(|k| rows[(k, k)] -= value);
        for k in 0..n {
            if k + 1 < n && rows[(k, k + 1)].norm() > rows[(k, k)].norm() {
                faer::perm::swap_cols_idx(rows.as_mut(), k, k + 1);
            }
            if rows[(k, k)].norm() < f64::EPSILON {
                rows[(k, k)] = f64::EPSILON.into();
            }
            if k + 1 < n {
                let ratio = rows[(k, k + 1)] / rows[(k, k)];
                (k..n).for_each(|j| rows[(j, k + 1)] = rows[(j, k + 1)] - ratio * rows[(j, k)]);
            }
        }
        let mut x = Col::full(n, Wide::ONE);
        for k in (0..n).rev() {
            x[k] = (x[k] - (k + 1..n).map(|j| rows[(j, k)] * x[j]).sum::<Wide>()) / rows[(k, k)];
            if x[k].norm() > LARGE {
                x.iter_mut().for_each(|x| *x /= LARGE);
            }
        }
        let length = x.norm_l2();
        x.iter_mut().for_each(|x| *x /= length);
        &self.q * x
    }
}
