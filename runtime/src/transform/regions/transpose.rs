//! Transposes a region whose results are all linear. A scan runs backwards, and carries an accumulator for the
//! cotangent of each linear operand that is fixed across steps. A `while_loop` keeps its primal carries, and the
//! cotangents get [sweeps](primula_ir::ssa::Sweep) after theirs.

use super::prune::{Pruned, pruned};
use crate::graph::{Control, Feed, Region, Wire, marked};
use crate::prelude::*;
use crate::trace::{apply_to_values, graph_for, push_region, roles, zeros};
use crate::transform::scattered;
use crate::transform::tangents::{Tangents, accumulate, materialize};
use crate::transform::transpose::{self, LinearArg};

/// The purpose of an input of the transposed graph: a nonlinear operand, the cotangent of a result, or the accumulator
/// of an operand's cotangent. Each holds the position of that operand or result.
#[derive(Clone, Copy)]
enum InputKind {
    Fixed(usize),
    Seed(usize),
    Sum(usize),
}

/// A carry that has no seed, and that no seeded result reads, gets no cotangent.
pub(in crate::transform) fn pull_back(
    region: &Region,
    operands: &[LinearArg],
    seeds: &[Option<ValueId>],
) -> Result<Tangents> {
    let Pruned { region, kept } = pruned(region, seeds.iter().map(Option::is_some));
    let operands = Vec::from_iter(marked(operands.iter().copied(), &kept.operands));
    let seeds = Vec::from_iter(marked(seeds.iter().copied(), &kept.results));
    Ok(scattered(transposed(&region, &operands, &seeds)?, &kept.operands).map(Option::flatten).collect())
}

fn transposed(region: &Region, operands: &[LinearArg], seeds: &[Option<ValueId>]) -> Result<Tangents> {
    let is_linear = region.dependents(operands.iter().map(|&operand| operand == LinearArg::Linear)).operands;
    ensure!(!(region.control.has_predicate() && is_linear[0]), "it is not linear in its condition");
    let control = match region.control {
        Control::Scan { length, is_reversed, purpose, .. } => {
            Control::Scan { length, is_reversed: !is_reversed, is_transposed: true, purpose }
        }
        Control::Checkpoint { .. } => Control::Checkpoint { is_sealed: true },
        same @ (Control::Cond | Control::Map { .. } | Control::While { .. }) => same,
    };
    let types = region.graphs[0].input_types();
    let active =
        Vec::from_iter((0..types.len()).filter(|&at| is_linear[at] && types[at].dtype().is_differentiable()));
    let primal = Vec::from_iter(region.carries().filter(|&(operand, _)| !is_linear[operand]));
    let sweep = |operand: usize| region.feeds[operand].carry().map_or(0, |(_, sweep)| sweep);
    let last_sweep =
        |kind: bool| (0..types.len()).filter(|&at| is_linear[at] == kind).map(sweep).max().unwrap_or(0);
    // Subtracting from an odd number reverses both the order of the sweeps and the direction of each.
    let mirror = if matches!(control, Control::While { .. }) {
        (last_sweep(false) + last_sweep(true) + 1) | 1
    } else {
        0
    };
    let carried =
        |operand: usize| Some(Feed::of_carry(active.binary_search(&operand).ok()?, mirror - sweep(operand)));

    let mut inputs = Vec::<(Wire, InputKind)>::new();
    for (at, (&operand, &feed)) in operands.iter().zip(&region.feeds).enumerate() {
        match (operand, carried(at), control) {
            (LinearArg::Fixed(value), ..) if !is_linear[at] => {
                let feed =
                    feed.renumbered(|_| active.len() + primal.partition_point(|&(operand, _)| operand < at));
                inputs.push(((value, feed), InputKind::Fixed(at)))
            }
            (LinearArg::Fixed(_), ..) => {
                ensure!(operand.is_zero(), "it is not linear: a carry starts at a constant that is not zero")
            }
            (_, Some(sum), _) if control.is_loop() && feed == Feed::Fixed => {
                inputs.push(((zeros(&types[at]), sum), InputKind::Sum(at)))
            }
            _ => {}
        }
    }
    let stacked = if control.extent().is_some() { Feed::Sliced } else { Feed::Fixed };
    for (at, (&seed, source)) in seeds.iter().zip(region.sources()).enumerate() {
        let wire = match source {
            Some(operand) => carried(operand).map(|feed| (materialize(seed, &types[operand]), feed)),
            None => seed.map(|seed| (seed, stacked)),
        };
        inputs.extend(wire.map(|wire| (wire, InputKind::Seed(at))));
    }

    let (wires, kinds): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
    let varies = control.is_loop().then(|| region.varying());
    let mut is_reached = vec![false; types.len()];
    let graphs = region.graphs.iter().map(|graph| {
        graph_for(&wires, |inputs| {
            let (mut operands, mut seeds) = (vec![LinearArg::Linear; types.len()], vec![None; seeds.len()]);
            let mut totals = vec![None; types.len()];
            for (&input, &kind) in inputs.iter().zip(&kinds) {
                match kind {
                    InputKind::Fixed(at) => operands[at] = LinearArg::Fixed(input),
                    InputKind::Seed(at) => seeds[at] = Some(input),
                    InputKind::Sum(at) => totals[at] = Some(input),
                }
            }
            let (terms, outputs) =
                transpose::pull_back_with_outputs(graph, &operands, &seeds, varies.as_deref())?;
            for (at, term) in terms.into_iter().enumerate().filter_map(|(at, term)| Some((at, term?))) {
                is_reached[at] = true;
                accumulate(&mut totals[at], term)?;
            }
            let cotangents = active.iter().map(|&at| materialize(totals[at], &types[at]));
            Ok(cotangents.chain(primal.iter().filter_map(|&(_, result)| outputs[result])).collect())
        })
    });
    let results = push_region(control, graphs.collect::<Result<_>>()?, &wires)?;

    let mut cotangents: Tangents = types.iter().map(|_| None).collect();
    for (at, result) in active.iter().copied().zip(results) {
        cotangents[at] = match (control, region.feeds[at]) {
            // A scan of no steps passes a carry through.
            (_, feed) if feed.carry().is_some() => Some(result),
            _ if !is_reached[at] => None,
            (Control::Map { .. }, Feed::Fixed) => Some(apply_to_values(roles().sum((vec![0],))?, &[result])?),
            _ => Some(result),
        };
    }
    Ok(cotangents)
}
