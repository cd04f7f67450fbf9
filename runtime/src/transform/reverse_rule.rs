//! Differentiates ops that have a `vjp!`. Such an op linearizes to a single node whose transpose is the `vjp!` block.
//! Forward mode uses the op's `jvp!`, or else has to transpose the block itself.

use std::sync::Arc;

use itertools::Itertools;

use super::forward::{Rules, run_rule};
use super::scattered;
use super::tangents::{Tangents, handles, materialize};
use super::transpose::{fit, transpose};
use crate::declare::Jvp;
use crate::graph::{Body, Call, Def, Graph, Linearized, Values, marked};
use crate::prelude::*;
use crate::trace::{build, declare, roles, run_rule_block, type_of, with_builder};

/// Emits the tangents of a call's results. Unless `is_deferred`, the `vjp!` block is transposed and inlined at once.
pub(super) fn push(
    primal: &Arc<Def>,
    call: &Call,
    values: &[ValueId],
    tangents: &[Option<ValueId>],
    is_deferred: bool,
) -> Result<Tangents> {
    let (op, operands, spec) = (&call.op, tangents.len(), call.op.rule().residual_spec());
    let inputs =
        op.rule().0.inputs.iter().enumerate().filter(|&(at, slot)| spec.has_input(at) || slot.is_saved());
    let outputs =
        op.rule().0.outputs.iter().enumerate().filter(|&(at, slot)| spec.has_output(at) || slot.is_saved());
    let outputs = outputs.flat_map(|(output, _)| op.results_of(output)).map(|result| operands + result);
    let residuals =
        Vec::from_iter(inputs.flat_map(|(input, _)| op.operands_of(input, operands)).chain(outputs));
    let active = Vec::from_iter((0..operands).filter(|&operand| tangents[operand].is_some()));
    let given: Values =
        residuals.iter().map(|&at| values[at]).chain(tangents.iter().flatten().copied()).collect();
    let linearized = Linearized { primal: primal.clone(), roles: roles(), residuals, active };

    let has_tangent = linearized.has_result_tangents();
    let results = if is_deferred {
        let types = linearized.result_types().collect();
        let operands = given.iter().map(|&value| type_of(value)).collect();
        let call = Call { op: call.op.clone(), operands, body: Body::Linearized(linearized), strong: None };
        let def = Def::of_call(call, types);
        with_builder(|builder| builder.push(&def, given)).to_vec()
    } else {
        let forward = linearized.forward()?;
        with_builder(|builder| builder.inline(&forward, &given))
    };
    Ok(scattered(results, &has_tangent).collect())
}

impl Linearized {
    fn call(&self) -> &Call {
        self.primal.call().expect("only calls have rules")
    }

    fn has_result_tangents(&self) -> Vec<bool> {
        let results = self.call().op.result_slots().zip(&self.primal.results);
        results.map(|(slot, ty)| ty.dtype().is_differentiable() && !slot.is_saved()).collect()
    }

    fn result_types(&self) -> impl Iterator<Item = Type> {
        Vec::from_iter(marked(self.primal.results.iter().cloned(), &self.has_result_tangents())).into_iter()
    }

    /// The operands and then the results of the call, of which only the residuals are present.
    fn primal_values(&self, residuals: &[ValueId]) -> Vec<Option<ValueId>> {
        let mut values = vec![None; self.call().operands.len() + self.primal.results.len()];
        self.residuals.iter().zip(residuals).for_each(|(&at, &value)| values[at] = Some(value));
        values
    }

    pub fn residual_count(&self) -> usize {
        self.residuals.len()
    }

    /// The linear map of this node in terms of other ops.
    pub fn forward(&self) -> Result<Graph> {
        let call = self.call();
        let types = [&call.operands[..], &self.primal.results].concat();
        if !matches!(call.op.rule().0.jvp, Jvp::Reverse) {
            return build(self.roles, || {
                let mut arguments =
                    self.primal_values(&declare(self.residuals.iter().map(|&at| types[at].clone())));
                let tangent = |at: usize| self.active.contains(&at).then(|| declare([types[at].clone()])[0]);
                arguments.extend((0..call.operands.len()).map(tangent));
                let tangents = run_rule(call, &self.primal.results, &arguments, Rules::Forward)?;
                let tangents =
                    tangents.into_iter().zip(&self.primal.results).map(|(t, ty)| materialize(t, ty));
                Ok(marked(tangents, &self.has_result_tangents()).collect())
            });
        }
        let adjoint = build(self.roles, || {
            let residuals = declare(self.residuals.iter().map(|&at| types[at].clone()));
            let seeds = Vec::from_iter(declare(self.result_types()).into_iter().map(Some));
            let cotangents = self.pull(&residuals, &seeds)?.into_iter().zip(&self.active);
            Ok(cotangents.map(|(ct, &operand)| materialize(ct, &types[operand])).collect())
        })?;
        let forward = transpose(&adjoint, &Vec::from_iter(self.residuals.len()..adjoint.input_count));
        forward.map_err(|error| error.within("forward mode transposes its `vjp!`"))
    }

    /// Runs the `vjp!` block, and returns a cotangent for each operand that has a tangent.
    pub(super) fn pull(&self, residuals: &[ValueId], seeds: &[Option<ValueId>]) -> Result<Tangents> {
        let (call, types) = (self.call(), &self.primal.results);
        let block = call.op.rule().0.vjp.expect("only a `vjp!` makes this node");
        let (values, has_seed) = (self.primal_values(residuals), self.has_result_tangents());
        let seeds = Vec::from_iter(scattered(seeds.iter().copied(), &has_seed).map(Option::flatten));
        let given =
            run_rule_block(("`vjp!`", block), (call, types), values.into_iter(), &handles(&seeds, types))?;

        let expected =
            Vec::from_iter(call.op.has_tangents(&call.operands).positions(|has_tangent| has_tangent));
        ensure!(
            given.len() == expected.len(),
            "its `vjp!` gives {} for {}",
            count(given.len(), "cotangent"),
            count(expected.len(), "operand")
        );
        let cotangents = expected.into_iter().zip(given).filter(|(operand, _)| self.active.contains(operand));
        let fit = |operand: usize, ct| fit(call, ct, &call.operands[operand], &types[0]);
        cotangents.map(|(operand, ct)| ct.value()?.map(|ct| fit(operand, ct)).transpose()).collect()
    }
}
