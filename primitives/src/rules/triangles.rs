//! Diagonals and triangles.

use super::positions::{for_each_position, offset};
use crate::Comparison::{self, Ge, Le};
use crate::lower::{Class, IndexMap, Placement};
use crate::prelude::*;

/// The diagonal of two axes, `axis_a < axis_b`. It stays on `axis_a`, with the smaller of their extents.
#[primitive]
pub fn extract_diag<T: AnyScalar>(x: In<T>, y: Out<T>, #[axis] axis_a: usize, #[axis] axis_b: usize) {
    shape!({
        let others = x.shape().other_axes(&[axis_b])?;
        ensure!(axis_a < axis_b, "`axis_a` must come before `axis_b`");
        let shape = x.shape().with_extent(axis_a, x.shape()[axis_a].min(x.shape()[axis_b]))?;
        x.with_shape(Shape::from_iter(others.into_iter().map(|axis| shape[axis])))
    });
    lower!(Class::View(IndexMap::following(
        (0..x.rank()).map(|axis| Some(along_diagonal(axis, axis_a, axis_b)))
    )));
    transpose!(|ct| {
        let square = embed_diag(ct, axis_a, axis_b);
        let missing =
            Vec::from_iter((0..x.rank()).map(|axis| (x.shape()[axis] - square.shape()[axis]) as isize));
        pad(square, vec![0; x.rank()], missing, vec![0; x.rank()])
    });
    batch!(|_| (extract_diag(x, axis_a + 1, axis_b + 1), 0));
    for_each_position(y.shape(), &mut |index, at| {
        y[index] = x[offset(x.shape(), |axis| at[along_diagonal(axis, axis_a, axis_b)])]
    });
}

/// Zeros with a new axis at `axis_b > axis_a`, and `x` on the diagonal of the two. Both are axes of the result.
#[primitive]
pub fn embed_diag<T: AnyScalar>(x: In<T>, y: Out<T>, #[axis(new)] axis_a: usize, #[axis(new)] axis_b: usize) {
    shape!({
        x.shape().extent(axis_a)?;
        ensure!(axis_a < axis_b, "`axis_a` must come before `axis_b`");
        ensure!(axis_b <= x.rank(), "axis {axis_b} is out of range for a result of rank {}", x.rank() + 1);
        x.with_shape(Shape::from_iter(
            (0..=x.rank()).map(|axis| x.shape()[along_diagonal(axis, axis_a, axis_b)]),
        ))
    });
    lower!({
        let to = IndexMap::following((0..=x.rank()).map(|axis| Some(along_diagonal(axis, axis_a, axis_b))));
        Class::Place(vec![Placement { domain: x.shape().clone(), from: IndexMap::identity(x.rank()), to }])
    });
    transpose!(|ct| extract_diag(ct, axis_a, axis_b));
    batch!(|_| (embed_diag(x, axis_a + 1, axis_b + 1), 0));
    let shape = y.shape();
    for_each_position(x.shape(), &mut |index, at| {
        y[offset(shape, |axis| at[along_diagonal(axis, axis_a, axis_b)])] = x[index]
    });
}

/// On the last two axes, keeps the elements with `column − row ≤ k`, and zeros the rest.
#[primitive(shape_polymorphic)]
pub fn tril(x: Var, #[param] k: i32) -> Result<Var> {
    transpose!(|ct| tril(ct, k));
    triangle(x, Le, k)
}

/// On the last two axes, keeps the elements with `column − row ≥ k`, and zeros the rest.
#[primitive(shape_polymorphic)]
pub fn triu(x: Var, #[param] k: i32) -> Result<Var> {
    transpose!(|ct| triu(ct, k));
    triangle(x, Ge, k)
}

/// The identity matrix of order `n`.
#[primitive]
pub fn eye(#[param] dtype: DType, #[param] n: usize) -> Var {
    jvp!(zero);
    convert(is_diagonal(n, n), dtype)
}

/// Marks the diagonal of a matrix.
pub(super) fn is_diagonal(rows: usize, columns: usize) -> Var {
    Var::lift(iota(DType::I64, [rows, 1], 0)).eq(iota(DType::I64, [columns], 0))
}

/// The axis of the diagonal that an axis of the full array follows.
fn along_diagonal(axis: usize, axis_a: usize, axis_b: usize) -> usize {
    if axis == axis_b { axis_a } else { axis - usize::from(axis > axis_b) }
}

fn triangle(x: Var, side: Comparison, k: i32) -> Result<Var> {
    let [.., rows, columns] = x.shape()[..] else { bail!("it needs at least two axes") };
    let is_kept = compare(iota(DType::I64, [columns], 0), iota(DType::I64, [rows, 1], 0) + k, side);
    // `false` is the zero that promotes no type.
    Ok(select(is_kept, x, false))
}
