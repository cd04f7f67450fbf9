//! Stacking, splitting and rolling.

use self::part::Part;
use super::positions::slice_along;
use crate::prelude::*;
use crate::{Axis, Operands};

/// Joins arrays of one shape along a new axis at this position.
#[primitive]
pub fn stack(parts: &[Var], #[axis(new)] axis: usize) -> Result<Var> {
    transpose!(parts);
    let other = parts.iter().position(|part| part.shape() != parts[0].shape());
    ensure!(other.is_none(), "part {} differs in shape from part 0", other.unwrap_or(0));
    Ok(concatenate(Vec::from_iter(parts.iter().map(|part| expand_dims(part, axis))), axis))
}

/// With two axes exchanged. `swap_axes(x, -1, -2)` transposes each matrix of a batch.
#[primitive(shape_polymorphic)]
pub fn swap_axes(x: Var, #[axis] axis_a: usize, #[axis] axis_b: usize) -> Result<Var> {
    transpose!(x);
    x.shape().extent(axis_a.max(axis_b))?;
    let mut order = Vec::from_iter(0..x.rank());
    order.swap(axis_a, axis_b);
    Ok(transpose(x, order))
}

/// Moves each element `shift` places up an axis. Those that pass one end come in at the other.
#[primitive]
pub fn roll(x: Var, #[param] shift: isize, #[axis] axis: usize) -> Result<Var> {
    transpose!(x);
    let extent = x.shape().extent(axis)?;
    let cut = extent - shift.rem_euclid(extent.max(1) as isize) as usize;
    Ok(concatenate([cut..extent, 0..cut].map(|range| slice_along(x, axis, range, 1)), axis))
}

/// Cuts an axis into `N` equal parts. It is an error if `N` does not divide the extent.
///
/// ```
/// # use primula::prelude::*;
/// let [left, right] = split(Eager::from(Tensor::from([[1, 2, 3, 4]])), 1);
/// assert_eq!((left * right).tensor()?, [[3, 8]].into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn split<const N: usize, X: Clone, Y>(x: X, axis: impl Axis) -> [Y; N]
where
    (X,): Operands<part::Split, Output = Y>,
{
    let parts = split_by(x, (0..N).map(|index| Part::Equal { index, count: N }), axis);
    parts.try_into().ok().expect("there is a part for each index")
}

/// Cuts an axis into parts of these extents. It is an error if they do not add up to its own.
#[must_use]
#[track_caller]
pub fn split_into<X: Clone, Y>(x: X, extents: &[usize], axis: impl Axis) -> Vec<Y>
where
    (X,): Operands<part::Split, Output = Y>,
{
    let total = extents.iter().copied().fold(0, usize::saturating_add);
    let parts = extents.iter().scan(0_usize, |end, &extent| {
        let start = std::mem::replace(end, end.saturating_add(extent));
        Some(Part::Range { range: start..*end, total })
    });
    split_by(x, parts, axis)
}

#[track_caller]
fn split_by<X: Clone, Y>(x: X, parts: impl Iterator<Item = Part>, axis: impl Axis) -> Vec<Y>
where
    (X,): Operands<part::Split, Output = Y>,
{
    // A closure would hide the caller's line.
    let mut results = Vec::new();
    for part in parts {
        results.push(part::split(x.clone(), part, axis));
    }
    results
}

/// An op has a fixed number of results, so each part is a call of its own.
mod part {
    use std::ops::Range;

    use super::slice_along;
    use crate::prelude::*;

    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub enum Part {
        Equal { index: usize, count: usize },
        Range { range: Range<usize>, total: usize },
    }

    #[primitive]
    pub fn split(x: Var, #[param] part: Part, #[axis] axis: usize) -> Result<Var> {
        transpose!(x);
        check!(part = [Part::Equal { index: 1, count: 2 }, Part::Range { range: 1..2, total: 3 }]);
        let extent = x.shape().extent(axis)?;
        let range = match part {
            Part::Equal { index, count } => {
                ensure!(
                    extent.is_multiple_of(count),
                    "axis {axis} has extent {extent}, which {count} does not divide"
                );
                extent / count * index..extent / count * (index + 1)
            }
            Part::Range { range, total } => {
                ensure!(total == extent, "axis {axis} has extent {extent}, but the parts add up to {total}");
                range
            }
        };
        Ok(slice_along(x, axis, range, 1))
    }
}
