//! Ops that read or write a block whose start is known only at run time.

use super::batching::{example, examples, lifted, preceded, spread, spread_to};
use super::positions::{for_each_position, indices_along, long, offset, per_axis};
use super::total::Total;
use crate::lower::Class;
use crate::prelude::*;

/// A batch of updates runs one by one, in place, if each array is this many times as large as its update. A smaller update counts
/// as this many elements, for the overhead of a step.
const SPARSE_RATIO: usize = 16;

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
    transpose!(|ct| if sizes == x.shape() { ct } else { dynamic_add_slice(x.zero_tangent(), ct, start) });
    batch!(|axes| {
        if axes[1].is_none() {
            return (dynamic_slice(x, pad(start, [1], [0], [0]), preceded(x.shape()[0], &sizes)), 0);
        }
        let (shape, n) = (example(x, axes[0]), start.shape()[0]);
        (pick(lifted(x, axes[0]), window_indices(start, &shape, &sizes), n, &sizes), 0)
    });
    check!(start = |rng| rng.integers([2], -1..3), sizes = [[2, 2]]);
    for_each_in_window(x.shape(), &start, &sizes, &mut |part, whole| y[part] = x[whole]);
}

/// `x` with `update` added to the window that [`dynamic_slice()`] would read. It is the adjoint of that op.
#[primitive(residuals = input(2))]
pub fn dynamic_add_slice<T: Scalar, I: IntegerScalar>(x: In<T>, update: In<T>, start: In<I>, y: Out<T>) {
    shape!(updated(&x, &update, &start));
    lower!(Class::AddWindow);
    transpose!((x, update), |ct| (ct, dynamic_slice(ct, start, update.shape())));
    batch!(|axes| {
        let (n, shape, sizes) =
            (examples(&[x, update, start], &axes), example(x, axes[0]), example(update, axes[1]));
        let (x, update) = (spread(x, axes[0], n), spread(update, axes[1], n));
        if axes[2].is_none() {
            return (dynamic_add_slice(x, update, pad(start, [1], [0], [0])), 0);
        }
        let Some(offsets) = offsets(window_indices(start, &shape, &sizes), &shape, n, &sizes) else {
            return (x + update, 0);
        };
        let sums = scatter_add(reshape(x, [n, shape.size()]), offsets, reshape(update, offsets.shape()), 1);
        (reshape(sums, x.shape()), 0)
    });
    check!(start = |rng| rng.integers([2], -1..3));
    y.copy_from_slice(&x);
    for_each_in_window(x.shape(), &start, update.shape(), &mut |part, whole| {
        let mut total = Total::new(x[whole]);
        total.add(update[part]);
        y[whole] = total.value();
    });
}

/// `x` with `update` in place of the window that [`dynamic_slice()`] would read.
#[primitive(residuals = input(2))]
pub fn dynamic_update_slice<T: AnyScalar, I: IntegerScalar>(
    x: In<T>,
    update: In<T>,
    start: In<I>,
    y: Out<T>,
) {
    shape!(updated(&x, &update, &start));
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
        } else if shape.size() / SPARSE_RATIO >= sizes.size().max(SPARSE_RATIO) {
            let places = concatenate((iota(start.dtype(), [n, 1], 0), start), 1);
            let write = |x, (update, place)| (dynamic_update_slice(x, expand_dims(update, 0), place), ());
            return (scan(spread(x, axes[0], n), (spread(update, axes[1], n), places), write).0, 0);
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
    for_each_in_window(x.shape(), &start, update.shape(), &mut |part, whole| y[whole] = update[part]);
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

/// For each axis, the index of each element of each example's window.
fn window_indices(start: Var, shape: &Shape, sizes: &Shape) -> impl Iterator<Item = Var> {
    let firsts = window_starts(start, shape, sizes).into_iter().enumerate();
    firsts.map(|(axis, first)| first + indices_along(sizes, axis))
}

/// A row for each of `n` examples, with an offset into an array of shape `whole` for each position of `part`. It is `None`
/// at rank 0.
fn offsets(indices: impl Iterator<Item = Var>, whole: &Shape, n: usize, part: &Shape) -> Option<Var> {
    let offsets = indices.zip(whole.strides()).map(|(index, stride)| index * long(stride)).reduce(add)?;
    Some(reshape(spread_to(offsets, Some(0), n, part), [n, part.size()]))
}

/// For each of `n` examples and each position of a shape, the element of `x` that has an index on each axis.
fn pick(x: Var, indices: impl Iterator<Item = Var>, n: usize, shape: &Shape) -> Var {
    let own = example(x, Some(0));
    let Some(offsets) = offsets(indices, &own, n, shape) else { return broadcast_in_dim(x, [n], [0]) };
    reshape(gather(reshape(x, [x.shape()[0], own.size()]), offsets, 1), preceded(n, shape))
}

fn updated(x: &Type, update: &Type, start: &Type) -> Result<Type> {
    ensure!(update.rank() == x.rank(), "`update` has rank {}, not {}", update.rank(), x.rank());
    check_window(x, start, update.shape()).map(|()| x.clone())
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

fn for_each_in_window<I: IntegerScalar>(
    shape: &Shape,
    start: &[I],
    sizes: &[usize],
    visit: &mut dyn FnMut(usize, usize),
) {
    let start = Vec::from_iter(
        (0..shape.rank()).map(|axis| start[axis].to_usize().unwrap_or(0).min(shape[axis] - sizes[axis])),
    );
    for_each_position(sizes, &mut |part, at| visit(part, offset(shape, |axis| start[axis] + at[axis])));
}
