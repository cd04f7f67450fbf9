//! Finds the sums that absorb a product which nothing else reads.
//!
//! Deciding this once, on the graph, gives a value the same bits in every loop that recomputes it. If a loop
//! decided for itself, an element could differ from the maximum that another loop had found among them.

use rustc_hash::FxHashMap;

use super::formula::{Formulas, Pattern};
use crate::graph::{Graph, Node, ValueId};
use crate::ids::IdVec;

/// `a·b + c`.
#[derive(Clone, Copy)]
pub(super) struct MulAdd {
    pub operands: [ValueId; 3],
    /// The product, and `c`.
    pub is_negated: [bool; 2],
    pub product: ValueId,
}

pub(super) struct MulAdds {
    /// By the sum.
    pub sums: FxHashMap<ValueId, MulAdd>,
    /// The products and their negations, which need no lowering of their own.
    pub is_absorbed: IdVec<ValueId, bool>,
}

pub(super) fn find(graph: &Graph, uses: &IdVec<ValueId, u32>, formulas: &mut Formulas) -> MulAdds {
    let mut found = MulAdds { sums: FxHashMap::default(), is_absorbed: graph.table([]) };
    for node in graph.steps() {
        let Some((_, Pattern::Sum { is_difference })) = formulas.of(&node.def) else { continue };
        let mut sole = |value: ValueId| {
            let owner: &Node = graph.nodes.owner(value);
            let is_sole = uses[value] == 1 && owner.def.results == node.def.results;
            is_sole.then(|| formulas.of(&owner.def)).flatten().map(|(_, pattern)| (pattern, &owner.operands))
        };
        for side in [1, 0] {
            let term = node.operands[side];
            let product =
                if let Some((Pattern::Negation, operands)) = sole(term) { operands[0] } else { term };
            let Some((Pattern::Product([a, b]), factors)) = sole(product) else { continue };
            let is_negated = [(product != term) != (is_difference && side == 1), is_difference && side == 0];
            let operands = [factors[a], factors[b], node.operands[1 - side]];
            found.sums.extend(node.results().map(|sum| (sum, MulAdd { operands, is_negated, product })));
            (found.is_absorbed[term], found.is_absorbed[product]) = (true, true);
            break;
        }
    }
    found
}
