//! The eigenvalues and eigenvectors of a general matrix. It adds to faer's iteration what LAPACK has: balancing, a test of convergence,
//! and vectors that do not overflow.

use faer::diag::Diag;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{Col, Mat, MatMut, Par, Scale};

use super::eigen::eigenvectors;
use super::entry::{Entry, Wide, normalizer};
use super::inverse_iteration::Hessenberg;
use super::threads::alone;
use super::vectors::{standardize, undefined};
use super::workspace::with_stack;
use super::{NoConvergence, singular};

/// The most passes of balancing over the matrix. A few are usual.
const MOST_SWEEPS: usize = 100;
/// How many other forms of a matrix are tried if the iteration stalls on it.
const RETRIES: usize = 4;

pub fn eig<T: Entry, C: Entry>(
    a: &[T],
    values: &mut [C],
    vectors: Option<&mut [C]>,
) -> Result<(), NoConvergence> {
    let Some(scale) = normalizer(a) else {
        undefined(values, vectors);
        return Ok(());
    };
    let n = values.len();
    let mut matrix = Mat::from_fn(n, n, |i, j| a[i * n + j].widen() * scale);
    let weights = balance(&mut matrix);
    let rescale = normalizer(&[matrix.norm_max()]).unwrap_or(1.0);
    let matrix = Mat::from_fn(n, n, |i, j| matrix[(i, j)] * rescale);
    let (found, v) = converged(&matrix, T::IS_REAL, vectors.is_some())?;
    let mut order = Vec::from_iter(0..n);
    order.sort_by(|&i, &j| found[i].re.total_cmp(&found[j].re).then(found[i].im.total_cmp(&found[j].im)));
    values.iter_mut().zip(&order).for_each(|(value, &k)| *value = C::narrow(found[k] / rescale / scale));
    if let Some((vectors, v)) = vectors.zip(v) {
        let mut v = Vec::from_iter((0..n * n).map(|at| v[(at / n, order[at % n])]));
        normalize_columns(&mut v, n);
        repair(&matrix, &Vec::from_iter(order.iter().map(|&k| found[k])), &mut v)?;
        v.iter_mut().enumerate().for_each(|(at, x)| *x *= weights[at / n]);
        normalize_columns(&mut v, n);
        standardize(values, &mut v, &mut []);
        normalize_columns(&mut v, n);
        vectors.iter_mut().zip(v).for_each(|(x, v)| *x = C::narrow(v));
    }
    Ok(())
}

/// Osborne's iteration: a similarity by powers of two that gives each row about the norm of its column. Returns its diagonal.
///
/// The rounding errors of the eigenvalues follow the norm, which this may shrink by many orders, as for a companion matrix.
fn balance(matrix: &mut Mat<Wide>) -> Vec<f64> {
    let mut weights = vec![1.0; matrix.nrows()];
    for _ in 0..MOST_SWEEPS {
        let mut is_balanced = true;
        for (k, weight) in weights.iter_mut().enumerate() {
            let (column, row) = (matrix.col(k).norm_l2(), matrix.row(k).norm_l2());
            let factor = (0.5 * (row / column).log2()).round().exp2();
            if column * factor + row / factor < 0.95 * (column + row)
                && (1e-140..1e140).contains(&(*weight * factor))
            {
                matrix.col_mut(k).iter_mut().for_each(|x| *x *= factor);
                matrix.row_mut(k).iter_mut().for_each(|x| *x /= factor);
                (*weight, is_balanced) = (*weight * factor, false);
            }
        }
        if is_balanced {
            break;
        }
    }
    weights
}

/// faer does not report that its iteration has stalled. So the values are checked, and a matrix that fails is shifted and reflected.
fn converged(matrix: &Mat<Wide>, is_real: bool, has_vectors: bool) -> Eigenpairs {
    let (n, iterate) = (matrix.nrows(), if is_real { real_eig } else { complex_eig });
    let (values, v) = iterate(matrix, has_vectors)?;
    if has_traces_of(matrix, &values) {
        return Ok((values, v));
    }
    for attempt in 1..=RETRIES {
        let normal = Col::from_fn(n, |i| Wide::from(((attempt * (i + 1) * (i + 1)) as f64).sin()));
        let outer = &normal * normal.transpose() * Scale(Wide::from(2.0 / normal.squared_norm_l2()));
        let (reflection, shift) = (Mat::<Wide>::identity(n, n) - outer, 0.5 * attempt as f64);
        let mut similar = &reflection * matrix * &reflection;
        (0..n).for_each(|k| similar[(k, k)] += shift);
        let (values, v) = iterate(&similar, has_vectors)?;
        if has_traces_of(&similar, &values) {
            return Ok((values.into_iter().map(|value| value - shift).collect(), v.map(|v| &reflection * v)));
        }
    }
    Err(NoConvergence)
}

