//! Linear systems. A matrix is singular if a pivot is exactly 0, as in LAPACK.

use primula_kernels::linalg::Triangle;

use super::batches::{Entry, definite, each, each_mut, fault, for_each, invertible, order, pool, right_side};
use super::exported;
use super::factorizations::lu_factor;
use super::matrices::{Matrices, identity_like};
use super::system::{System, solution};
use crate::prelude::*;

/// The `x` with `a·x = b`. `b` is one vector, or matrices whose batch broadcasts against that of `a`. A singular matrix is
/// an error. The value and all its derivatives share one factorization.
#[primitive]
pub fn solve(a: Var, b: Var) -> Result<Var> {
    jvp!(derive);
    transpose!(b);
    check!(a = invertible, b = right_side);
    Ok(System::new(a, b)?.solved(|a, b| lu_solve(a, b, false, true)))
}

/// [`solve()`], and a bool for each matrix of `a`. That is false if the matrix is singular or not finite, and its solution
/// is then NaN.
#[primitive]
pub fn try_solve(a: Var, b: Var) -> Result<(Var, Var)> {
    check!(a = invertible, b = right_side);
    let system = System::new(a, b)?;
    let x = lu_solve(system.a, system.b, false, false);
    let pivots = abs(lu_factor(convert(system.a, x.dtype())).0.diagonal());
    let faults = convert(!(pivots.gt(0) & pivots.lt(f64::INFINITY)), DType::I32);
    let is_solved = reduce_sum(faults, [pivots.rank() - 1]).eq(0);
    let x = select(is_solved.column().column(), x, f64::NAN);
    Ok((system.restore(x), reshape(is_solved, &a.shape()[..a.rank() - 2])))
}

/// The inverse. A singular matrix is an error.
#[primitive]
pub fn inv(a: Var) -> Result<Var> {
    check!(a = invertible);
    order(&a.shape())?;
    Ok(lu_solve(a, identity_like(a), false, true))
}

/// [`solve()`] with the lower or the upper triangle of `a`, whose diagonal may be taken for ones.
#[primitive]
pub fn triangular_solve(a: Var, b: Var, #[param] lower: bool, #[param] unit_diagonal: bool) -> Result<Var> {
    jvp!(derive);
    transpose!(b);
    check!(a = definite, b = right_side);
    Ok(System::new(a, b)?.solved(|a, b| substitution(a, b, lower, unit_diagonal, false, true)))
}

/// Solves with `a` or its conjugate transpose, for equal batches. A singular matrix is an error if it `is_strict`.
#[primitive(residuals = input(0) | output(0) | saved(lu) | saved(rows))]
pub fn lu_solve<T: FieldScalar + Entry>(
    a: In<T>,
    b: In<T>,
    x: Out<T>,
    #[param] is_adjoint: bool,
    #[param] is_strict: bool,
    #[saved] lu: In<T>,
    #[saved] rows: In<i64>,
) -> Result<()> {
    shape!(solution(&a, &b));
    save!((lu, rows) = lu_factor(a));
    jvp!(|da, db| lu_solve(
        a,
        db - matmul(if is_adjoint { da.h() } else { da }, output),
        is_adjoint,
        is_strict
    ));
    transpose!(b, |ct| lu_solve(a, ct, !is_adjoint, is_strict));
    batch!(|_| (System::new(a, b)?.solved(|a, b| lu_solve(a, b, is_adjoint, is_strict)), 0));
    check!(a = invertible, b = right_side);
    if is_strict {
        ensure_pivots(&lu)?;
    }
    let systems = each(&lu, 2).zip(each(&rows, 1)).zip(each(&b, 2).zip(each_mut(&mut x, 2)));
    for_each(b.shape(), systems, |((lu, rows), (b, x))| T::solve_lu(lu, rows, b, x, is_adjoint, pool));
    Ok(())
}

/// [`lu_solve()`] for a triangle of `a`.
#[primitive(residuals = input(0) | output(0))]
pub fn substitution<T: FieldScalar + Entry>(
    a: In<T>,
    b: In<T>,
    x: Out<T>,
    #[param] is_lower: bool,
    #[param] is_unit: bool,
    #[param] is_adjoint: bool,
    #[param] is_strict: bool,
) -> Result<()> {
    shape!(solution(&a, &b));
    jvp!(|da, db| {
        let da = if is_lower { tril(da, -i32::from(is_unit)) } else { triu(da, is_unit.into()) };
        let excess = db - matmul(if is_adjoint { da.h() } else { da }, output);
        substitution(a, excess, is_lower, is_unit, is_adjoint, is_strict)
    });
    transpose!(b, |ct| substitution(a, ct, is_lower, is_unit, !is_adjoint, is_strict));
    batch!(|_| (
        System::new(a, b)?.solved(|a, b| substitution(a, b, is_lower, is_unit, is_adjoint, is_strict)),
        0
    ));
    stablehlo!(exported::substitution(a, b, is_lower, is_unit, is_adjoint, is_strict));
    check!(a = definite, b = right_side, is_strict = [true]);
    if is_strict && !is_unit {
        ensure_pivots(&a)?;
    }
    let n = order(a.shape())?;
    for_each(b.shape(), each(&a, 2).zip(each(&b, 2).zip(each_mut(&mut x, 2))), |(a, (b, x))| {
        T::solve_triangle(a, b, x, n, Triangle { is_lower, is_unit, is_adjoint }, pool);
    });
    Ok(())
}

fn ensure_pivots<T: Entry>(triangles: &In<T>) -> Result<()> {
    let n = order(triangles.shape())?;
    let singular = each(triangles, 2).position(|matrix| (0..n).any(|k| matrix[k * n + k].is_zero()));
    singular.map_or(Ok(()), |index| Err(fault(triangles.shape(), index, "is singular")))
}
