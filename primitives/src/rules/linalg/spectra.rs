//! Eigenvalues and singular values, with their vectors.
//!
//! Vectors that nothing reads are not computed. Each has length 1, and its largest entry is real and positive. A matrix
//! that is not finite gives NaN.

use primula_kernels::linalg::NoConvergence;

use super::batches::{Entry, definite, each, each_mut, fault, first_failure, order, per_matrix, pool, sides};
use super::gaps::{are_apart, gaps, guarded, off_diagonal_ratio, phase_drift, resolution, resolved_inverse};
use super::matrices::{Matrices, epsilon, identity_like};
use super::solvers::lu_solve;
use crate::prelude::*;

/// The eigenvalues of the Hermitian part of `a` in rising order, and its eigenvectors as columns. A derivative through the
/// vectors of a repeated value is NaN.
#[primitive(residuals = output(0) | output(1))]
pub fn eigh<T: FieldScalar + Entry>(a: In<T>, values: Out<T::Real>, vectors: Out<T>) -> Result<()> {
    shape!(order(a.shape()).map(|n| (per_matrix(&a, a.dtype().real(), &[n]), a.clone())));
    jvp!(|da| {
        let ((w, v), n) = (output, order(&a.shape())?);
        let change = matmul(v.h(), matmul(da.hermitian(), v));
        let dv = matmul(v, off_diagonal_ratio(change, gaps(w), resolution(w, n).column()));
        guarded(w, false, real(change.diagonal()), dv - phase_drift(v, dv) * v)
    });
    batch!(|_| (eigh(a), 0));
    let has_vectors = vectors.is_read();
    let matrices = each(&a, 2).zip(each_mut(&mut values, 1)).zip(each_mut(&mut vectors, 2));
    converged(a.shape(), matrices, |((a, values), vectors)| {
        T::eigh(a, values, has_vectors.then_some(vectors))
    })
}

/// The values of [`eigh()`] alone.
#[primitive]
pub fn eigvalsh(a: Var) -> Var {
    eigh(a).0
}

/// The thin factors `(u, s, vh)` for which `a` is `u·diag(s)·vh`. The singular values `s` fall. A derivative through the
/// vectors of a repeated value is NaN, and so is one through the free vector of a zero value.
#[primitive(residuals = output(0) | output(1) | output(2))]
pub fn svd<T: FieldScalar + Entry>(a: In<T>, u: Out<T>, s: Out<T::Real>, vh: Out<T>) -> Result<()> {
    shape!({
        let ([m, n], dtype) = (sides(a.shape())?, a.dtype());
        let k = m.min(n);
        (per_matrix(&a, dtype, &[m, k]), per_matrix(&a, dtype.real(), &[k]), per_matrix(&a, dtype, &[k, n]))
    });
    jvp!(|da| {
        let ((u, s, vh), [m, n]) = (output, sides(&a.shape())?);
        let (v, least) = (vh.h(), resolution(s, m.max(n)));
        let (moved, inverse) = (matmul(da, v), resolved_inverse(s, least).row());
        let change = matmul(u.h(), moved);
        // The Hermitian part of the change turns both sets of vectors alike, and the rest turns them apart.
        let alike = off_diagonal_ratio(change.hermitian(), gaps(s), least.column());
        let apart = off_diagonal_ratio(change - change.hermitian(), s.row() + s.column(), least.column());
        let (mut du, mut dv) = (matmul(u, alike + apart), matmul(v, alike - apart));
        if m > n {
            du += (moved - matmul(u, change)) * inverse;
        } else if n > m {
            dv += (matmul(da.h(), u) - matmul(v, change.h())) * inverse;
        }
        if a.dtype().kind() == Kind::Complex {
            dv -= imag(change.diagonal()).row() * inverse * (Complex::I * v);
        }
        let drift = phase_drift(u, du);
        let (ds, du) = guarded(s, true, real(change.diagonal()), du - drift * u);
        let (ds, dv) = guarded(s, true, ds, dv - drift * v);
        (du, ds, dv.h())
    });
    batch!(|_| (svd(a), 0));
    let ([m, _], has_vectors) = (sides(a.shape())?, u.is_read() || vh.is_read());
    let matrices = each(&a, 2).zip(each_mut(&mut s, 1)).zip(each_mut(&mut u, 2).zip(each_mut(&mut vh, 2)));
    converged(a.shape(), matrices, |((a, s), (u, vh))| T::svd(a, m, s, has_vectors.then_some([u, vh]), pool))
}

/// The singular values of [`svd()`] alone.
#[primitive]
pub fn svdvals(a: Var) -> Var {
    svd(a).1
}

/// The complex eigenvalues of a general matrix, ordered by their real and then their imaginary parts, and its right
/// eigenvectors as columns. A derivative is NaN through the vectors of a repeated value, and through a defective value.
#[primitive(residuals = input(0) | output(0) | output(1))]
pub fn eig<T: FieldScalar + Entry>(
    a: In<T>,
    values: Out<T::Complex>,
    vectors: Out<T::Complex>,
) -> Result<()> {
    shape!({
        let n = order(a.shape())?;
        (per_matrix(&a, a.dtype().complex(), &[n]), a.with_dtype(a.dtype().complex()))
    });
    jvp!(|da| {
        let ((w, v), n, rows) = (output, order(&a.shape())?, a.rank() - 2);
        let left = lu_solve(v, identity_like(v), false, false);
        // Rounding splits a defective value into values whose condition numbers are past this limit.
        let condition = norm(stop_gradient(left), [rows + 1]);
        let limit = (0.1 / f64::EPSILON.sqrt()).min(0.01 / epsilon(a.dtype()));
        // Bad scaling alone gives such numbers too, but leaves the values far apart compared with their errors.
        let is_apart = are_apart(a, w, v, left);
        let is_simple = reduce_sum(convert(!is_apart, DType::I32), [rows + 1]).eq(0);
        let change =
            matmul(select((condition.lt(limit) | is_simple).column(), left, f64::NAN), matmul(da, v));
        let least = resolution(w, n).column() * maximum(condition.row(), condition.column());
        let dv = matmul(v, off_diagonal_ratio(change, gaps(w), select(is_apart, 0, least)));
        let growth = real(reduce_sum(dv * conj(v), [rows])).row();
        guarded(w, false, change.diagonal(), dv - (growth + phase_drift(v, dv)) * v)
    });
    batch!(|_| (eig(a), 0));
    check!(a = definite, unreached = 1);
    let has_vectors = vectors.is_read();
    let matrices = each(&a, 2).zip(each_mut(&mut values, 1)).zip(each_mut(&mut vectors, 2));
    converged(a.shape(), matrices, |((a, values), vectors)| T::eig(a, values, has_vectors.then_some(vectors)))
}

/// The values of [`eig()`] alone.
#[primitive]
pub fn eigvals(a: Var) -> Var {
    eig(a).0
}

fn converged<I: Iterator + Send>(
    shape: &Shape,
    matrices: I,
    iterate: impl Fn(I::Item) -> Result<(), NoConvergence> + Sync,
) -> Result<()> {
    let failed = first_failure(shape, matrices, |matrix| iterate(matrix).is_ok());
    failed.map_or(Ok(()), |index| Err(fault(shape, index, "defeats the iteration, which does not converge")))
}
