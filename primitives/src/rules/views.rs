//! Ops that only pick elements. On the tape they change strides, and copy nothing.

use super::batching::{preceded, shifted};
use super::positions::{for_each_position, inverse, offset, per_axis};
use crate::lower::{Class, IndexMap};
use crate::prelude::*;

/// Each element is its own index along `axis`.
#[primitive(shape_polymorphic)]
pub fn iota<T: Scalar>(y: Out<T>, #[param] dtype: DType, #[param] shape: Shape, #[param] axis: usize) {
    shape!(shape.extent(axis).map(|_| Type::new(dtype, &shape)));
    lower!(Class::Iota(axis));
    for_each_position(&shape, &mut |index, at| y[index] = (at[axis] as i64).cast());
}

/// The same elements in row-major order, under another shape.
#[primitive(shape_polymorphic)]
pub fn reshape<T: AnyScalar>(x: In<T>, y: Out<T>, #[param] shape: Shape) {
    shape!({
        ensure!(
            shape.size() == x.shape().size(),
            "{} and {shape} differ in their number of elements",
            x.shape()
        );
        x.with_shape(shape)
    });
    lower!(Class::Reshape);
    transpose!(|ct| reshape(ct, x.shape()));
    batch!(|_| (reshape(x, preceded(x.shape()[0], &shape)), 0));
    y.copy_from_slice(&x);
}

/// With a new axis of extent 1 at this position, along which it then broadcasts.
#[primitive(shape_polymorphic)]
pub fn expand_dims(x: Var, #[axis(new)] axis: usize) -> Result<Var> {
    transpose!(|ct| reshape(ct, x.shape()));
    let mut extents = x.shape().to_vec();
    ensure!(axis <= extents.len(), "a new axis can be at most number {}", extents.len());
    extents.insert(axis, 1);
    Ok(reshape(x, extents))
}

/// Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`.
#[primitive(shape_polymorphic)]
pub fn transpose<T: AnyScalar>(x: In<T>, y: Out<T>, #[axis] perm: Vec<usize>) {
    shape!({
        x.shape().other_axes(per_axis(&x, "perm", &perm)?)?;
        x.with_shape(Shape::from_iter(perm.iter().map(|&axis| x.shape()[axis])))
    });
    lower!(Class::View(IndexMap::following(inverse(&perm).into_iter().map(Some))));
    transpose!(|ct| transpose(ct, inverse(&perm)));
    batch!(|_| (transpose(x, preceded(0, &shifted(&perm))), 0));
    let from = inverse(&perm);
    for_each_position(y.shape(), &mut |index, at| y[index] = x[offset(x.shape(), |axis| at[from[axis]])]);
}

/// Stretches `x` to `shape`. Its axis `i` becomes axis `dims[i]`, whose extent it has unless its own is 1.
#[primitive(shape_polymorphic)]
pub fn broadcast_in_dim<T: AnyScalar>(x: In<T>, y: Out<T>, #[param] shape: Shape, #[param] dims: Vec<usize>) {
    shape!({
        shape.other_axes(per_axis(&x, "dims", &dims)?)?;
        for (axis, (&extent, &dim)) in x.shape().iter().zip(&dims).enumerate() {
            ensure!(
                extent == 1 || extent == shape[dim],
                "axis {axis} has extent {extent}, not 1 or {}",
                shape[dim]
            );
        }
        x.with_shape(shape)
    });
    lower!(Class::View(IndexMap::following(
        dims.iter().zip(x.shape().iter()).map(|(&dim, &n)| (n > 1).then_some(dim))
    )));
    transpose!(|ct| {
        let source = |dim| (0..x.rank()).find(|&axis| dims[axis] == dim && x.shape()[axis] == shape[dim]);
        let total = reduce_sum(ct, Vec::from_iter((0..shape.rank()).filter(|&dim| source(dim).is_none())));
        broadcast_in_dim(total, x.shape(), Vec::from_iter((0..shape.rank()).filter_map(source)))
    });
    batch!(|_| (broadcast_in_dim(x, preceded(x.shape()[0], &shape), preceded(0, &shifted(&dims))), 0));
    check!(x = |rng| rng.uniform([3, 1], -1.0..1.0), shape = [[2, 4, 3]], dims = [[2, 0], [2, 1]]);
    let from = x.shape();
    for_each_position(&shape, &mut |index, at| {
        y[index] = x[offset(from, |axis| at[dims[axis]].min(from[axis] - 1))]
    });
}

/// On each axis, every `step`th element from `start` up to but not including `stop`.
#[primitive]
pub fn slice<T: AnyScalar>(
    x: In<T>,
    y: Out<T>,
    #[param] start: Vec<usize>,
    #[param] stop: Vec<usize>,
    #[param] step: Vec<usize>,
) {
    shape!({
        let (start, stop) = (per_axis(&x, "start", &start)?, per_axis(&x, "stop", &stop)?);
        let extents = per_axis(&x, "step", &step)?.iter().enumerate().map(|(axis, &step)| {
            let (start, stop, extent) = (start[axis], stop[axis], x.shape()[axis]);
            ensure!(step > 0, "the step on axis {axis} is 0");
            ensure!(
                start <= stop && stop <= extent,
                "{start}..{stop} is not within axis {axis}, of extent {extent}"
            );
            Ok((stop - start).div_ceil(step))
        });
        x.with_shape(extents.collect::<Result<Shape>>()?)
    });
    lower!(Class::View(IndexMap::strided(
        start.iter().zip(&step).map(|(&start, &step)| (start, step as isize))
    )));
    transpose!(|ct| {
        let (taken, whole) = (ct.shape(), x.shape());
        let span = |axis: usize| taken[axis].checked_sub(1).map_or(0, |gaps| gaps * step[axis] + 1);
        let low = Vec::from_iter(start.iter().map(|&start| start as isize));
        let high =
            Vec::from_iter((0..x.rank()).map(|axis| (whole[axis] - start[axis] - span(axis)) as isize));
        pad(ct, low, high, Vec::from_iter(step.iter().map(|step| step - 1)))
    });
    batch!(|_| (slice(x, preceded(0, &start), preceded(x.shape()[0], &stop), preceded(1, &step)), 0));
    check!(start = [[1, 0]], stop = [[2, 3]], step = [[1, 1], [3, 2]]);
    for_each_position(y.shape(), &mut |index, at| {
        y[index] = x[offset(x.shape(), |axis| start[axis] + at[axis] * step[axis])]
    });
}

/// Reverses the order of the elements along these axes.
#[primitive]
pub fn reverse<T: AnyScalar>(x: In<T>, y: Out<T>, #[axis] axes: Vec<usize>) {
    shape!(x.shape().other_axes(&axes).map(|_| x.clone()));
    lower!(Class::View(IndexMap::strided(x.shape().iter().enumerate().map(|(axis, extent)| {
        if axes.contains(&axis) { (extent.saturating_sub(1), -1) } else { (0, 1) }
    }))));
    transpose!(|ct| reverse(ct, axes));
    batch!(|_| (reverse(x, shifted(&axes)), 0));
    let shape = x.shape();
    for_each_position(shape, &mut |index, at| {
        y[index] =
            x[offset(shape, |axis| if axes.contains(&axis) { shape[axis] - 1 - at[axis] } else { at[axis] })];
    });
}
