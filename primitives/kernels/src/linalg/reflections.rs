//! A matrix as a product of Householder reflections and a triangle, for the QR factorization and the SVD.

use std::ops::Range;

use faer::dyn_stack::MemStack;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect_in_place,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect_back,
    make_householder_in_place,
};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, Mat, MatMut, MatRef, Par};

use super::entry::Entry;
use super::workspace::with_stack;

/// A taller matrix is factored in bands of about this many rows, since the rounding error of a column's sums grows with their length.
const BAND: usize = 1024;

pub enum Factored<T> {
    /// What [`triangulate`] leaves and returns.
    Whole { packed: Mat<T>, factors: Mat<T> },
    /// The factorization of each band with its rows, and that of the stack of their triangles.
    Banded { bands: Vec<(Self, Range<usize>)>, stack: Box<Self> },
}

impl<T: Entry> Factored<T> {
    pub fn new(mut a: Mat<T>) -> Self {
        let (rows, n) = a.shape();
        let count = rows / BAND.max(8 * n);
        if count < 2 {
            return Self::Whole { factors: triangulate(a.as_mut()), packed: a };
        }
        let ranges = (0..count).map(|band| band * rows / count..(band + 1) * rows / count);
        let bands = Vec::from_iter(ranges.map(|own| (Self::new(a.get(own.clone(), ..).cloned()), own)));
        let stack = Mat::from_fn(count * n, n, |i, j| bands[i / n].0.triangle(i % n, j));
        Self::Banded { bands, stack: Box::new(Self::new(stack)) }
    }

    /// An entry of `r`.
    pub fn triangle(&self, i: usize, j: usize) -> T {
        match self {
            _ if i > j => T::zero(),
            Self::Whole { packed, .. } => packed[(i, j)],
            Self::Banded { stack, .. } => stack.triangle(i, j),
        }
    }

    /// Multiplies `x` from the left by the square `q`. It has a column for each row of `r`, and only that many rows that are not zero.
    pub fn expand(&self, mut x: MatMut<'_, T>) {
        let n = x.ncols();
        match self {
            Self::Whole { packed, factors } => reflect(packed.get(.., ..n), factors.as_ref(), Conj::No, x),
            Self::Banded { bands, stack } => {
                let mut tops =
                    Mat::from_fn(bands.len() * n, n, |i, j| if i < n { x[(i, j)] } else { T::zero() });
                stack.expand(tops.as_mut());
                for (at, (band, rows)) in bands.iter().enumerate() {
                    x.rb_mut().subrows_mut(rows.start, n).copy_from(tops.subrows(at * n, n));
                    band.expand(x.rb_mut().get_mut(rows.clone(), ..));
                }
            }
        }
    }
}

/// Leaves `r` on and above the diagonal, and the vectors of the reflections below it. Returns their factors.
///
/// faer's own factorization drops a column whose remainder is below `16·rows·ε` of its norm, which in single precision can be all of them.
fn triangulate<T: Entry>(mut a: MatMut<'_, T>) -> Mat<T> {
    let (rows, columns) = a.shape();
    let (size, block) = (rows.min(columns), recommended_block_size::<T>(rows, columns));
    let mut factors = Mat::zeros(block, size);
    with_stack(reflect_scratch::<T>(rows, block, columns), |stack| {
        for first in (0..size).step_by(block) {
            let width = block.min(size - first);
            eliminate(
                a.rb_mut().get_mut(first.., first..),
                factors.get_mut(..width, first..first + width),
                stack,
            );
        }
    });
    factors
}

/// Triangulates as many columns as `factor` has, by halves, and reflects the other columns along with them.
///
/// The reflections' product is `I − V·factor⁻¹·Vᴴ`. Above its diagonal, the factor has the inner products of their vectors.
fn eliminate<T: Entry>(a: MatMut<'_, T>, mut factor: MatMut<'_, T>, stack: &mut MemStack) {
    let width = factor.ncols();
    let (mut own, others) = a.split_at_col_mut(width);
    if width == 1 {
        let (mut head, tail) = own.rb_mut().col_mut(0).split_at_row_mut(1);
        factor[(0, 0)] = T::from_real_impl(&make_householder_in_place(&mut head[0], tail).tau);
    } else {
        let half = width / 2;
        let (first, mut between, _, second) = factor.rb_mut().split_at_mut(half, half);
        eliminate(own.rb_mut(), first, stack);
        eliminate(own.rb_mut().get_mut(half.., half..), second, stack);
        let whole = BlockStructure::Rectangular;
        let parts = [
            (half..width, BlockStructure::UnitTriangularLower, Accum::Replace),
            (width..own.nrows(), whole, Accum::Add),
        ];
        for (rows, structure, accum) in parts {
            let (left, right) = own.rb().get(rows, ..).split_at_col(half);
            matmul(
                between.rb_mut(),
                whole,
                accum,
                left.adjoint(),
                whole,
                right,
                structure,
                T::one(),
                Par::Seq,
            );
        }
    }
    if others.ncols() > 0 {
        reflect_back(own.rb(), factor.rb(), Conj::Yes, others, Par::Seq, stack);
    }
}

/// Multiplies `x` from the left by the reflections whose vectors lie below the diagonal of `basis`.
pub fn reflect<T: Entry>(basis: MatRef<'_, T>, factors: MatRef<'_, T>, conj: Conj, x: MatMut<'_, T>) {
    with_stack(reflect_scratch::<T>(x.nrows(), factors.nrows(), x.ncols()), |stack| {
        reflect_in_place(basis, factors, conj, x, Par::Seq, stack);
    });
}
