//! Unzipping: splits each region with both linear and primal results in two, so that the enclosing graph can be cut.
//!
//! The first region computes the primal results and the residuals, which a loop stacks. The second region is linear.

use itertools::izip;
use primula_ir::Operation;
use primula_ir::ssa::Purpose;

use super::bounded::check_bound;
use super::coalesce::coalesced;
use super::counted::{may_stop_elsewhere, with_step_counts, zero_counts};
use super::footprint::{Loops, RATIO, bytes, input_behind, region_work, saved_bytes, total, work};
use super::prune::pruned;
use crate::graph::{Builder, Control, Feed, Graph, Marks, Node, Region, Values, marked};
use crate::prelude::*;
use crate::trace::{build, declare, graph_of, with_builder, zeros};

/// An inner `for_range` runs again if its residuals are this many times as large as its operands.
const RERUN_RATIO: usize = 4;
/// Fewer bytes of residuals than this do not repay a second run.
const RERUN_BYTES: usize = 4 << 10;
/// Outside a loop, `for_range`s run again only if their work, which bounds their residuals, comes to this many bytes.
const CROWDED_BYTES: usize = 1 << 30;

/// If the graph is inside a loop, `varies` marks the inputs that change between its steps. Invariants are not saved for each step.
pub(in crate::transform) fn unzip(
    graph: &Graph,
    is_linear: &[bool],
    varies: Option<&[bool]>,
) -> Result<Graph> {
    if !graph.has_regions() {
        return Ok(graph.clone());
    }
    let dependents = |inputs: &[bool]| graph.dependents(inputs.iter().copied());
    let (linear, varies) = (dependents(is_linear), varies.map(dependents));
    // The residuals of loops in a row are all alive at once, and a branch has room for both its arms, so these count as steps of a loop.
    let ranges = Vec::from_iter(graph.steps().filter_map(Node::region).filter(|region| has_range(region)));
    let is_crowded = total(ranges.iter().map(|region| region_work(region, Loops::Open))) >= CROWDED_BYTES;
    let shares_memory = |region: &Region| {
        is_crowded && has_range(region) && (ranges.len() > 1 || region.control == Control::Cond)
    };
    build(graph.roles, || {
        graph.walk(&declare(graph.input_types()), |node, operands| {
            with_builder(|builder| _ = builder.visit(node));
            let is_linear = || node.operands.iter().map(|&operand| linear[operand]);
            match node.region() {
                Some(region)
                    if is_linear().any(|mark| mark) && node.results().any(|result| !linear[result]) =>
                {
                    let varies =
                        varies.as_ref().map(|all| Vec::from_iter(node.operands.iter().map(|&at| all[at])));
                    let varies = varies.or_else(|| shares_memory(region).then(|| vec![true; operands.len()]));
                    split(region, operands, &region.dependents(is_linear()), varies.as_deref())
                        .map_err(|error| error.within(format_args!("the residuals of {}", region.control)))
                }
                _ => Ok(with_builder(|builder| builder.push(&node.def, operands.into()))),
            }
        })
    })
}

pub(super) fn split(
    region: &Region,
    operands: &[ValueId],
    linear: &Marks,
    varies: Option<&[bool]>,
) -> Result<Values> {
    let merged = |second: Vec<Option<ValueId>>, first: Vec<Option<ValueId>>| {
        let results = second.into_iter().zip(first).zip(&linear.results);
        results.filter_map(|((linear, fixed), &is_linear)| if is_linear { linear } else { fixed }).collect()
    };
    if let Some([first, second]) = coalesced(region, operands, linear) {
        return Ok(merged(second, first));
    }
    let scans = cheaper_scans(region, linear);
    let needs_check = scans.is_some();
    let mut operands = operands.to_vec();
    let [first, second] = match region.control {
        _ if let Some(scans) = scans => scans,
        // These save no residuals: the linear region recomputes whatever it needs.
        Control::While { .. }
            if may_stop_elsewhere(region)
                && let Ok(counted) = with_step_counts(region) =>
        {
            operands.extend(zero_counts(region, &counted[0]));
            counted
        }
        Control::While { .. } => [region.clone(), region.clone()],
        Control::Checkpoint { .. } if saves_tables(region, linear, varies) => {
            let body = unzip(&region.graphs[0], &linear.operands, varies)?;
            return Ok(with_builder(|builder| builder.inline(&body, &operands)).into());
        }
        Control::Checkpoint { .. } => {
            [region.clone(), Region { control: Control::Checkpoint { is_sealed: true }, ..region.clone() }]
        }
        Control::Cond => with_residuals(region, linear, varies)?,
        Control::Scan { .. } | Control::Map { .. } => {
            match with_residuals(region, linear, Some(&region.varying()))? {
                [first, _] if varies.is_some_and(|varies| is_rerun(region, &first, linear, varies)) => {
                    [region.clone(), sealed(region)]
                }
                halves => halves,
            }
        }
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
        merged(second.push(builder, &operands), fixed)
    }))
}

/// Whether the region is a `for_range` with literal bounds, or a branch around one.
fn has_range(region: &Region) -> bool {
    match region.control {
        Control::Cond => region.graphs.iter().flat_map(Graph::steps).filter_map(Node::region).any(has_range),
        control => matches!(control, Control::Scan { purpose: Purpose::Range, is_transposed: false, .. }),
    }
}

