//! What eigenvectors and singular vectors share.

use faer::MatMut;
use smallvec::{SmallVec, smallvec};

use super::SMALL;
use super::entry::{Entry, Wide};

/// Fills the results for a matrix that is not finite.
pub fn undefined<'a, R: Entry, T: Entry + 'a>(
    values: &mut [R],
    vectors: impl IntoIterator<Item = &'a mut [T]>,
) {
    values.fill(R::nan());
    for vectors in vectors {
        vectors.fill(T::nan());
    }
}

/// Settles what is free in the columns of `u`. The rows of `vh`, which may be empty, change so that `u·vh` does not.
///
/// The vectors of equal values are rotated into a generic basis. A cotangent that needs their derivative then has
/// unequal parts along them, which is how the rules notice it. Then the largest entry of each column of `u` is made
/// real and positive.
pub fn standardize<R: Entry, T: Entry>(values: &[R], u: &mut [T], vh: &mut [T]) {
    let (n, width) = (values.len(), vh.len() / values.len());
    for k in (1..n).filter(|&k| values[k - 1] == values[k]) {
        let (sine, cosine) = (0.3 + 0.1 * (k as f64).sin()).sin_cos();
        let sine = T::narrow(Wide::from_polar(sine, if T::IS_REAL { 0.0 } else { 1.0 }));
        let rotate = |x: &mut [T], i: usize, j: usize, sine: T| {
            (x[i], x[j]) = (x[i].times(cosine) + x[j] * sine, x[j].times(cosine) - x[i] * sine.conjugate());
        };
        u.chunks_mut(n).for_each(|row| rotate(row, k - 1, k, sine));
        (0..width).for_each(|j| rotate(vh, (k - 1) * width + j, k * width + j, sine.conjugate()));
    }

    let mut phases: SmallVec<[T; SMALL]> = smallvec![T::zero(); n];
    for row in u.chunks(n) {
        for (largest, &x) in phases.iter_mut().zip(row) {
            *largest = if x.square() > largest.square() { x } else { *largest };
        }
    }
    phases.iter_mut().for_each(|largest| *largest = largest.direction());
    for row in u.chunks_mut(n) {
        row.iter_mut().zip(&phases).for_each(|(x, phase)| *x *= phase.conjugate());
    }
    for (row, &phase) in vh.chunks_mut(width.max(1)).zip(&phases) {
        row.iter_mut().for_each(|x| *x *= phase);
    }
}

/// Turns the singular vectors from column `rank` on, whose values are 0, into generic ones among all that they could be.
///
/// As for equal values, a second derivative that depends on the choice then shows it. This is a reflection in a generic
/// direction that is orthogonal to the other vectors, and for complex vectors a phase.
pub fn scramble_null_vectors<T: Entry>(mut vectors: MatMut<'_, T>, rank: usize) {
    let (length, count) = vectors.shape();
    let along = |w: &[T], vectors: &MatMut<'_, T>, k: usize| {
        (0..length).fold(T::zero(), |sum, i| sum + w[i].conjugate() * vectors[(i, k)])
    };
    let mut w = Vec::from_iter((0..length).map(|i| T::of(1.5 + ((i * i) as f64).sin())));
    // Orthogonalizing twice is enough.
    for k in (0..rank).chain(0..rank) {
        let share = along(&w, &vectors, k).conjugate();
        (0..length).for_each(|i| w[i] -= share * vectors[(i, k)]);
    }
    let square: f64 = w.iter().map(|x| x.square()).sum();
    let weight = if square > T::EPSILON { 2.0 / square } else { 0.0 };
    let phase = T::narrow(Wide::from_polar(1.0, if T::IS_REAL { 0.0 } else { 1.0 }));
    for k in rank..count {
        let share = along(&w, &vectors, k).times(weight);
        (0..length).for_each(|i| vectors[(i, k)] = (vectors[(i, k)] - share * w[i]) * phase);
    }
}
