//! Loop coalescing: turns a nest of loops into one loop over all their steps, for its backward pass.
//!
//! A backward pass runs an inner `while_loop` again, so the outer loop saves its operands at each step. If one is a large table that the
//! outer loop carries, that costs the table's size for each step. A coalesced nest keeps the table in place, and copies it only
//! after enough work to repay that.
//!
//! [`order`] moves reads ahead of updates, [`lower`] turns the nest into basic blocks over variables, and [`dispatch`] builds the loop that runs those blocks.

mod blocks;
mod dispatch;
mod lower;
mod order;

use itertools::izip;

use self::lower::Opened;
use super::counted::{may_decide_otherwise, with_decisions, zero_counts};
use super::footprint::{
    Loops, RATIO, SHORT_BOUND, TABLE_BYTES, bytes, can_open, is_table, saved_bytes, work,
};
use super::prune::{Pruned, pruned};
use super::unzip::{cheaper_scans, split};
use crate::graph::{Control, Feed, Graph, Marks, Region, marked};
use crate::prelude::*;
use crate::trace::{graph_of, with_builder};
use crate::transform::scattered;

/// An outer loop with fewer steps than this copies its tables no more often than one round would.
const FEWEST_STEPS: usize = 5;

/// Adds two loops to the trace, and gives the results of each: a copy that has at least the primal results, and the coalesced form, which has
/// at least the linear ones.
///
/// It gives `None` if the loop would save little, or if its op set lacks a role that the blocks need.
pub(super) fn coalesced(
    region: &Region,
    operands: &[ValueId],
    linear: &Marks,
) -> Option<[Vec<Option<ValueId>>; 2]> {
    let step = &region.graphs[0];
    let has_table = region.carries().any(|(operand, _)| is_table(step.nodes.ty(ValueId::new(operand))));
    (region.control.max_trips() >= FEWEST_STEPS && can_open(region) && step.has_regions() && has_table)
        .then_some(())?;
    let nest = Some(Nest::of(region, linear)).filter(|nest| !nest.opened.is_empty())?;
    let (first, nest) = match may_decide_otherwise(region) {
        true => with_decisions(region).ok().map(|[first, second]| (first, Nest::of(&second, linear)))?,
        false => (region.clone(), nest),
    };
    let Nest { pruned: Pruned { region: second, kept }, linear: own, opened } = nest;
    // An inner loop may have needed the table only for its decisions.
    let graph = graph_of(second.operand_types(), |inputs| match opened.is_empty() {
        true => Ok(split(&second, inputs, &own, None)?.to_vec()),
        false => dispatch::push(&lower::lower(&second, &own, &opened), inputs),
    });
    let graph = graph.ok()?;

    let counted = [operands, &zero_counts(region, &first)].concat();
    let is_primal = (0..first.result_count()).map(|result| linear.results.get(result) != Some(&true));
    let first = pruned(&first, is_primal);
    Some(with_builder(|builder| {
        let primal = first.push(builder, &counted);
        let decisions = primal[region.result_count()..].iter().flatten();
        let operands = Vec::from_iter(marked(operands.iter().chain(decisions).copied(), &kept.operands));
        [primal, scattered(builder.inline(&graph, &operands), &kept.results).collect()]
    }))
}

/// The part of a loop that its linear results need.
struct Nest {
    pruned: Pruned,
    linear: Marks,
    opened: Opened,
}

impl Nest {
    /// Any operands and results beyond the marks are primal.
    fn of(region: &Region, linear: &Marks) -> Self {
        let pruned = pruned(&order::readers_first(&region.without_effects()), linear.results.iter().copied());
        let linear = pruned.region.dependents(marked(linear.operands.iter().copied(), &pruned.kept.operands));
        let opened = regions_to_open(&pruned.region, &linear);
        Self { pruned, linear, opened }
    }
}

/// The inner loops whose operands outweigh the work of the outer step, and the regions around them.
fn regions_to_open(region: &Region, linear: &Marks) -> Opened {
    let (step, mut opened) = (&region.graphs[0], Opened::default());
    let types = step.input_types();
    let sliced = izip!(&types, &region.feeds).filter(|(_, feed)| **feed == Feed::Sliced).map(|(ty, _)| ty);
    let least = work(step, Loops::Open).saturating_add(bytes(sliced)).saturating_mul(RATIO).max(TABLE_BYTES);
    let varies = Vec::from_iter(region.feeds.iter().map(|feed| feed.carry().is_some()));
    open_within(step, &linear.operands, &varies, least, &mut opened);
    opened
}

/// Returns whether the graph has a region to open.
fn open_within(
    graph: &Graph,
    is_linear: &[bool],
    varies: &[bool],
    least: usize,
    opened: &mut Opened,
) -> bool {
    let [is_linear, varies] = [is_linear, varies].map(|inputs| graph.dependents(inputs.iter().copied()));
    let mut has_any = false;
    for node in graph.steps().filter(|node| node.operands.iter().any(|&operand| is_linear[operand])) {
        let Some(region) = node.region().filter(|region| can_open(region)) else { continue };
        let [is_linear, varies] =
            [&is_linear, &varies].map(|marks| node.operands.iter().map(|&at| marks[at]));
        let (linear, varies) = (region.dependents(is_linear), Vec::from_iter(varies));
        let within = region.dependents(varies.iter().copied()).operands;
        let mut is_opened = false;
        for graph in &region.graphs {
            is_opened |= open_within(graph, &linear.operands, &within, least, opened);
        }
        let is_costly = || {
            let is_short = region.control.max_trips() <= SHORT_BOUND;
            saved_bytes(region, &linear, &varies) >= least
                && !(is_short && cheaper_scans(region, &linear).is_some())
        };
        if is_opened || matches!(region.control, Control::While { .. }) && is_costly() {
            opened.insert(node);
            has_any = true;
        }
    }
    has_any
}
