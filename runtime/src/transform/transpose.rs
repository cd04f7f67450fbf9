//! Transposes a graph that is linear in some of its inputs.

use primula_ir::Operation;

use super::memo::Memo;
use super::tangents::{Tangents, accumulate, handles, materialize};
use super::{check_wrt, regions, strong};
use crate::declare::{Adjoint, Form, Jvp, Transpose};
use crate::graph::{Body, Call, Graph};
use crate::prelude::*;
use crate::trace::{
    apply_to_values, build, convert, declare, expanding, roles, run_rule_block, type_of, with_builder,
};

/// An operand of a node being transposed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LinearArg {
    /// The operand depends on the linear inputs, so it has no value in the transposed graph.
    #[default]
    Linear,
    /// The operand's value in the graph being built.
    Fixed(ValueId),
}

impl Graph {
    /// The adjoint of a graph that is linear in the inputs at `wrt`.
    ///
    /// The result takes the other inputs, then a cotangent for each output, and gives a cotangent for
    /// each of `wrt`. If the graph is not linear, the error names the op where it stops being so.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let total = trace([Type::f64([2])], |[x]| 3 * x.sum())?;
    /// assert_eq!(total.linear_transpose(&[0])?.compile()?.run(&[&1.0.into()])?, [[3.0, 3.0].into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn linear_transpose(&self, wrt: &[usize]) -> Result<Graph> {
        // Folding constants first shows which of them are zero.
        transpose(&self.tidy(), wrt).map_err(|error| error.within("linear_transpose"))
    }
}

pub(super) fn transpose(graph: &Graph, wrt: &[usize]) -> Result<Graph> {
    check_wrt(graph, wrt)?;
    build(graph.roles, || {
        let types = graph.input_types();
        let mut is_linear = vec![false; types.len()];
        wrt.iter().for_each(|&input| is_linear[input] = true);
        let inputs = types.iter().zip(is_linear).map(|(ty, is_linear)| match is_linear {
            true => LinearArg::Linear,
            false => LinearArg::Fixed(declare([ty.clone()])[0]),
        });
        let inputs: Vec<_> = inputs.collect();
        let seeds: Vec<_> = declare(graph.output_types()).into_iter().map(Some).collect();
        let cotangents = pull_back(graph, &inputs, &seeds)?;
        Ok(wrt.iter().map(|&input| materialize(cotangents[input], &types[input])).collect())
    })
}

/// Inlines the transpose of `graph` into the graph being built, and returns a cotangent per input.
pub(super) fn pull_back(graph: &Graph, inputs: &[LinearArg], seeds: &[Option<ValueId>]) -> Result<Tangents> {
    Ok(pull_back_with_outputs(graph, inputs, seeds, None)?.0)
}

