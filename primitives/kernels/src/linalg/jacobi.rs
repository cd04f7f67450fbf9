//! Jacobi's methods for the eigenvalues and the singular values of a tiny matrix, whose largest entry is near 1.

use super::cholesky::hermitian;
use super::entry::Entry;
use super::{NoConvergence, qr};

/// The largest order for which these beat faer.
pub const TINY: usize = 4;

/// Convergence is quadratic, and takes about five sweeps.
const MOST_SWEEPS: usize = 60;

/// A matrix by columns, padded with zeros.
type Columns<T> = [[T; TINY]; TINY];

fn tabulate<T: Entry>([rows, columns]: [usize; 2], entry: impl Fn(usize, usize) -> T) -> Columns<T> {
    let mut matrix = [[T::zero(); TINY]; TINY];
    (0..columns).for_each(|j| (0..rows).for_each(|i| matrix[j][i] = entry(i, j)));
    matrix
}

fn identity<T: Entry>(n: usize) -> Columns<T> {
    tabulate([n, n], |i, j| if i == j { T::one() } else { T::zero() })
}

#[derive(Clone, Copy)]
struct Rotation<T> {
    cosine: f64,
    sine: T,
}

impl<T: Entry> Rotation<T> {
    /// The smaller rotation that diagonalizes the Hermitian matrix with this diagonal and this entry above it.
    fn new([first, second]: [f64; 2], above: T) -> Self {
        let half = 0.5 * (second - first);
        let adjacent = half.abs() + (half * half + above.square()).sqrt();
        let scale = (adjacent * adjacent + above.square()).sqrt().recip();
        Self { cosine: adjacent * scale, sine: above.times(scale.copysign(half)) }
    }

    fn of(self, p: T, q: T) -> (T, T) {
        (p.times(self.cosine) - q * self.sine.conjugate(), p * self.sine + q.times(self.cosine))
    }

    fn turn_columns(self, matrix: &mut Columns<T>, p: usize, q: usize) {
        (0..TINY).for_each(|i| (matrix[p][i], matrix[q][i]) = self.of(matrix[p][i], matrix[q][i]));
    }
}

/// Visits each pair of indices in turn, until a whole sweep rotates none.
fn sweep(n: usize, mut rotates: impl FnMut(usize, usize) -> bool) -> Result<(), NoConvergence> {
    for _ in 0..MOST_SWEEPS {
        let mut has_rotated = false;
        (1..n).for_each(|q| (0..q).for_each(|p| has_rotated |= rotates(p, q)));
        if !has_rotated {
            return Ok(());
        }
    }
    Err(NoConvergence)
}

/// The first `n` indices in the order of their keys, and then the others.
fn sorted(n: usize, key: impl Fn(usize) -> f64) -> [usize; TINY] {
    let mut order = std::array::from_fn(|k| k);
    for end in 1..n {
        for k in (0..end).rev() {
            if key(order[k]) > key(order[k + 1]) {
                order.swap(k, k + 1);
            }
        }
    }
    order
}

/// Fills a row-major matrix with this many columns.
fn fill<T>(matrix: &mut [T], columns: usize, entry: impl Fn(usize, usize) -> T) {
    for (i, row) in matrix.chunks_mut(columns).enumerate() {
        row.iter_mut().enumerate().for_each(|(j, x)| *x = entry(i, j));
    }
}

/// The decomposition of the Hermitian part of `scale·a`.
pub fn eigh<T: Entry, R: Entry>(
    a: &[T],
    scale: f64,
    values: &mut [R],
    vectors: Option<&mut [T]>,
) -> Result<(), NoConvergence> {
    let n = values.len();
    let (mut work, mut v) = (tabulate([n, n], |i, j| hermitian(a, n, i, j).times(scale)), identity(n));
    sweep(n, |p, q| {
        let (diagonal, above) = ([p, q].map(|k| work[k][k].widen().re), work[q][p]);
        if above.square()
            <= T::EPSILON.powi(2) * (0.25 * (diagonal[0] * diagonal[1]).abs() + T::EPSILON.powi(2))
        {
            return false;
        }
        let rotation = Rotation::new(diagonal, above);
        rotation.turn_columns(&mut v, p, q);
        rotation.turn_columns(&mut work, p, q);
        (0..TINY).for_each(|k| (work[k][p], work[k][q]) = (work[p][k].conjugate(), work[q][k].conjugate()));
        let shift = (rotation.sine.conjugate() * above).widen().re / rotation.cosine;
        (work[p][p], work[q][q]) = (T::of(diagonal[0] - shift), T::of(diagonal[1] + shift));
        (work[p][q], work[q][p]) = (T::zero(), T::zero());
        true
    })?;
    let order = sorted(n, |k| work[k][k].widen().re);
    values.iter_mut().zip(order).for_each(|(value, k)| *value = R::of(work[k][k].widen().re));
    if let Some(vectors) = vectors {
        fill(vectors, n, |i, j| v[order[j]][i]);
    }
    Ok(())
}

/// The decomposition of `scale·a`. It rotates the columns of the matrix, or of its adjoint if that is taller, until they
/// are orthogonal.
pub fn svd<T: Entry, R: Entry>(
    a: &[T],
    [rows, columns]: [usize; 2],
    scale: f64,
    values: &mut [R],
    vectors: Option<[&mut [T]; 2]>,
) -> Result<(), NoConvergence> {
    let (m, n, is_tall) = (rows.max(columns), values.len(), rows >= columns);
    let entry =
        |i: usize, j: usize| if is_tall { a[i * columns + j] } else { a[j * columns + i].conjugate() };
    let (mut work, mut v) = (tabulate([m, n], |i, j| entry(i, j).times(scale)), identity(n));
    let square = |column: &[T; TINY]| column.iter().map(|x| x.square()).sum::<f64>();
    sweep(n, |p, q| {
        let squares = [square(&work[p]), square(&work[q])];
        let inner = work[p].iter().zip(work[q]).fold(T::zero(), |sum, (p, q)| sum + p.conjugate() * q);
        let is_negligible = squares[0].min(squares[1]) <= T::EPSILON.powi(4);
        if is_negligible || inner.square() <= (m as f64 * T::EPSILON).powi(2) * squares[0] * squares[1] {
            return false;
        }
        let rotation = Rotation::new(squares, inner);
        rotation.turn_columns(&mut work, p, q);
        rotation.turn_columns(&mut v, p, q);
        true
    })?;
    let lengths = work.map(|column| square(&column).sqrt());
    let order = sorted(n, |k| -lengths[k]);
    values.iter_mut().zip(order).for_each(|(value, k)| *value = R::of(lengths[k]));
    let Some([left, right]) = vectors else { return Ok(()) };

    // A QR factorization normalizes the columns, and also finds directions for those that vanish.
    let [mut orthogonal, mut u, mut r] = [[T::zero(); TINY * TINY]; 3];
    fill(&mut orthogonal[..m * n], n, |i, j| work[order[j]][i]);
    qr::factor(&orthogonal[..m * n], m, Some(&mut u[..m * n]), &mut r[..n * n]);
    let vector = |is_long: bool, i: usize, k: usize| if is_long { u[i * n + k] } else { v[order[k]][i] };
    fill(left, n, |i, k| vector(is_tall, i, k));
    fill(right, columns, |k, j| vector(!is_tall, j, k).conjugate());
    Ok(())
}
