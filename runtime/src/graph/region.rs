//! Helpers on regions (branches, loops and checkpoints) for the front end's passes.

use super::{Feed, Graph, Region};
use crate::prelude::*;

/// An operand of a region, and how it is fed to the region's graphs.
pub(crate) type Wire = (ValueId, Feed);

/// A flag for each operand of a region, and for each result.
#[derive(Clone, Default)]
pub(crate) struct Marks {
    pub operands: Vec<bool>,
    pub results: Vec<bool>,
}

#[easy_ext::ext(RegionExt)]
pub(crate) impl Region {
    /// Marks both ends of each carry that has one end marked. Returns whether any operand was newly marked, and whether
    /// any result was.
    fn link(&self, marks: &mut Marks) -> [bool; 2] {
        let Marks { operands, results } = marks;
        self.carries().fold([false; 2], |changed, (operand, result)| {
            let (start, end) = (operands[operand], results[result]);
            (operands[operand], results[result]) = (start | end, start | end);
            [changed[0] || end && !start, changed[1] || start && !end]
        })
    }

    /// For each operand, whether its input changes from step to step.
    fn varying(&self) -> Vec<bool> {
        self.feeds.iter().map(|&feed| feed != Feed::Fixed).collect()
    }

    fn has_effects(&self) -> bool {
        self.graphs.iter().any(Graph::has_effects)
    }

    /// The same region with no print in its graphs, for a second run of them.
    fn without_effects(&self) -> Self {
        self.with_graphs(self.graphs.iter().map(Graph::without_effects).collect())
    }

    /// The nesting depth of regions, counting this one.
    fn depth(&self) -> usize {
        let nested = self.graphs.iter().flat_map(Graph::steps).filter_map(|node| node.region());
        1 + nested.map(RegionExt::depth).max().unwrap_or(0)
    }

    /// A graph with the inputs of the loop body that returns each carry unchanged.
    fn identity_body(&self) -> Graph {
        let inputs = Vec::from_iter(self.graphs[0].inputs());
        let outputs = self.sources().into_iter().flatten().map(|operand| inputs[operand]);
        self.graphs[0].cut(&inputs, &Vec::from_iter(outputs))
    }
}

/// For each position, how many flags before it are set.
pub(crate) fn ranks(flags: &[bool]) -> Vec<usize> {
    flags.iter().scan(0, |count, &flag| Some(std::mem::replace(count, *count + usize::from(flag)))).collect()
}
