//! Reverse mode in two stages, for a call that runs now and is differentiated later.
//!
//! The first stage saves a few of its values. The second rematerializes the other residuals from the saved values, so
//! that their computation fuses with the cotangents'.

use primula_ir::{Class, Operation};

use super::linearize::linearize;
use super::scattered;
use super::transpose::transpose;
use crate::declare::ResidualSpec;
use crate::graph::{Body, Builder, Graph, Node, marked};
use crate::prelude::*;

/// The derivative of a graph by some of its inputs.
pub(crate) struct Stages {
    /// The graph with extra outputs, if the second stage needs intermediate values.
    pub first: Option<Graph>,
    /// The saved values, as positions among the first stage's inputs followed by its outputs.
    pub kept: Vec<usize>,
    /// Recomputes, from the saved values, the residuals that the adjoint reads. `is_read` marks those residuals.
    replay: Graph,
    is_read: Vec<bool>,
    /// It has a tangent for each output that has no error.
    linear: Graph,
    /// The transpose of `linear`.
    adjoint: Graph,
    /// For each output, why it has no derivative, if it has none.
    errors: Vec<Option<Error>>,
}

/// A derivative graph that omits its tangent or cotangent outputs that are known to be zero. `is_given` marks the rest.
pub(crate) struct PrunedDerivative {
    pub graph: Graph,
    pub is_given: Vec<bool>,
}

impl Stages {
    /// Given an op's residual `mask`, saves only inputs and the outputs in the mask. Without a mask, also saves any
    /// value that costs more to recompute than to load.
    pub fn new(graph: &Graph, wrt: &[usize], mask: Option<ResidualSpec>) -> Result<Self> {
        let ((primal, linear, adjoint), errors) = where_possible(graph, |wanted| {
            let (primal, linear) = linearize(graph, wrt, wanted)?;
            let adjoint = adjoint(&linear, linear.input_count - wrt.len())?;
            Ok((primal, linear, adjoint))
        })?;
        let is_read = adjoint.used_inputs()[..linear.input_count - wrt.len()].to_vec();
        let (outputs, residuals) = primal.outputs.split_at(graph.outputs.len());
        let read = Vec::from_iter(marked(residuals.iter().copied(), &is_read));

        let mut positions = primal.table::<Option<usize>>((0..).map(Some));
        for (index, &output) in outputs.iter().enumerate() {
            if mask.is_none_or(|mask| mask.has_output(index)) {
                positions[output].get_or_insert(graph.input_count + index);
            }
        }
        let (mut pending, mut is_seen, mut kept) = (read.clone(), primal.table::<bool>([]), Vec::new());
        while let Some(value) = pending.pop() {
            let owner = primal.nodes.owner(value);
            match std::mem::replace(&mut is_seen[value], true) {
                true => {}
                false if positions[value].is_some() || mask.is_none() && is_costly(owner) => kept.push(value),
                false => pending.extend(&owner.operands),
            }
        }

        let mut results = outputs.to_vec();
        let position = |&value: &ValueId| {
            positions[value].unwrap_or_else(|| {
                results.push(value);
                graph.input_count + results.len() - 1
            })
        };
        Ok(Self {
            replay: primal.cut(&kept, &read),
            kept: kept.iter().map(position).collect(),
            first: (results.len() > outputs.len()).then(|| primal.with_outputs(&results)),
            is_read,
            linear,
            adjoint,
            errors,
        })
    }

    /// The second stage, from the saved values and a cotangent per seeded output to the cotangents of `wrt`.
    pub fn second(&self, is_seeded: &[bool]) -> Result<PrunedDerivative> {
        marked(&self.errors, is_seeded).flatten().next().map_or(Ok(()), |error| Err(error.clone()))?;
        let is_seeded = is_seeded.iter().zip(&self.errors).filter(|(_, error)| error.is_none());
        let is_seeded = &Vec::from_iter(is_seeded.map(|(&is_seeded, _)| is_seeded));
        let seeded = Vec::from_iter(marked(self.linear.outputs.iter().copied(), is_seeded));
        let adjoint = match seeded.len() == is_seeded.len() {
            true => self.adjoint.clone(),
            false => adjoint(&self.linear.with_outputs(&seeded), self.is_read.len())?,
        };
        let types = [&self.replay.input_types(), &adjoint.input_types()[self.is_read.len()..]].concat();
        let both = Builder::graph(adjoint.roles, types, |builder, inputs| {
            let (kept, seeds) = inputs.split_at(self.replay.input_count);
            let read = scattered(self.replay.inline_tidily(builder, kept), &self.is_read);
            let residuals = read
                .zip(adjoint.input_types())
                .map(|(value, ty)| value.unwrap_or_else(|| builder.splat(Literal::ZERO, ty)));
            let inputs = Vec::from_iter(residuals.chain(seeds.iter().copied()));
            adjoint.inline_tidily(builder, &inputs)
        });
        Ok(PrunedDerivative::new(&both, self.replay.input_count, 0))
    }
}

impl PrunedDerivative {
    /// Prunes a graph whose outputs after the first `values` are linear in its inputs after the first `primals`.
    pub fn new(graph: &Graph, primals: usize, values: usize) -> Self {
        let linear = graph.dependents(graph.inputs().map(|input| input.index() >= primals));
        let (values, tangents) = graph.outputs.split_at(values);
        let has_derivative = |value| graph.nodes.ty(value).dtype().is_differentiable();
        let is_given = Vec::from_iter(tangents.iter().map(|&value| linear[value] && has_derivative(value)));
        let outputs = Vec::from_iter(values.iter().chain(marked(tangents, &is_given)).copied());
        Self { graph: graph.with_outputs(&outputs), is_given }
    }
}

/// Differentiates as many of a graph's outputs as `derive` can. Also returns the error of each of the others, which
/// matters only if someone asks for that output's derivative.
pub(crate) fn where_possible<T>(
    graph: &Graph,
    derive: impl Fn(&[bool]) -> Result<T>,
) -> Result<(T, Vec<Option<Error>>)> {
    let count = graph.outputs.len();
    let mut errors = vec![None; count];
    match derive(&vec![true; count]) {
        Err(_) if count > 1 => {}
        whole => return Ok((whole?, errors)),
    }
    let mut suspects = vec![0..count / 2, count / 2..count];
    while let Some(range) = suspects.pop() {
        match derive(&Vec::from_iter((0..count).map(|output| range.contains(&output)))) {
            Ok(_) => {}
            Err(error) if range.len() == 1 => errors[range.start] = Some(error),
            Err(_) => {
                let middle = range.start.midpoint(range.end);
                suspects.extend([range.start..middle, middle..range.end]);
            }
        }
    }
    Ok((derive(&Vec::from_iter(errors.iter().map(Option::is_none)))?, errors))
}

fn adjoint(linear: &Graph, residuals: usize) -> Result<Graph> {
    transpose(linear, &Vec::from_iter(residuals..linear.input_count))
}

/// Whether recomputing the node costs more than one fused pass over its results.
fn is_costly(node: &Node) -> bool {
    match &node.def.operation {
        Operation::Input | Operation::Splat(_) | Operation::Constant(_) => false,
        Operation::Region(_) => true,
        Operation::Call(call) => match &call.body {
            Body::Elementwise(program) => !program.calls.is_empty(),
            Body::Composite(body) => body.steps().any(is_costly),
            Body::Linearized(_) => true,
            Body::Array { class, .. } => !matches!(
                class,
                Some(Class::View(_) | Class::Sliding(_) | Class::Reshape | Class::Iota(_) | Class::Place(_))
            ),
        },
    }
}
