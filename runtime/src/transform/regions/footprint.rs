//! Compares the work of a region with the arrays that it indexes. A backward pass that runs a region again needs that region's
//! operands, and a copy of a large table can cost far more than the few elements that the region touches.

use primula_ir::{Class, Operation};

use super::prune::pruned;
use crate::graph::{Body, Call, Control, Graph, Marks, Node, Region};
use crate::prelude::*;

/// An array is worth keeping in place if it is this many times as large as the work around it.
pub(super) const RATIO: usize = 16;
/// No smaller array is worth keeping in place.
pub(super) const TABLE_BYTES: usize = 1 << 10;
/// A `while_loop` with at most this bound counts as taking all its steps.
pub(super) const SHORT_BOUND: usize = 64;

pub(super) fn is_table(ty: &Type) -> bool {
    ty.bytes() >= TABLE_BYTES
}

pub(super) fn total(counts: impl IntoIterator<Item = usize>) -> usize {
    counts.into_iter().fold(0, usize::saturating_add)
}

pub(super) fn bytes<'t>(types: impl IntoIterator<Item = &'t Type>) -> usize {
    total(types.into_iter().map(Type::bytes))
}

/// How [`work`] counts a `while_loop` that has no short bound.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loops {
    /// As one step.
    Open,
    /// As one step and a copy of its operands.
    Closed,
}

/// The bytes that a graph reads and writes, which also bound its residuals.
pub(super) fn work(graph: &Graph, loops: Loops) -> usize {
    total(graph.steps().map(|node| node_work(node, loops)))
}

pub(super) fn node_work(node: &Node, loops: Loops) -> usize {
    let results = bytes(&node.def.results);
    match &node.def.operation {
        Operation::Call(call) => match &call.body {
            Body::Composite(body) => work(body, Loops::Closed),
            Body::Array { class: Some(Class::Reshape), .. } => 0,
            Body::Array { class: Some(Class::View(_)), .. } => results,
            Body::Array { class: Some(Class::Gather(_) | Class::Window), .. } => 2 * results,
            Body::Array { class: Some(Class::Scatter(indexing)), .. } => {
                2 * call.operands[0].with_shape(&indexing.domain).bytes()
            }
            Body::Array { class: Some(Class::Overwrite | Class::AddWindow), .. } => {
                bytes(&call.operands[1..])
            }
            _ => bytes(&call.operands).saturating_add(results),
        },
        Operation::Region(region) => region_work(region, loops),
        _ => 0,
    }
}

pub(super) fn region_work(region: &Region, loops: Loops) -> usize {
    let loops = if can_open(region) { loops } else { Loops::Closed };
    let once = total(region.graphs.iter().map(|graph| work(graph, loops)));
    match region.control {
        Control::While { .. } if region.control.max_trips() > SHORT_BOUND => match loops {
            Loops::Open => once,
            Loops::Closed => once.saturating_add(bytes(&region.graphs[0].input_types())),
        },
        control => once.saturating_mul(control.max_trips()),
    }
}

/// The work of a call once sparse terms are added in place.
pub(super) fn sparse_work(graph: &Graph, node: &Node, call: &Call) -> usize {
    // If the term of a sum is dense, the node that computes it shows that.
    let adds_term =
        graph.adds_to(call, 0) && node.operands.iter().any(|operand| operand.index() >= graph.input_count);
    match &call.body {
        Body::Array { class: Some(Class::Place(_)), .. } if node.operands.len() == 1 => bytes(&call.operands),
        _ if adds_term => 0,
        _ => node_work(node, Loops::Open),
    }
}

/// A measure of each call in a graph and in its regions.
pub(super) fn each_call(graph: &Graph, measure: &dyn Fn(&Graph, &Node, &Call) -> usize) -> Vec<usize> {
    let own = graph.steps().filter_map(|node| Some(measure(graph, node, node.call()?)));
    let nested = graph.steps().filter_map(Node::region).flat_map(|region| &region.graphs);
    own.chain(nested.flat_map(|graph| each_call(graph, measure))).collect()
}

/// Whether the steps of a region can become steps of an enclosing loop.
pub(super) fn can_open(region: &Region) -> bool {
    let is_plain = !matches!(region.control, Control::Map { .. } | Control::Checkpoint { is_sealed: true });
    is_plain && region.last_sweep() == 0 && region.control.max_trips() > 0
}

/// The bytes of those `counted` operands that the linear results of a region need if it runs again.
pub(super) fn saved_bytes(region: &Region, linear: &Marks, counted: &[bool]) -> usize {
    let types = region.graphs[0].input_types();
    let is_saved = |&at: &usize| counted[at] && !linear.operands[at] && is_table(&types[at]);
    let tables = Vec::from_iter((0..types.len()).filter(is_saved));
    if tables.is_empty() {
        return 0;
    }
    let is_needed = pruned(&region.without_effects(), linear.results.iter().copied()).kept.operands;
    bytes(tables.into_iter().filter(|&at| is_needed[at]).map(|at| &types[at]))
}

/// The operand that a result of a node updates, reshapes or passes on, if that is a table.
pub(in crate::transform) fn origin(node: &Node, result: usize) -> Option<usize> {
    is_table(&node.def.results[result]).then_some(())?;
    match (node.region(), node.call().map(|call| &call.body)) {
        (Some(region), _) if region.control.is_loop() => region.sources()[result],
        (Some(region), _) if region.control.extent().is_none() => {
            region.graphs.iter().find_map(|graph| input_behind(graph, result))
        }
        (_, Some(Body::Composite(body))) => input_behind(body, result),
        (_, Some(Body::Array { class: Some(class), .. })) => {
            matches!(class, Class::Scatter(_) | Class::Overwrite | Class::AddWindow | Class::Reshape)
                .then_some(0)
        }
        _ => None,
    }
}

/// The input from which an output derives by a chain of [origins](origin).
pub(super) fn input_behind(graph: &Graph, output: usize) -> Option<usize> {
    let mut value = graph.outputs[output];
    while value.index() >= graph.input_count {
        let node = graph.nodes.owner(value);
        value = node.operands[origin(node, value.index() - node.first.index())?];
    }
    Some(value.index())
}
