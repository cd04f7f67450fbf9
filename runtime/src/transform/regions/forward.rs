//! The derivative of a region is the same region around the derivatives of its graphs.

use crate::error::Result;
use crate::graph::{Graph, Marks, Region, ValueId, Values, marked, ranks};
use crate::trace::{graph_of, push_region, type_of};
use crate::transform::forward::{self};
use crate::transform::tangents::{Tangents, materialize};

pub(in crate::transform) fn push_forward(
    region: &Region,
    operands: &[ValueId],
    tangents: &[Option<ValueId>],
    is_deferred: bool,
) -> Result<(Values, Tangents)> {
    let count = region.result_count();
    let mut active =
        Marks { operands: tangents.iter().map(Option::is_some).collect(), results: vec![false; count] };
    // A carry that starts with no tangent may gain one, and pass it to another.
    let graphs = loop {
        let graphs = region.graphs.iter().map(|graph| derive(graph, &mut active, is_deferred));
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        if let [false, _] = region.link(&mut active) {
            break graphs;
        }
    };
    let is_kept = [vec![true; count], active.results.clone()].concat();
    let graphs =
        graphs.iter().map(|g| g.with_outputs(&Vec::from_iter(marked(g.outputs.iter().copied(), &is_kept))));

    let (primals, places) =
        (operands.iter().copied().zip(region.feeds.iter().copied()), ranks(&active.results));
    let added = marked(primals.clone().zip(tangents), &active.operands).map(|((operand, feed), &tangent)| {
        (materialize(tangent, &type_of(operand)), feed.renumbered(|result| count + places[result]))
    });
    let mut results =
        push_region(region.control, graphs.collect(), &Vec::from_iter(primals.chain(added)))?.into_iter();
    let values = results.by_ref().take(count).collect();
    Ok((
        values,
        active.results.iter().map(|&is_active| is_active.then(|| results.next()).flatten()).collect(),
    ))
}

/// The JVP by the marked inputs, with a tangent for every output. Marks the outputs for which that is not zero.
fn derive(graph: &Graph, active: &mut Marks, is_deferred: bool) -> Result<Graph> {
    let types = graph.input_types();
    graph_of(types.iter().chain(marked(&types, &active.operands)).cloned().collect(), |inputs| {
        let (primals, mut given) = (&inputs[..types.len()], inputs[types.len()..].iter().copied());
        let tangents = active.operands.iter().map(|&is_active| is_active.then(|| given.next()).flatten());
        let (outputs, tangents) =
            forward::push_forward(graph, primals, &Vec::from_iter(tangents), is_deferred)?;
        active.results.iter_mut().zip(&tangents).for_each(|(mark, tangent)| *mark |= tangent.is_some());
        let tangents = tangents.into_iter().zip(graph.output_types()).map(|(t, ty)| materialize(t, &ty));
        Ok(outputs.into_iter().chain(tangents).collect())
    })
}
