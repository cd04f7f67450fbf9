//! Dense linear algebra, with kernels from `nalgebra`.

use nalgebra::{DMatrix, RealField};
use primula::Rng;
use primula::prelude::*;

/// The `x` with `a·x = b`, for a vector or a matrix `b`. A singular `a` is an error.
#[primitive(residuals = input(0) | output(0))]
pub fn solve<T: RealScalar + RealField>(a: In<T>, b: In<T>, x: Out<T>) -> Result<()> {
    shape!({
        let n = order(&a)?;
        ensure!(
            matches!(b.shape()[..], [rows] | [rows, _] if rows == n),
            "`b` must be a vector or a matrix of {n} rows"
        );
        b
    });
    jvp!(|da, db| solve(a, db - matmul(da, output)));
    transpose!(b, |ct| solve(transpose(a, [1, 0]), ct));
    check!(a = positive_definite);
    let Some(solution) = matrix(a).lu().solve(&matrix(b)) else { bail!("the matrix is singular") };
    store(&solution, &mut x);
    Ok(())
}

/// The lower triangular `l` for which `l·lᵀ` is the symmetric part of `a`. It is an error unless that is
/// positive definite.
#[primitive(residuals = output(0))]
pub fn cholesky<T: RealScalar + RealField>(a: In<T>, l: Out<T>) -> Result<()> {
    shape!(order(&a).map(|_| a.clone()));
    jvp!(|da| {
        let whitened = solve(output, transpose(solve(output, symmetric(da)), [1, 0]));
        matmul(output, 0.5 * (tril(whitened, 0) + tril(whitened, -1)))
    });
    check!(a = positive_definite);
    let Some(factor) = matrix(a).symmetric_part().cholesky() else {
        bail!("the matrix is not positive definite")
    };
    store(&factor.unpack(), &mut l);
    Ok(())
}

/// The eigenvalues of the symmetric part of `a` in rising order, and its eigenvectors as columns, each
/// with its largest entry positive. The vectors have a derivative only where the values are distinct.
#[primitive(residuals = output(0) | output(1))]
pub fn eigh<T: RealScalar + RealField>(a: In<T>, values: Out<T>, vectors: Out<T>) -> Result<()> {
    shape!((a.with_shape([order(&a)?]), a.clone()));
    jvp!(|da| {
        let ((w, v), n) = (output, da.shape()[0]);
        let rotated = matmul(transpose(v, [1, 0]), matmul(symmetric(da), v));
        let is_diagonal = compare(iota(DType::I64, [n, 1], 0), iota(DType::I64, [n], 0), Comparison::Eq);
        let gaps = select(is_diagonal, f64::INFINITY, w - reshape(w, [n, 1]));
        (extract_diag(rotated, 0, 1), matmul(v, rotated / gaps))
    });
    ensure!(a.iter().all(|x| x.cast::<f64>().is_finite()), "the matrix is not finite");
    let n = values.len();
    if n == 0 {
        return Ok(());
    }
    let eigen = matrix(a).symmetric_part().symmetric_eigen();
    let mut order = Vec::from_iter(0..n);
    order.sort_by(|&i, &j| eigen.eigenvalues[i].cast::<f64>().total_cmp(&eigen.eigenvalues[j].cast()));
    for (rank, index) in order.into_iter().enumerate() {
        let vector = eigen.eigenvectors.column(index);
        let sign = if vector[vector.iamax()] < T::zero() { -T::one() } else { T::one() };
        values[rank] = eigen.eigenvalues[index];
        (0..n).for_each(|row| vectors[row * n + rank] = sign * vector[row]);
    }
    Ok(())
}

fn order(a: &Type) -> Result<usize> {
    match a.shape()[..] {
        [rows, columns] if rows == columns => Ok(rows),
        _ => bail!("`a` must be a square matrix"),
    }
}

fn symmetric(da: Tangent) -> Tangent {
    0.5 * (da + transpose(da, [1, 0]))
}

fn positive_definite(rng: &mut Rng) -> primula::Constant {
    add(rng.uniform([3, 3], -0.5..0.5), embed_diag(rng.uniform([3], 2.0..3.0), 0, 1))
}

fn matrix<T: RealScalar>(x: In<T>) -> DMatrix<T> {
    DMatrix::from_row_slice(x.shape()[0], x.shape().get(1).copied().unwrap_or(1), &x)
}

fn store<T: RealScalar>(matrix: &DMatrix<T>, out: &mut [T]) {
    out.copy_from_slice(matrix.transpose().as_slice());
}