/// [`pull_back`], which also returns each output that does not depend on the linear inputs. `varies` is as in [`regions::unzip`].
pub(super) fn pull_back_with_outputs(
    graph: &Graph,
    inputs: &[LinearArg],
    seeds: &[Option<ValueId>],
    varies: Option<&[bool]>,
) -> Result<(Tangents, Vec<Option<ValueId>>)> {
    let is_linear = Vec::from_iter(inputs.iter().map(|&input| input == LinearArg::Linear));
    let graph = &regions::unzip(graph, &is_linear, varies)?;
    let mut values = graph.table(inputs.iter().copied());
    let mut linear_nodes = Vec::new();
    for node in graph.steps() {
        if node.operands.iter().any(|&operand| values[operand] == LinearArg::Linear) {
            linear_nodes.push(node);
            continue;
        }
        let operands = node.map_operands(|operand| values[operand].fixed().unwrap_or_default());
        let results = with_builder(|builder| builder.visit(node).push(&node.def, operands));
        node.results().zip(results).for_each(|(value, result)| values[value] = LinearArg::Fixed(result));
    }

    let mut cotangents = graph.table::<Option<ValueId>>([]);
    for (position, (&output, &seed)) in graph.outputs.iter().zip(seeds).enumerate() {
        match (values[output], seed) {
            (LinearArg::Linear, Some(seed)) => accumulate(&mut cotangents[output], seed)?,
            (fixed, Some(_)) => {
                ensure!(fixed.is_zero(), "output {position} is not linear: it is constant, and not zero")
            }
            (_, None) => {}
        }
    }

    let (mut memo, mut arguments) = (Memo::default(), Vec::new());
    for node in linear_nodes.into_iter().rev() {
        if node.results().all(|result| cotangents[result].is_none()) {
            continue;
        }
        with_builder(|builder| _ = builder.visit(node));
        arguments.clear();
        arguments.extend(node.operands.iter().map(|&operand| values[operand].fixed()));
        arguments.extend(node.results().map(|result| cotangents[result]));
        let pull = |arguments: &[Option<ValueId>]| {
            let (operands, seeds) = arguments.split_at(node.operands.len());
            let operands = operands.iter().map(|operand| operand.map_or(LinearArg::Linear, LinearArg::Fixed));
            let operands = Vec::from_iter(operands);
            match &node.def.operation {
                Operation::Call(call) => {
                    pull_call(call, &node.def.results, &operands, seeds).map_err(|error| call.blame(error))
                }
                Operation::Region(region) => regions::pull_back(region, &operands, seeds)
                    .map_err(|error| error.within(region.control.name())),
                _ => unreachable!("no other node has operands"),
            }
        };
        let strong = node.call().map_or(&[][..], Call::strong_operands);
        let rule =
            |arguments: &[Option<ValueId>]| strong::inherit(arguments, |at| strong.contains(&at), pull);
        // A constant zero counts as linear. The memo's key does not capture that, so such a call bypasses the memo.
        let has_zero = node.operands.iter().any(|&operand| values[operand].is_zero());
        let run = || if has_zero { rule(&arguments) } else { memo.run(&node.def, &arguments, rule) };
        let terms = expanding(true, run)?;
        for (&operand, term) in node.operands.iter().zip(terms) {
            if let (LinearArg::Linear, Some(term)) = (values[operand], term) {
                accumulate(&mut cotangents[operand], term)?;
            }
        }
    }
    let outputs = graph.outputs.iter().map(|&output| values[output].fixed()).collect();
    Ok((graph.inputs().map(|input| cotangents[input]).collect(), outputs))
}

impl LinearArg {
    fn fixed(self) -> Option<ValueId> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    pub(super) fn is_zero(self) -> bool {
        let splat = self.fixed().and_then(|value| with_builder(|builder| builder.nodes.splat(value)));
        splat.is_some_and(|value| value.is_zero())
    }
}

