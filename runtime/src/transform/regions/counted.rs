//! Makes the second run of a loop, in its backward pass, take as many steps as the first, and that of a scan take the same branches too.
//!
//! A back end may add the terms of a reduction in one order in the first run and in another in the second. A condition that reads
//! such a sum could then end them at different steps, and the gradient would be that of another value.

use primula_ir::{Class, Reduction};

use super::prune::pruned;
use super::unzip::paired;
use crate::declare::Operator;
use crate::graph::{Body, Control, Feed, Graph, Region, Values};
use crate::prelude::*;
use crate::trace::{apply_to_values, convert, graph_of, roles, with_builder, zeros};

/// Whether the condition depends on arithmetic on arrays of floats, or on a compensated sum. Integers, scalars and copies have the same bits in both runs.
pub(super) fn may_stop_elsewhere(region: &Region) -> bool {
    let condition = (0..region.result_count()).map(|result| Some(result) == region.condition());
    can_count(region)
        && has_array_arithmetic(&pruned(region, condition).region.graphs[0], &mut FxHashSet::default())
}

/// A count could end a coalesced loop in the middle of a step of the nest.
fn can_count(region: &Region) -> bool {
    matches!(region.control, Control::While { is_coalesced: false, .. }) && region.last_sweep() == 0
}

/// Whether a second run of a loop could differ from the first in what [`with_decisions`] records.
pub(super) fn may_decide_otherwise(region: &Region) -> bool {
    match region.control {
        Control::While { .. } => may_stop_elsewhere(region),
        _ => has_array_arithmetic(&region.graphs[0], &mut FxHashSet::default()),
    }
}

fn has_array_arithmetic(graph: &Graph, seen: &mut FxHashSet<*const Graph>) -> bool {
    let is_float_array = |ty: &Type| ty.size() > 1 && ty.dtype().is_differentiable();
    seen.insert(graph)
        && graph.steps().any(|node| {
            let Some(call) = node.call() else {
                return node.region().is_some_and(|region| {
                    !region.long_sums().is_empty()
                        || region.graphs.iter().any(|own| has_array_arithmetic(own, seen))
                });
            };
            match &call.body {
                Body::Composite(body) => has_array_arithmetic(body, seen),
                Body::Array { class: Some(Class::Scatter(indexing)), .. } => {
                    is_float_array(&call.operands[0].with_shape(&indexing.domain))
                }
                Body::Array { class: Some(class), .. }
                    if !matches!(
                        class,
                        Class::Reduce(Reduction::Sum, _) | Class::Contract(_) | Class::PrefixSum(_)
                    ) =>
                {
                    false
                }
                _ => call.operands.iter().chain(&node.def.results).any(is_float_array),
            }
        })
}

/// Whether `value` is false wherever the input `carry` is, as the mask of the examples that a batched loop still runs is.
fn stays_false(step: &Graph, carry: ValueId, value: ValueId) -> bool {
    let mut pending = vec![value];
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let node = step.nodes.owner(value);
        match node
            .call()
            .filter(|call| step.roles.plays(&call.op, Operator::Select))
            .map(|_| &node.operands[..])
        {
            _ if value == carry || !seen.insert(value) => {}
            Some(&[predicate, _, otherwise]) if predicate == carry => pending.push(otherwise),
            Some(&[_, a, b]) => pending.extend([a, b]),
            _ => return false,
        }
    }
    true
}

/// The operand and the result of a `while_loop`'s condition, and of each mask of examples.
fn flags(region: &Region) -> impl Iterator<Item = (usize, usize)> {
    let step = &region.graphs[0];
    region.carries().filter(|&(operand, result)| {
        let (carry, next) = (ValueId::new(operand), step.outputs[result]);
        operand == 0
            || step.nodes.ty(carry).dtype() == DType::Bool && next != carry && stays_false(step, carry, next)
    })
}

/// The narrowest type that counts a loop's steps. WGSL has no `i64`.
pub(super) fn counter_type(control: Control) -> DType {
    if i32::try_from(control.max_trips()).is_ok() { DType::I32 } else { DType::I64 }
}

