//! Finds accumulators: carries that a loop only adds to, such as the gradient of a weight that every step shares.
//!
//! A naive sum of two million `f32` terms is 1.5% off, so each back end compensates accumulators in its own way.
//! Writing the compensation into the graph would hide that a step is linear and that most terms are sparse.

use std::cell::RefCell;

use super::{Control, Feed, Node, Purpose, Region};
use crate::prelude::*;

/// How many terms may be added to an accumulator without compensation.
pub const BLOCK: usize = 64;

/// Compensation takes a pass over the whole accumulator. A sparse sum in double precision, which drifts far more slowly, gets
/// that pass once in `size / ELEMENTS_PER_TERM` terms.
pub const ELEMENTS_PER_TERM: usize = 4;

/// The additions that lead from an input to an output, where nothing else reads the running total.
pub struct Chain {
    pub output: usize,
    /// The result of each addition, with the position of the operand that is the running total. A region counts as one
    /// addition, and so does a reshape of the total.
    pub additions: Vec<(ValueId, usize)>,
    /// The most times that inner loops repeat any one addition.
    pub repeats: usize,
    /// Whether each addition reaches only some elements, as a scatter does.
    pub is_sparse: bool,
}

impl Chain {
    /// An upper bound on the terms that one run of the graph adds.
    pub fn terms(&self) -> usize {
        self.additions.len().saturating_mul(self.repeats)
    }
}

enum Reader<'g, G: Ssa> {
    Nothing,
    Node(&'g Node<G>, usize),
    Output(usize),
    Several,
}

/// The sole reader of each value of a graph, for following running totals through the graph.
pub struct Accumulations<'g, G: Ssa> {
    graph: &'g G,
    readers: IdVec<ValueId, Reader<'g, G>>,
    /// The same for the graphs of each region that a chain has reached, keyed by its first result.
    inner: RefCell<FxHashMap<ValueId, Vec<Self>>>,
}

impl<'g, G: Ssa> Accumulations<'g, G> {
    pub fn new(graph: &'g G) -> Self {
        let mut readers: IdVec<_, _> = graph.table::<()>([]).values().map(|()| Reader::Nothing).collect();
        let operands = graph.steps().flat_map(|node| {
            (0..).zip(&node.operands).map(move |(at, value)| (value, Reader::Node(node, at)))
        });
        for (&value, reader) in operands.chain(graph.parts().2.iter().zip((0..).map(Reader::Output))) {
            readers[value] = if matches!(readers[value], Reader::Nothing) { reader } else { Reader::Several };
        }
        Self { graph, readers, inner: RefCell::default() }
    }

    /// The chain that starts at an input, if the graph only adds to that input.
    pub fn chain(&self, input: usize) -> Option<Chain> {
        let (mut total, mut additions, mut repeats, mut is_sparse) =
            (ValueId::new(input), Vec::new(), 1, true);
        loop {
            let (node, operand) = match self.readers[total] {
                Reader::Output(output) => return Some(Chain { output, additions, repeats, is_sparse }),
                Reader::Node(node, operand) => (node, operand),
                Reader::Nothing | Reader::Several => return None,
            };
            let result = match node.region() {
                Some(region) => {
                    let mut inner = self.inner.borrow_mut();
                    let graphs = inner
                        .entry(node.first)
                        .or_insert_with(|| region.graphs.iter().map(Self::new).collect());
                    let own = region.accumulates_through(graphs, operand)?;
                    (repeats, is_sparse) = (repeats.max(own.repeats), is_sparse && own.is_sparse);
                    own.output
                }
                None => {
                    // Only a dense `add` accepts the total as operand 1, so that test identifies one.
                    is_sparse &= !self.graph.adds_to(node.call()?, 1);
                    (node.def.results.len() == 1 && self.graph.adds_to(node.call()?, operand)).then_some(0)?
                }
            };
            total = node.results().nth(result)?;
            additions.push((total, operand));
        }
    }
}

impl<G: Ssa> Region<G> {
    /// If the region only adds to an operand, returns the result that holds the total, and the most times that any one
    /// addition runs.
    pub fn accumulates(&self, operand: usize) -> Option<(usize, usize)> {
        self.accumulates_through(&Vec::from_iter(self.graphs.iter().map(Accumulations::new)), operand)
            .map(|own| (own.output, own.repeats))
    }

    /// The chain through the whole region, without its additions.
    fn accumulates_through(&self, graphs: &[Accumulations<'_, G>], operand: usize) -> Option<Chain> {
        let chains = graphs.iter().map(|graph| graph.chain(operand)).collect::<Option<Vec<_>>>()?;
        let (output, repeats) = (chains[0].output, chains.iter().map(|chain| chain.repeats).max()?);
        let is_repeated = self.control.extent().is_some() || self.control.is_loop();
        let feed = self.feeds[operand];
        let is_fed = if is_repeated {
            feed.carry().is_some_and(|(result, _)| result == output)
        } else {
            feed == Feed::Fixed
        };
        (is_fed && chains.iter().all(|chain| chain.output == output)).then(|| Chain {
            output,
            additions: Vec::new(),
            repeats: repeats.saturating_mul(self.control.max_trips()),
            is_sparse: chains.iter().all(|chain| chain.is_sparse),
        })
    }

    /// Whether a carry belongs to a backward pass.
    pub fn is_transposed_carry(&self, operand: usize) -> bool {
        matches!(self.control, Control::Scan { is_transposed: true, .. })
            || matches!(self.feeds[operand], Feed::Swept { .. })
    }

    /// The accumulators of a transposed loop that get enough terms to need compensation, each with the position of its operand.
    pub fn long_sums(&self) -> Vec<(usize, Chain)> {
        let mut transposed =
            self.carries().filter(|&(operand, _)| self.is_transposed_carry(operand)).peekable();
        if transposed.peek().is_none() {
            return Vec::new();
        }
        let (accumulations, length) = (Accumulations::new(&self.graphs[0]), self.control.max_trips());
        let sums = transposed.filter_map(|(operand, result)| {
            let chain = accumulations.chain(operand)?;
            let ty = self.graphs[0].parts().0.ty(ValueId::new(operand));
            let is_wide_and_sparse = chain.is_sparse && ty.dtype().real() == DType::F64;
            let plain = if is_wide_and_sparse { BLOCK.max(ty.size() / ELEMENTS_PER_TERM) } else { BLOCK };
            // The loop around a block compensates for it, with fewer passes over a large array.
            let is_covered =
                chain.is_sparse && matches!(self.control, Control::Scan { purpose: Purpose::Block, .. });
            let is_long = length.saturating_mul(chain.terms()) > plain && !is_covered;
            (chain.output == result && is_long && ty.dtype().is_differentiable()).then_some((operand, chain))
        });
        sums.collect()
    }
}
