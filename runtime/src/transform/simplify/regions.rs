//! Simplifies a region: propagates constants into its graphs, and hoists loop invariants out of them.

use super::constants::is_foldable;
use super::{Goal, rewrite};
use crate::graph::{Builder, Control, Feed, Node, Region, Values};
use crate::prelude::*;
use crate::transform::RegionMap;

pub(super) fn simplify(builder: &mut Builder, region: &Region, operands: &[ValueId], goal: Goal) -> Values {
    let known = operands.first().and_then(|&predicate| builder.nodes.splat(predicate));
    match (region.control, known) {
        (Control::Cond, Some(predicate)) => {
            return rewrite(builder, &region.graphs[usize::from(predicate.is_zero())], operands, goal);
        }
        (Control::Checkpoint { is_sealed: false }, _) if goal == Goal::Compile => {
            return rewrite(builder, &region.graphs[0], operands, goal);
        }
        // If batching fails, the node stays, and `flatten` reports the error.
        (Control::Map { .. }, _) if goal == Goal::Compile => {
            return match region.batched() {
                Ok(batched) => rewrite(builder, &batched, operands, goal),
                Err(_) => builder.region(region.clone(), operands.into()),
            };
        }
        _ => {}
    }
    let (region, operands, unchanged) = specialize(builder, region, operands, goal);
    let operands = &operands[..];
    let has_steps = matches!(
        region.control,
        Control::Scan { length: 1.., .. } | Control::While { bound: None | Some(1..), .. }
    );
    let mut results = if has_steps && goal != Goal::Tidy {
        hoist(builder, region, operands)
    } else {
        builder.region(region, operands.into())
    };
    unchanged.into_iter().for_each(|(operand, result)| results[result] = operands[operand]);
    results
}

/// Simplifies the region's graphs for these operands: duplicate operands share one input, and splats are inlined.
///
/// A carry that no step changes is read from an extra fixed operand. Returns the region, its operands, and the
/// (operand, result) pair of each such carry. A carry of a later sweep stays a carry. If it were fixed, the terms that are computed from it
/// would move to the first sweep and be stacked.
fn specialize(
    outer: &Builder,
    region: &Region,
    operands: &[ValueId],
    goal: Goal,
) -> (Region, Values, Vec<(usize, usize)>) {
    let is_unchanged = |&(operand, result): &(usize, usize)| {
        region.graphs[0].outputs[result].index() == operand
            && matches!(region.feeds[operand], Feed::Carried(_))
            && !(operand == 0 && region.control.has_predicate())
    };
    let unchanged = Vec::from_iter(region.carries().filter(is_unchanged));
    let (mut operands, mut feeds) = (Values::from(operands), region.feeds.clone());
    let mut sources = Vec::from_iter(0..operands.len());
    for &(operand, _) in &unchanged {
        sources[operand] = operands.len();
        operands.push(operands[operand]);
        feeds.push(Feed::Fixed);
    }
    let types = operands.iter().zip(&feeds).map(|(&operand, feed)| feed.input_type(outer.nodes.ty(operand)));
    let types = Vec::from_iter(types);
    // A checkpoint's first run is inlined, so its constants fold. The recomputation must fold them too, for equal bits.
    let is_recomputed = matches!(region.control, Control::Checkpoint { .. });
    let graphs = region.graphs.iter().map(|graph| {
        Builder::graph(graph.roles, types.clone(), |builder, inputs| {
            let mut firsts = FxHashMap::default();
            let inputs = sources.iter().map(|&at| match (outer.nodes.splat(operands[at]), feeds[at]) {
                (_, feed) if feed.carry().is_some() => inputs[at],
                (Some(value), _) => builder.splat(value, types[at].clone()),
                _ if is_recomputed && is_foldable(outer, operands[at]) => {
                    builder.push(&outer.nodes.owner(operands[at]).def, Values::new())[0]
                }
                (_, feed) => *firsts.entry((operands[at], feed)).or_insert(inputs[at]),
            });
            let inputs = Vec::from_iter(inputs);
            rewrite(builder, graph, &inputs, goal)
        })
    });
    (Region { control: region.control, graphs: graphs.collect(), feeds }, operands, unchanged)
}

/// Emits a loop with its invariants, the values that depend only on fixed operands, computed before it.
fn hoist(builder: &mut Builder, mut region: Region, operands: &[ValueId]) -> Values {
    let step = region.graphs[0].clone();
    let stays = |node: &Node| node.def.meta.is_distinct && !builder.is_final || node.def.meta.has_effect;
    let varies = step.downstream(region.feeds.iter().map(|&feed| feed != Feed::Fixed), stays);
    let invariants =
        step.frontier(&varies, step.outputs.iter().copied(), |value| value.index() < step.input_count);
    if invariants.is_empty() {
        return builder.region(region, operands.into());
    }
    let (before, idle) = (step.cut(&Vec::from_iter(step.inputs()), &invariants), region.identity_body());
    region.graphs[0] = step.with_extra_inputs(&invariants);
    region.feeds.resize(operands.len() + invariants.len(), Feed::Fixed);
    let needs_guard = region.control.has_predicate() && before.may_fail();
    let site = builder.site;
    let add = |builder: &mut Builder, operands: &[ValueId]| {
        builder.site = site;
        let hoisted = builder.inline(&before, operands);
        builder.region(region, operands.iter().copied().chain(hoisted).collect())
    };
    if !needs_guard {
        return add(builder, operands);
    }
    // The hoisted code may fail, so it must run only if the loop takes at least one step.
    let graphs = vec![Builder::graph(step.roles, step.input_types(), add), idle];
    let feeds = vec![Feed::Fixed; operands.len()];
    builder.region(Region { control: Control::Cond, graphs, feeds }, operands.into())
}
