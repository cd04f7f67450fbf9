//! Follows chains of loop carries in one search.
//!
//! Each round of a [fixpoint](super::flow) crosses only one carry, so a delay line of `n` carries would take `n` rounds.
//! This search has an edge for each plain dependence, at any depth of regions. It finds no more than the rounds would,
//! and they finish what it leaves out.

use super::{Call, Marks, Need, Region, add_marks, marked};
use crate::prelude::*;

/// The round of a fixpoint in which it searches. Most fixpoints have ended by then.
pub(crate) const SEARCH_ROUND: usize = 8;

#[derive(Default)]
struct Dependences {
    /// For each vertex, those that a mark on it passes to.
    edges: Vec<SmallVec<[usize; 2]>>,
    /// What the marks mean if they pass backwards.
    need: Option<Need>,
}

impl Dependences {
    /// Adds vertices, and returns the first.
    fn vertices(&mut self, count: usize) -> usize {
        self.edges.resize(self.edges.len() + count, SmallVec::new());
        self.edges.len() - count
    }

    fn depend(&mut self, source: usize, reader: usize) {
        let (from, to) = if self.need.is_some() { (reader, source) } else { (source, reader) };
        self.edges[from].push(to);
    }

    /// Adds a region, and returns the first vertex of its operands and that of its results.
    fn region(&mut self, region: &Region) -> [usize; 2] {
        let [operands, results] =
            [region.feeds.len(), region.result_count()].map(|count| self.vertices(count));
        for (operand, result) in region.carries() {
            self.depend(operands + operand, results + result);
            self.depend(results + result, operands + operand);
        }
        for graph in &region.graphs {
            let first = self.vertices(graph.table::<()>([]).len());
            let vertex = |value: ValueId| first + value.index();
            graph.inputs().for_each(|input| self.depend(operands + input.index(), vertex(input)));
            (results..)
                .zip(&*graph.outputs)
                .for_each(|(result, &output)| self.depend(vertex(output), result));
            for node in graph.steps() {
                let (ends, step) = match node.region() {
                    Some(inner) => (self.region(inner), 1),
                    None => ([self.vertices(1); 2], 0),
                };
                let for_tangents = self.need == Some(Need::Tangents);
                let is_read = node.call().filter(|_| for_tangents).and_then(Call::read_tangents);
                for (at, &operand) in node.operands.iter().enumerate() {
                    if is_read.as_ref().is_none_or(|is_read| is_read[at]) {
                        self.depend(vertex(operand), ends[0] + step * at);
                    }
                }
                for (at, result) in node.results().enumerate() {
                    if !for_tangents || graph.nodes.ty(result).dtype().is_differentiable() {
                        self.depend(ends[1] + step * at, vertex(result));
                    }
                }
            }
        }
        [operands, results]
    }
}

/// Adds the marks that depend on these. With a `need`, it adds those that these need instead.
pub(super) fn spread(region: &Region, marks: &mut Marks, need: Option<Need>) {
    let mut dependences = Dependences { need, ..Dependences::default() };
    let [operands, results] = dependences.region(region);
    let mut pending =
        Vec::from_iter(marked(operands.., &marks.operands).chain(marked(results.., &marks.results)));
    let mut is_reached = vec![false; dependences.edges.len()];
    while let Some(vertex) = pending.pop() {
        if !std::mem::replace(&mut is_reached[vertex], true) {
            pending.extend(&dependences.edges[vertex]);
        }
    }
    add_marks(&mut marks.operands, is_reached[operands..].iter().copied());
    add_marks(&mut marks.results, is_reached[results..].iter().copied());
}
