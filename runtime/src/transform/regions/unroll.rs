//! Groups the steps of a light transposed `while_loop` into blocks, for the tape.
//!
//! The tape drives each sweep from outside, which costs more than a step that only indexes and branches. Each sweep of a block is a
//! scan of fixed length, which runs as one piece of code.

use primula_ir::ssa::Purpose;

use super::bounded::scans;
use super::footprint::{sparse_work, total};
use crate::graph::{Body, Control, Graph, Region};
use crate::prelude::*;

/// The lengths that a block may have. Once the loop ends, each remaining step of its block costs a branch and zeroed residuals.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=32;
/// The most bytes that a light step reads and writes.
const MOST_WORK: usize = 8 << 10;

impl Graph {
    /// The same function, with blocks of steps in its light loops. Its composites must have been inlined.
    pub(crate) fn in_blocks(&self) -> Result<Self> {
        if !self.recomputes() {
            return Ok(self.clone());
        }
        self.with_regions_replaced(|builder, region, operands| {
            let graphs = match block_length(region) {
                Some(length) => vec![scans(region, builder.site, length, Purpose::Block)?],
                None => region.graphs.iter().map(Self::in_blocks).collect::<Result<_>>()?,
            };
            Ok(builder.region(region.with_graphs(graphs), operands.into()))
        })
    }
}

/// A length that divides the bound, if the loop gains from blocks.
fn block_length(region: &Region) -> Option<usize> {
    let Control::While { bound, .. } = region.control else { return None };
    let step = &region.graphs[0];
    // A step of straight scalar code already runs in a loop of machine code.
    let is_cut = step.steps().any(|node| match node.call().map(|call| &call.body) {
        Some(Body::Array { class, .. }) => class.as_ref().is_some_and(|class| class.is_indexing()),
        _ => node.region().is_some(),
    });
    (region.last_sweep() > 0 && is_cut && scalar_work(step)? <= MOST_WORK).then_some(())?;
    LENGTHS.rev().find(|&length| bound.is_none_or(|bound| bound.is_multiple_of(length)))
}

/// The work of a graph once its sparse terms are added in place, or `None` if scalar code cannot hold it.
fn scalar_work(graph: &Graph) -> Option<usize> {
    let each = graph.steps().map(|node| {
        if let Some(region) = node.region() {
            (region.last_sweep() == 0).then_some(())?;
            let once = total(region.graphs.iter().map(scalar_work).collect::<Option<Vec<_>>>()?);
            return Some(once.saturating_mul(region.control.extent().unwrap_or(1)));
        }
        let Some(call) = node.call() else { return Some(0) };
        (!matches!(call.body, Body::Array { class: None, .. })).then(|| sparse_work(graph, node, call))
    });
    Some(total(each.collect::<Option<Vec<_>>>()?))
}
