//! The JVP of a region: the same region around the JVPs of its graphs.

use itertools::izip;

use crate::graph::{
    Fixpoint, Fixpoints, Graph, Marks, Region, SEARCH_ROUND, Values, add_marks, marked, ranks,
};
use crate::prelude::*;
use crate::trace::{graph_of, push_region, type_of};
use crate::transform::forward::Rules;
use crate::transform::tangents::{Tangents, materialize};
use crate::transform::{forward, scattered};

/// Only the results that are `wanted`, and the carries that they need, get a tangent.
pub(in crate::transform) fn push_forward(
    region: &Region,
    operands: &[ValueId],
    tangents: &[Option<ValueId>],
    wanted: impl Iterator<Item = bool>,
    rules: Rules,
    Fixpoint { marks: active, graphs: fixpoints, .. }: &mut Fixpoint,
) -> Result<(Values, Tangents)> {
    let (count, needed) = (region.result_count(), region.needed(rules.need(), wanted).marks);
    mark_present(&mut active.operands, tangents, &needed.operands);
    // Iterate to a fixpoint: a carry that starts with no tangent may gain one, and pass it to another carry.
    let mut round = 0;
    let graphs = loop {
        round += 1;
        if round == SEARCH_ROUND {
            mark_chains(region, &needed, active, rules);
        }
        let graphs = region.graphs.iter().zip(&mut *fixpoints);
        let graphs =
            graphs.map(|(graph, fixpoints)| derive(graph, &needed.results, active, rules, fixpoints));
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        if let [false, _] = region.link(active) {
            break graphs;
        }
    };
    let is_kept = [vec![true; count], active.results.clone()].concat();
    let graphs =
        graphs.iter().map(|g| g.with_outputs(&Vec::from_iter(marked(g.outputs.iter().copied(), &is_kept))));

    let primals = operands.iter().copied().zip(region.feeds.iter().copied());
    let places = ranks(&active.results);
    let added = marked(primals.clone().zip(tangents), &active.operands).map(|((operand, feed), &tangent)| {
        (materialize(tangent, &type_of(operand)), feed.renumbered(|result| count + places[result]))
    });
    let mut results =
        push_region(region.control, graphs.collect(), &Vec::from_iter(primals.chain(added)))?.into_iter();
    let values = results.by_ref().take(count).collect();
    Ok((values, scattered(results, &active.results).collect()))
}

/// Marks at once every carry that later rounds would give a tangent. It differentiates the step by all that may get one,
/// and follows the present tangents through that. If some rule fails there, the rounds go on without help.
fn mark_chains(region: &Region, needed: &Marks, active: &mut Marks, rules: Rules) {
    let (step, count) = (&region.graphs[0], region.result_count());
    let reached = region.dependents(active.operands.iter().copied()).operands;
    let possible = izip!(reached, &needed.operands, step.input_types());
    let operands = possible
        .map(|(is_reached, &is_needed, ty)| is_reached && is_needed && ty.dtype().is_differentiable());
    let mut all = Marks { operands: operands.collect(), results: vec![false; count] };
    let Ok(derived) = derive(step, &needed.results, &mut all, rules, &mut Fixpoints::default()) else {
        return;
    };
    let tangents = marked(&region.feeds, &all.operands).map(|feed| feed.renumbered(|result| count + result));
    let feeds = region.feeds.iter().copied().chain(tangents).collect();
    let present =
        region.feeds.iter().map(|_| false).chain(marked(active.operands.iter().copied(), &all.operands));
    let reached =
        Region { control: region.control, graphs: vec![derived], feeds }.dependents(present).results;
    add_marks(
        &mut active.results,
        reached[count..].iter().zip(&all.results).map(|(&is_reached, &has)| is_reached && has),
    );
    region.link(active);
}

/// Marks each position that is wanted and has a tangent.
fn mark_present(marks: &mut [bool], tangents: &[Option<ValueId>], wanted: &[bool]) {
    add_marks(marks, tangents.iter().zip(wanted).map(|(tangent, &is_wanted)| tangent.is_some() && is_wanted));
}

/// The JVP by the active inputs, with a tangent for every output. Marks each wanted output active if its tangent is not
/// a symbolic zero.
fn derive(
    graph: &Graph,
    wanted: &[bool],
    active: &mut Marks,
    rules: Rules,
    fixpoints: &mut Fixpoints,
) -> Result<Graph> {
    let types = graph.input_types();
    graph_of(types.iter().chain(marked(&types, &active.operands)).cloned().collect(), |inputs| {
        let (primals, given) = inputs.split_at(types.len());
        let tangents = Vec::from_iter(scattered(given.iter().copied(), &active.operands));
        let (outputs, tangents) = forward::push_to(graph, wanted, primals, &tangents, rules, fixpoints)?;
        mark_present(&mut active.results, &tangents, wanted);
        let tangents = tangents.into_iter().zip(graph.output_types()).map(|(t, ty)| materialize(t, &ty));
        Ok(outputs.into_iter().chain(tangents).collect())
    })
}
