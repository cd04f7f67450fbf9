//! Dense linear algebra, with kernels from `nalgebra`.

use nalgebra::{DMatrix, DVector, RealField};
use primula::prelude::*;
use primula::{Operands, Rng};

/// The `x` with `a·x = b`, for a vector or a matrix `b`. A singular `a` is an error.
#[track_caller]
pub fn solve<A, B, X>(a: A, b: B) -> X
where
    (A, B): Operands<LuSolve, Output = X>,
{
    lu_solve(a, b, false)
}

/// Solves with `a` or with its transpose. The value and every derivative share one factorisation.
#[primitive(residuals = input(0) | output(0) | saved(lu) | saved(rows))]
pub fn lu_solve<T: RealScalar + RealField>(
    a: In<T>,
    b: In<T>,
    x: Out<T>,
    #[param] is_transposed: bool,
    #[saved] lu: In<T>,
    #[saved] rows: In<i64>,
) {
    shape!({
        let n = order(&a)?;
        ensure!(
            matches!(b.shape()[..], [rows] | [rows, _] if rows == n),
            "`b` must be a vector or a matrix of {n} rows"
        );
        b
    });
    save!((lu, rows) = lu_factor(a));
    jvp!(|da, db| {
        let da = if is_transposed { transpose(da, [1, 0]) } else { da };
        lu_solve(a, db - matmul(da, output), is_transposed)
    });
    transpose!(b, |ct| lu_solve(a, ct, !is_transposed));
    check!(a = positive_definite);
    let (lu, mut columns) = (matrix(lu), matrix(b));
    let rows = Vec::from_iter(rows.iter().map(|&row| row as usize));
    if is_transposed {
        lu.tr_solve_upper_triangular_mut(&mut columns);
        let mut lower = lu;
        lower.fill_diagonal(T::one());
        lower.tr_solve_lower_triangular_mut(&mut columns);
        let mut places = Vec::from_iter(0..a.shape()[0]);
        places.sort_by_key(|&place| rows[place]);
        columns = columns.select_rows(&places);
    } else {
        columns = columns.select_rows(&rows);
        lu.solve_lower_triangular_with_diag_mut(&mut columns, T::one());
        lu.solve_upper_triangular_mut(&mut columns);
    }
    store(&columns, &mut x);
}

/// Both triangles in one matrix, and the row of `a` that each of its rows comes from.
#[primitive]
fn lu_factor<T: RealScalar + RealField>(a: In<T>, lu: Out<T>, rows: Out<i64>) -> Result<()> {
    shape!((a.clone(), Type::new(DType::I64, [order(&a)?])));
    jvp!(unsupported);
    let factors = matrix(a).lu();
    ensure!(factors.is_invertible(), "the matrix is singular");
    let mut order = DVector::from_iterator(rows.len(), 0..rows.len() as i64);
    factors.p().permute_rows(&mut order);
    rows.copy_from_slice(order.as_slice());
    store(factors.lu_internal(), &mut lu);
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
