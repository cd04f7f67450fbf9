//! Finds the arrays that a region indexes or updates, so that they can stay in place while it runs.

use super::SHORT;
use crate::module::{Body, Call, Class, Module, Region};
use crate::prelude::*;

/// The input from which a value derives through updates and reshapes alone.
#[derive(Clone, Copy)]
pub struct Lineage {
    pub input: usize,
    /// Whether the path from that input includes an update.
    pub is_updated: bool,
}

/// For each value, whether a node of this module or of a nested one indexes it at run time.
pub fn indexed_values(module: &Module) -> IdVec<ValueId, bool> {
    let mut is_indexed = module.table([]);
    for node in module.steps() {
        if node.call().is_some_and(Call::is_indexing) {
            is_indexed[node.operands[0]] = true;
        }
        for inner in node.region().iter().flat_map(|region| &region.graphs).map(indexed_values) {
            node.operands.iter().zip(inner.values()).for_each(|(&operand, &is)| is_indexed[operand] |= is);
        }
    }
    is_indexed
}

fn lineages(module: &Module) -> Vec<Option<Lineage>> {
    let mut known = module.table((0..).map(|input| Some(Lineage { input, is_updated: false })));
    for node in module.steps() {
        let own =
            node.call().filter(|call| call.is_update() || matches!(call.body, Body::Array(Class::Reshape)));
        let own = own.map(|call| Lineage { input: 0, is_updated: call.is_update() });
        for (result, step) in node.results().zip(node.region().map_or_else(|| vec![own], Region::lineages)) {
            known[result] = step.and_then(|step| {
                known[node.operands[step.input]]
                    .map(|before| Lineage { is_updated: before.is_updated || step.is_updated, ..before })
            });
        }
    }
    module.outputs.iter().map(|&output| known[output]).collect()
}

impl Module {
    /// Each input from which an output derives by updates, with that output.
    pub fn updated_inputs(&self) -> Vec<(usize, usize)> {
        let updated = |(lineage, output): (Option<Lineage>, usize)| {
            Some((lineage.filter(|own| own.is_updated)?.input, output))
        };
        lineages(self).into_iter().zip(0..).filter_map(updated).collect()
    }
}

impl Region {
    /// For each result, the operand that a loop carries to it, or that some arm of a branch updates or passes through.
    pub fn lineages(&self) -> Vec<Option<Lineage>> {
        let (arms, types) = (Vec::from_iter(self.graphs.iter().map(lineages)), self.result_types());
        let lineage = |(result, source): (usize, Option<usize>)| {
            let found = arms.iter().filter_map(|arm| arm[result]).max_by_key(|lineage| lineage.is_updated);
            if !self.control.is_loop() {
                // To compute the array anew in one arm is to update all of it. The other arm then need not copy it.
                let is_replaced =
                    types[result].size() > SHORT && arms.iter().any(|arm| arm[result].is_none());
                return found.map(|own| Lineage { is_updated: own.is_updated || is_replaced, ..own });
            }
            let is_updated = found.is_some_and(|own| Some(own.input) == source && own.is_updated);
            source.map(|input| Lineage { input, is_updated })
        };
        self.sources().into_iter().enumerate().map(lineage).collect()
    }
}