/// Whether the values and their squares sum to the traces of the matrix and of its square, within rounding.
fn has_traces_of(matrix: &Mat<Wide>, values: &[Wide]) -> bool {
    let (n, norm) = (values.len(), matrix.norm_l2());
    let first: Wide = (0..n).map(|k| matrix[(k, k)] - values[k]).sum();
    let square = |k: usize| (0..n).map(|j| matrix[(k, j)] * matrix[(j, k)]).sum::<Wide>();
    let second: Wide = (0..n).map(|k| square(k) - values[k] * values[k]).sum();
    let tolerance = 1000.0 * n as f64 * f64::EPSILON * norm;
    first.norm() <= tolerance && second.norm() <= tolerance * norm
}

/// Replaces the vectors of each value that has one which is not finite, by null vectors of the shifted matrix.
///
/// faer's back substitution may divide by zero at a repeated value, and overflow among close ones. A defective value has fewer null vectors
/// than columns, and gets its last one again.
fn repair(matrix: &Mat<Wide>, values: &[Wide], v: &mut [Wide]) -> Result<(), NoConvergence> {
    let (n, tolerance) = (values.len(), 8.0 * values.len() as f64 * f64::EPSILON);
    let hessenberg = std::cell::LazyCell::new(|| Hessenberg::new(matrix));
    for k in 0..n {
        if (0..n).all(|i| v[i * n + k].is_finite()) && (0..n).any(|i| v[i * n + k] != Wide::ZERO) {
            continue;
        }
        let equal = Vec::from_iter((0..n).filter(|&j| (values[j] - values[k]).norm() <= tolerance));
        if equal.len() == 1 {
            hessenberg.eigenvector(values[k]).iter().enumerate().for_each(|(i, &x)| v[i * n + k] = x);
            continue;
        }
        let shift = |at: usize| if at / n == at % n { values[k] } else { Wide::ZERO };
        let shifted = Vec::from_iter((0..n * n).map(|at| matrix[(at / n, at % n)] - shift(at)));
        let (mut s, mut u, mut vh) = (vec![0.0; n], shifted.clone(), shifted.clone());
        singular::svd(&shifted, n, &mut s, Some([&mut u, &mut vh]), alone)?;
        let first_null = s.partition_point(|&s| s > tolerance).min(n - 1);
        for (count, j) in equal.into_iter().enumerate() {
            let row = (n - 1 - count).max(first_null);
            (0..n).for_each(|i| v[i * n + j] = vh[row * n + i].conj());
        }
    }
    Ok(())
}

fn normalize_columns(v: &mut [Wide], n: usize) {
    for column in MatMut::from_row_major_slice_mut(v, n, n).col_iter_mut() {
        let length = column.norm_l2();
        column.iter_mut().for_each(|x| *x /= length);
    }
}

type Eigenpairs = Result<(Vec<Wide>, Option<Mat<Wide>>), NoConvergence>;

/// A value that the iteration does not reach stays NaN.
fn unknown<T: Entry>(n: usize) -> Diag<T> {
    Diag::full(n, T::of(f64::NAN))
}

fn complex_eig(matrix: &Mat<Wide>, has_vectors: bool) -> Eigenpairs {
    let (n, left) = (matrix.nrows(), ComputeEigenvectors::No);
    let (mut values, mut v) = (unknown(n), has_vectors.then(|| Mat::zeros(n, n)));
    with_stack(
        evd::evd_scratch::<Wide>(n, left, eigenvectors(has_vectors), Par::Seq, Default::default()),
        |stack| {
            let v = v.as_mut().map(Mat::as_mut);
            evd::evd_cplx(matrix.as_ref(), values.as_mut(), None, v, Par::Seq, stack, Default::default())
        },
    )
    .map_err(|_| NoConvergence)?;
    Ok(((0..n).map(|k| values[k]).collect(), v))
}

/// Real arithmetic keeps real eigenvalues real, and conjugate pairs exact.
fn real_eig(matrix: &Mat<Wide>, has_vectors: bool) -> Eigenpairs {
    let (n, left) = (matrix.nrows(), ComputeEigenvectors::No);
    let matrix = Mat::from_fn(n, n, |i, j| matrix[(i, j)].re);
    let (mut re, mut im, mut v) = (unknown(n), Diag::zeros(n), has_vectors.then(|| Mat::zeros(n, n)));
    with_stack(
        evd::evd_scratch::<f64>(n, left, eigenvectors(has_vectors), Par::Seq, Default::default()),
        |stack| {
            let v = v.as_mut().map(Mat::as_mut);
            evd::evd_real(
                matrix.as_ref(),
                re.as_mut(),
                im.as_mut(),
                None,
                v,
                Par::Seq,
                stack,
                Default::default(),
            )
        },
    )
    .map_err(|_| NoConvergence)?;

    // Two columns hold the real and the imaginary part of the first vector of a conjugate pair.
    let mut is_second = vec![false; n];
    (1..n).for_each(|k| is_second[k] = im[k - 1] != 0.0 && !is_second[k - 1]);
    let unpacked = |v: Mat<f64>| {
        Mat::from_fn(n, n, |i, j| match () {
            _ if is_second[j] => Wide::new(v[(i, j - 1)], -v[(i, j)]),
            _ if im[j] != 0.0 => Wide::new(v[(i, j)], v[(i, j + 1)]),
            _ => v[(i, j)].into(),
        })
    };
    Ok(((0..n).map(|k| Wide::new(re[k], im[k])).collect(), v.map(unpacked)))
}