/// Whether an enclosing loop should save the operands of a scan, and not the residuals that its `first` half stacks. The memory of a nest
/// then follows the sum of the loops' lengths, and not their product.
fn is_rerun(region: &Region, first: &Region, linear: &Marks, varies: &[bool]) -> bool {
    let types = region.graphs[0].input_types();
    let saved =
        izip!(&types, varies, &linear.operands).filter(|&(_, &varies, &is_linear)| varies && !is_linear);
    let least = bytes(saved.map(|(ty, ..)| ty)).saturating_mul(RERUN_RATIO).max(RERUN_BYTES);
    has_range(region) && bytes(&first.result_types()[region.result_count()..]) >= least
}

/// A sealed checkpoint around a region.
fn sealed(region: &Region) -> Region {
    let body = Builder::graph(region.graphs[0].roles, region.operand_types(), |builder, inputs| {
        builder.site = with_builder(|outer| outer.site);
        builder.region(region.clone(), inputs.into())
    });
    let feeds = vec![Feed::Fixed; region.feeds.len()];
    Region { control: Control::Checkpoint { is_sealed: true }, graphs: vec![body], feeds }
}

/// Whether running a checkpoint again would take far more memory than its residuals, because it needs a copy of a table that changes.
fn saves_tables(region: &Region, linear: &Marks, varies: Option<&[bool]>) -> bool {
    let (body, mut changes) = (&region.graphs[0], varies.map_or(vec![false; region.feeds.len()], Vec::from));
    (0..region.result_count())
        .filter_map(|result| input_behind(body, result))
        .for_each(|at| changes[at] = true);
    let saved = saved_bytes(region, linear, &changes);
    saved > 0 && saved / RATIO >= work(body, Loops::Closed)
}

/// A bounded `while_loop` as two scans, if their residuals for the whole bound take less memory than its carries.
///
/// That is so for a short loop which updates a large array in place. To run it again, an enclosing loop would have to
/// save that array at each of its own steps.
pub(super) fn cheaper_scans(region: &Region, linear: &Marks) -> Option<[Region; 2]> {
    let Control::While { bound: Some(length), .. } = region.control else { return None };
    let (step, carried) = (&region.graphs[0], bytes(&region.result_types()));
    (region.last_sweep() == 0 && length < carried / 8).then_some(())?;
    // Each step of the scan does nothing once the condition is false.
    let (graphs, feeds) = (vec![step.clone(), region.identity_body()], vec![Feed::Fixed; region.feeds.len()]);
    let guarded = Region { control: Control::Cond, graphs, feeds };
    let step = Builder::graph(step.roles, step.input_types(), |builder, inputs| {
        builder.region(guarded, inputs.into())
    });
    let scan = Region { control: Control::scan(length), graphs: vec![step], feeds: region.feeds.clone() };
    let scans = with_residuals(&scan, linear, Some(&region.varying())).ok()?;
    (bytes(&scans[0].result_types()[region.result_count()..]) <= carried).then_some(scans)
}

/// Two copies of the region: one with its graphs' residuals as extra results, and one with them as extra operands.
fn with_residuals(region: &Region, linear: &Marks, varies: Option<&[bool]>) -> Result<[Region; 2]> {
    let halves = region.graphs.iter().map(|graph| {
        let graph = unzip(graph, &linear.operands, varies)?;
        let kept = residuals(region, &graph, linear, varies);
        Ok([graph.with_outputs(&[&graph.outputs[..], &kept].concat()), graph.with_extra_inputs(&kept)])
    });
    paired(region, &halves.collect::<Result<Vec<_>>>()?)
}

/// Two copies of the region, from two forms of each graph: one with extra outputs, and one that takes those as extra inputs.
pub(super) fn paired(region: &Region, halves: &[[Graph; 2]]) -> Result<[Region; 2]> {
    let (count, result_count) = (region.feeds.len(), region.result_count());
    let types = Vec::from_iter(halves.iter().flat_map(|[_, taking]| taking.input_types().split_off(count)));
    let (mut first, mut second) = (region.with_graphs(Vec::new()), region.with_graphs(Vec::new()));
    let mut start = 0;
    for [giving, taking] in halves {
        let own = start..start + taking.input_count - count;
        first.graphs.push(graph_of(giving.input_types(), |inputs| {
            let mut outputs = with_builder(|builder| builder.inline(giving, inputs));
            let mut all = Vec::from_iter(types.iter().map(zeros));
            all.splice(own.clone(), outputs.split_off(result_count));
            Ok([outputs, all].concat())
        })?);
        second.graphs.push(graph_of([giving.input_types(), types.clone()].concat(), |inputs| {
            let inputs = [&inputs[..count], &inputs[count..][own.clone()]].concat();
            Ok(with_builder(|builder| builder.inline(taking, &inputs)))
        })?);
        start = own.end;
    }
    first.result_types().iter().try_for_each(|ty| ty.check_size())?;
    let feed = if region.control.extent().is_some() { Feed::Sliced } else { Feed::Fixed };
    second.feeds.resize(count + types.len(), feed);
    Ok([first, second])
}

/// The values of `graph` to save for its linear part. A loop invariant is recomputed instead of saved.
fn residuals(region: &Region, graph: &Graph, linear: &Marks, varies: Option<&[bool]>) -> Vec<ValueId> {
    let varies = graph.dependents((0..graph.input_count).map(|at| varies.is_none_or(|varies| varies[at])));
    let is_available = |value: ValueId| match graph.nodes.owner(value).def.operation {
        Operation::Input => !matches!(region.feeds[value.index()], Feed::Carried(_)),
        _ => !varies[value],
    };
    let outputs = marked(graph.outputs.iter().copied(), &linear.results);
    graph.frontier(&graph.dependents(linear.operands.iter().copied()), outputs, is_available)
}
