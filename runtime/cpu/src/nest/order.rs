//! Loop interchange and tiling: chooses the order in which an independent loop visits its positions.
//!
//! The innermost axis should be the one along which most arrays are contiguous. If some array is contiguous along
//! another axis, as in a transpose, the loop is tiled, so that it uses all of each cache line that it fetches.

use num_integer::Integer;
use primula_ir::{Axis, Layout};

use crate::backend::Loop;

/// The fewest positions that make a good innermost axis.
const SHORTEST: usize = 8;
const TILE: usize = 32;

pub(super) fn improve(body: &mut Loop) {
    let Some(shape) = body.shape().filter(|shape| shape.rank() > 1) else { return };
    let on_shape = |layout: &Layout| layout.reshaped(&shape).expect("the shape is common to all");
    let layouts = Vec::from_iter(body.accesses().map(|(_, layout)| on_shape(layout)));
    let is_near = |layout: &Layout, axis: usize| layout.axes[axis].stride.unsigned_abs() <= 2;
    let scattered = |axis: usize| layouts.iter().filter(|layout| !is_near(layout, axis)).count();
    // Along the innermost axis, a reduction must have either a single total or contiguous totals.
    let folds = body.sinks.iter().filter(|sink| sink.fold.is_some());
    let totals = Vec::from_iter(folds.map(|sink| on_shape(&sink.layout)));
    let is_possible = |&axis: &usize| {
        axis + 1 == shape.rank()
            || shape[axis] >= SHORTEST && totals.iter().all(|to| matches!(to.axes[axis].stride, 0 | 1))
    };
    let Some(inner) = (0..shape.rank()).rev().filter(is_possible).min_by_key(|&axis| scattered(axis)) else {
        return;
    };

    let lies_along = |layout: &Layout| {
        (0..shape.rank()).find(|&axis| is_near(layout, axis) && layout.axes[axis].stride != 0)
    };
    let across = layouts.iter().filter(|layout| !is_near(layout, inner)).find_map(lies_along);
    let tile =
        |axis: usize| if shape[axis].gcd(&TILE) >= SHORTEST { shape[axis].gcd(&TILE) } else { shape[axis] };
    let tiled = match across {
        Some(axis) => vec![(axis, tile(axis)), (inner, tile(inner))],
        None => vec![(inner, shape[inner])],
    };

    let loads = body.loads.iter_mut().map(|load| &mut load.layout);
    for layout in loads.chain(body.sinks.iter_mut().map(|sink| &mut sink.layout)) {
        *layout = by_tiles(on_shape(layout), &tiled);
    }
}

/// Splits a tile of the given extent off each axis in `tiled`, and moves the tiles innermost, in that order.
fn by_tiles(mut layout: Layout, tiled: &[(usize, usize)]) -> Layout {
    for &(axis, extent) in tiled {
        let Axis { extent: whole, stride } = layout.axes[axis];
        layout.axes[axis] = Axis { extent: whole / extent, stride: stride.wrapping_mul(extent as isize) };
        layout.axes.push(Axis { extent, stride });
    }
    layout.merged()
}
