//! Determinants. Each shares its factorization with its derivatives.

use super::batches::{Entry, each, each_mut, invertible, order, per_matrix};
use super::factorizations::lu_factor;
use super::matrices::{Matrices, epsilon, identity_like, magnitude};
use super::solvers::lu_solve;
use crate::prelude::*;
use crate::rules::triangles::is_diagonal;

/// The determinant. No partial product overflows, and a singular matrix has its true gradient. Past order 3, higher
/// derivatives are NaN where the condition number exceeds `0.01 / ε`.
#[primitive(residuals = input(0) | saved(lu) | saved(rows))]
pub fn det<T: FieldScalar + Entry>(a: In<T>, y: Out<T>, #[saved] lu: In<T>, #[saved] rows: In<i64>) {
    shape!(order(a.shape()).map(|_| per_matrix(&a, a.dtype(), &[])));
    save!((lu, rows) = lu_factor(a));
    jvp!(|da| (da * small_cofactors(a).unwrap_or_else(|| cofactors(a))).total());
    batch!(|_| (det(a), 0));
    y.fill(T::one());
    for ((lu, rows), y) in each(&lu, 2).zip(each(&rows, 1)).zip(y.iter_mut()) {
        *y = T::determinant(lu, rows).value().cast();
    }
}

/// The determinant over its modulus, and the logarithm of that modulus. For a singular matrix they are 0 and −∞.
#[primitive(residuals = input(0) | output(0) | saved(lu) | saved(rows))]
pub fn slogdet<T: FieldScalar + Entry>(
    a: In<T>,
    sign: Out<T>,
    logarithm: Out<T::Real>,
    #[saved] lu: In<T>,
    #[saved] rows: In<i64>,
) {
    shape!(order(a.shape()).map(|_| (per_matrix(&a, a.dtype(), &[]), per_matrix(&a, a.dtype().real(), &[]))));
    save!((lu, rows) = lu_factor(a));
    jvp!(|da| {
        let change = (da * inverse_transpose(a)).total();
        let is_complex = a.dtype().kind() == Kind::Complex;
        (if is_complex { imag(change) * (Complex::I * output.0) } else { Tangent::ZERO }, real(change))
    });
    batch!(|_| (slogdet(a), 0));
    sign.fill(T::one());
    for ((lu, rows), (sign, logarithm)) in
        each(&lu, 2).zip(each(&rows, 1)).zip(sign.iter_mut().zip(logarithm.iter_mut()))
    {
        let determinant = T::determinant(lu, rows);
        (*sign, *logarithm) = (determinant.sign().cast(), determinant.logarithm().cast());
    }
}

/// The slopes of [`det()`]. Their own derivatives are NaN where the matrix is singular to within rounding.
#[primitive(residuals = input(0) | output(0) | saved(lu) | saved(rows))]
pub fn cofactors<T: FieldScalar + Entry>(a: In<T>, c: Out<T>, #[saved] lu: In<T>, #[saved] rows: In<i64>) {
    shape!(order(a.shape()).map(|_| a.clone()));
    save!((lu, rows) = lu_factor(a));
    // The two terms cancel to as many digits as the condition number has.
    jvp!(|da| {
        let inverse = inverse_transpose(a);
        let is_regular = (magnitude(a) * magnitude(inverse)).lt(0.01 / epsilon(a.dtype()));
        let inverse = select(is_regular, inverse, f64::NAN);
        (da * inverse).total().column().column() * output - matmul(output, matmul(conj(da.h()), inverse))
    });
    batch!(|_| (cofactors(a), 0));
    check!(a = invertible, unreached = 1);
    for ((lu, rows), c) in each(&lu, 2).zip(each(&rows, 1)).zip(each_mut(&mut c, 2)) {
        T::cofactors(lu, rows, c);
    }
}

fn inverse_transpose(a: Var) -> Var {
    conj(lu_solve(a, identity_like(a), true, false))
}

/// Up to order 3, the cofactors are short polynomials, which have every derivative at a singular matrix too.
fn small_cofactors(a: Var) -> Option<Var> {
    let rows = a.rank() - 2;
    let further = |down: isize, right: isize| roll(roll(a, -down, rows), -right, rows + 1);
    match a.shape()[rows] {
        0 | 1 => Some(identity_like(a)),
        2 => Some(select(is_diagonal(2, 2), further(1, 1), -further(1, 1))),
        3 => Some(further(1, 1) * further(2, 2) - further(1, 2) * further(2, 1)),
        _ => None,
    }
}
