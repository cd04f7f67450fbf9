//! Splits each region that has both linear results and others in two, so that its graph can be cut between them.
//!
//! The first region gives the other results and the residuals. A loop stacks those. The second is linear.

use crate::error::Result;
use crate::graph::{Builder, Control, Def, Feed, Graph, Marks, Operation, Region, ValueId, Values, marked};
use crate::ids::Id;
use crate::trace::{build, declare, graph_of, with_builder, zeros};

pub(in crate::transform) fn unzip(graph: &Graph, is_linear: &[bool]) -> Result<Graph> {
    unzip_step(graph, is_linear, &vec![true; is_linear.len()])
}

/// Also takes which inputs vary from step to step of the loop around the graph. No other value is kept for each step.
fn unzip_step(graph: &Graph, is_linear: &[bool], varies: &[bool]) -> Result<Graph> {
    if !graph.has_regions() {
        return Ok(graph.clone());
    }
    let [linear, varies] = [is_linear, varies].map(|inputs| graph.dependents(inputs.iter().copied()));
    build(graph.roles, || {
        graph.walk(&declare(graph.input_types()), |node, operands| {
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
    let [first, second] = match region.control {
        Control::While { bound: Some(length) } => {
            return split(&as_scan(region, length), operands, linear, varies);
        }
        // With no residuals, the linear region computes again whatever it needs.
        Control::While { .. } => [region.clone(), region.clone()],
        Control::Checkpoint { .. } => {
            [region.clone(), Region { control: Control::Checkpoint { is_sealed: true }, ..region.clone() }]
        }
        Control::Cond => with_residuals(region, linear, varies)?,
        Control::Scan { .. } | Control::Map { .. } => with_residuals(
            region,
            linear,
            &Vec::from_iter(region.feeds.iter().map(|&feed| feed != Feed::Fixed)),
        )?,
    };
    let count = region.result_count();
    let wanted = (0..first.result_count()).map(|result| result >= count || !linear.results[result]);
    let (first, second) = (first.pruned(wanted.collect()), second.pruned(linear.results.clone()));
    Ok(with_builder(|builder| {
        let fixed = first.push(builder, operands);
        let operands = Vec::from_iter(operands.iter().chain(fixed[count..].iter().flatten()).copied());
        let results = second.push(builder, &operands).into_iter().zip(fixed).zip(&linear.results);
        results.filter_map(|((linear, fixed), &is_linear)| if is_linear { linear } else { fixed }).collect()
    }))
}

/// A loop of `length` steps, each of which does nothing once the condition has failed.
fn as_scan(region: &Region, length: usize) -> Region {
    let (step, feeds) = (&region.graphs[0], vec![Feed::Fixed; region.feeds.len()]);
    let guarded = Def::of_region(Region {
        control: Control::Cond,
        graphs: vec![step.clone(), region.idle_step()],
        feeds,
    });
    let step = Builder::graph(step.roles, step.input_types(), |builder, inputs| {
        builder.push(&guarded, inputs.into())
    });
    Region {
        control: Control::Scan { length, is_reversed: false },
        graphs: vec![step],
        feeds: region.feeds.clone(),
    }
}

/// The region with the residuals of all its graphs as more results, and with them as more operands.
fn with_residuals(region: &Region, linear: &Marks, varies: &[bool]) -> Result<[Region; 2]> {
    let graphs = region
        .graphs
        .iter()
        .map(|graph| unzip_step(graph, &linear.operands, varies))
        .collect::<Result<Vec<_>>>()?;
    let residuals = Vec::from_iter(graphs.iter().map(|graph| residuals(region, graph, linear, varies)));
    let types = graphs
        .iter()
        .zip(&residuals)
        .flat_map(|(graph, kept)| kept.iter().map(|&v| graph.nodes.ty(v).clone()));
    let (types, count) = (Vec::from_iter(types), region.feeds.len());

    let (mut first, mut second, mut start) =
        (region.with_graphs(Vec::new()), region.with_graphs(Vec::new()), 0);
    for (graph, kept) in graphs.iter().zip(&residuals) {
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
            Ok(with_builder(|builder| builder.inline(&graph.given(kept), &inputs)))
        })?);
        start = own.end;
    }
    first.result_types().iter().try_for_each(|ty| ty.check_size())?;
    let feed = if region.control.extent().is_some() { Feed::Sliced } else { Feed::Fixed };
    second.feeds.resize(count + types.len(), feed);
    Ok([first, second])
}

/// A value that is the same in every step is none. It is computed again.
fn residuals(region: &Region, graph: &Graph, linear: &Marks, varies: &[bool]) -> Vec<ValueId> {
    let varies = graph.dependents(varies.iter().copied());
    let is_at_hand = |value: ValueId| match graph.nodes.owner(value).def.operation {
        Operation::Input => !matches!(region.feeds[value.index()], Feed::Carried(_)),
        _ => !varies[value],
    };
    let outputs = marked(graph.outputs.iter().copied(), &linear.results);
    graph.frontier(&graph.dependents(linear.operands.iter().copied()), outputs, is_at_hand)
}
