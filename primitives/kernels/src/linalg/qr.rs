//! The QR factorization, by Householder reflections.

use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect_in_place,
};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::{Conj, Mat, MatMut, MatRef, Par};

use super::SMALL;
use super::entry::{Entry, normalizer};
use super::workspace::with_stack;

pub fn factor<T: Entry>(a: &[T], rows: usize, q: Option<&mut [T]>, r: &mut [T]) {
    let columns = a.len() / rows;
    let Some(scale) = normalizer(a) else { return q.into_iter().chain([r]).for_each(|x| x.fill(T::nan())) };
    if rows.max(columns) > SMALL {
        blocked(a, [rows, columns], scale, q, r);
    } else if rows == columns {
        unrolled!(rows => plain(a, [rows, rows], scale, q, r));
    } else {
        plain(a, [rows, columns], scale, q, r);
    }
}

#[inline(always)]
fn plain<T: Entry>(a: &[T], [rows, columns]: [usize; 2], scale: f64, q: Option<&mut [T]>, r: &mut [T]) {
    let (size, mut work) = (rows.min(columns), [T::zero(); SMALL * SMALL]);
    let work = &mut work[..rows * columns];
    work.iter_mut().zip(a).for_each(|(x, a)| *x = a.times(scale));
    // Reflection `k` is `I − weight·v·vᴴ`. Its vector takes the place of column `k`, from the diagonal down.
    let (mut weights, mut turns) = ([0.0; SMALL], [T::one(); SMALL]);
    for k in 0..size {
        let column = || (k..rows).map(|i| i * columns + k);
        let largest = column().fold(0.0, |largest: f64, at| largest.max(work[at].size()));
        if largest >= f64::MIN_POSITIVE {
            column().for_each(|at| work[at] = work[at].times(largest.recip()));
            let length = column().map(|at| work[at].square()).sum::<f64>().sqrt();
            let first = &mut work[k * columns + k];
            (weights[k], turns[k]) = ((length * (length + first.modulus())).recip(), -first.direction());
            *first -= turns[k].times(length);
            r[k * columns + k] = T::of(length * largest / scale);
        }
        for j in k + 1..columns {
            let along = column().fold(T::zero(), |sum, at| sum + work[at].conjugate() * work[at + j - k]);
            column().for_each(|at| work[at + j - k] -= work[at] * along.times(weights[k]));
            r[k * columns + j] = (turns[k].conjugate() * work[k * columns + j]).times(scale.recip());
        }
    }
    let Some(q) = q else { return };
    for k in (0..size).rev() {
        let v = |i: usize| work[i * columns + k];
        q[k * size + k] = turns[k];
        for j in k..size {
            let along = (k..rows).fold(T::zero(), |sum, i| sum + v(i).conjugate() * q[i * size + j]);
            (k..rows).for_each(|i| q[i * size + j] -= v(i) * along.times(weights[k]));
        }
    }
}

fn blocked<T: Entry>(a: &[T], [rows, columns]: [usize; 2], scale: f64, q: Option<&mut [T]>, r: &mut [T]) {
    let size = rows.min(columns);
    let mut packed = Mat::from_fn(rows, columns, |i, j| a[i * columns + j].times(scale));
    let factors = triangulate(packed.as_mut());

    let turn = |k: usize| packed[(k, k)].direction();
    for (i, row) in r.chunks_exact_mut(columns).enumerate() {
        let back = turn(i).conjugate();
        (i + 1..columns).for_each(|j| row[j] = (back * packed[(i, j)]).times(scale.recip()));
        row[i] = T::of(packed[(i, i)].modulus() / scale);
    }
    let Some(q) = q else { return };
    let mut vectors = Mat::from_fn(rows, size, |i, j| if i == j { turn(j) } else { T::zero() });
    reflect(packed.get(.., ..size), factors.as_ref(), Conj::No, vectors.as_mut());
    MatMut::from_row_major_slice_mut(q, rows, size).copy_from(&vectors);
}

/// Leaves `r` on and above the diagonal, and the vectors of the reflections below it. Returns their factors.
pub fn triangulate<T: Entry>(a: MatMut<'_, T>) -> Mat<T> {
    let (rows, columns) = a.shape();
    let block = recommended_block_size::<T>(rows, columns);
    let mut factors = Mat::zeros(block, rows.min(columns));
    with_stack(qr_in_place_scratch::<T>(rows, columns, block, Par::Seq, Default::default()), |stack| {
        qr_in_place(a, factors.as_mut(), Par::Seq, stack, Default::default())
    });
    factors
}

/// Multiplies `x` from the left by the reflections whose vectors lie below the diagonal of `basis`.
pub fn reflect<T: Entry>(basis: MatRef<'_, T>, factors: MatRef<'_, T>, conj: Conj, x: MatMut<'_, T>) {
    with_stack(reflect_scratch::<T>(x.nrows(), factors.nrows(), x.ncols()), |stack| {
        reflect_in_place(basis, factors, conj, x, Par::Seq, stack);
    });
}
