//! Unzipping: splits each region with both linear and primal results in two, so that the enclosing graph can be cut.
//!
//! The first region computes the primal results and the residuals, which a loop stacks. The second region is linear.

use primula_ir::Operation;

use super::bounded::check_bound;
use super::counted::{may_stop_elsewhere, with_step_counts};
use super::prune::pruned;
use crate::graph::{Builder, Control, Feed, Graph, Marks, Region, Values, marked};
use crate::prelude::*;
use crate::trace::{build, declare, graph_of, with_builder, zeros};

pub(in crate::transform) fn unzip(graph: &Graph, is_linear: &[bool]) -> Result<Graph> {
    unzip_step(graph, is_linear, &vec![true; is_linear.len()])
}

/// `varies` marks the inputs that change between steps of the enclosing loop. Invariants are not saved for each step.
fn unzip_step(graph: &Graph, is_linear: &[bool], varies: &[bool]) -> Result<Graph> {
    if !graph.has_regions() {
        return Ok(graph.clone());
    }
    let [linear, varies] = [is_linear, varies].map(|inputs| graph.dependents(inputs.iter().copied()));
    build(graph.roles, || {
        graph.walk(&declare(graph.input_types()), |node, operands| {
            with_builder(|builder| _ = builder.visit(node));
            let is_linear = || node.operands.iter().map(|&operand| linear[operand]);
            match node.region() {
                Some(region)
                    if is_linear().any(|mark| mark) && node.results().any(|result| !linear[result]) =>
                {
                    let varies = Vec::from_iter(node.operands.iter().map(|&operand| varies[operand]));
                    split(region, operands, &region.dependents(is_linear()), &varies)
                        .map_err(|error| error.within(format_args!("the residuals of {}", region.control)))
                }
                _ => Ok(with_builder(|builder| builder.push(&node.def, operands.into()))),
            }
        })
    })
}

fn split(region: &Region, operands: &[ValueId], linear: &Marks, varies: &[bool]) -> Result<Values> {
    let varies_in_loop = Vec::from_iter(region.feeds.iter().map(|&feed| feed != Feed::Fixed));
    let scans = cheaper_scans(region, linear, &varies_in_loop);
    let needs_check = scans.is_some();
    let mut operands = operands.to_vec();
    let [first, second] = match region.control {
        _ if let Some(scans) = scans => scans,
        // These save no residuals: the linear region recomputes whatever it needs.
        Control::While { .. }
            if may_stop_elsewhere(region)
                && let Ok((counted, types)) = with_step_counts(region) =>
        {
            operands.extend(types.iter().map(zeros));
            counted
        }
        Control::While { .. } => [region.clone(), region.clone()],
        Control::Checkpoint { .. } => {
            [region.clone(), Region { control: Control::Checkpoint { is_sealed: true }, ..region.clone() }]
        }
        Control::Cond => with_residuals(region, linear, varies)?,
        Control::Scan { .. } | Control::Map { .. } => with_residuals(region, linear, &varies_in_loop)?,
    };
    let count = region.result_count();
    let wanted = (0..first.result_count()).map(|result| result >= count || !linear.results[result]);
    let is_linear = (0..second.result_count()).map(|result| result < count && linear.results[result]);
    let (first, second) = (pruned(&first, wanted), pruned(&second.without_effects(), is_linear));
    Ok(with_builder(|builder| {
        let mut fixed = first.push(builder, &operands);
        if needs_check && let Some(condition) = region.condition().and_then(|result| fixed[result]) {
            // The linear scan reads the stacked conditions, so it fails too.
            let present = fixed.iter_mut().enumerate().filter_map(|(at, value)| Some((at, value.as_mut()?)));
            let gated =
                present.filter(|(at, value)| *at < count || builder.nodes.ty(**value).dtype() == DType::Bool);
            let gated = gated.map(|(_, value)| value).collect();
            check_bound(builder, region.control, condition, gated);
        }
        operands.splice(region.feeds.len().., fixed[count..].iter().flatten().copied());
        let results = second.push(builder, &operands).into_iter().zip(fixed).zip(&linear.results);
        results.filter_map(|((linear, fixed), &is_linear)| if is_linear { linear } else { fixed }).collect()
    }))
}

