//! Batches a branch or a loop whose predicate varies by example.
//!
//! A graph runs on the whole batch if any example takes it, and the results of the other examples are discarded. It must not fail on those
//! examples or put a NaN in their gradients. So either they get the inputs of an active example, or, if that would copy a large array, the graph is
//! [predicated](super::predicate).

use itertools::izip;

use super::batch::tagged;
use super::join::{Join, joins};
use super::predicate::{Idle, is_trivial, is_worth_masking, open_body, predicated, trivially_idle};
use crate::declare::Operator;
use crate::graph::{Body, Control, Feed, Graph, Marks, Region, Wire, marked};
use crate::prelude::*;
use crate::trace::{apply_to_values, convert, graph_for, push_region, roles, type_of, zeros};
use crate::transform::batch::{self, Batch, Batched};

/// A graph that is ready to run for some of the examples.
struct Masked<'g> {
    graph: &'g Graph,
    predicated: Option<Graph>,
    /// What each output is for the other examples.
    idle: Vec<Option<Idle>>,
}

impl<'g> Masked<'g> {
    fn new(graph: &'g Graph, control: Control, is_mapped: &[bool]) -> Self {
        let is_harmless = control.is_unbounded() && !graph.may_fail();
        let has_table = marked(graph.input_types(), is_mapped)
            .chain(graph.output_types())
            .any(|ty| is_worth_masking(&ty));
        if (is_harmless || has_table && is_indexing(graph))
            && let Ok((predicated, idle)) = predicated(graph, is_mapped)
        {
            return Self { graph, predicated: Some(predicated), idle };
        }
        Self { graph, predicated: None, idle: trivially_idle(graph) }
    }

    /// Runs the graph on the batch. At least one example must be in `mask`.
    fn run(&self, mask: ValueId, inputs: &[Batched], batch: Batch) -> Result<Vec<Batched>> {
        if let Some(graph) = &self.predicated {
            return batch::batch(graph, &[inputs, &[Batched::mapped(mask)]].concat(), batch);
        }
        let first = apply_to_values(roles().argmax((0,))?, &[convert(mask, DType::I32)?])?;
        let copies = inputs.iter().zip(self.graph.used_inputs()).map(|(&input, is_used)| {
            if !(input.is_mapped && is_used) {
                return Ok(input);
            }
            let copy = apply_to_values(roles().take((0,))?, &[input.value, first])?;
            let copy = apply_to_values(Operator::StopGradient, &[copy])?;
            choose(mask, input.value, copy).map(Batched::mapped)
        });
        let outputs = batch::batch(self.graph, &copies.collect::<Result<Vec<_>>>()?, batch)?;
        Ok(izip!(outputs, &*self.graph.outputs)
            .map(|(own, at)| *inputs.get(at.index()).unwrap_or(&own))
            .collect())
    }
}

pub(super) fn is_indexing(graph: &Graph) -> bool {
    graph.steps().any(|node| match node.call() {
        Some(call) if let Body::Array { class: Some(class), .. } = &call.body => {
            class.is_indexing() && !node.def.meta.is_distinct
        }
        Some(call) => open_body(call).is_some_and(is_indexing),
        None => node.region().is_some_and(|region| region.graphs.iter().any(is_indexing)),
    })
}

pub(super) fn cond(region: &Region, wires: &[Wire], mapped: &Marks, batch: Batch) -> Result<Vec<ValueId>> {
    let (mut operands, predicate) = (Vec::from_iter(wires.iter().map(|wire| wire.0)), wires[0].0);
    let arms = [0, 1].map(|arm| Masked::new(&region.graphs[arm], region.control, &mapped.operands));
    let joins = joins(region, [&arms[0].idle, &arms[1].idle], &operands, &mapped.operands);
    let if_true = arm(&arms[0], predicate, &tagged(&operands, mapped), &joins, batch)?;
    Join::advance(&joins, &mut operands, &if_true);
    let others = apply_to_values(Operator::Not, &[predicate])?;
    let if_false = arm(&arms[1], others, &tagged(&operands, mapped), &joins, batch)?;
    let results =
        izip!(joins, if_true, if_false).map(|(join, a, b)| join.of(a, b, || choose(predicate, a, b)));
    results.collect()
}

