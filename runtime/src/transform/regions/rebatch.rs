//! Batches a [serial](super::serial) loop after all, where an enclosing loop would pay for its copies at every step.
//!
//! A serial loop copies each array that it updates out of the batch and back, and gives each example a dense gradient of each array that it reads.
//! `vmap` cannot know that its result will stand in another loop, so this pass runs before a graph is differentiated or compiled.

use itertools::izip;
use primula_ir::ssa::Purpose;

use super::footprint::{Loops, RATIO, bytes, input_behind, origin, work};
use super::serial::batched_in_place;
use crate::graph::{Control, Feed, Graph, Node, Region};
use crate::prelude::*;
use crate::trace::{build, declare, with_builder};
use crate::transform::batch::Batched;

/// What is known of a value in the step of a loop.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// Whether it is an array that outlives the step, or an update of one.
    is_resident: bool,
    has_tangent: bool,
}

impl Graph {
    /// The same function. `wrt` lists the inputs that it is about to be differentiated by.
    pub(crate) fn rebatched(&self, wrt: &[usize]) -> Result<Self> {
        let mut inputs = vec![Facts::default(); self.input_count];
        wrt.iter().filter(|&&at| at < self.input_count).for_each(|&at| inputs[at].has_tangent = true);
        rewritten(self, &inputs, usize::MAX)
    }
}

fn serial_region(node: &Node) -> Option<&Region> {
    node.region().filter(|region| {
        matches!(region.control, Control::Scan { purpose: Purpose::Vmap, .. })
            && region.carries().next().is_none()
            && region.graphs[0].has_regions()
    })
}

fn has_serial_region(graph: &Graph) -> bool {
    graph.steps().any(|node| {
        serial_region(node).is_some()
            || node.region().is_some_and(|region| region.graphs.iter().any(has_serial_region))
    })
}

/// `least` is the fewest bytes that the step of the enclosing loop could not afford to copy.
fn rewritten(graph: &Graph, inputs: &[Facts], least: usize) -> Result<Graph> {
    if !has_serial_region(graph) {
        return Ok(graph.clone());
    }
    let has_tangent = graph.dependents(inputs.iter().map(|input| input.has_tangent));
    let mut is_resident = graph.table(inputs.iter().map(|input| input.is_resident));
    build(graph.roles, || {
        graph.walk(&declare(graph.input_types()), |node, operands| {
            with_builder(|builder| _ = builder.visit(node));
            let own = node
                .operands
                .iter()
                .map(|&at| Facts { is_resident: is_resident[at], has_tangent: has_tangent[at] });
            let own = Vec::from_iter(own);
            for (at, result) in node.results().enumerate() {
                let source = serial_region(node)
                    .map_or_else(|| origin(node, at), |own| input_behind(&own.graphs[0], at));
                is_resident[result] = source.is_some_and(|source| own[source].is_resident);
            }
            match node.region() {
                Some(region)
                    if serial_region(node).is_some()
                        && copied_bytes(region, &own) >= least
                        && let Some(batched) = batched(region, operands) =>
                {
                    Ok(with_builder(|builder| builder.inline(&batched, operands)))
                }
                Some(region) => {
                    let region = within(region, &own, least)?;
                    Ok(with_builder(|builder| builder.region(region, operands.into())).to_vec())
                }
                None => Ok(with_builder(|builder| builder.push(&node.def, operands.into())).to_vec()),
            }
        })
    })
}

fn within(region: &Region, operands: &[Facts], mut least: usize) -> Result<Region> {
    let has_tangent = region.dependents(operands.iter().map(|operand| operand.has_tangent)).operands;
    let inputs = izip!(operands, &region.feeds, has_tangent).map(|(operand, &feed, has_tangent)| Facts {
        is_resident: feed != Feed::Sliced && (operand.is_resident || region.control.is_loop()),
        has_tangent,
    });
    let inputs = Vec::from_iter(inputs);
    if region.control.is_loop() {
        least = work(&region.graphs[0], Loops::Open).saturating_mul(RATIO).max(1);
    }
    let graphs = region.graphs.iter().map(|graph| rewritten(graph, &inputs, least));
    Ok(region.with_graphs(graphs.collect::<Result<_>>()?))
}

/// The bytes of the resident arrays that a serial region updates or is differentiated by.
fn copied_bytes(region: &Region, operands: &[Facts]) -> usize {
    let example = &region.graphs[0];
    let updated = FxHashSet::from_iter((0..region.result_count()).filter_map(|at| input_behind(example, at)));
    let types = region.operand_types();
    let copied = (0..types.len()).filter(|at| {
        let Facts { is_resident, has_tangent } = operands[*at];
        let has_tangent = has_tangent && types[*at].dtype().is_differentiable();
        region.feeds[*at] == Feed::Sliced && is_resident && (has_tangent || updated.contains(at))
    });
    bytes(copied.map(|at| &types[at]))
}

fn batched(region: &Region, operands: &[ValueId]) -> Option<Graph> {
    let inputs = izip!(operands, &region.feeds)
        .map(|(&value, &feed)| Batched { value, is_mapped: feed == Feed::Sliced });
    batched_in_place(&region.graphs[0], &Vec::from_iter(inputs), region.control.max_trips())
}