/// Two copies of the loop, each with a counter for each of its [`flags`]. The first copy counts the steps
/// that leave the flag true, and the second counts down to find it again.
///
/// It fails if the op set cannot add, convert and compare.
pub(super) fn with_step_counts(region: &Region) -> Result<[Region; 2]> {
    let (step, add, less) = (&region.graphs[0], roles().operator(Operator::Add)?, roles().less((false,))?);
    let flags = Vec::from_iter(flags(region).map(|(_, result)| result));
    let dtype = counter_type(region.control);
    let types = Vec::from_iter(flags.iter().map(|&flag| step.nodes.ty(step.outputs[flag]).with_dtype(dtype)));
    let number = |value| with_builder(|builder| builder.splat(Literal::Integer(value), Type::new(dtype, [])));
    let counting = |is_first: bool| {
        let step = graph_of([step.input_types(), types.clone()].concat(), |inputs| {
            let (inputs, counts) = inputs.split_at(step.input_count);
            let mut outputs = with_builder(|builder| builder.inline(step, inputs));
            for (&flag, &count) in flags.iter().zip(counts) {
                let change = if is_first { convert(outputs[flag], dtype)? } else { number(-1) };
                outputs.push(apply_to_values(add.clone(), &[count, change])?);
                if !is_first {
                    outputs[flag] = apply_to_values(less.clone(), &[number(0), count])?;
                }
            }
            Ok(outputs)
        })?;
        let counters = (region.result_count()..).take(flags.len()).map(Feed::Carried);
        let feeds = region.feeds.iter().copied().chain(counters).collect();
        Ok::<_, Error>(Region { control: region.control, graphs: vec![step], feeds })
    };
    Ok([counting(true)?, counting(false)?])
}

/// The operands that the `first` copy of a region takes after those of the region itself.
pub(super) fn zero_counts(region: &Region, first: &Region) -> Vec<ValueId> {
    first.graphs[0].input_types()[region.feeds.len()..].iter().map(zeros).collect()
}

/// Two copies of a region. The first gives its decisions as extra results, and the second takes them as extra operands and follows them.
///
/// A `while_loop` has no room for the decisions within its steps, so it records only their number.
pub(super) fn with_decisions(region: &Region) -> Result<[Region; 2]> {
    match region.control {
        Control::While { .. } if can_count(region) => with_step_counts(region),
        Control::While { .. } => Ok([region.clone(), region.clone()]),
        _ => paired(region, &region.graphs.iter().map(recorded).collect::<Result<Vec<_>>>()?),
    }
}

/// [`with_decisions`] for a graph.
fn recorded(graph: &Graph) -> Result<[Graph; 2]> {
    let deciding = |region: &Region| match region.control {
        Control::Cond => vec![0],
        Control::While { .. } if can_count(region) => flags(region).map(|(operand, _)| operand).collect(),
        _ => Vec::new(),
    };
    let mut followers = Vec::new();
    let first = graph_of(graph.input_types(), |inputs| {
        let mut decisions = Vec::new();
        let outputs = graph.walk(inputs, |node, operands| {
            let Some(region) = node.region() else {
                return Ok(with_builder(|builder| builder.visit(node).push(&node.def, operands.into())));
            };
            let [first, second] = with_decisions(region)?;
            followers.push(second);
            decisions.extend(deciding(region).into_iter().map(|at| operands[at]));
            let operands = operands.iter().copied().chain(zero_counts(region, &first)).collect();
            let mut results = with_builder(|builder| builder.visit(node).region(first, operands));
            decisions.extend(results.drain(region.result_count()..));
            Ok(results)
        })?;
        Ok([outputs, decisions].concat())
    })?;
    let types = [graph.input_types(), first.output_types().split_off(graph.outputs.len())].concat();
    let second = graph_of(types, |inputs| {
        let (mut decisions, mut followers) =
            (inputs[graph.input_count..].iter().copied(), followers.into_iter());
        graph.walk(&inputs[..graph.input_count], |node, operands| {
            let mut operands = Values::from(operands);
            let Some((region, second)) = node.region().and_then(|own| Some((own, followers.next()?))) else {
                return Ok(with_builder(|builder| builder.visit(node).push(&node.def, operands)));
            };
            deciding(region)
                .into_iter()
                .zip(&mut decisions)
                .for_each(|(at, decision)| operands[at] = decision);
            operands.extend(decisions.by_ref().take(second.feeds.len() - region.feeds.len()));
            Ok(with_builder(|builder| builder.visit(node).region(second, operands)))
        })
    })?;
    Ok([first, second])
}
