//! Dataflow analyses that see through regions: forward dependence and backward liveness.
//!
//! Loop carries make each analysis a fixpoint, and regions nest. Restarting an inner fixpoint in each round of an outer
//! one would take time exponential in the depth, so the inner one resumes from the previous round's marks.

use super::reach::{SEARCH_ROUND, spread};
use super::{Call, Graph, Marks, Node, Region, marked};
use crate::prelude::*;

/// The fixpoint state of each region in a graph, keyed by the region's first result.
#[derive(Default)]
pub(crate) struct Fixpoints(FxHashMap<ValueId, Fixpoint>);

/// The fixpoint state of one region. It is monotone: marks are only ever added.
#[derive(Default)]
pub(crate) struct Fixpoint {
    pub marks: Marks,
    /// One for each graph of the region, or for the body of a composite.
    pub graphs: [Fixpoints; 2],
    /// Whether liveness has visited the graphs, whose effects need operands even if no result is needed.
    pub has_begun: bool,
}

/// What the outputs are needed for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Values,
    /// No tangent passes through an integer, a bool, or an input whose tangent the rule does not read.
    Tangents,
}

impl Fixpoints {
    pub fn of(&mut self, node: &Node) -> &mut Fixpoint {
        self.0.entry(node.first).or_insert_with(|| Fixpoint::new(node.operands.len(), node.def.results.len()))
    }
}

impl Fixpoint {
    fn new(operands: usize, results: usize) -> Self {
        let marks = Marks { operands: vec![false; operands], results: vec![false; results] };
        Self { marks, ..Self::default() }
    }
}

/// Adds marks, and gives whether any was new.
pub(crate) fn add_marks(marks: &mut [bool], more: impl IntoIterator<Item = bool>) -> bool {
    marks.iter_mut().zip(more).fold(false, |any, (mark, more)| (more && !std::mem::replace(mark, true)) | any)
}

impl Graph {
    /// Marks the values that are computed from a marked input, looking inside regions.
    pub(crate) fn dependents(&self, inputs: impl IntoIterator<Item = bool>) -> IdVec<ValueId, bool> {
        self.mark_forward(inputs, &mut Fixpoints::default())
    }

    fn mark_forward(
        &self,
        inputs: impl IntoIterator<Item = bool>,
        fixpoints: &mut Fixpoints,
    ) -> IdVec<ValueId, bool> {
        let mut depends = self.table(inputs);
        for node in self.steps() {
            if !node.operands.iter().any(|&operand| depends[operand]) {
                continue;
            }
            match node.region() {
                Some(region) => {
                    let operands = node.operands.iter().map(|&operand| depends[operand]);
                    let marks = region.mark_forward(operands, fixpoints.of(node));
                    node.results().zip(&marks.results).for_each(|(result, &mark)| depends[result] = mark);
                }
                None => node.results().for_each(|result| depends[result] = true),
            }
        }
        depends
    }

    /// Marks every result of each node that has a marked operand or satisfies `is_source`. Unlike
    /// [`dependents`](Self::dependents), it treats a region as opaque.
    pub(crate) fn downstream(
        &self,
        inputs: impl IntoIterator<Item = bool>,
        is_source: impl Fn(&Node) -> bool,
    ) -> IdVec<ValueId, bool> {
        let mut depends = self.table(inputs);
        for node in self.steps() {
            if node.operands.iter().any(|&operand| depends[operand]) || is_source(node) {
                node.results().for_each(|result| depends[result] = true);
            }
        }
        depends
    }

    /// Liveness: marks the values that the marked outputs need, and for [`Need::Values`], those that effects need.
    pub(crate) fn needed(
        &self,
        need: Need,
        outputs: &[bool],
        fixpoints: &mut Fixpoints,
    ) -> IdVec<ValueId, bool> {
        let mut is_needed = self.table([]);
        marked(&*self.outputs, outputs).for_each(|&output| is_needed[output] = true);
        for node in self.steps().rev() {
            let passes = |result| {
                is_needed[result]
                    && (need == Need::Values || self.nodes.ty(result).dtype().is_differentiable())
            };
            if !(node.results().any(passes) || need == Need::Values && node.def.meta.has_effect) {
                continue;
            }
            match node.region() {
                Some(region) => {
                    let marks = region.mark_backward(need, node.results().map(passes), fixpoints.of(node));
                    marked(&node.operands, &marks.operands).for_each(|&operand| is_needed[operand] = true);
                }
                None => match node.call().filter(|_| need == Need::Tangents).and_then(Call::read_tangents) {
                    Some(is_read) => {
                        marked(&node.operands, &is_read).for_each(|&operand| is_needed[operand] = true)
                    }
                    None => node.operands.iter().for_each(|&operand| is_needed[operand] = true),
                },
            }
        }
        is_needed
    }
}

#[easy_ext::ext(RegionFlow)]
pub(crate) impl Region {
    /// Marks the inputs of the region's graphs, and its results, that may depend on a marked operand.
    fn dependents(&self, operands: impl IntoIterator<Item = bool>) -> Marks {
        let mut fixpoint = Fixpoint::new(self.feeds.len(), self.result_count());
        self.mark_forward(operands, &mut fixpoint);
        fixpoint.marks
    }

    fn mark_forward<'f>(
        &self,
        operands: impl IntoIterator<Item = bool>,
        fixpoint: &'f mut Fixpoint,
    ) -> &'f Marks {
        let Fixpoint { marks, graphs, .. } = fixpoint;
        let mut has_changed = add_marks(&mut marks.operands, operands);
        let mut round = 0;
        while has_changed {
            round += 1;
            if round == SEARCH_ROUND {
                spread(self, marks, None);
            }
            let is_predicate_marked = self.control.has_predicate() && marks.operands[0];
            for (graph, fixpoints) in self.graphs.iter().zip(&mut *graphs) {
                let depends = graph.mark_forward(marks.operands.iter().copied(), fixpoints);
                let outputs = graph.outputs.iter().map(|&output| is_predicate_marked || depends[output]);
                add_marks(&mut marks.results, outputs);
            }
            [has_changed, _] = self.link(marks);
        }
        marks
    }

    /// Marks the operands and results that the marked results may need.
    fn needed(&self, need: Need, results: impl IntoIterator<Item = bool>) -> Fixpoint {
        let mut fixpoint = Fixpoint::new(self.feeds.len(), self.result_count());
        self.mark_backward(need, results, &mut fixpoint);
        fixpoint
    }

    fn mark_backward<'f>(
        &self,
        need: Need,
        results: impl IntoIterator<Item = bool>,
        fixpoint: &'f mut Fixpoint,
    ) -> &'f Marks {
        let Fixpoint { marks, graphs, has_begun } = fixpoint;
        let mut has_changed = add_marks(&mut marks.results, results) | !std::mem::replace(has_begun, true);
        has_changed |= add_marks(&mut marks.operands, [need == Need::Values && self.control.has_predicate()]);
        self.link(marks);
        let mut round = 0;
        while has_changed {
            round += 1;
            if round == SEARCH_ROUND {
                spread(self, marks, Some(need));
            }
            for (graph, fixpoints) in self.graphs.iter().zip(&mut *graphs) {
                let is_needed = graph.needed(need, &marks.results, fixpoints);
                add_marks(&mut marks.operands, graph.inputs().map(|input| is_needed[input]));
            }
            [_, has_changed] = self.link(marks);
        }
        marks
    }
}
