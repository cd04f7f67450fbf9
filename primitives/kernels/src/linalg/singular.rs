//! The singular value decomposition.

use faer::diag::Diag;
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::linalg::{temp_mat_scratch, temp_mat_zeroed};
use faer::mat::AsMatMut;
use faer::{Auto, Mat, MatMut, MatRef, Par};

use super::NoConvergence;
use super::entry::{Entry, normalizer};
use super::jacobi::{self, TINY};
use super::vectors::{scramble_null_vectors, standardize, undefined};
use super::workspace::with_stack;

/// The order from which faer divides and conquers, where its QR iteration is slower.
const DIVIDED: usize = 48;

pub fn svd<T: Entry, R: Entry>(
    a: &[T],
    rows: usize,
    values: &mut [R],
    mut vectors: Option<[&mut [T]; 2]>,
) -> Result<(), NoConvergence> {
    let Some(scale) = normalizer(a) else {
        undefined(values, vectors.into_iter().flatten());
        return Ok(());
    };
    let sides = [rows, a.len() / rows];
    let borrowed = vectors.as_mut().map(|[u, vh]| [&mut **u, &mut **vh]);
    if sides[0].max(sides[1]) <= TINY {
        jacobi::svd(a, sides, scale, values, borrowed)?;
    } else {
        blocked(a, sides, scale, values, borrowed)?;
    }
    values.iter_mut().for_each(|value| *value = value.times(scale.recip()));
    if let Some([u, vh]) = vectors {
        let rank = values.partition_point(|value| !value.is_zero());
        if rank < values.len() {
            scramble_null_vectors(MatMut::from_row_major_slice_mut(u, sides[0], values.len()), rank);
            scramble_null_vectors(MatMut::from_column_major_slice_mut(vh, sides[1], values.len()), rank);
        }
        standardize(values, u, vh);
    }
    Ok(())
}

/// Decomposes the transpose of `scale·a`, which is the same memory by columns.
///
/// faer's divide and conquer loses most digits on some sparse matrices with many equal values. So its result is probed,
/// and the QR iteration takes over if that fails. Values alone always come from the QR iteration.
fn blocked<T: Entry, R: Entry>(
    a: &[T],
    [rows, columns]: [usize; 2],
    scale: f64,
    values: &mut [R],
    vectors: Option<[&mut [T]; 2]>,
) -> Result<(), NoConvergence> {
    let (size, mut diagonal) = (values.len(), Diag::<T>::zeros(values.len()));
    let wanted = if vectors.is_some() { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
    let mut vectors = vectors.map(|[u, vh]| {
        (
            MatMut::from_column_major_slice_mut(vh, columns, size),
            MatMut::from_row_major_slice_mut(u, rows, size),
        )
    });
    let mut attempt = |recursion_threshold: usize| {
        let params = SvdParams { recursion_threshold, ..Auto::<T>::auto() }.into();
        let request = svd::svd_scratch::<T>(columns, rows, wanted, wanted, Par::Seq, params);
        with_stack(request.and(temp_mat_scratch::<T>(columns, rows)), |stack| {
            let (mut matrix, stack) = temp_mat_zeroed::<T, _, _>(columns, rows, stack);
            let mut matrix = matrix.as_mat_mut();
            for (column, row) in matrix.as_mut().col_iter_mut().zip(a.chunks(columns)) {
                column.iter_mut().zip(row).for_each(|(x, a)| *x = a.times(scale));
            }
            let (u, v) = vectors.as_mut().map(|(u, v)| (u.as_mut(), v.as_mut())).unzip();
            let outcome = svd::svd(matrix.as_ref(), diagonal.as_mut(), u, v, Par::Seq, stack, params);
            let divided = vectors.as_ref().filter(|_| size >= recursion_threshold);
            outcome.is_ok()
                && divided
                    .is_none_or(|(u, v)| is_accurate(matrix.as_ref(), u.as_ref(), &diagonal, v.as_ref()))
        })
    };
    if !(wanted == ComputeSvdVectors::Thin && size >= DIVIDED && attempt(DIVIDED) || attempt(usize::MAX)) {
        return Err(NoConvergence);
    }
    (0..size).for_each(|k| values[k] = R::of(diagonal[k].size()));
    if let Some((_, v)) = vectors.filter(|_| !T::IS_REAL) {
        v.row_iter_mut().for_each(|row| row.iter_mut().for_each(|x| *x = x.conjugate()));
    }
    Ok(())
}

/// Whether `a·v = u·s` and the factors are orthonormal, to rounding, along one direction that has no pattern.
fn is_accurate<T: Entry>(a: MatRef<'_, T>, u: MatRef<'_, T>, s: &Diag<T>, v: MatRef<'_, T>) -> bool {
    let size = u.ncols();
    let x = Mat::from_fn(size, 1, |k, _| T::of(((k * k) as f64 + 1.0).sin()));
    let (left, right) = (u * &x, v * &x);
    let tolerance = 2.0 * (a.nrows() + a.ncols()) as f64 * T::EPSILON;
    let agree = |got: Mat<T>, want: &Mat<T>, scale: f64| {
        (0..got.nrows()).all(|i| (got[(i, 0)] - want[(i, 0)]).size() <= tolerance * scale)
    };
    agree(a * &right, &(u * Mat::from_fn(size, 1, |k, _| s[k] * x[(k, 0)])), s[0].size())
        && agree(u.adjoint() * left, &x, 1.0)
        && agree(v.adjoint() * right, &x, 1.0)
}