/// A bounded `while_loop` as two scans, if their residuals for the whole bound take less memory than its carries.
///
/// That is so for a short loop which updates a large array in place. To run it again, an enclosing loop would have to
/// save that array at each of its own steps.
fn cheaper_scans(region: &Region, linear: &Marks, varies: &[bool]) -> Option<[Region; 2]> {
    let Control::While { bound: Some(length) } = region.control else { return None };
    let bytes = |types: &[Type]| types.iter().map(Type::bytes).fold(0, usize::saturating_add);
    let (step, carried) = (&region.graphs[0], bytes(&region.result_types()));
    (region.last_sweep() == 0 && length < carried / 8).then_some(())?;
    // Each step of the scan does nothing once the condition is false.
    let (graphs, feeds) = (vec![step.clone(), region.identity_body()], vec![Feed::Fixed; region.feeds.len()]);
    let guarded = Region { control: Control::Cond, graphs, feeds };
    let step = Builder::graph(step.roles, step.input_types(), |builder, inputs| {
        builder.region(guarded, inputs.into())
    });
    let scan = Region { control: Control::scan(length), graphs: vec![step], feeds: region.feeds.clone() };
    let scans = with_residuals(&scan, linear, varies).ok()?;
    (bytes(&scans[0].result_types()[region.result_count()..]) <= carried).then_some(scans)
}

/// Two copies of the region: one with its graphs' residuals as extra results, and one with them as extra operands.
fn with_residuals(region: &Region, linear: &Marks, varies: &[bool]) -> Result<[Region; 2]> {
    let graphs = region.graphs.iter().map(|graph| unzip_step(graph, &linear.operands, varies));
    let graphs = graphs.collect::<Result<Vec<_>>>()?;
    let residuals = Vec::from_iter(graphs.iter().map(|graph| residuals(region, graph, linear, varies)));
    let per_graph = || graphs.iter().zip(&residuals);
    let types = per_graph().flat_map(|(graph, kept)| kept.iter().map(|&v| graph.nodes.ty(v).clone()));
    let (types, count) = (Vec::from_iter(types), region.feeds.len());

    let (mut first, mut second) = (region.with_graphs(Vec::new()), region.with_graphs(Vec::new()));
    let mut start = 0;
    for (graph, kept) in per_graph() {
        let own = start..start + kept.len();
        first.graphs.push(graph_of(graph.input_types(), |inputs| {
            let extended = graph.with_outputs(&[&graph.outputs[..], kept].concat());
            let mut outputs = with_builder(|builder| builder.inline(&extended, inputs));
            let mut all = Vec::from_iter(types.iter().map(zeros));
            all.splice(own.clone(), outputs.split_off(graph.outputs.len()));
            Ok([outputs, all].concat())
        })?);
        second.graphs.push(graph_of([graph.input_types(), types.clone()].concat(), |inputs| {
            let inputs = [&inputs[..count], &inputs[count..][own.clone()]].concat();
            Ok(with_builder(|builder| builder.inline(&graph.with_extra_inputs(kept), &inputs)))
        })?);
        start = own.end;
    }
    first.result_types().iter().try_for_each(|ty| ty.check_size())?;
    let feed = if region.control.extent().is_some() { Feed::Sliced } else { Feed::Fixed };
    second.feeds.resize(count + types.len(), feed);
    Ok([first, second])
}

/// The values of `graph` to save for its linear part. A loop invariant is recomputed instead of saved.
fn residuals(region: &Region, graph: &Graph, linear: &Marks, varies: &[bool]) -> Vec<ValueId> {
    let varies = graph.dependents(varies.iter().copied());
    let is_available = |value: ValueId| match graph.nodes.owner(value).def.operation {
        Operation::Input => !matches!(region.feeds[value.index()], Feed::Carried(_)),
        _ => !varies[value],
    };
    let outputs = marked(graph.outputs.iter().copied(), &linear.results);
    graph.frontier(&graph.dependents(linear.operands.iter().copied()), outputs, is_available)
}
