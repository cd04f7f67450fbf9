//! Orders a step so that each read of a table comes before the inner loops that it does not depend on. If such a loop updates the
//! table, a later read of the old version would need a copy.

use super::is_table;
use crate::graph::{Builder, Graph, Region};
use crate::prelude::*;

/// The region must have no effects.
pub(super) fn readers_first(region: &Region) -> Region {
    region.with_graphs(region.graphs.iter().map(reordered).collect())
}

fn reordered(graph: &Graph) -> Graph {
    if !graph.has_regions() {
        return graph.clone();
    }
    // Regions and tables keep their order, and any other node follows the last of them that it needs.
    let mut after = graph.table::<usize>([]);
    for (node, position) in graph.steps().zip(1..) {
        let is_fixed =
            node.region().is_some() || node.def.results.iter().any(is_table) && !node.operands.is_empty();
        let own =
            if is_fixed { Some(position) } else { node.operands.iter().map(|&operand| after[operand]).max() };
        node.results().for_each(|result| after[result] = own.unwrap_or(0));
    }
    let mut nodes = Vec::from_iter(graph.steps());
    sort_by_number(&mut nodes, |node| after[node.first]);
    Builder::graph(graph.roles, graph.input_types(), |builder, inputs| {
        let mut values = graph.table(inputs.iter().copied());
        for node in nodes {
            let operands = node.map_operands(|operand| values[operand]);
            let results = match node.region() {
                Some(region) => builder.visit(node).region(readers_first(region), operands),
                None => builder.visit(node).push(&node.def, operands),
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        graph.outputs.iter().map(|&output| values[output]).collect()
    })
}
