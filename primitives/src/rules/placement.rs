//! Ops that place their operands in a larger array.

use super::batching::{examples, preceded, spread};
use super::positions::{for_each_position, offset, per_axis};
use crate::lower::{Class, IndexMap, Placement};
use crate::prelude::*;

/// On each axis, puts `interior` zeros between neighbours, then `low` before and `high` after. A
/// negative amount crops.
#[primitive]
pub fn pad<T: AnyScalar>(
    x: In<T>,
    y: Out<T>,
    #[param] low: Vec<isize>,
    #[param] high: Vec<isize>,
    #[param] interior: Vec<usize>,
) {
    shape!(x.with_shape(Shape::from_iter(
        Padding::of(&x, &low, &high, &interior)?.iter().map(|axis| axis.padded)
    )));
    lower!({
        let axes = Padding::of(&x, &low, &high, &interior)?;
        let from = IndexMap::strided(axes.iter().map(|axis| (axis.first, 1)));
        let to = IndexMap::strided(axes.iter().map(|axis| (axis.start, axis.step as isize)));
        Class::Place(vec![Placement { domain: axes.iter().map(|axis| axis.kept).collect(), from, to }])
    });
    transpose!(|ct| {
        let axes = Padding::of(&x.ty(), &low, &high, &interior)?;
        let each = |field: fn(&Padding) -> usize| Vec::from_iter(axes.iter().map(field));
        let cropped = |field| Vec::from_iter(each(field).into_iter().map(usize::cast_signed));
        let kept = slice(ct, each(|axis| axis.start), each(Padding::stop), each(|axis| axis.step));
        pad(
            kept,
            cropped(|axis| axis.first),
            cropped(|axis| axis.extent - axis.first - axis.kept),
            each(|_| 0),
        )
    });
    batch!(|_| (pad(x, preceded(0, &low), preceded(0, &high), preceded(0, &interior)), 0));
    check!(low = [[-1, 2]], high = [[1, -2]], interior = [[0, 0], [1, 2]]);
    let shape = y.shape();
    for_each_position(x.shape(), &mut |index, at| {
        let to = |axis: usize| low[axis] as i128 + at[axis] as i128 * (interior[axis] as i128 + 1);
        if (0..at.len()).all(|axis| (0..shape[axis] as i128).contains(&to(axis))) {
            y[offset(shape, |axis| to(axis) as usize)] = x[index];
        }
    });
}

/// What `pad` does to one axis: `kept` elements from `first` go to `start`, `start + step` and so on.
struct Padding {
    extent: usize,
    padded: usize,
    first: usize,
    kept: usize,
    start: usize,
    step: usize,
}

impl Padding {
    fn of(x: &Type, low: &[isize], high: &[isize], interior: &[usize]) -> Result<Vec<Self>> {
        let (low, high) = (per_axis(x, "low", low)?, per_axis(x, "high", high)?);
        let axes = per_axis(x, "interior", interior)?.iter().enumerate().map(|(axis, &interior)| {
            let (extent, low, step) = (x.shape()[axis], low[axis] as i128, interior as i128 + 1);
            let padded = low + ((extent as i128 - 1) * step + 1).max(0) + high[axis] as i128;
            ensure!(padded >= 0, "axis {axis} would have the extent {padded}");
            ensure!(padded <= isize::MAX as i128, "the extent of axis {axis} overflows");
            let before = |bound: i128| (bound - low + step - 1).div_euclid(step).clamp(0, extent as i128);
            let (first, kept) = (before(0), before(padded) - before(0));
            let (start, step) =
                (if kept > 0 { low + first * step } else { 0 }, if kept > 1 { step } else { 1 });
            let [padded, first, kept, start, step] = [padded, first, kept, start, step].map(|n| n as usize);
            Ok(Self { extent, padded, first, kept, start, step })
        });
        axes.collect()
    }

    fn stop(&self) -> usize {
        self.start + self.kept.checked_sub(1).map_or(0, |gaps| gaps * self.step + 1)
    }
}

/// Joins arrays along an axis. Their other extents must agree.
#[primitive]
pub fn concatenate<T: AnyScalar>(parts: &[In<T>], y: Out<T>, #[axis] axis: usize) {
    shape!({
        let [first, ..] = parts else { bail!("there is nothing to join") };
        let mut total = 0_usize;
        for (index, part) in parts.iter().enumerate() {
            let extent = part.shape().extent(axis)?;
            ensure!(
                *part.shape() == first.shape().with_extent(axis, extent)?,
                "part {index} differs from part 0 on another axis"
            );
            total = total.saturating_add(extent);
        }
        first.with_shape(first.shape().with_extent(axis, total)?)
    });
    lower!({
        let placements =
            places(parts.iter().map(|part| part.shape().clone()), axis).map(|(start, _, domain)| {
                let to = IndexMap::strided(start.into_iter().map(|start| (start, 1)));
                Placement { from: IndexMap::identity(domain.rank()), to, domain }
            });
        Class::Place(placements.collect())
    });
    transpose!(|ct| {
        let places = places(parts.iter().map(|part| part.shape()), axis);
        Vec::from_iter(places.map(|(start, stop, _)| slice(ct, start, stop, vec![1; ct.rank()])))
    });
    batch!(|axes| {
        let n = examples(parts, axes);
        (
            concatenate(
                Vec::from_iter(parts.iter().zip(axes).map(|(&part, &own)| spread(part, own, n))),
                axis + 1,
            ),
            0,
        )
    });
    let shape = y.shape();
    for (part, (start, ..)) in parts.iter().zip(places(parts.iter().map(|part| part.shape().clone()), axis)) {
        for_each_position(part.shape(), &mut |index, at| {
            y[offset(shape, |axis| start[axis] + at[axis])] = part[index]
        });
    }
}

/// Where each part of a concatenation starts and stops, with its shape.
fn places(
    shapes: impl Iterator<Item = Shape>,
    axis: usize,
) -> impl Iterator<Item = (Vec<usize>, Vec<usize>, Shape)> {
    shapes.scan(0, move |end, shape| {
        let (mut start, mut stop) = (vec![0; shape.rank()], shape.to_vec());
        (start[axis], stop[axis]) = (*end, *end + shape[axis]);
        *end = stop[axis];
        Some((start, stop, shape))
    })
}
