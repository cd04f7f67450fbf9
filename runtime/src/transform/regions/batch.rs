//! Batches a region. The result is the same region around batched graphs, unless the predicate varies by example.
//!
//! With such a divergent predicate, a graph runs on the whole batch if any example takes it. The inputs of inactive
//! examples are replaced by those of an active example. So the graph never sees an input that the predicate guards
//! against, and the gradient of such an input is exactly zero.

use itertools::izip;

use super::serial;
use crate::declare::Operator;
use crate::graph::{Body, Call, Control, Feed, Graph, Marks, Region, Wire};
use crate::prelude::*;
use crate::trace::{apply_to_values, convert, graph_for, move_axis, push_region, roles, type_of, zeros};
use crate::transform::batch::{self, Batched};

#[easy_ext::ext(RegionMap)]
pub(crate) impl Region {
    /// The graph that a [`Control::Map`] stands for.
    fn batched(&self) -> Result<Graph> {
        let example = self.graphs[0].inlined();
        // Report any node that failed to inline. Batching it would only wrap it in another map.
        for node in example.steps() {
            match (node.call(), node.region()) {
                (Some(call @ Call { body: Body::Linearized(linearized), .. }), _) => {
                    linearized.forward().map_err(|error| call.blame(error))?
                }
                (_, Some(region @ Self { control: Control::Map { .. }, .. })) => region.batched()?,
                _ => continue,
            };
        }
        let axes = Vec::from_iter(self.feeds.iter().map(|&feed| (feed == Feed::Sliced).then_some(0)));
        example.vmap(self.control.extent().unwrap_or(0), &axes)
    }
}

pub(in crate::transform) fn batch(
    region: &Region,
    operands: &[Batched],
    size: usize,
) -> Result<Vec<Batched>> {
    let mapped = region.dependents(operands.iter().map(|operand| operand.is_mapped));
    if serial::is_better(region, &mapped) {
        return serial::batch(region, operands, &mapped, size);
    }
    let spread_if =
        |batched: Batched, is_mapped| if is_mapped { batched.spread(size) } else { Ok(batched.value) };
    let wires = izip!(operands, &region.feeds, &mapped.operands).map(|(&operand, &feed, &is_mapped)| {
        let value = spread_if(operand, is_mapped)?;
        Ok((if is_mapped && feed == Feed::Sliced { move_axis(value, 0, 1)? } else { value }, feed))
    });
    let wires = wires.collect::<Result<Vec<_>>>()?;
    let results = match region.control {
        Control::Cond if mapped.operands[0] => divergent_cond(region, &wires, &mapped, size)?,
        Control::While { .. } if mapped.operands[0] => divergent_loop(region, &wires, &mapped, size)?,
        control => {
            let graphs = region.graphs.iter().map(|graph| {
                graph_for(&wires, |inputs| {
                    let outputs = batch::batch(graph, &tagged(inputs, &mapped), size)?;
                    let outputs = outputs.into_iter().zip(&mapped.results);
                    outputs.map(|(output, &is_mapped)| spread_if(output, is_mapped)).collect()
                })
            });
            push_region(control, graphs.collect::<Result<_>>()?, &wires)?.to_vec()
        }
    };
    let results = izip!(results, region.sources(), mapped.results).map(|(value, source, is_mapped)| {
        let is_stacked = region.control.extent().is_some() && source.is_none();
        let value = if is_mapped && is_stacked { move_axis(value, 1, 0)? } else { value };
        Ok(Batched { value, is_mapped })
    });
    results.collect()
}

fn tagged(values: &[ValueId], mapped: &Marks) -> Vec<Batched> {
    values.iter().zip(&mapped.operands).map(|(&value, &is_mapped)| Batched { value, is_mapped }).collect()
}

