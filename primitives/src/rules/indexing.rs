//! Ops that read or write at positions known only at run time. They come in pairs of adjoints.

use std::num::NonZero;
use std::ops::Range;

use super::batching::{example, examples, lifted, spread, spread_to};
use super::positions::{check_broadcasts, for_each_position, offset, stretched, summed_to};
use super::total::Total;
use crate::ErrorKind;
use crate::lower::{Class, IndexMap, Indexing};
use crate::prelude::*;

/// The slices of `x` at `indices` along an axis, which the axes of `indices` replace. An index out of
/// range, or negative, is an error.
#[primitive(residuals = input(1), shape_polymorphic)]
pub fn take<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    y: Out<T>,
    #[axis] axis: usize,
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
    for_each_slice(x.shape(), &checked(&indices, x.shape(), axis)?, axis, &mut |part, whole| {
        y[part].copy_from_slice(&x[whole])
    });
    Ok(())
}

/// `x` with `updates`, which broadcast, added to the slices that [`take()`] would read. Repeated indices
/// accumulate.
#[primitive(residuals = input(1), shape_polymorphic)]
pub fn index_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[axis] axis: usize,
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
    accumulate(&x, &mut y, &|add| {
        for_each_slice(x.shape(), &indices, axis, &mut |part, whole| {
            part.zip(whole).for_each(|(from, to)| add(to, updates[from]))
        });
    });
    Ok(())
}

/// At each position of `indices`, the element of `x` with that index along an axis. Their other axes
/// broadcast. An index out of range, or negative, is an error.
#[primitive(residuals = input(1), shape_polymorphic)]
pub fn gather<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    y: Out<T>,
    #[axis] axis: usize,
) -> Result<()> {
    shape!(x.with_shape(gathered(&x, &indices, axis)?));
    lower!(Class::Gather(by_element(x.shape(), indices.shape(), gathered(&x, &indices, axis)?, axis)));
    // The axes along which `x` was broadcast join the indexed one, so that `x` is never repeated.
    transpose!(|ct| {
        let (own, shape) = (x.shape(), ct.shape());
        let (shared, kept): (Vec<_>, Vec<_>) =
            (0..x.rank()).partition(|&at| at == axis || own[at] != shape[at]);
        let (before, after) = kept.split_at(kept.partition_point(|&at| at < axis));
        let order = [before, &shared, after].concat();
        let merged = own.with_extent(axis, shared.iter().map(|&at| shape[at]).product())?;
        let indices = transpose(broadcast_in_dim(indices, shape, Vec::from_iter(0..x.rank())), &order[..]);
        scatter_add(x.zero_tangent(), reshape(indices, &merged), reshape(transpose(ct, order), merged), axis)
    });
    batch!(|axes| (gather(lifted(x, axes[0]), lifted(indices, axes[1]), axis + 1), 0));
    let shape = y.shape();
    checked(&indices, x.shape(), axis)?;
    let targets = checked(&stretched(indices, shape), x.shape(), axis)?;
    for_each_element(x.shape(), &targets, shape, axis, &mut |part, whole| y[part] = x[whole]);
    Ok(())
}

/// `x` with each of `updates`, which broadcast to `indices`, added at its own position but with that
/// index along an axis. Repeated indices accumulate.
#[primitive(residuals = input(1))]
pub fn scatter_add<T: Scalar, I: IntegerScalar>(
    x: In<T>,
    indices: In<I>,
    updates: In<T>,
    y: Out<T>,
    #[axis] axis: usize,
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
    let (updates, targets) = (stretched(updates, indices.shape()), checked(&indices, x.shape(), axis)?);
    accumulate(&x, &mut y, &|add| {
        for_each_element(x.shape(), &targets, indices.shape(), axis, &mut |from, to| add(to, updates[from]))
    });
    Ok(())
}

/// Each example's indices in a row, along one axis of an array of this rank.
fn along(indices: Var, rank: usize, axis: usize) -> Var {
    let mut shape = vec![1; rank];
    (shape[0], shape[axis]) = (indices.shape()[0], example(indices, Some(0)).size());
    reshape(indices, shape)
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
    check_broadcasts("updates", updates.shape(), shape).map(|()| x.clone())
}

fn checked<I: IntegerScalar>(indices: &[I], shape: &Shape, axis: usize) -> Result<Vec<usize>> {
    let check = |index: &I| match index.to_usize() {
        Some(index) if index < shape[axis] => Ok(index),
        _ => {
            bail!(ErrorKind::IndexOutOfRange => "index {index} is out of range for axis {axis}, of extent {}", shape[axis])
        }
    };
    indices.iter().map(check).collect()
}

/// Visits each row of a `take`, with the row of the whole array that it comes from.
fn for_each_slice(
    shape: &Shape,
    indices: &[usize],
    axis: usize,
    visit: &mut dyn FnMut(Range<usize>, Range<usize>),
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
fn for_each_element(
    shape: &Shape,
    targets: &[usize],
    domain: &Shape,
    axis: usize,
    visit: &mut dyn FnMut(usize, usize),
) {
    for_each_position(domain, &mut |part, at| {
        visit(part, offset(shape, |i| if i == axis { targets[part] } else { at[i].min(shape[i] - 1) }))
    });
}

/// Takes an offset, and a term to add there.
type Adder<'a, T> = &'a mut dyn FnMut(usize, T);

/// Sets `y` to `x` plus whatever `visit` adds at each offset. Many updates may meet, so each element that
/// gets one is summed as in a reduction.
fn accumulate<T: Scalar>(x: &[T], y: &mut [T], visit: &dyn Fn(Adder<T>)) {
    let (mut totals, mut places) = (Vec::new(), vec![None; x.len()]);
    visit(&mut |offset, term| {
        let place = *places[offset].get_or_insert_with(|| {
            totals.push((offset, Total::new(x[offset])));
            NonZero::<usize>::MIN.saturating_add(totals.len() - 1)
        });
        totals[place.get() - 1].1.add(term);
    });
    y.copy_from_slice(x);
    totals.into_iter().for_each(|(offset, total)| y[offset] = total.value());
}
