//! Sparsity detection: finds the tangent elements on which each output element of a derivative depends.
//!
//! The derivative's graph already reflects the ops' rules, so `floor` or `stop_gradient` needs no special case here.

use itertools::izip;
use primula_ir::Operation;

use super::fact::Fact;
use super::set::Set;
use super::{Sparsity, classes};
use crate::graph::{Control, Feed, Graph, Node, Region};
use crate::prelude::*;
use crate::transform::interpret;

/// The pattern of a JVP or a VJP whose tangents follow its first `primals` inputs.
pub(super) fn pattern(derived: &Graph, primals: usize) -> Result<Sparsity> {
    let (mut inputs, mut columns) = (vec![Fact::Unknown; primals], 0);
    for ty in &derived.input_types()[primals..] {
        let mut sets = Set::for_each_element(ty)?;
        sets.iter_mut().zip(columns..).for_each(|(set, column)| *set = Set::of(column));
        columns += sets.len();
        inputs.push(Fact::Linear(sets.into()));
    }
    let outputs = follow(&derived.inlined(), inputs)?.into_iter().zip(derived.output_types());
    let outputs = outputs.map(|(fact, ty)| fact.sets(&ty)).collect::<Result<Vec<_>>>()?;
    let rows = || outputs.iter().flat_map(|sets| sets.iter());

    let (mut row_offsets, mut column_indices) = (vec![0], Vec::new());
    let entries = rows().map(Set::len).fold(0, usize::saturating_add);
    ensure!(
        column_indices.try_reserve_exact(entries).is_ok(),
        ErrorKind::OutOfMemory => "cannot allocate memory for a pattern of {entries} entries"
    );
    for row in rows() {
        column_indices.extend(row.columns());
        row_offsets.push(column_indices.len());
    }
    Ok(Sparsity { columns, row_offsets, column_indices })
}

fn follow(graph: &Graph, inputs: Vec<Fact>) -> Result<Vec<Fact>> {
    let (mut facts, mut uses) = (graph.table(inputs), graph.table::<u32>([]));
    graph.steps().flat_map(|node| &node.operands).chain(&*graph.outputs).for_each(|&value| uses[value] += 1);
    for node in graph.steps() {
        let operands = node.operands.iter().map(|&operand| {
            uses[operand] -= 1;
            if uses[operand] == 0 { std::mem::take(&mut facts[operand]) } else { facts[operand].clone() }
        });
        let results = follow_node(graph, node, operands.collect())?;
        node.results().zip(results).for_each(|(value, fact)| facts[value] = fact);
    }
    Ok(graph.outputs.iter().map(|&output| facts[output].clone()).collect())
}

/// The facts about a node's results. An empty list means that all are unknown.
fn follow_node(graph: &Graph, node: &Node, operands: Vec<Fact>) -> Result<Vec<Fact>> {
    match &node.def.operation {
        Operation::Region(region) => follow_region(region, operands, &node.def.results),
        Operation::Call(call) if operands.iter().any(|operand| operand.as_linear().is_some()) => {
            classes::follow(call, graph.roles, &operands, &node.def.results)
        }
        // An op that fails on its constants may be in a branch that is never taken.
        _ => {
            let constants: Option<Vec<_>> = operands.iter().map(Fact::as_constant).collect();
            let results = constants.and_then(|constants| interpret::evaluate(&node.def, &constants).ok());
            Ok(results.into_iter().flatten().map(Fact::Constant).collect())
        }
    }
}

fn follow_region(region: &Region, mut operands: Vec<Fact>, types: &[Type]) -> Result<Vec<Fact>> {
    let graphs = &region.graphs;
    match region.control {
        Control::Checkpoint { .. } => follow(&graphs[0], operands),
        Control::Cond => match operands[0].as_constant() {
            Some(predicate) => follow(&graphs[usize::from(!predicate.item::<bool>()?)], operands),
            None => {
                let pairs =
                    follow(&graphs[0], operands.clone())?.into_iter().zip(follow(&graphs[1], operands)?);
                Ok(pairs.map(|(a, b)| a.join(b)).collect())
            }
        },
        Control::Scan { .. } | Control::Map { .. } => follow_scan(region, operands, types),
        // The loop may exit after any step, so join the carries' facts until they reach a fixpoint.
        Control::While { .. } => {
            for _ in 0..region.control.max_trips() {
                let (before, mut outputs) = (operands.clone(), follow(&graphs[0], operands.clone())?);
                for (operand, result) in region.carries() {
                    operands[operand] = before[operand].clone().join(std::mem::take(&mut outputs[result]));
                }
                if operands == before {
                    break;
                }
            }
            Ok(region.sources().into_iter().flatten().map(|operand| operands[operand].clone()).collect())
        }
    }
}

fn follow_scan(region: &Region, mut operands: Vec<Fact>, types: &[Type]) -> Result<Vec<Fact>> {
    let (control, step, sources) = (region.control, &region.graphs[0], region.sources());
    let (mut rows, input_types) = (vec![Vec::new(); types.len()], step.input_types());
    let mut latest: Option<(Vec<Fact>, Vec<Fact>)> = None;
    for index in (0..control.max_trips()).map(|turn| control.index(turn)) {
        let input = |(fact, &feed, ty): (&Fact, &Feed, &Type)| match feed {
            Feed::Sliced => fact.row(index, ty),
            _ => fact.clone(),
        };
        let inputs = Vec::from_iter(izip!(&operands, &region.feeds, &input_types).map(input));
        // The facts of a long loop often stop changing, and the previous step's outputs can then be reused.
        let outputs = match latest.take() {
            Some((before, outputs)) if before == inputs => outputs,
            _ => follow(step, inputs.clone())?,
        };
        for ((output, source), rows) in outputs.iter().cloned().zip(&sources).zip(&mut rows) {
            match *source {
                Some(operand) => operands[operand] = output,
                None => rows.push(output),
            }
        }
        latest = Some((inputs, outputs));
    }
    let results = rows.into_iter().zip(sources).zip(types).map(|((mut rows, source), ty)| {
        if control.is_reversed() {
            rows.reverse();
        }
        source.map_or_else(|| Fact::stack(rows, ty), |operand| Ok(operands[operand].clone()))
    });
    results.collect()
}
