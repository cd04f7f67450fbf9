//! Runs a loop on one example after another, if its predicate differs between examples and its step only reads or updates a few elements of
//! large arrays. Such a step runs as scalar code, and an example takes only its own steps.

use primula_ir::Class;

use super::divergent::is_indexing;
use super::footprint::{each_call, sparse_work, total};
use crate::declare::Operator;
use crate::graph::{Body, Call, Control, Feed, Graph, Marks, Node, Region, RegionExt, RegionFlow, marked};
use crate::prelude::*;
use crate::trace::{apply_to_values, graph_for, graph_of, push_region, roles, type_of};
use crate::transform::batch::{self, Batch, Batched};

/// An op on one example takes about as long as selecting this many elements.
const OP_COST: usize = 16;
/// A step whose ops read and write this many bytes each is faster on a whole batch.
const WIDE_OP: usize = 96;
/// Selecting between this many bytes of each example costs little, whatever else a step does.
const SMALL_BYTES: usize = 512;
/// A smaller batch does not fill a vector.
const FEWEST_EXAMPLES: usize = 4;

/// Whether the region is a loop that indexes arrays, and costs less for each example than selecting between those arrays.
pub(super) fn is_cheaper_than_copies(region: &Region, mapped: &Marks) -> bool {
    let copied = if region.control.is_loop() && !region.has_effects() { copied(region, mapped) } else { 0 };
    copied > OP_COST && {
        let step = region.graphs[0].inlined();
        is_indexing(&step) && cost(&step, &mapped.operands) < copied
    }
}

/// Whether the graph of one example works on arrays more than on scalars, so that a batch fills vectors better.
fn is_wide(example: &Graph, size: usize) -> bool {
    let works = each_call(&example.inlined(), &sparse_work);
    size >= FEWEST_EXAMPLES && total(works.iter().copied()) / WIDE_OP >= works.len()
}

/// The batched graph with no serial loop, unless that selects between arrays that are larger than what any op of an example touches.
pub(super) fn batched_in_place(example: &Graph, operands: &[Batched], size: usize) -> Option<Graph> {
    let batched = graph_of(operands.iter().map(|operand| type_of(operand.value)).collect(), |inputs| {
        let inputs = operands.iter().zip(inputs).map(|(&operand, &value)| Batched { value, ..operand });
        batch::map(example, &Vec::from_iter(inputs), Batch { size, may_serialize: false })
    });
    let selected = |graph: &Graph, node: &Node, call: &Call| {
        if graph.roles.plays(&call.op, Operator::Select) { node.def.results[0].bytes() } else { 0 }
    };
    let widest = each_call(&example.inlined(), &sparse_work).into_iter().fold(SMALL_BYTES, usize::max);
    batched
        .ok()
        .filter(|graph| each_call(&graph.inlined(), &selected).iter().all(|bytes| bytes / size <= widest))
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

/// The batched region, as a scan over the examples. It is `None` if the region is wide, and can be batched in place instead.
pub(super) fn batch(
    region: &Region,
    operands: &[Batched],
    mapped: &Marks,
    size: usize,
) -> Result<Option<Vec<Batched>>> {
    let feed = |operand: &Batched| if operand.is_mapped { Feed::Sliced } else { Feed::Fixed };
    let wires = Vec::from_iter(operands.iter().map(|operand| (operand.value, feed(operand))));
    let example = graph_for(&wires, |inputs| {
        let wires = Vec::from_iter(inputs.iter().copied().zip(region.feeds.iter().copied()));
        Ok(push_region(region.control, region.graphs.clone(), &wires)?.to_vec())
    })?;
    if is_wide(&example, size) && batched_in_place(&example, operands, size).is_some() {
        return Ok(None);
    }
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
    results.collect::<Result<_>>().map(Some)
}
