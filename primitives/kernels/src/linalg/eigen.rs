//! The eigenvalues and eigenvectors of a Hermitian matrix.

use faer::diag::Diag;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{Mat, MatMut, Par};

use super::NoConvergence;
use super::entry::{Entry, convert, normalizer};
use super::jacobi::{self, TINY};
use super::vectors::{standardize, undefined};
use super::workspace::with_stack;

pub(super) fn eigenvectors(are_wanted: bool) -> ComputeEigenvectors {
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
