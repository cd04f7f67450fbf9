//! Dead code elimination for regions: removes unread results, and the operands that only they needed.

use crate::graph::{Builder, Fixpoint, Fixpoints, Graph, Marks, Need, Region, Values, marked, ranks};
use crate::prelude::*;
use crate::transform::scattered;

/// A region reduced to some of its operands and results. `kept` marks which of the original ones remain.
pub(super) struct Pruned {
    pub region: Region,
    pub kept: Marks,
}

impl Pruned {
    /// Emits the region, given the original operands. Returns the original results, with `None` for each removed one.
    pub fn push(self, builder: &mut Builder, operands: &[ValueId]) -> Vec<Option<ValueId>> {
        let operands = marked(operands.iter().copied(), &self.kept.operands).collect();
        scattered(builder.region(self.region, operands), &self.kept.results).collect()
    }
}

/// Reduces a region to the operands and results that the `wanted` results need.
pub(super) fn pruned(region: &Region, wanted: impl IntoIterator<Item = bool>) -> Pruned {
    cut_down(region, &mut region.needed(Need::Values, wanted))
}

fn cut_down(region: &Region, Fixpoint { marks, graphs, .. }: &mut Fixpoint) -> Pruned {
    let graphs = region.graphs.iter().zip(graphs).map(|(graph, fixpoints)| graph.cut_down(marks, fixpoints));
    let places = ranks(&marks.results);
    let feeds = marked(&region.feeds, &marks.operands).map(|feed| feed.renumbered(|result| places[result]));
    let region = Region { control: region.control, graphs: graphs.collect(), feeds: feeds.collect() };
    Pruned { region, kept: marks.clone() }
}

impl Graph {
    pub(in crate::transform) fn prune(&self) -> Self {
        if !self.has_regions() {
            return self.clone();
        }
        let all = Marks { operands: vec![true; self.input_count], results: vec![true; self.outputs.len()] };
        self.cut_down(&all, &mut Fixpoints::default())
    }

    /// The subgraph from the kept inputs to the kept outputs, with its nested regions pruned.
    fn cut_down(&self, kept: &Marks, fixpoints: &mut Fixpoints) -> Self {
        let outputs = marked(self.outputs.iter().copied(), &kept.results);
        if !self.has_regions() {
            let inputs = Vec::from_iter(marked(self.inputs(), &kept.operands));
            return self.cut_with_effects(&inputs, &Vec::from_iter(outputs));
        }
        let is_live = self.needed(Need::Values, &kept.results, fixpoints);
        Builder::graph(self.roles, marked(self.input_types(), &kept.operands).collect(), |builder, inputs| {
            let mut values =
                self.table(scattered(inputs.iter().copied(), &kept.operands).map(Option::unwrap_or_default));
            for node in self
                .steps()
                .filter(|node| node.def.meta.has_effect || node.results().any(|result| is_live[result]))
            {
                let operands = node.map_operands(|operand| values[operand]);
                builder.visit(node);
                let results: Values = match node.region() {
                    Some(region) => {
                        let results = cut_down(region, fixpoints.of(node)).push(builder, &operands);
                        results.into_iter().map(Option::unwrap_or_default).collect()
                    }
                    None => builder.push(&node.def, operands),
                };
                node.results().zip(results).for_each(|(value, result)| values[value] = result);
            }
            outputs.map(|output| values[output]).collect()
        })
    }
}