fn divergent_cond(region: &Region, wires: &[Wire], mapped: &Marks, size: usize) -> Result<Vec<ValueId>> {
    let (operands, predicate) = (Vec::from_iter(wires.iter().map(|wire| wire.0)), wires[0].0);
    let branch = |graph: &Graph, mask: ValueId| {
        if graph.op_count() == 0 && !graph.has_regions() {
            return batch::map(graph, &tagged(&operands, mapped), size);
        }
        let wires = [&[(any(mask)?, Feed::Fixed), (mask, Feed::Fixed)], wires].concat();
        let taken =
            graph_for(&wires, |inputs| run_where(inputs[1], graph, &tagged(&inputs[2..], mapped), size))?;
        let skipped = graph_for(&wires, |_| Ok(taken.output_types().iter().map(zeros).collect()))?;
        Ok(push_region(Control::Cond, vec![taken, skipped], &wires)?.to_vec())
    };
    let if_true = branch(&region.graphs[0], predicate)?;
    let if_false = branch(&region.graphs[1], apply_to_values(Operator::Not, &[predicate])?)?;
    if_true.into_iter().zip(if_false).map(|(a, b)| choose(predicate, a, b)).collect()
}

/// Batches a loop whose condition varies by example. The loop runs until every example has finished.
fn divergent_loop(region: &Region, wires: &[Wire], mapped: &Marks, size: usize) -> Result<Vec<ValueId>> {
    let (step, count) = (&region.graphs[0], region.result_count());
    let predicate = region.condition().expect("a `while_loop` has a condition");
    let wires = [&[(any(wires[0].0)?, Feed::Carried(count))], wires].concat();
    let graph = graph_for(&wires, |inputs| {
        let (mask, before, mut inputs) = (inputs[1], &inputs[1..], tagged(&inputs[1..], mapped));
        // A gradient that is summed over the steps must stay a plain sum, so that back ends still compensate it.
        let sums = FxHashSet::from_iter(region.long_sums().into_iter().map(|(operand, _)| operand));
        for operand in (0..inputs.len()).filter(|operand| sums.contains(operand)) {
            inputs[operand].value = zeros(&type_of(before[operand]));
        }
        // Finished examples can safely run a step that cannot fail. Strong zeros keep it out of their gradients.
        let is_harmless = region.control == Control::While { bound: None } && !step.may_fail();
        let next = if is_harmless {
            batch::map(step, &inputs, size)?
        } else {
            run_where(mask, step, &inputs, size)?
        };
        let carried = region.sources().into_iter().flatten();
        let carries = izip!(carried, &*step.outputs, next).map(|(operand, output, next)| {
            if output.index() == operand {
                return Ok(before[operand]);
            }
            let chosen = choose(mask, next, inputs[operand].value)?;
            if sums.contains(&operand) {
                apply_to_values(Operator::Add, &[before[operand], chosen])
            } else {
                Ok(chosen)
            }
        });
        let mut carries = carries.collect::<Result<Vec<_>>>()?;
        carries.push(any(carries[predicate])?);
        Ok(carries)
    })?;
    Ok(push_region(region.control, vec![graph], &wires)?[..count].to_vec())
}

/// Runs `graph` on the batch, with valid outputs only for the examples in `mask`. At least one must be in it.
fn run_where(mask: ValueId, graph: &Graph, inputs: &[Batched], size: usize) -> Result<Vec<ValueId>> {
    let first = apply_to_values(roles().argmax((0,))?, &[convert(mask, DType::I32)?])?;
    let inputs = inputs.iter().zip(graph.used_inputs()).map(|(&input, is_used)| {
        if !(input.is_mapped && is_used) {
            return Ok(input);
        }
        let copy = apply_to_values(roles().take((0,))?, &[input.value, first])?;
        let copy = apply_to_values(Operator::StopGradient, &[copy])?;
        choose(mask, input.value, copy).map(Batched::mapped)
    });
    batch::map(graph, &inputs.collect::<Result<Vec<_>>>()?, size)
}

/// Selects `a` for the examples in `mask`, and `b` for the others.
fn choose(mask: ValueId, a: ValueId, b: ValueId) -> Result<ValueId> {
    apply_to_values(Operator::Select, &[Batched::mapped(mask).aligned(type_of(a).rank() - 1)?, a, b])
}

fn any(mask: ValueId) -> Result<ValueId> {
    convert(apply_to_values(roles().sum((vec![0],))?, &[convert(mask, DType::I64)?])?, DType::Bool)
}
