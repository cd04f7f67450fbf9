//! Adds a few elements to an array in place, where the graph adds a whole array that is zero elsewhere.
//!
//! That is how the gradient of reading an element reaches its total. In a loop, it would otherwise cost a pass over
//! the array in every step.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::classes::exactly;
use super::indexing::Update;
use super::lower::Lowering;
use super::order;
use super::value::{UNROLLED, Value};
use crate::array::Literal;
use crate::graph::{Def, Graph, Node, ValueId};
use crate::ids::IdVec;
use crate::primitive::{Class, Operator};

/// An update of zeros that has not been made, with its other two operands.
#[derive(Clone)]
struct Patch(Arc<Def>, Class, [Value; 2]);

/// For the result of each addition to a long sum of a loop, which operand is that sum, and its rounding errors.
pub(super) type LongSums = FxHashMap<ValueId, (usize, Value)>;

/// The values of a graph that stand for sums of patches.
pub(super) struct Patches<'a> {
    graph: &'a Graph,
    /// Whether a sum is the only reader.
    is_term: IdVec<ValueId, bool>,
    waiting: IdVec<ValueId, Vec<Patch>>,
    long_sums: &'a LongSums,
}

fn is_sum(graph: &Graph, node: &Node) -> bool {
    node.call().is_some_and(|call| {
        graph.roles.plays(&call.op, Operator::Add)
            && node.operands[0] != node.operands[1]
            && call.operands.iter().all(|ty| ty.size() > UNROLLED && *ty == node.def.results[0])
    })
}

impl<'a> Patches<'a> {
    pub fn new(graph: &'a Graph, readers: &IdVec<ValueId, usize>, long_sums: &'a LongSums) -> Self {
        let mut is_term = graph.table([]);
        for &term in graph.steps().filter(|node| is_sum(graph, node)).flat_map(|node| &node.operands) {
            is_term[term] = readers[term] == 1;
        }
        Self { graph, is_term, waiting: graph.table([]), long_sums }
    }

    /// Gives the result of a node that makes or adds patches, or adds to a long sum, and the operands back for any other. The result of one that
    /// is still waiting is zero.
    pub fn lower(
        &mut self,
        lowering: &mut Lowering,
        node: &Node,
        operands: Vec<Value>,
    ) -> Result<Value, Vec<Value>> {
        let Some(result) = node.results().next() else { return Err(operands) };
        let is_zero = |value| self.graph.nodes.splat(value).is_some_and(Literal::is_zero);
        if let Some(class @ (Class::Overwrite | Class::Scatter(_))) = order::class(node)
            && self.is_term[result]
            && is_zero(node.operands[0])
        {
            let [zeros, first, second] = exactly(operands);
            self.waiting[result].push(Patch(node.def.clone(), class.clone(), [first, second]));
            return Ok(zeros);
        }
        let long_sum = self.long_sums.get(&result);
        if node.operands.iter().all(|&operand| self.waiting[operand].is_empty()) {
            let Some((side, errors)) = long_sum else { return Err(operands) };
            let mut operands = operands;
            return Ok(lowering.accumulate(operands.remove(*side), &operands[0], errors));
        }
        let [a, b] = [0, 1].map(|side| std::mem::take(&mut self.waiting[node.operands[side]]));
        let is_sparse = !a.is_empty() && !b.is_empty();
        let mut total = operands.into_iter().nth(usize::from(!a.is_empty())).expect("a sum has two terms");
        if is_sparse && self.is_term[result] {
            self.waiting[result] = a.into_iter().chain(b).collect();
            return Ok(total);
        }
        let errors = long_sum.map(|(_, errors)| errors);
        for Patch(def, class, [first, second]) in a.into_iter().chain(b) {
            lowering.builder.op = def.call().map(|call| call.op.rule().name());
            lowering.force_all();
            total = match class {
                Class::Scatter(indexing) => lowering.scatter(&def, &indexing, [total, first, second], errors),
                _ => lowering.overwrite([total, first, second], Update::Add(errors)),
            };
        }
        Ok(total)
    }
}
