//! Loop interchange and tiling: chooses the order in which a loop visits its positions.
//!
//! The innermost axis should be long, and most arrays should be contiguous along it. If some array is contiguous along
//! another axis, as in a transpose, the loop is tiled, so that it uses all of each cache line that it fetches.

use num_integer::Integer;
use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use crate::backend::Loop;

/// The fewest positions that make a good innermost axis.
const SHORTEST: usize = 8;
const TILE: usize = 32;
const VECTOR_BYTES: usize = 32;
/// The totals in a vector.
const WIDE_LANES: usize = VECTOR_BYTES / size_of::<f64>();
/// What it costs to start a run of the innermost axis, or to reduce its lanes to a total, in loads.
const RUN_COST: f64 = 6.0;

/// The accesses of a loop on their common shape.
struct Accesses<'a> {
    body: &'a Loop,
    shape: Shape,
    layouts: Vec<Layout>,
    /// The layouts of the reductions' totals.
    totals: Vec<Layout>,
    /// The axes that lie within a row, from the innermost outwards. Only these may move.
    movable: Vec<usize>,
}

/// Reorders the positions within each row of this length.
pub(super) fn improve(body: &mut Loop, row_length: usize) {
    let Some(shape) = body.shape().filter(|shape| shape.rank() > 1) else { return };
    let on_shape = |layout: &Layout| layout.reshaped(&shape).expect("the shape is common to all");
    let is_within_row = |&axis: &usize| row_length.is_multiple_of(shape[axis..].iter().product());
    let folds = body.sinks.iter().filter(|sink| sink.fold.is_some());
    let accesses = Accesses {
        body,
        layouts: body.accesses().map(|(_, layout)| on_shape(layout)).collect(),
        totals: folds.map(|sink| on_shape(&sink.layout)).collect(),
        movable: (0..shape.rank()).rev().filter(is_within_row).collect(),
        shape: shape.clone(),
    };
    let Some(inner) = accesses.innermost() else { return };
    let tiled = match accesses.second(inner) {
        Some(axis) => vec![(axis, tile(shape[axis])), (inner, tile(shape[inner]))],
        None => vec![(inner, shape[inner])],
    };
    let loads = body.loads.iter_mut().map(|load| &mut load.layout);
    for layout in loads.chain(body.sinks.iter_mut().map(|sink| &mut sink.layout)) {
        *layout = by_tiles(on_shape(layout), &tiled);
    }
}

impl Accesses<'_> {
    fn innermost(&self) -> Option<usize> {
        let last = self.shape.rank() - 1;
        // Along the innermost axis, a reduction must have either a single total or contiguous totals.
        let suits_totals = |axis: usize| self.totals.iter().all(|to| matches!(to.axes[axis].stride, 0 | 1));
        let is_possible = |&axis: &usize| axis == last || self.shape[axis] >= SHORTEST && suits_totals(axis);
        // Another order must gain more than the estimate's error.
        let cost = |axis: usize| self.position_cost(axis) * if axis == last { 0.75 } else { 1.0 };
        let costs = self.movable.iter().copied().filter(is_possible).map(|axis| (axis, cost(axis)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(axis, _)| axis)
    }

    /// The axis to tile with the innermost one, if the loop needs that.
    fn second(&self, inner: usize) -> Option<usize> {
        let mut others = self.movable.iter().copied().filter(|&axis| axis != inner);
        let across = self.scattered(inner).find_map(|layout| {
            others.clone().rfind(|&axis| is_near(layout, axis) && layout.axes[axis].stride != 0)
        });
        // One call of a kernel covers two axes, so two short ones would leave it little to do.
        let extent = self.shape[across.or(others.clone().next())?];
        let is_brief = extent < SHORTEST && extent * self.shape[inner] < 4 * TILE;
        others.find(|&axis| is_brief && self.shape[axis] >= SHORTEST).or(across)
    }

    fn scattered(&self, axis: usize) -> impl Iterator<Item = &Layout> {
        self.layouts.iter().filter(move |layout| !is_near(layout, axis))
    }

    /// The cost of one position, in loads, if this axis is innermost.
    fn position_cost(&self, axis: usize) -> f64 {
        let (extent, lanes) = (self.shape[axis], VECTOR_BYTES / self.body.width());
        let accesses = self.layouts.iter().map(|layout| match layout.axes[axis].stride {
            0 => 1.0,
            stride @ (1 | 2) => (extent / lanes * stride.unsigned_abs() + extent % lanes) as f64,
            _ if is_near(layout, axis) => extent as f64,
            _ => 2.0 * extent as f64,
        });
        let arithmetic = extent.div_ceil(lanes) as f64 * self.body.program.cost() as f64 / 2.0;
        let totals = self.totals.iter().map(|to| match to.axes[axis].stride {
            0 => RUN_COST,
            _ => 3.0 * (extent / WIDE_LANES + extent % WIDE_LANES) as f64,
        });
        (accesses.chain(totals).sum::<f64>() + arithmetic + RUN_COST) / extent as f64
    }
}

fn is_near(layout: &Layout, axis: usize) -> bool {
    layout.axes[axis].stride.unsigned_abs() <= 2
}

/// Whether an axis of this extent can be cut into tiles.
pub(crate) fn has_tiles(extent: usize) -> bool {
    tile(extent) < extent
}

/// The extent of a tile of an axis. A short axis stays in the cache as it is.
fn tile(extent: usize) -> usize {
    let tile = extent.gcd(&TILE);
    if tile == TILE || tile >= SHORTEST && extent > 4 * TILE { tile } else { extent }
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
