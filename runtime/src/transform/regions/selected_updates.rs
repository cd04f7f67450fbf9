//! Rewrites `select(p, store(table, i, x), table)`, for a scalar `p`, as an update under a mask. The `select` would copy the whole
//! table at each step of a loop, and again in the gradient. Either side may be a chain of updates.

use itertools::izip;

use super::footprint::{Loops, RATIO, is_table, node_work, origin, total};
use super::predicate::masked_update;
use super::safe_rules::SafeRules;
use crate::declare::Operator;
use crate::graph::{Graph, Node};
use crate::prelude::*;
use crate::trace::{apply_to_values, build, declare, reshape, roles, type_of, with_builder};

/// The most updates that one `select` masks, which keeps this pass linear.
const MOST_UPDATES: usize = 64;

/// Updates from the last to the first, each with the position of its table among its operands.
type Chain = Vec<(Node, usize)>;

impl Graph {
    /// The same function and derivatives. It is the same graph if the op set lacks a role that is needed.
    pub(crate) fn with_masked_updates(self) -> Self {
        if self.steps().any(|node| self.selects_table(node)) { self.masked().unwrap_or(self) } else { self }
    }

    fn selects_table(&self, node: &Node) -> bool {
        node.call().is_some_and(|call| {
            self.roles.plays(&call.op, Operator::Select)
                && is_table(&node.def.results[0])
                && call.operands[0].rank() == 0
                && call.operands[1..].iter().all(|side| *side == node.def.results[0])
        })
    }

    fn masked(&self) -> Result<Self> {
        // Only a table that comes from an input gains. Any other costs its size anyway.
        let mut is_passed_in = self.table(std::iter::repeat_n(true, self.input_count));
        let (uses, mut masker) = (self.use_counts(), Masker::default());
        build(self.roles, || {
            self.walk(&declare(self.input_types()), |node, operands| {
                let mut results =
                    with_builder(|builder| builder.visit(node).push(&node.def, operands.into()));
                for (result, value) in node.results().enumerate() {
                    is_passed_in[value] =
                        origin(node, result).is_some_and(|at| is_passed_in[node.operands[at]]);
                }
                if self.selects_table(node) && node.operands[1..].iter().all(|&side| is_passed_in[side]) {
                    is_passed_in[node.first] = true;
                    results[0] =
                        masker.select(operands[0], [operands[1], operands[2]])?.unwrap_or(results[0]);
                }
                masker.shared.extend(
                    izip!(node.results(), &results).filter(|&(old, _)| uses[old] > 1).map(|(_, &new)| new),
                );
                Ok(results)
            })
        })
    }
}

#[derive(Default)]
struct Masker {
    safe: SafeRules,
    /// The values with several readers. A masked copy of such an update would not replace it.
    shared: FxHashSet<ValueId>,
}

impl Masker {
    /// The updates of the first side where the predicate holds, and then those of the second where it does not.
    fn select(&self, predicate: ValueId, sides: [ValueId; 2]) -> Result<Option<ValueId>> {
        let Some((root, chains)) = self.chains(sides) else { return Ok(None) };
        let mut table = root;
        for (side, chain) in chains.iter().enumerate().filter(|(_, chain)| !chain.is_empty()) {
            let active = if side == 0 { predicate } else { apply_to_values(Operator::Not, &[predicate])? };
            table = reshape(table, type_of(root).shape())?;
            for (node, at) in chain.iter().rev() {
                let Some(next) = masked_update(node, *at, table, active, &self.safe)? else {
                    return Ok(None);
                };
                table = next;
            }
        }
        Ok(Some(table))
    }

    /// The latest table that both sides derive from, and the updates that lead to each, if those cost far less than a copy.
    fn chains(&self, mut sides: [ValueId; 2]) -> Option<(ValueId, [Chain; 2])> {
        let (mut chains, mut is_shared) = ([Chain::new(), Chain::new()], [false; 2]);
        while sides[0] != sides[1] {
            let later = usize::from(sides[1] > sides[0]);
            let node = with_builder(|builder| {
                let node = builder.nodes.owner(sides[later]);
                Node { def: node.def.clone(), operands: node.operands.clone(), ..*node }
            });
            is_shared[later] |= self.shared.contains(&sides[later]);
            let is_repeatable = node.def.results.len() == 1
                && !(node.def.meta.has_effect || node.def.meta.is_distinct)
                && (roles().is_reshape(&node.call()?.op) || !is_shared[later]);
            let at = origin(&node, 0)
                .filter(|_| is_repeatable && chains[0].len() + chains[1].len() < MOST_UPDATES)?;
            sides[later] = node.operands[at];
            chains[later].push((node, at));
        }
        let work = total(chains.iter().flatten().map(|(node, _)| node_work(node, Loops::Closed)));
        (work <= type_of(sides[0]).bytes() / RATIO).then_some((sides[0], chains))
    }
}
