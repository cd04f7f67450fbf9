//! Saved inputs: the last operands of a call, which its `save!` block computes from the others.
//!
//! A derivative may be cut from the graph that computed them, so CSE alone would not keep a rule from computing them
//! again. Each rule block therefore first tells its builder what the call's saved inputs were computed from.

use super::{Var, enter_block, expanding, graph_of, run_block, type_of, with_builder};
use crate::declare::{Inputs, Op};
use crate::graph::{Call, Graph, Values, marked};
use crate::prelude::*;

/// The graph of an op's `save!` block, from only the operands that it reads. Also marks those operands.
fn recipe(op: &Op, types: Vec<Type>) -> Result<Option<(Graph, Vec<bool>)>> {
    let Some(block) = op.rule().0.save else { return Ok(None) };
    let graph = graph_of(types, |inputs| {
        let inputs = Vec::from_iter(inputs.iter().copied().map(Var::new));
        let _block = enter_block(op);
        run_block("`save!`", || block(op, Inputs::new(op, &inputs)))?.into_iter().map(Var::value).collect()
    })?;
    let is_read = graph.used_inputs();
    Ok(Some((graph.cut(&Vec::from_iter(marked(graph.inputs(), &is_read)), &graph.outputs), is_read)))
}

/// Appends the saved inputs to the other operands of a call.
pub(super) fn append_saved(op: &Op, operands: &mut Values, type_args: &[DType]) -> Result<()> {
    let Some((graph, is_read)) = recipe(op, operands.iter().copied().map(type_of).collect())? else {
        return Ok(());
    };
    for (slot, ty) in op.rule().0.inputs[operands.len()..].iter().zip(graph.output_types()) {
        let dtype = slot.dtype(type_args).unwrap_or(ty.dtype());
        ensure!(ty.dtype() == dtype, "its `save!` gives {ty}, but `{}` holds {dtype}", slot.name);
    }
    let sources = Values::from_iter(marked(operands.iter().copied(), &is_read));
    let known = with_builder(|builder| {
        builder
            .saved
            .get(&sources)?
            .iter()
            .find(|(other, _)| other.is_same(&graph))
            .map(|(_, saved)| saved.clone())
    });
    let compute = || expanding(false, || with_builder(|builder| builder.inline(&graph, &sources).into()));
    operands.extend(known.unwrap_or_else(compute));
    Ok(())
}

/// Lets later calls in the innermost graph reuse the saved inputs of this one. Any of its operands may be absent.
pub(crate) fn reuse_saved(call: &Call, operands: &[Option<ValueId>]) -> Result<()> {
    if call.op.rule().0.save.is_none() {
        return Ok(());
    }
    let (given, saved) = operands[..call.operands.len()].split_at(call.op.rule().input_names().len());
    if let Some((graph, is_read)) = recipe(&call.op, call.operands[..given.len()].to_vec())?
        && let Some(sources) = marked(given.iter().copied(), &is_read).collect::<Option<Values>>()
        && let Some(saved) = saved.iter().copied().collect()
    {
        with_builder(|builder| builder.saved.entry(sources).or_default().push((graph, saved)));
    }
    Ok(())
}
