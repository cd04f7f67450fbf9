//! What a graph does to its buffers, and an order of its nodes in which updates need no copy.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use crate::graph::{Body, Graph, Node, ValueId};
use crate::ids::{Id, IdVec};
use crate::primitive::Class;

/// How many waiting updates are searched for one that is the last reader of its array.
const SEARCHED: usize = 16;

pub(super) fn class(node: &Node) -> Option<&Class> {
    if let Body::Array { class, .. } = &node.call()?.body { class.as_ref() } else { None }
}

fn is_update(node: &Node) -> bool {
    matches!(class(node), Some(Class::Overwrite | Class::Scatter(_)))
}

/// Whether it reads or writes its first operand at positions known only at run time.
pub(crate) fn is_indexing(node: &Node) -> bool {
    is_update(node) || matches!(class(node), Some(Class::Window | Class::Gather(_)))
}

/// For each value, whether some node indexes it, in this graph or in one within.
pub(super) fn indexed(graph: &Graph) -> IdVec<ValueId, bool> {
    let mut is_indexed = graph.table([]);
    for node in graph.steps() {
        if is_indexing(node) {
            is_indexed[node.operands[0]] = true;
        }
        for inner in node.region().iter().flat_map(|region| &region.graphs).map(indexed) {
            node.operands.iter().zip(inner.values()).for_each(|(&operand, &is)| is_indexed[operand] |= is);
        }
    }
    is_indexed
}

/// For each output, the input from which a chain of updates leads to it.
pub(super) fn origins(graph: &Graph) -> Vec<Option<usize>> {
    let mut origins = graph.table(graph.inputs().map(|input| Some(input.index())));
    for node in graph.steps() {
        let operands = match node.region() {
            Some(region) if region.control.is_loop() => region.sources(),
            Some(region) => shared_origins(&region.graphs),
            None => vec![(is_update(node) || matches!(class(node), Some(Class::Reshape))).then_some(0)],
        };
        for (result, operand) in node.results().zip(operands) {
            origins[result] = operand.and_then(|operand| origins[node.operands[operand]]);
        }
    }
    graph.outputs.iter().map(|&output| origins[output]).collect()
}

/// The [`origins`] that any arm of a branch gives.
pub(super) fn shared_origins(arms: &[Graph]) -> Vec<Option<usize>> {
    let either = |a: Vec<Option<usize>>, b: Vec<_>| a.into_iter().zip(b).map(|(a, b)| a.or(b)).collect();
    arms.iter().map(origins).reduce(either).unwrap_or_default()
}

/// Each value that a node reads, once.
pub(super) fn distinct_operands(node: &Node) -> SmallVec<[ValueId; 4]> {
    let mut operands = node.operands.clone();
    operands.sort_unstable();
    operands.dedup();
    operands
}

/// The steps of a graph, where whatever can overwrite an array waits for as long as there is other work.
pub(super) fn readers_first(graph: &Graph) -> Vec<&Node> {
    let (nodes, mut readers) = (graph.steps().as_slice(), graph.table::<SmallVec<[usize; 2]>>([]));
    let mut missing = vec![0; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for operand in distinct_operands(node) {
            readers[operand].push(index);
            missing[index] += usize::from(operand.index() >= graph.input_count);
        }
    }
    let mut unread: IdVec<ValueId, usize> = readers.values().map(SmallVec::len).collect();
    let key = |index: usize| (is_update(&nodes[index]) || nodes[index].region().is_some(), index);
    let mut ready = BTreeSet::from_iter((0..nodes.len()).filter(|&index| missing[index] == 0).map(key));
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(&first) = ready.first() {
        let is_last_reader = |node: &Node| {
            let arrays = if is_update(node) { &node.operands[..1] } else { &node.operands[..] };
            arrays.iter().all(|&array| unread[array] == 1 || graph.nodes.ty(array).rank() == 0)
        };
        let found = ready
            .iter()
            .take(SEARCHED)
            .find(|&&(may_write, index)| !may_write || is_last_reader(&nodes[index]));
        let next = found.copied().unwrap_or(first);
        ready.remove(&next);
        let node = &nodes[next.1];
        distinct_operands(node).into_iter().for_each(|operand| unread[operand] -= 1);
        for &reader in node.results().flat_map(|result| &readers[result]) {
            missing[reader] -= 1;
            ready.extend((missing[reader] == 0).then(|| key(reader)));
        }
        order.push(node);
    }
    order
}
