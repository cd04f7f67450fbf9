//! Differentiates ops that have a `vjp!`. Such an op linearizes to a single node whose transpose is the `vjp!` block.
//! Only forward mode has to transpose the block itself.

use std::sync::Arc;

use itertools::Itertools;

use super::scattered;
use super::tangents::{Tangents, handles, materialize};
use super::transpose::{fit, transpose};
use crate::declare::Jvp;
use crate::graph::{Body, Call, Def, Graph, Linearized, Values};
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
    let (rule, operands) = (call.op.rule(), tangents.len());
    let spec = rule.residual_spec();
    let inputs = (0..rule.0.inputs.len())
        .filter(|&input| spec.has_input(input))
        .flat_map(|input| rule.operands_of(input, operands));
    let residuals =
        Vec::from_iter(inputs.chain((operands..values.len()).filter(|at| spec.has_output(at - operands))));
    let active = Vec::from_iter((0..operands).filter(|&operand| tangents[operand].is_some()));
    let given: Values =
        residuals.iter().map(|&at| values[at]).chain(tangents.iter().flatten().copied()).collect();
    let linearized = Linearized { primal: primal.clone(), roles: roles(), residuals, active };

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
    Ok(scattered(results, &differentiable_mask(&primal.results)).collect())
}

fn differentiable_mask(types: &[Type]) -> Vec<bool> {
    types.iter().map(|ty| ty.dtype().is_differentiable()).collect()
}

impl Linearized {
    fn call(&self) -> &Call {
        self.primal.call().expect("only calls have rules")
    }

    fn result_types(&self) -> impl Iterator<Item = Type> {
        self.primal.results.iter().filter(|ty| ty.dtype().is_differentiable()).cloned()
    }

    pub fn residual_count(&self) -> usize {
        self.residuals.len()
    }

    /// The linear map of this node in terms of other ops, found by transposing the `vjp!` block.
    pub fn forward(&self) -> Result<Graph> {
        let call = self.call();
        let types = [&call.operands[..], &self.primal.results].concat();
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
        let (rule, operands) = (call.op.rule(), call.operands.len());
        let Jvp::Reverse(block) = rule.0.jvp else { unreachable!("only a `vjp!` makes this node") };
        let mut values = vec![None; operands + types.len()];
        self.residuals.iter().zip(residuals).for_each(|(&at, &value)| values[at] = Some(value));
        let has_seed = differentiable_mask(types);
        let seeds = Vec::from_iter(scattered(seeds.iter().copied(), &has_seed).map(Option::flatten));
        let given =
            run_rule_block(("`vjp!`", block), (call, types), values.into_iter(), &handles(&seeds, types))?;

        let expected =
            Vec::from_iter(rule.slots(operands).positions(|slot| rule.may_be_differentiable(slot)));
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
