//! The QR factorization, by Householder reflections.

use faer::{Mat, MatMut};

use super::SMALL;
use super::entry::{Entry, normalizer};
use super::reflections::Factored;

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
    let factored = Factored::new(Mat::from_fn(rows, columns, |i, j| a[i * columns + j].times(scale)));

    let turn = |k: usize| factored.triangle(k, k).direction();
    for (i, row) in r.chunks_exact_mut(columns).enumerate() {
        let back = turn(i).conjugate();
        (i + 1..columns).for_each(|j| row[j] = (back * factored.triangle(i, j)).times(scale.recip()));
        row[i] = T::of(factored.triangle(i, i).modulus() / scale);
    }
    let Some(q) = q else { return };
    let mut vectors = Mat::from_fn(rows, size, |i, j| if i == j { turn(j) } else { T::zero() });
    factored.expand(vectors.as_mut());
    MatMut::from_row_major_slice_mut(q, rows, size).copy_from(&vectors);
}
