//! Ops that read or write at positions known only at run time. They come in pairs of adjoints.

use std::num::NonZero;
use std::ops::Range;

use super::batching::{example, examples, lifted, preceded, spread, spread_to};
use super::positions::{Total, for_each_position, offset, per_axis, stretched, summed_to};
use crate::__private::{Class, IndexMap, Indexing};
use crate::Constant;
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
    shape!(x.with_shape(taken(x.shape(), indices.shape(), axis)?));
    lower!(Class::Gather(by_slice(x.shape(), indices.shape(), axis)?));
    transpose!(|ct| index_add(x.zero_tangent(), indices, ct, axis));
    batch!(|axes| match axes {
        [None, _] => (take(x, indices, axis), axis),
        [_, None] => (take(x, indices, axis + 1), 0),
        _ => {
            let shape = taken(&x.shape(), &example(indices, Some(0)), axis + 1)?;
            (reshape(gather(x, along(indices, x.rank(), axis + 1), axis + 1), shape), 0)
        }
    });
    for_each_slice(x.shape(), &checked(&indices, x.shape(), axis)?, axis, |part, whole| {
        y[part].copy_from_slice(&x[whole])
    });
    Ok(())
}

/// `x` with `updates`, which broadcast, added to the slices that [`take()`] would read. Repeated indices
/// accumulate.
#[primitive(residuals = input(1))]
pub fn index_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(updated(&x, &updates, &taken(x.shape(), indices.shape(), axis)?));
    lower!(Class::Scatter(by_slice(x.shape(), indices.shape(), axis)?));
    transpose!((x, updates), |ct| (ct, summed_to(take(ct, indices, axis), &updates.shape())));
    batch!(|axes| {
        let n = examples(&[x, indices, updates], &axes);
        let shape = taken(&example(x, axes[0]), &example(indices, axes[1]), axis)?;
        let (x, updates) = (spread(x, axes[0], n), spread_to(updates, axes[2], n, &shape));
        if axes[1].is_none() {
            return (index_add(x, indices, updates, axis + 1), 0);
        }
        let indices = along(indices, x.rank(), axis + 1);
        let flat = x.shape().with_extent(axis + 1, indices.shape()[axis + 1])?;
        let indices = broadcast_in_dim(indices, &flat, Vec::from_iter(0..x.rank()));
        (scatter_add(x, indices, reshape(updates, flat), axis + 1), 0)
    });
    let updates = stretched(updates, &taken(x.shape(), indices.shape(), axis)?);
    let indices = checked(&indices, x.shape(), axis)?;
    accumulate(&x, &mut y, |add| {
        for_each_slice(x.shape(), &indices, axis, |part, whole| {
            part.zip(whole).for_each(|(from, to)| add(to, updates[from]))
        });
    });
    Ok(())
}

/// At each position of `indices`, the element of `x` with that index along an axis. Their other axes
/// broadcast. An index out of range, or negative, is an error.
#[primitive(residuals = input(1))]
pub fn gather<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!(x.with_shape(gathered(&x, &indices, axis)?));
    lower!(Class::Gather(by_element(x.shape(), indices.shape(), gathered(&x, &indices, axis)?, axis)));
    transpose!(|ct| {
        let all = Vec::from_iter(0..x.rank());
        let zeros =
            broadcast_in_dim(x.zero_tangent(), ct.shape().with_extent(axis, x.shape()[axis])?, &all[..]);
        summed_to(scatter_add(zeros, broadcast_in_dim(indices, ct.shape(), all), ct, axis), &x.shape())
    });
    batch!(|axes| (gather(lifted(x, axes[0]), lifted(indices, axes[1]), axis + 1), 0));
    let shape = y.shape();
    checked(&indices, x.shape(), axis)?;
    for_each_element(x.shape(), &stretched(indices, shape), shape, axis, |part, whole| y[part] = x[whole])
}

