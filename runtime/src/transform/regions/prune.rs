//! Drops the results of regions that nothing reads, and the operands that only those needed.

use rustc_hash::FxHashMap;

use crate::graph::{Builder, Graph, Marks, Region, ValueId, Values, marked, ranks};

/// Some of the operands and results of a region.
pub(super) struct Pruned {
    region: Region,
    kept: Marks,
}

impl Pruned {
    /// Adds it, and gives the results that are kept.
    pub fn push(self, builder: &mut Builder, operands: &[ValueId]) -> Vec<Option<ValueId>> {
        let operands = marked(operands.iter().copied(), &self.kept.operands).collect();
        let mut results = builder.region(self.region, operands).into_iter();
        self.kept.results.iter().map(|&is_kept| is_kept.then(|| results.next()).flatten()).collect()
    }
}

impl Region {
    /// What it takes to compute the marked results.
    pub(super) fn pruned(&self, wanted: Vec<bool>) -> Pruned {
        let mut kept = Marks { operands: vec![false; self.feeds.len()], results: wanted };
        kept.operands.iter_mut().take(1).for_each(|predicate| *predicate = self.control.has_predicate());
        self.link(&mut kept);
        let graphs = loop {
            let outputs =
                |graph: &Graph| Vec::from_iter(marked(graph.outputs.iter().copied(), &kept.results));
            let graphs =
                Vec::from_iter(self.graphs.iter().map(|graph| graph.with_outputs(&outputs(graph)).prune()));
            for graph in &graphs {
                kept.operands
                    .iter_mut()
                    .zip(graph.used_inputs())
                    .for_each(|(mark, is_used)| *mark |= is_used);
            }
            if let [_, false] = self.link(&mut kept) {
                break graphs;
            }
        };
        let graphs =
            graphs.iter().map(|g| g.cut(&Vec::from_iter(marked(g.inputs(), &kept.operands)), &g.outputs));
        let places = ranks(&kept.results);
        let feeds = marked(&self.feeds, &kept.operands).map(|feed| feed.renumbered(|result| places[result]));
        Pruned {
            region: Region { control: self.control, graphs: graphs.collect(), feeds: feeds.collect() },
            kept,
        }
    }
}

impl Graph {
    pub(in crate::transform) fn prune(&self) -> Self {
        if !self.has_regions() {
            return self.clone();
        }
        let (mut is_live, mut regions) = (self.table([]), FxHashMap::default());
        self.outputs.iter().for_each(|&output| is_live[output] = true);
        for (index, node) in self.steps().enumerate().rev() {
            match node.region() {
                _ if !node.results().any(|result| is_live[result]) => {}
                None => node.operands.iter().for_each(|&operand| is_live[operand] = true),
                Some(region) => {
                    let pruned = region.pruned(node.results().map(|result| is_live[result]).collect());
                    marked(&node.operands, &pruned.kept.operands)
                        .for_each(|&operand| is_live[operand] = true);
                    regions.insert(index, pruned);
                }
            }
        }
        Builder::graph(self.roles, self.input_types(), |builder, inputs| {
            let mut values = self.table(inputs.iter().copied());
            let live =
                self.steps().enumerate().filter(|(_, node)| node.results().any(|result| is_live[result]));
            for (index, node) in live {
                let operands = node.map_operands(|operand| values[operand]);
                let results: Values = match regions.remove(&index) {
                    Some(pruned) => {
                        pruned.push(builder, &operands).into_iter().map(Option::unwrap_or_default).collect()
                    }
                    None => builder.push(&node.def, operands),
                };
                node.results().zip(results).for_each(|(value, result)| values[value] = result);
            }
            self.outputs.iter().map(|&output| values[output]).collect()
        })
    }
}
