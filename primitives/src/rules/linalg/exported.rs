//! The StableHLO forms of the kernels that XLA has too.

use super::matrices::Matrices;
use crate::prelude::*;
use crate::stablehlo;

/// Whether every bool holds along the last `axes` axes.
fn all(holds: Var, axes: usize) -> Var {
    convert(!holds, DType::I32).reduce_sum(Vec::from_iter(holds.rank() - axes..holds.rank())).eq(0)
}

/// The factor, and whether each matrix has one.
pub fn cholesky(a: Var) -> Result<(Var, Var)> {
    let [l] = stablehlo::op("stablehlo.cholesky", &[0.5 * a + 0.5 * a.h()], "{lower = true}", [a.ty()])?;
    let pivots = l.diagonal().re();
    Ok((tril(l, 0), all(pivots.gt(0) & pivots.lt(f64::INFINITY), 1)))
}

pub fn substitution(
    a: Var,
    b: Var,
    is_lower: bool,
    is_unit: bool,
    is_adjoint: bool,
    is_strict: bool,
) -> Result<Var> {
    let details = format!(
        "{{left_side = true, lower = {is_lower}, unit_diagonal = {is_unit}, transpose_a = #stablehlo<transpose {}>}}",
        if is_adjoint { "ADJOINT" } else { "NO_TRANSPOSE" }
    );
    let [x] = stablehlo::op("stablehlo.triangular_solve", &[a, b], &details, [b.ty()])?;
    let by_rows = || by_rows(if is_adjoint { a.h() } else { a }, b, is_lower != is_adjoint, is_unit);
    let x = cond(all(x.abs().lt(f64::INFINITY), x.rank()), || x, by_rows);
    if is_strict && !is_unit {
        stablehlo::require(all(a.diagonal().ne(0), 1), "the matrix is singular", x)
    } else {
        Ok(x)
    }
}

/// Solves one row at a time, and skips the terms that are zero, as the kernel does if a solution is not finite.
fn by_rows(a: Var, b: Var, is_lower: bool, is_unit: bool) -> Var {
    let (axis, rows) = (a.rank() - 2, Var::lift(iota(DType::I64, [a.shape()[a.rank() - 1]], 0)));
    let (x, ()) = scan(select(true, 0, b), if is_lower { rows } else { rows.reverse([0]) }, |x, row| {
        let coefficients = a.take(row, axis);
        let rest = b.take(row, axis) - select(x.eq(0), 0, coefficients.column() * x).reduce_sum([axis]);
        let solved =
            if is_unit { rest } else { select(rest.eq(0), 0, rest / coefficients.take(row, axis).column()) };
        (select(rows.eq(row).column(), solved.row(), x), ())
    });
    x
}
