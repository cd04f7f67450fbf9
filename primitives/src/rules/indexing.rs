//! Ops that read or write at positions known only at run time. They come in pairs of adjoints.

use std::ops::Range;

use super::positions::{Total, for_each_position, offset, per_axis};
use crate::prelude::*;

/// The slices of `x` at `indices` along an axis, which the axes of `indices` replace. An index out of
/// range, or negative, is an error.
#[primitive(residuals = input(1))]
pub fn take<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(taken(&x, &indices, axis));
    transpose!(|ct| index_add(x.zero_tangent(), indices, ct, axis));
    for_each_slice(x.shape(), &checked(&indices, x.shape(), axis)?, axis, |part, whole| {
        y[part].copy_from_slice(&x[whole])
    });
    Ok(())
}

/// `x` with `updates` added to the slices that [`take()`] would read. Repeated indices accumulate.
#[primitive(residuals = input(1))]
pub fn index_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(updated(&x, &updates, &taken(&x, &indices, axis)?));
    transpose!((x, updates), |ct| (ct, take(ct, indices, axis)));
    let indices = checked(&indices, x.shape(), axis)?;
    accumulate(&x, &mut y, |totals| {
        for_each_slice(x.shape(), &indices, axis, |part, whole| {
            part.zip(whole).for_each(|(from, to)| totals[to].add(updates[from]))
        });
    });
    Ok(())
}

/// At each position of `indices`, the element of `x` with that index along an axis. Their other extents
/// must agree. An index out of range, or negative, is an error.
#[primitive(residuals = input(1))]
pub fn gather<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(gathered(&x, &indices, axis));
    transpose!(|ct| scatter_add(x.zero_tangent(), indices, ct, axis));
    for_each_element(x.shape(), &indices, axis, |part, whole| y[part] = x[whole])
}

/// `x` with `updates` added to the elements that [`gather()`] would read. Repeated indices accumulate.
#[primitive(residuals = input(1))]
pub fn scatter_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(updated(&x, &updates, &gathered(&x, &indices, axis)?));
    transpose!((x, updates), |ct| (ct, gather(ct, indices, axis)));
    accumulate(&x, &mut y, |totals| {
        for_each_element(x.shape(), &indices, axis, |from, to| totals[to].add(updates[from]))
    })
}

/// The window of these sizes that begins at `start`, a vector with an index per axis. The start is
/// clamped so that the window fits.
#[primitive(residuals = input(1))]
pub fn dynamic_slice<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    start: In<I>,
    y: Out<T>,
    #[param] sizes: Shape,
) {
    shape!(check_window(&x, &start, per_axis(&x, "sizes", &sizes)?).map(|()| x.with_shape(&sizes)));
    transpose!(|ct| dynamic_update_slice(x.zero_tangent(), ct, start));
    check!(start = |rng| rng.integers([2], -1..3), sizes = [[2, 2]]);
    for_each_in_window(x.shape(), &start, &sizes, |part, whole| y[part] = x[whole]);
}

/// `x` with `update` in place of the window that [`dynamic_slice()`] would read.
#[primitive(residuals = input(2))]
pub fn dynamic_update_slice<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    update: In<T>,
    start: In<I>,
    y: Out<T>,
) {
    shape!({
        ensure!(update.rank() == x.rank(), "`update` has rank {}, not {}", update.rank(), x.rank());
        check_window(&x, &start, update.shape()).map(|()| x.clone())
    });
    transpose!((x, update), |ct| {
        (dynamic_update_slice(ct, update.zero_tangent(), start), dynamic_slice(ct, start, update.shape()))
    });
    check!(start = |rng| rng.integers([2], -1..3));
    y.copy_from_slice(&x);
    for_each_in_window(x.shape(), &start, update.shape(), |part, whole| y[whole] = update[part]);
}

fn taken(x: &Type, indices: &Type, axis: usize) -> Result<Type> {
    x.shape().extent(axis)?;
    Ok(x.with_shape([&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat()))
}

fn gathered(x: &Type, indices: &Type, axis: usize) -> Result<Type> {
    let result = x.with_shape(x.shape().with_extent(axis, indices.shape().get(axis).copied().unwrap_or(1))?);
    ensure!(
        result.shape() == indices.shape(),
        "`indices` must have the extents of `x` on every axis but {axis}"
    );
    Ok(result)
}

fn updated(x: &Type, updates: &Type, expected: &Type) -> Result<Type> {
    ensure!(updates.shape() == expected.shape(), "`updates` must have the shape {}", expected.shape());
    Ok(x.clone())
}

fn check_window(x: &Type, start: &Type, sizes: &[usize]) -> Result<()> {
    ensure!(
        start.shape() == [x.rank()],
        "`start` must have the shape [{}], with an index per axis",
        x.rank()
    );
    for (axis, (size, extent)) in sizes.iter().zip(x.shape().iter()).enumerate() {
        ensure!(size <= extent, "a window of {size} does not fit axis {axis}, of extent {extent}");
    }
    Ok(())
}

fn checked<I: IntegerScalar>(indices: &[I], shape: &Shape, axis: usize) -> Result<Vec<usize>> {
    let check = |index: &I| match index.to_usize() {
        Some(index) if index < shape[axis] => Ok(index),
        _ => bail!("index {index} is out of range for axis {axis}, of extent {}", shape[axis]),
    };
    indices.iter().map(check).collect()
}

/// Visits each row of a `take`, with the row of the whole array that it comes from.
fn for_each_slice(
    shape: &Shape,
    indices: &[usize],
    axis: usize,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    let width = shape.strides()[axis];
    let row = |index: usize| index * width..(index + 1) * width;
    for block in 0..shape.size().checked_div(shape[axis] * width).unwrap_or(0) {
        for (position, index) in indices.iter().enumerate() {
            visit(row(block * indices.len() + position), row(block * shape[axis] + index));
        }
    }
}

/// Visits the offset of each index, with that of the element which it names.
fn for_each_element<I: IntegerScalar>(
    shape: &Shape,
    indices: &In<I>,
    axis: usize,
    mut visit: impl FnMut(usize, usize),
) -> Result<()> {
    let targets = checked(indices, shape, axis)?;
    for_each_position(indices.shape(), |part, at| {
        visit(part, offset(shape, |i| if i == axis { targets[part] } else { at[i] }))
    });
    Ok(())
}

fn for_each_in_window<I: IntegerScalar>(
    shape: &Shape,
    start: &[I],
    sizes: &[usize],
    mut visit: impl FnMut(usize, usize),
) {
    let start = Vec::from_iter(
        (0..shape.rank()).map(|axis| start[axis].to_usize().unwrap_or(0).min(shape[axis] - sizes[axis])),
    );
    for_each_position(sizes, |part, at| visit(part, offset(shape, |axis| start[axis] + at[axis])));
}

/// Sets `y` to `x` plus whatever `add` adds. Many updates may meet, so they are summed as in a reduction.
fn accumulate<T: Scalar, R>(x: &[T], y: &mut [T], add: impl FnOnce(&mut [Total<T>]) -> R) -> R {
    let mut totals = Vec::from_iter(x.iter().copied().map(Total::new));
    let outcome = add(&mut totals);
    y.iter_mut().zip(totals).for_each(|(y, total)| *y = total.value());
    outcome
}
