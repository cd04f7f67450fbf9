//! What eigenvectors and singular vectors share.

use smallvec::{SmallVec, smallvec};

use super::SMALL;
use super::entry::{Entry, Wide};

/// Fills the results for a matrix that is not finite.
pub fn undefined<'a, R: Entry, T: Entry + 'a>(
    values: &mut [R],
    vectors: impl IntoIterator<Item = &'a mut [T]>,
) {
    values.fill(R::nan());
    vectors.into_iter().for_each(|vectors| vectors.fill(T::nan()));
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