/// Runs one arm of a branch, unless no example takes it.
fn arm(
    masked: &Masked<'_>,
    mask: ValueId,
    operands: &[Batched],
    joins: &[Join],
    batch: Batch,
) -> Result<Vec<ValueId>> {
    // An arm that replaces a chained table must keep it for the other examples.
    let is_kept = |idle: Option<Idle>, table: usize| matches!(idle, Some(Idle::Input(at)) if operands[at].value == operands[table].value);
    let replaced =
        izip!(joins, &masked.idle).map(|(join, &idle)| join.table().filter(|&at| !is_kept(idle, at)));
    let replaced = Vec::from_iter(replaced);
    if is_trivial(masked.graph) && replaced.iter().all(Option::is_none) {
        return batch::map(masked.graph, operands, batch);
    }
    let values = [any(mask)?, mask].into_iter().chain(operands.iter().map(|operand| operand.value));
    let wires = Vec::from_iter(values.map(|value| (value, Feed::Fixed)));
    let taken = graph_for(&wires, |inputs| {
        let own = izip!(operands, &inputs[2..]).map(|(&operand, &value)| Batched { value, ..operand });
        let outputs = izip!(masked.run(inputs[1], &Vec::from_iter(own), batch)?, &replaced).map(
            |(output, replaced)| {
                let output = output.spread(batch.size)?;
                replaced.map_or(Ok(output), |at| choose(inputs[1], output, inputs[2 + at]))
            },
        );
        outputs.collect()
    })?;
    let skipped = graph_for(&wires, |inputs| Ok(Join::skipped(joins, &inputs[2..], &taken)))?;
    Ok(push_region(Control::Cond, vec![taken, skipped], &wires)?.to_vec())
}

/// The marks that a loop would have if all the examples took the same number of steps. An unmarked carry, such as a counter, is
/// the same in all the examples that are still running, so they can share it.
///
/// Only a scalar is shared, since each example also keeps a copy for its result. Nor is a carry of a later sweep, which passes the steps
/// of finished examples first, or one that a print or a `vjp!` must see for each example.
fn in_lockstep(region: &Region, operands: &[Batched]) -> Marks {
    let is_observed =
        region.graphs[0].steps().any(|node| node.def.meta.has_effect || node.def.meta.is_distinct);
    let marks = izip!(0.., operands, &region.feeds, region.operand_types()).map(|(at, operand, feed, ty)| {
        let stays = |(_, sweep)| at == 0 || sweep > 0 || ty.size() > 1 || is_observed;
        operand.is_mapped || feed.carry().is_some_and(stays)
    });
    Region { control: Control::scan(1), ..region.clone() }.dependents(marks)
}

/// The loop runs until every example has finished.
pub(super) fn while_loop(
    region: &Region,
    operands: &[Batched],
    wires: &[Wire],
    batch: Batch,
) -> Result<Vec<ValueId>> {
    let (step, count, mapped) = (&region.graphs[0], region.result_count(), in_lockstep(region, operands));
    let predicate = region.condition().expect("a `while_loop` has a condition");
    let masked = Masked::new(step, region.control, &mapped.operands);
    let is_kept = |operand: usize, result: usize| masked.idle[result] == Some(Idle::Input(operand));
    let shared = Vec::from_iter(region.carries().filter(|&(operand, _)| !mapped.operands[operand]));
    let copies =
        izip!(&shared, count + 1..).map(|(&(operand, _), at)| (operands[operand].value, Feed::Carried(at)));
    let all = [&[(any(wires[0].0)?, Feed::Carried(count))], wires, &Vec::from_iter(copies)].concat();
    let graph = graph_for(&all, |inputs| {
        let (before, copies) = inputs[1..].split_at(wires.len());
        let (mask, mut inputs) = (before[0], tagged(before, &mapped));
        shared.iter().zip(copies).for_each(|(&(operand, _), &copy)| inputs[operand].value = copy);
        // A gradient that is summed over the steps must stay a plain sum, so that back ends still compensate it.
        let sums = region.long_sums().into_iter().filter(|(operand, chain)| !is_kept(*operand, chain.output));
        let sums = FxHashSet::from_iter(sums.map(|(operand, _)| operand));
        for operand in (0..inputs.len()).filter(|operand| sums.contains(operand)) {
            inputs[operand].value = zeros(&type_of(before[operand]));
        }
        let next = masked.run(mask, &inputs, batch)?;
        let carries =
            izip!(0.., region.sources().into_iter().flatten(), &next).map(|(result, operand, next)| {
                let next = next.spread(batch.size)?;
                match () {
                    _ if step.outputs[result].index() == operand => Ok(before[operand]),
                    _ if is_kept(operand, result) && mapped.operands[operand] => Ok(next),
                    _ if sums.contains(&operand) => apply_to_values(
                        Operator::Add,
                        &[before[operand], choose(mask, next, inputs[operand].value)?],
                    ),
                    _ => choose(mask, next, before[operand]),
                }
            });
        let mut carries = carries.collect::<Result<Vec<_>>>()?;
        carries.push(any(carries[predicate])?);
        carries.extend(shared.iter().map(|&(_, result)| next[result].value));
        Ok(carries)
    })?;
    Ok(push_region(region.control, vec![graph], &all)?[..count].to_vec())
}

/// Selects `a` for the examples in `mask`, and `b` for the others.
fn choose(mask: ValueId, a: ValueId, b: ValueId) -> Result<ValueId> {
    apply_to_values(Operator::Select, &[Batched::mapped(mask).aligned(type_of(a).rank() - 1)?, a, b])
}

fn any(mask: ValueId) -> Result<ValueId> {
    convert(apply_to_values(roles().sum((vec![0],))?, &[convert(mask, DType::I64)?])?, DType::Bool)
}
