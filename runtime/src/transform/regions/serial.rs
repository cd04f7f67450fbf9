//! Runs a loop on one example after another, where batching it would copy a large array at each step.
//!
//! If a predicate differs between examples, a batched branch or loop selects between whole arrays. A step that only
//! reads or updates a few of their elements would then cost the arrays' size.

use primula_ir::Class;

use crate::graph::{Body, Control, Feed, Graph, Marks, Region, RegionExt, RegionFlow, marked};
use crate::prelude::*;
use crate::trace::{apply_to_values, graph_for, push_region, roles, type_of};
use crate::transform::batch::Batched;

/// An op on one example takes about as long as selecting this many elements.
const OP_COST: usize = 16;

/// Whether the region is a loop that indexes arrays, and costs less for each example than the copies of its batched form.
pub(super) fn is_better(region: &Region, mapped: &Marks) -> bool {
    let copied = if region.control.is_loop() && !region.has_effects() { copied(region, mapped) } else { 0 };
    copied > OP_COST && {
        let step = region.graphs[0].inlined();
        is_indexing(&step) && cost(&step, &mapped.operands) < copied
    }
}

fn is_indexing(graph: &Graph) -> bool {
    graph.steps().any(|node| match node.call().map(|call| &call.body) {
        Some(Body::Array { class: Some(class), .. }) => class.is_indexing(),
        _ => node.region().is_some_and(|region| region.graphs.iter().any(is_indexing)),
    })
}

/// The elements of the largest array that a divergent predicate would copy, in this region or in one inside it.
fn copied(region: &Region, mapped: &Marks) -> usize {
    if region.control.has_predicate() && mapped.operands[0] {
        let graph = &region.graphs[0];
        let types = marked(graph.input_types(), &mapped.operands).chain(graph.output_types());
        return types.map(|ty| ty.size()).max().unwrap_or(0);
    }
    region.graphs.iter().map(|graph| copied_within(graph, &mapped.operands)).max().unwrap_or(0)
}

fn copied_within(graph: &Graph, is_mapped: &[bool]) -> usize {
    let is_mapped = graph.dependents(is_mapped.iter().copied());
    let sizes = graph.steps().map(|node| {
        let marks = node.operands.iter().map(|&operand| is_mapped[operand]);
        match (node.region(), node.call().map(|call| &call.body)) {
            (Some(region), _) => copied(region, &region.dependents(marks)),
            (_, Some(Body::Composite(body))) => copied_within(body, &Vec::from_iter(marks)),
            _ => 0,
        }
    });
    sizes.max().unwrap_or(0)
}

/// The extra work, in elements, of running a graph on one example: the overhead of each op, and what a batch would do only once.
fn cost(graph: &Graph, is_mapped: &[bool]) -> usize {
    let is_mapped = graph.dependents(is_mapped.iter().copied());
    let costs = graph.steps().map(|node| {
        let marks = node.operands.iter().map(|&operand| is_mapped[operand]);
        if let Some(region) = node.region() {
            let marks = region.dependents(marks).operands;
            let once = region.graphs.iter().map(|graph| cost(graph, &marks)).fold(0, usize::saturating_add);
            return once.saturating_mul(region.control.extent().unwrap_or(1));
        }
        let Some(call) = node.call() else { return 0 };
        let shared = match &call.body {
            Body::Array { class: Some(class), .. } if class.is_indexing() => 0,
            Body::Array { class: Some(Class::Contract(_)), .. } => call.operands.iter().map(Type::size).sum(),
            _ if is_mapped[node.first] => 0,
            _ => call.operands.iter().chain(&node.def.results).map(Type::size).sum(),
        };
        OP_COST + shared
    });
    costs.fold(0, usize::saturating_add)
}

/// The batched region, as a scan over the examples.
pub(super) fn batch(
    region: &Region,
    operands: &[Batched],
    mapped: &Marks,
    size: usize,
) -> Result<Vec<Batched>> {
    let feed = |operand: &Batched| if operand.is_mapped { Feed::Sliced } else { Feed::Fixed };
    let wires = Vec::from_iter(operands.iter().map(|operand| (operand.value, feed(operand))));
    let example = graph_for(&wires, |inputs| {
        let wires = Vec::from_iter(inputs.iter().copied().zip(region.feeds.iter().copied()));
        Ok(push_region(region.control, region.graphs.clone(), &wires)?.to_vec())
    })?;
    let stacks = push_region(Control::over_examples(size), vec![example], &wires)?;
    let results = stacks.into_iter().zip(&mapped.results).map(|(stack, &is_mapped)| {
        if is_mapped {
            return Ok(Batched::mapped(stack));
        }
        // Every example gives this result, and an enclosing region expects it once.
        let (ty, rank) = (type_of(stack).unstacked(), type_of(stack).rank());
        let first = roles().slice((vec![0; rank], ty.stacked(1).shape().to_vec(), vec![1; rank]))?;
        apply_to_values(roles().reshape((ty.shape().clone(),))?, &[apply_to_values(first, &[stack])?])
            .map(Batched::shared)
    });
    results.collect()
}