/// Transposes one call, and returns a cotangent for each operand.
fn pull_call(
    call: &Call,
    types: &[Type],
    operands: &[LinearArg],
    seeds: &[Option<ValueId>],
) -> Result<Tangents> {
    let rule = call.op.rule();
    for (ty, _) in types.iter().zip(seeds).filter(|(_, seed)| seed.is_some()) {
        ensure!(ty.dtype().is_differentiable(), "it is not linear: its result is {}", ty.dtype());
    }
    if let Body::Linearized(linearized) = &call.body {
        let (residuals, tangents) = operands.split_at(linearized.residual_count());
        let residuals: Option<Vec<_>> = residuals.iter().map(|residual| residual.fixed()).collect();
        let is_linear = tangents.iter().all(|&tangent| tangent == LinearArg::Linear || tangent.is_zero());
        return match residuals.filter(|_| is_linear) {
            Some(residuals) => {
                Ok(residuals.iter().map(|_| None).chain(linearized.pull(&residuals, seeds)?).collect())
            }
            None => pull_back(&linearized.forward()?.tidy(), operands, seeds),
        };
    }
    for (slot, _) in call.op.result_slots().zip(seeds).filter(|(_, seed)| seed.is_some()) {
        ensure!(!slot.is_saved(), "it is not linear: its saved `{}` is used", slot.name);
    }
    let (block, group) = match (find_transpose(call, operands), &call.body) {
        (Ok((Transpose { adjoint: Adjoint::Block(block), .. }, group)), _) => (block, group),
        (Ok((Transpose { adjoint: Adjoint::Body, .. }, group)), Body::Composite(body)) => {
            // A zero operand in the same group is linear too. Mark it so, since the body may not see that it is zero.
            let mut operands = operands.to_vec();
            group.iter().for_each(|&operand| operands[operand] = LinearArg::Linear);
            return pull_back(body, &operands, seeds);
        }
        (Ok(_), _) => {
            bail!(ErrorKind::NoDerivative => "it has no reverse rule: its `transpose!` is `unsupported`")
        }
        (Err(_), Body::Composite(body)) if matches!(rule.0.jvp, Jvp::Body) => {
            return pull_back(&body.tidy(), operands, seeds);
        }
        (Err(error), _) => return Err(error),
    };

    let values = operands.iter().map(|operand| operand.fixed());
    let given = run_rule_block(("`transpose!`", *block), (call, types), values, &handles(seeds, types))?;
    ensure!(
        given.len() == group.len(),
        "its `transpose!` gives {} for {}",
        count(given.len(), "cotangent"),
        count(group.len(), "operand")
    );

    let mut cotangents: Tangents = operands.iter().map(|_| None).collect();
    for (operand, cotangent) in group.into_iter().zip(given) {
        if let (LinearArg::Linear, Some(value)) = (operands[operand], cotangent.value()?) {
            cotangents[operand] = Some(fit(call, value, &call.operands[operand], &types[0])?);
        }
    }
    Ok(cotangents)
}

/// Finds the `transpose!` block that covers all the linear operands. Returns it with its group of operands.
fn find_transpose(call: &Call, operands: &[LinearArg]) -> Result<(&'static Transpose, Vec<usize>)> {
    let name = |operand: usize| call.op.slots(operands.len()).nth(operand).map_or("", |slot| slot.name);
    let is_linear = |operand: usize| operands[operand] == LinearArg::Linear;
    let linear = Vec::from_iter((0..operands.len()).filter(|&operand| is_linear(operand)));
    let linear_in = |group: &[usize]| group.iter().filter(|&&operand| is_linear(operand)).count();
    let mut groups = call.op.linear_groups(operands.len()).into_iter();
    let Some((transpose, group)) = groups.find(|(_, group)| linear_in(group) == linear.len()) else {
        let names = list(linear.iter().map(|&operand| format!("`{}`", name(operand))));
        bail!("it is not linear in {names}{}", if linear.len() > 1 { " together" } else { "" });
    };
    let is_affine = |operand: usize| !is_linear(operand) && !operands[operand].is_zero();
    if let Some(&operand) = group.iter().find(|&&operand| is_affine(operand)) {
        bail!("it is not linear: `{}` is constant, and not zero", name(operand));
    }
    Ok((transpose, group))
}

/// Converts a block's cotangent to its operand's type, summing over the axes that were broadcast.
pub(super) fn fit(call: &Call, cotangent: ValueId, operand: &Type, result: &Type) -> Result<ValueId> {
    let found = type_of(cotangent);
    if found.shape() == operand.shape() {
        return convert(cotangent, operand.dtype());
    }
    let was_broadcast = call.op.rule().form() != Form::Array
        && found.shape() == result.shape()
        && operand.shape().broadcasts_to(found.shape());
    ensure!(was_broadcast, "its rule gives a cotangent of type {found} for an input of type {operand}");

    let added = found.rank() - operand.rank();
    let is_kept = |&axis: &usize| axis >= added && operand.shape()[axis - added] == found.shape()[axis];
    let (kept, summed): (Vec<_>, Vec<_>) = (0..found.rank()).partition(is_kept);
    let mut total = apply_to_values(roles().sum((summed,))?, &[cotangent])?;
    if kept.len() < operand.rank() {
        let dims = kept.into_iter().map(|axis| axis - added).collect();
        total = apply_to_values(roles().broadcast((operand.shape().clone(), dims))?, &[total])?;
    }
    convert(total, operand.dtype())
}
