//! The singular value decomposition of a real bidiagonal matrix, by divide and conquer, in double precision.
//!
//! faer has this algorithm too, but it loses most digits on sparse matrices with many equal values, and takes twice as long.
//!
//! Every block has one more column than rows. Without its middle row it is two such blocks, and in the basis of their
//! vectors it is a broken arrow, which `secular` decomposes.

use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::secular::broken_arrow;
use super::threads::{Threads, both};

/// Replaces the diagonal by the singular values, in no order, and returns the left and the right vectors as columns.
///
/// `above` is the superdiagonal with a 0 at its end. The right vectors have a last row and a last column to spare.
pub fn decompose(diagonal: &mut [f64], above: &[f64], threads: Threads) -> [Mat<f64>; 2] {
    let [mut u, mut v] = [0, 1].map(|spare| Mat::zeros(diagonal.len() + spare, diagonal.len() + spare));
    [&mut u, &mut v].into_iter().for_each(|vectors| vectors.diagonal_mut().fill(1.0));
    conquer(diagonal, above, u.as_mut(), v.as_mut(), threads);
    [u, v]
}

/// `u` and `v` start as identities. The last column of `v` gets the null vector.
fn conquer(d: &mut [f64], above: &[f64], mut u: MatMut<'_, f64>, mut v: MatMut<'_, f64>, threads: Threads) {
    let (n, middle) = (d.len(), d.len() / 2);
    if n == 0 {
        return;
    }
    let (first, rest) = d.split_at_mut(middle);
    let ((u1, _, _, u2), (v1, _, _, v2)) =
        (u.rb_mut().split_at_mut(middle, middle), v.rb_mut().split_at_mut(middle + 1, middle + 1));
    let halves =
        [(first, &above[..middle], u1, v1), (&mut rest[1..], &above[middle + 1..], u2.get_mut(1.., 1..), v2)];
    both(threads, n.pow(3), halves, |(d, above, u, v)| conquer(d, above, u, v, threads));

    let row = [std::mem::take(&mut d[middle]), above[middle]];
    let scale = d.iter().chain(&row).fold(0.0, |largest: f64, x| largest.max(x.abs()));
    if scale < f64::MIN_POSITIVE {
        return;
    }
    let mut z = Vec::from_iter((0..=n).map(|j| {
        let side = usize::from(j > middle);
        row[side] / scale * v[(middle + side, j)]
    }));
    gather(&mut z, [n, middle], [v.rb_mut()]);
    let kept = deflate(d, &mut z, scale, u.rb_mut(), v.rb_mut());
    let (poles, z): (Vec<_>, Vec<_>) = kept.iter().map(|&j| (d[j] / scale, z[j])).unzip();
    let (values, [left, right]) = broken_arrow(&poles, &z);
    // The new values take the first columns, so those that were set aside there move to where the others were.
    let mut is_aside = vec![true; n];
    kept.iter().for_each(|&j| is_aside[j] = false);
    let moves = Vec::from_iter(
        (0..kept.len()).filter(|&j| is_aside[j]).zip(kept.iter().copied().filter(|&j| j >= kept.len())),
    );
    moves.iter().for_each(|&(from, to)| d[to] = d[from]);
    d.iter_mut().zip(values).for_each(|(d, value)| *d = value * scale);
    both(threads, n * kept.len().pow(2), [(u, left), (v, right)], |(vectors, mixture)| {
        let (top, bottom) = vectors.split_at_row_mut(middle + 1);
        [top, bottom]
            .into_iter()
            .filter(|rows| rows.nrows() > 0)
            .for_each(|rows| mix(rows, &kept, &moves, &mixture));
    });
}

/// Sets aside the values that the middle row does not change beyond rounding. Returns the columns of the others, by rising value.
fn deflate(
    d: &mut [f64],
    z: &mut [f64],
    scale: f64,
    mut u: MatMut<'_, f64>,
    mut v: MatMut<'_, f64>,
) -> Vec<usize> {
    const NEGLIGIBLE: f64 = 8.0 * f64::EPSILON;
    let middle = d.len() / 2;
    let mut order = Vec::from_iter((0..d.len()).filter(|&j| j != middle));
    order.sort_unstable_by(|&i, &j| d[i].total_cmp(&d[j]));
    let mut kept = vec![middle];
    for j in order {
        let last = kept.len() - 1;
        if z[j].abs() <= NEGLIGIBLE {
            continue;
        } else if (d[j] - d[kept[last]]) / scale > NEGLIGIBLE {
            kept.push(j);
        } else if last == 0 {
            gather(z, [j, middle], [v.rb_mut()]);
            d[j] = 0.0;
        } else {
            gather(z, [std::mem::replace(&mut kept[last], j), j], [u.rb_mut(), v.rb_mut()]);
        }
    }
    if z[middle].abs() < NEGLIGIBLE {
        z[middle] = NEGLIGIBLE;
    }
    kept
}

/// Rotates two columns of each matrix, so that all of their weight in `z` moves to the second.
fn gather<const N: usize>(z: &mut [f64], [from, to]: [usize; 2], matrices: [MatMut<'_, f64>; N]) {
    // Next to this, the entries that matter are near 1. Subnormal ones would give a rotation that is not orthogonal.
    if z[from].abs() < f64::EPSILON.powi(2) {
        return;
    }
    let length = z[from].hypot(z[to]);
    let (sine, cosine) = (z[from] / length, z[to] / length);
    (z[from], z[to]) = (0.0, length);
    for matrix in matrices {
        let (from, to) = matrix.two_cols_mut(from, to);
        for (from, to) in from.iter_mut().zip(to.iter_mut()) {
            (*from, *to) = (cosine * *from - sine * *to, cosine * *to + sine * *from);
        }
    }
}

/// Makes the `moves`, and replaces the first columns by the product of the `kept` ones with `mixture`. About half of
/// those are 0 in these rows, and are left out.
fn mix(mut rows: MatMut<'_, f64>, kept: &[usize], moves: &[(usize, usize)], mixture: &Mat<f64>) {
    let (mut used, mut before) =
        (Vec::with_capacity(kept.len()), Vec::with_capacity(rows.nrows() * kept.len()));
    for (k, &j) in kept.iter().enumerate() {
        let column = rows.rb().col(j).try_as_col_major().expect("a `Mat` is stored by columns").as_slice();
        if column.chunks(32).any(|run| run.iter().fold(0, |bits, x| bits | x.to_bits()) != 0) {
            used.push(k);
            before.extend_from_slice(column);
        }
    }
    let mut weights = Vec::with_capacity(used.len() * kept.len());
    for all in (0..kept.len()).map(|i| mixture.col_as_slice(i)) {
        weights.extend(used.iter().map(|&k| all[k]));
    }
    for &(from, to) in moves {
        let (from, mut to) = rows.rb_mut().two_cols_mut(from, to);
        to.copy_from(from);
    }
    let before = MatRef::from_column_major_slice(&before, rows.nrows(), used.len());
    let weights = MatRef::from_column_major_slice(&weights, used.len(), kept.len());
    matmul(rows.get_mut(.., ..kept.len()), Accum::Replace, before, weights, 1.0, Par::Seq);
}
