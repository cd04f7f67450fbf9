//! Eigenvalues and eigenvectors.

use faer::diag::Diag;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{Mat, MatMut, Par};

use super::entry::{Entry, Wide, convert, normalizer};
use super::jacobi::{self, TINY};
use super::threads::alone;
use super::vectors::{standardize, undefined};
use super::workspace::with_stack;
use super::{NoConvergence, singular};

fn eigenvectors(are_wanted: bool) -> ComputeEigenvectors {
    if are_wanted { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

pub fn eigh<T: Entry, R: Entry>(
    a: &[T],
    values: &mut [R],
    mut vectors: Option<&mut [T]>,
) -> Result<(), NoConvergence> {
    let Some(scale) = normalizer(a) else {
        undefined(values, vectors);
        return Ok(());
    };
    let decompose = if values.len() <= TINY { jacobi::eigh } else { blocked_eigh };
    decompose(a, scale, values, vectors.as_deref_mut())?;
    values.iter_mut().for_each(|value| *value = value.times(scale.recip()));
    if let Some(vectors) = vectors {
        standardize(values, vectors, &mut []);
    }
    Ok(())
}

fn blocked_eigh<T: Entry, R: Entry>(
    a: &[T],
    scale: f64,
    values: &mut [R],
    vectors: Option<&mut [T]>,
) -> Result<(), NoConvergence> {
    let n = values.len();
    let mut matrix = Mat::from_fn(n, n, |i, j| {
        let entry = |at: usize| a[at].cast::<T::Double>().times(0.5 * scale);
        entry(i * n + j) + entry(j * n + i).conjugate()
    });
    let (mut diagonal, mut v) = (Diag::<T::Double>::zeros(n), vectors.is_some().then(|| Mat::zeros(n, n)));
    let request = evd::self_adjoint_evd_scratch::<T::Double>(
        n,
        eigenvectors(v.is_some()),
        Par::Seq,
        Default::default(),
    );
    let mut iterate = |matrix: &Mat<T::Double>| {
        let (diagonal, v) = (diagonal.as_mut(), v.as_mut().map(Mat::as_mut));
        with_stack(request, |stack| {
            evd::self_adjoint_evd(matrix.as_ref(), diagonal, v, Par::Seq, stack, Default::default())
        })
    };
    // The iteration can stall on values whose squares underflow. A shift leaves none, but rounds them to multiples of the norm's last digit.
    let underflows = |size: f64| size > 0.0 && size * size < f64::MIN_POSITIVE;
    let has_tiny_column = matrix
        .col_iter()
        .any(|column| underflows(column.iter().fold(0.0, |largest, x| x.size().max(largest))));
    let mut shift = 0.0;
    if has_tiny_column || iterate(&matrix).is_err() {
        shift = 2.0 * a.iter().map(|x| x.times(scale).square()).sum::<f64>().sqrt();
        (0..n).for_each(|k| matrix[(k, k)] += T::Double::of(shift));
        iterate(&matrix).map_err(|_| NoConvergence)?;
    }
    (0..n).for_each(|k| values[k] = R::of(diagonal[k].widen().re - shift));
    if let Some((vectors, v)) = vectors.zip(v) {
        convert(v.as_ref(), MatMut::from_row_major_slice_mut(vectors, n, n));
    }
    Ok(())
}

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
    let matrix = Mat::from_fn(n, n, |i, j| a[i * n + j].widen() * scale);
    let (found, v) = if T::IS_REAL { real_eig } else { complex_eig }(&matrix, vectors.is_some())?;
    let mut order = Vec::from_iter(0..n);
    order.sort_by(|&i, &j| found[i].re.total_cmp(&found[j].re).then(found[i].im.total_cmp(&found[j].im)));
    values.iter_mut().zip(&order).for_each(|(value, &k)| *value = C::narrow(found[k] / scale));
    if let Some((vectors, v)) = vectors.zip(v) {
        let mut v = Vec::from_iter((0..n * n).map(|at| v[(at / n, order[at % n])]));
        normalize_columns(&mut v, n);
        repair(&matrix, &Vec::from_iter(order.iter().map(|&k| found[k])), &mut v)?;
        standardize(values, &mut v, &mut []);
        normalize_columns(&mut v, n);
        vectors.iter_mut().zip(v).for_each(|(x, v)| *x = C::narrow(v));
    }
    Ok(())
}

/// Replaces the vectors of each value that has one which is not finite, by null vectors of the shifted matrix.
///
/// faer's back substitution may divide by zero or overflow at a repeated value. A defective value has fewer null vectors
/// than columns, and gets its last one again.
fn repair(matrix: &Mat<Wide>, values: &[Wide], v: &mut [Wide]) -> Result<(), NoConvergence> {
    let (n, tolerance) = (values.len(), 8.0 * values.len() as f64 * f64::EPSILON);
    for k in 0..n {
        if (0..n).all(|i| v[i * n + k].is_finite()) && (0..n).any(|i| v[i * n + k] != Wide::ZERO) {
            continue;
        }
        let shift = |at: usize| if at / n == at % n { values[k] } else { Wide::ZERO };
        let shifted = Vec::from_iter((0..n * n).map(|at| matrix[(at / n, at % n)] - shift(at)));
        let (mut s, mut u, mut vh) = (vec![0.0; n], shifted.clone(), shifted.clone());
        singular::svd(&shifted, n, &mut s, Some([&mut u, &mut vh]), alone)?;
        let first_null = s.partition_point(|&s| s > tolerance).min(n - 1);
        let equal = (0..n).filter(|&j| (values[j] - values[k]).norm() <= tolerance);
        for (count, j) in equal.enumerate() {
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

fn complex_eig(matrix: &Mat<Wide>, has_vectors: bool) -> Eigenpairs {
    let (n, left) = (matrix.nrows(), ComputeEigenvectors::No);
    let (mut values, mut v) = (Diag::zeros(n), has_vectors.then(|| Mat::zeros(n, n)));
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
    let (mut re, mut im, mut v) = (Diag::zeros(n), Diag::zeros(n), has_vectors.then(|| Mat::zeros(n, n)));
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
