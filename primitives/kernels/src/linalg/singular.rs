//! The singular value decomposition.

use faer::diag::Diag;
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, Conj, Mat, MatMut, MatRef, Par};

use super::entry::{Entry, convert, normalizer};
use super::jacobi::{self, TINY};
use super::reflections::{Factored, reflect};
use super::threads::{Threads, both};
use super::vectors::{scramble_null_vectors, standardize, undefined};
use super::workspace::with_stack;
use super::{NoConvergence, bidiagonal};

/// The order from which divide and conquer beats faer's QR iteration.
const DIVIDED: usize = 48;

pub fn svd<T: Entry, R: Entry>(
    a: &[T],
    rows: usize,
    values: &mut [R],
    mut vectors: Option<[&mut [T]; 2]>,
    threads: Threads,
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
        blocked(a, sides, scale, values, borrowed, threads)?;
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

/// Decomposes `scale·a`, or its transpose if that is the taller one.
fn blocked<T: Entry, R: Entry>(
    a: &[T],
    [rows, columns]: [usize; 2],
    scale: f64,
    values: &mut [R],
    vectors: Option<[&mut [T]; 2]>,
    threads: Threads,
) -> Result<(), NoConvergence> {
    let (size, is_tall) = (values.len(), rows > columns);
    let (height, mut tall) = (rows.max(columns), Mat::<T::Double>::zeros(rows.max(columns), size));
    let lines = if is_tall { tall.as_mut() } else { tall.as_mut().transpose_mut() };
    for (line, row) in lines.row_iter_mut().zip(a.chunks(columns)) {
        line.iter_mut().zip(row).for_each(|(x, a)| *x = a.cast::<T::Double>().times(scale));
    }
    let mut found = vectors.is_some().then(|| [Mat::zeros(height, size), Mat::zeros(size, size)]);
    let singular = decompose(tall, found.as_mut().map(|both| both.each_mut().map(Mat::as_mut)), threads)?;
    values.iter_mut().zip(singular).for_each(|(value, singular)| *value = R::of(singular));
    if let Some(([u, vh], [left, mut right])) = vectors.zip(found) {
        let u = MatMut::from_row_major_slice_mut(u, rows, size);
        let v = MatMut::from_column_major_slice_mut(vh, columns, size);
        let (of_left, of_right) = if is_tall { (u, v) } else { (v, u) };
        right.col_iter_mut().flat_map(|column| column.iter_mut()).for_each(|x| *x = x.conjugate());
        convert(left.as_ref(), of_left);
        convert(right.as_ref(), of_right);
    }
    Ok(())
}

/// The singular values of a matrix that is not wide. The vectors start as zeros.
fn decompose<T: Entry>(
    a: Mat<T>,
    mut vectors: Option<[MatMut<'_, T>; 2]>,
    threads: Threads,
) -> Result<Vec<f64>, NoConvergence> {
    let (rows, n) = a.shape();
    if rows < 2 * n {
        return match vectors {
            Some([u, v]) if n >= DIVIDED => Ok(divided(a, u, v, threads)),
            vectors => iterated(a.as_ref(), vectors),
        };
    }
    let factored = Factored::new(a);
    let r = Mat::from_fn(n, n, |i, j| factored.triangle(i, j));
    let values =
        decompose(r, vectors.as_mut().map(|[u, v]| [u.as_mut().get_mut(..n, ..), v.as_mut()]), threads)?;
    if let Some([u, _]) = vectors {
        factored.expand(u);
    }
    Ok(values)
}

/// faer's QR iteration, without the QR factorization that it would begin with.
fn iterated<T: Entry>(
    a: MatRef<'_, T>,
    vectors: Option<[MatMut<'_, T>; 2]>,
) -> Result<Vec<f64>, NoConvergence> {
    let wanted = if vectors.is_some() { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
    let params =
        SvdParams { recursion_threshold: usize::MAX, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }
            .into();
    let (mut values, (u, v)) = (Diag::zeros(a.ncols()), vectors.map(|[u, v]| (u, v)).unzip());
    with_stack(svd::svd_scratch::<T>(a.nrows(), a.ncols(), wanted, wanted, Par::Seq, params), |stack| {
        svd::svd(a, values.as_mut(), u, v, Par::Seq, stack, params).map_err(|_| NoConvergence)
    })?;
    Ok(values.column_vector().iter().map(|value| value.size()).collect())
}

/// Reflects a tall matrix to a bidiagonal one, and divides and conquers that.
fn divided<T: Entry>(
    mut a: Mat<T>,
    mut u: MatMut<'_, T>,
    mut v: MatMut<'_, T>,
    threads: Threads,
) -> Vec<f64> {
    let (rows, n) = a.shape();
    let [mut left, mut right] =
        [n, n - 1].map(|count| Mat::zeros(recommended_block_size::<T>(rows, n), count));
    with_stack(bidiag_in_place_scratch::<T>(rows, n, Par::Seq, Default::default()), |stack| {
        bidiag_in_place(a.as_mut(), left.as_mut(), right.as_mut(), Par::Seq, stack, Default::default());
    });

    // These phases of the rows and of the columns leave the moduli of the entries.
    let (mut of_rows, mut of_columns) = (Vec::new(), vec![T::one()]);
    let above = |i: usize| if i + 1 < n { a[(i, i + 1)] } else { T::zero() };
    for i in 0..n {
        of_rows.push((a[(i, i)].direction() * of_columns[i]).direction());
        of_columns.push((of_rows[i] * above(i).direction().conjugate()).direction());
    }
    let (mut values, above): (Vec<_>, Vec<_>) =
        (0..n).map(|i| (a[(i, i)].modulus(), above(i).modulus())).unzip();
    let real = bidiagonal::decompose(&mut values, &above, threads);
    let mut order = Vec::from_iter(0..n);
    order.sort_unstable_by(|&i, &j| values[j].total_cmp(&values[i]));
    for (vectors, real, phases) in [(u.as_mut(), &real[0], &of_rows), (v.as_mut(), &real[1], &of_columns)] {
        for (column, &j) in vectors.col_iter_mut().zip(&order) {
            let entries = real.col_as_slice(j)[..n].iter().zip(phases);
            column.iter_mut().zip(entries).for_each(|(x, (&real, phase))| *x = phase.times(real));
        }
    }
    let sides = [
        (a.as_ref(), left, Conj::No, u),
        (a.get(..n - 1, 1..).transpose(), right, Conj::Yes, v.get_mut(1.., ..)),
    ];
    both(threads, rows * n * n, sides, |(basis, factors, conj, x)| reflect(basis, factors.as_ref(), conj, x));
    order.into_iter().map(|j| values[j]).collect()
}
