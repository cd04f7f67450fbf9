//! Makes the second run of a `while_loop`, in its backward pass, take as many steps as the first.
//!
//! A back end may add the terms of a reduction in one order in the first run and in another in the second. A condition that reads
//! such a sum could then end them at different steps, and the gradient would be that of another value.

use super::prune::pruned;
use crate::declare::Operator;
use crate::graph::{Feed, Graph, Region};
use crate::prelude::*;
use crate::trace::{apply_to_values, graph_of, roles, with_builder};

/// Whether the condition depends on an array of floats. Integers and scalars have the same bits in both runs.
pub(super) fn may_stop_elsewhere(region: &Region) -> bool {
    let condition = (0..region.result_count()).map(|result| Some(result) == region.condition());
    region.last_sweep() == 0 && has_float_arrays(&pruned(region, condition).region.graphs[0])
}

fn has_float_arrays(graph: &Graph) -> bool {
    graph.nodes.iter().any(|node| {
        node.def.results.iter().any(|ty| ty.size() > 1 && ty.dtype().is_differentiable())
            || node.region().is_some_and(|region| region.graphs.iter().any(has_float_arrays))
    })
}

/// Two copies of the loop with one more carry. The first adds its steps to that, and the second counts it down and stops at 0.
///
/// It fails if the op set cannot add and compare.
pub(super) fn with_step_count(region: &Region) -> Result<[Region; 2]> {
    let (step, add, less) = (&region.graphs[0], roles().operator(Operator::Add)?, roles().less((false,))?);
    let number = |value| with_builder(|builder| builder.splat(Literal::Integer(value), Type::i64([])));
    let counting = |change: i64, condition: Option<usize>| {
        let step = graph_of([step.input_types(), vec![Type::i64([])]].concat(), |inputs| {
            let (inputs, count) = inputs.split_at(step.input_count);
            let mut outputs = with_builder(|builder| builder.inline(step, inputs));
            let count = apply_to_values(add.clone(), &[count[0], number(change)])?;
            if let Some(condition) = condition {
                outputs[condition] = apply_to_values(less.clone(), &[number(0), count])?;
            }
            Ok([outputs, vec![count]].concat())
        })?;
        let feeds = [&region.feeds[..], &[Feed::Carried(region.result_count())]].concat();
        Ok::<_, Error>(Region { control: region.control, graphs: vec![step], feeds })
    };
    Ok([counting(1, None)?, counting(-1, region.condition())?])
}