/// `x` with each of `updates`, which broadcast to `indices`, added at its own position but with that
/// index along an axis. Repeated indices accumulate.
#[primitive(residuals = input(1))]
pub fn scatter_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[param] axis: usize,
) -> Result<()> {
    shape!({
        let room = x.shape().with_extent(axis, extent_of(&indices, &x, axis)?)?;
        ensure!(
            indices.shape().iter().zip(room.iter()).all(|(a, b)| a <= b),
            "`indices` is larger than `x` on an axis other than {axis}"
        );
        updated(&x, &updates, indices.shape())
    });
    lower!(Class::Scatter(by_element(x.shape(), indices.shape(), indices.shape().clone(), axis)));
    transpose!((x, updates), |ct| {
        let reached = slice(
            ct,
            vec![0; x.rank()],
            indices.shape().with_extent(axis, x.shape()[axis])?,
            vec![1; x.rank()],
        );
        (ct, summed_to(gather(reached, indices, axis), &updates.shape()))
    });
    batch!(|axes| {
        let n = examples(&[x, indices, updates], &axes);
        let updates = spread_to(updates, axes[2], n, &example(indices, axes[1]));
        (scatter_add(spread(x, axes[0], n), spread(indices, axes[1], n), updates, axis + 1), 0)
    });
    let updates = stretched(updates, indices.shape());
    accumulate(&x, &mut y, |add| {
        for_each_element(x.shape(), &indices, indices.shape(), axis, |from, to| add(to, updates[from]))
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
    lower!(Class::Window);
    transpose!(|ct| dynamic_update_slice(x.zero_tangent(), ct, start));
    batch!(|axes| {
        if axes[1].is_none() {
            return (dynamic_slice(x, pad(start, [1], [0], [0]), preceded(x.shape()[0], &sizes)), 0);
        }
        let (shape, n) = (example(x, axes[0]), start.shape()[0]);
        let firsts = window_starts(start, &shape, &sizes).into_iter().enumerate();
        (
            pick(
                lifted(x, axes[0]),
                firsts.map(|(axis, first)| first + indices_along(&sizes, axis)),
                n,
                &sizes,
            ),
            0,
        )
    });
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
    lower!(Class::Overwrite);
    transpose!((x, update), |ct| {
        (dynamic_update_slice(ct, update.zero_tangent(), start), dynamic_slice(ct, start, update.shape()))
    });
    batch!(|axes| {
        let (n, shape, sizes) =
            (examples(&[x, update, start], &axes), example(x, axes[0]), example(update, axes[1]));
        if axes[2].is_none() {
            let start = pad(start, [1], [0], [0]);
            return (dynamic_update_slice(spread(x, axes[0], n), spread(update, axes[1], n), start), 0);
        } else if sizes.size() == 0 {
            return (spread(x, axes[0], n), 0);
        }
        // Each element takes the nearest one of the update, if that is at its own place.
        let firsts = window_starts(start, &shape, &sizes).into_iter().enumerate();
        let places = Vec::from_iter(firsts.map(|(axis, first)| indices_along(&shape, axis) - first));
        let nearest =
            Vec::from_iter(places.iter().zip(&*sizes).map(|(place, &size)| clamp(place, 0, long(size - 1))));
        let is_inside = places.iter().zip(&nearest).map(|(a, b)| compare(a, b, Comparison::Eq)).reduce(and);
        let picked = pick(lifted(update, axes[1]), nearest.into_iter(), n, &shape);
        (is_inside.map_or(picked, |is_inside| select(is_inside, picked, x)), 0)
    });
    check!(start = |rng| rng.integers([2], -1..3));
    y.copy_from_slice(&x);
    for_each_in_window(x.shape(), &start, update.shape(), |part, whole| y[whole] = update[part]);
}

/// Each example's indices in a row, along one axis of an array of this rank.
fn along(indices: Var, rank: usize, axis: usize) -> Var {
    let mut shape = vec![1; rank];
    (shape[0], shape[axis]) = (indices.shape()[0], example(indices, Some(0)).size());
    reshape(indices, shape)
}

fn long(number: usize) -> Tensor {
    Tensor::scalar(number as i64)
}

/// The indices along one axis of a shape, which broadcast against it.
fn indices_along(shape: &Shape, axis: usize) -> Constant {
    iota(DType::I64, preceded(shape[axis], &vec![1; shape.rank() - 1 - axis]), 0)
}

/// For each axis, where each example's window starts. They broadcast against the batch.
fn window_starts(start: Var, shape: &Shape, sizes: &Shape) -> Vec<Var> {
    let n = start.shape()[0];
    let firsts = (0..shape.rank()).map(|axis| {
        let (own, last) = (slice(start, [0, axis], [n, axis + 1], [1, 1]), shape[axis] - sizes[axis]);
        // Clamped before it is widened, a start never needs 64 bits, which WGSL lacks.
        let own = match i32::try_from(last) {
            Ok(last) => clamp(own, 0, last),
            Err(_) => clamp(convert(own, DType::I64), 0, long(last)),
        };
        reshape(convert(own, DType::I64), preceded(n, &vec![1; shape.rank()]))
    });
    firsts.collect()
}

/// For each of `n` examples and each position of a shape, the element of `x` that has an index on each axis.
fn pick(x: Var, indices: impl Iterator<Item = Var>, n: usize, shape: &Shape) -> Var {
    let own = example(x, Some(0));
    let Some(offsets) = indices.zip(own.strides()).map(|(index, stride)| index * long(stride)).reduce(add)
    else {
        return broadcast_in_dim(x, [n], [0]);
    };
    let offsets = reshape(spread_to(offsets, Some(0), n, shape), [n, shape.size()]);
    reshape(gather(reshape(x, [x.shape()[0], own.size()]), offsets, 1), preceded(n, shape))
}

fn taken(x: &Shape, indices: &Shape, axis: usize) -> Result<Shape> {
    x.extent(axis)?;
    Ok([&x[..axis], indices, &x[axis + 1..]].concat().into())
}

fn gathered(x: &Type, indices: &Type, axis: usize) -> Result<Shape> {
    x.shape().with_extent(axis, extent_of(indices, x, axis)?)?.broadcast(indices.shape())
}

fn by_slice(x: &Shape, indices: &Shape, axis: usize) -> Result<Indexing> {
    let after = axis + indices.rank();
    let array = (0..axis).map(Some).chain([None]).chain((after..).map(Some)).take(x.rank());
    let (array, listed) = (IndexMap::following(array), IndexMap::following((axis..after).map(Some)));
    Ok(Indexing { domain: taken(x, indices, axis)?, array, indices: listed, axis })
}

fn by_element(x: &Shape, indices: &Shape, domain: Shape, axis: usize) -> Indexing {
    let array = IndexMap::following((0..x.rank()).map(|own| (own != axis && x[own] > 1).then_some(own)));
    Indexing { array, indices: IndexMap::broadcasting(indices, &domain), domain, axis }
}

fn extent_of(indices: &Type, x: &Type, axis: usize) -> Result<usize> {
    ensure!(indices.rank() == x.rank(), "`indices` has rank {}, not {}", indices.rank(), x.rank());
    indices.shape().extent(axis)
}

fn updated(x: &Type, updates: &Type, shape: &Shape) -> Result<Type> {
    ensure!(
        updates.shape().broadcast(shape).is_ok_and(|both| both == *shape),
        "`updates` does not broadcast to {shape}"
    );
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

/// Visits the offset of each index, with that of the element which it names. Extents of 1 stretch.
fn for_each_element<I: IntegerScalar>(
    shape: &Shape,
    indices: &[I],
    domain: &Shape,
    axis: usize,
    mut visit: impl FnMut(usize, usize),
) -> Result<()> {
    let targets = checked(indices, shape, axis)?;
    for_each_position(domain, |part, at| {
        visit(part, offset(shape, |i| if i == axis { targets[part] } else { at[i].min(shape[i] - 1) }))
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

/// Sets `y` to `x` plus whatever `visit` adds at each offset. Many updates may meet, so each element that
/// gets one is summed as in a reduction.
fn accumulate<T: Scalar, R>(x: &[T], y: &mut [T], visit: impl FnOnce(&mut dyn FnMut(usize, T)) -> R) -> R {
    let (mut totals, mut places) = (Vec::new(), vec![None; x.len()]);
    let outcome = visit(&mut |offset, term| {
        let place = *places[offset].get_or_insert_with(|| {
            totals.push((offset, Total::new(x[offset])));
            NonZero::<usize>::MIN.saturating_add(totals.len() - 1)
        });
        totals[place.get() - 1].1.add(term);
    });
    y.copy_from_slice(x);
    totals.into_iter().for_each(|(offset, total)| y[offset] = total.value());
    outcome
}
