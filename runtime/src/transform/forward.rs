//! Forward mode. A symbolic zero tangent is `None`, and a node whose operands all have one is simply copied.

use super::memo::Memo;
use super::tangents::{Tangents, accumulate, handles, materialize};
use super::{check_wrt, micro_ops, regions, reverse_rule, strong};
use crate::declare::{Form, Jvp, TangentUse};
use crate::graph::{Body, Call, Fixpoints, Graph, Need, Node, Values, marked};
use crate::prelude::*;
use crate::trace::{
    Arg, Tangent, Var, apply_with, broadcast, build, convert, declare, expanding, run_rule_block, type_of,
    with_builder,
};

impl Graph {
    /// The Jacobian-vector product by the inputs at the positions `wrt`.
    ///
    /// The result takes this graph's inputs, then a tangent for each of `wrt`. It gives this graph's outputs, then the
    /// tangent of each. The tangent of an integer or a bool is zero.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let cube = trace([Type::f64([])], |[x]| x * x * x)?;
    /// assert_eq!(cube.jvp(&[0])?.compile()?.run(&[&2.0.into(), &0.5.into()])?, [8.0.into(), 6.0.into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn jvp(&self, wrt: &[usize]) -> Result<Graph> {
        jvp(self, wrt, &vec![true; self.outputs.len()], Rules::Forward).map_err(|error| error.within("jvp"))
    }
}

/// Where the forward pass takes the derivative of a call from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rules {
    /// The op's forward rule.
    Forward,
    /// Likewise, but an op with a `vjp!` becomes one linear node, which a later transpose can resolve by that block.
    Deferred,
    /// The [micro-ops](micro_ops) of the op's kernel, as a reference for its rule. Composites must have been inlined.
    MicroOps,
}

impl Rules {
    /// A kernel may pass on a tangent that its rule stops.
    pub(super) fn need(self) -> Need {
        if self == Self::MicroOps { Need::Values } else { Need::Tangents }
    }
}

/// The JVP, with a tangent for each `wanted` output only.
pub(crate) fn jvp(graph: &Graph, wrt: &[usize], wanted: &[bool], rules: Rules) -> Result<Graph> {
    check_wrt(graph, wrt)?;
    build(graph.roles, || {
        let types = graph.input_types();
        let primals = declare(types.clone());
        let mut tangents = vec![None; primals.len()];
        for (&input, tangent) in wrt.iter().zip(declare(wrt.iter().map(|&input| types[input].clone()))) {
            tangents[input] = Some(tangent);
        }
        let (outputs, tangents) =
            push_to(graph, wanted, &primals, &tangents, rules, &mut Fixpoints::default())?;
        let tangents =
            marked(tangents.into_iter().zip(graph.output_types()), wanted).map(|(t, ty)| materialize(t, &ty));
        Ok(outputs.into_iter().chain(tangents).collect())
    })
}

/// Inlines `graph` and its JVP into the graph being built, and returns the outputs and their tangents.
///
/// Rules that cannot affect a `wanted` output are skipped, since they may be `unsupported`.
pub(super) fn push_to(
    graph: &Graph,
    wanted: &[bool],
    primals: &[ValueId],
    tangents: &[Option<ValueId>],
    rules: Rules,
    fixpoints: &mut Fixpoints,
) -> Result<(Values, Tangents)> {
    let is_needed = graph.needed(rules.need(), wanted, &mut Fixpoints::default());
    let mut primal = graph.table(primals.iter().copied());
    let mut tangent = graph.table(tangents.iter().copied());
    let mut memo = Memo::default();
    for node in graph.steps() {
        let (operands, mut tangents) = (node.map_operands(|operand| primal[operand]), Tangents::new());
        with_builder(|builder| _ = builder.visit(node));
        let is_wanted = node.results().any(|result| is_needed[result]);
        node.operands.iter().for_each(|&operand| tangents.push(tangent[operand].filter(|_| is_wanted)));
        let (results, tangents) =
            push_node(node, operands, &tangents, &is_needed, rules, &mut memo, fixpoints)?;
        node.results().zip(results).for_each(|(value, result)| primal[value] = result);
        node.results().zip(tangents).for_each(|(value, result)| tangent[value] = result);
    }
    Ok(graph.outputs.iter().map(|&output| (primal[output], tangent[output])).unzip())
}

/// Emits one node and its JVP. Returns its results and their tangents, which may be an empty list if all are zero.
fn push_node(
    node: &Node,
    operands: Values,
    tangents: &[Option<ValueId>],
    is_needed: &IdVec<ValueId, bool>,
    rules: Rules,
    memo: &mut Memo,
    fixpoints: &mut Fixpoints,
) -> Result<(Values, Tangents)> {
    let copy = || with_builder(|builder| builder.push(&node.def, Values::from_slice(&operands)));
    let types = &node.def.results;
    let active =
        tangents.iter().any(Option::is_some) && types.iter().any(|ty| ty.dtype().is_differentiable());
    let wanted = || node.results().map(|result| is_needed[result]);
    if let Some(region) = node.region().filter(|_| active) {
        return regions::push_forward(region, &operands, tangents, wanted(), rules, fixpoints.of(node));
    }
    let Some(call) = node.call().filter(|_| active) else {
        return Ok((copy(), Tangents::new()));
    };
    match (rules, &call.body) {
        (Rules::MicroOps, Body::Elementwise(program)) => {
            return Ok((copy(), micro_ops::push(call, program, types, &operands, tangents)?));
        }
        (Rules::MicroOps, Body::Array { class: None, .. }) => return Err(micro_ops::opaque()),
        _ => {}
    }
    let filtered =
        read_tangents(node, call, tangents, is_needed).map_err(|error| node.site.blame(call.blame(error)))?;
    let tangents = filtered.as_deref().unwrap_or(tangents);
    let mut push_forward = |body: &Graph| {
        let wanted = Vec::from_iter(wanted());
        let fixpoints = &mut fixpoints.of(node).graphs[0];
        expanding(false, || push_to(body, &wanted, &operands, tangents, rules, fixpoints))
    };
    let mut outcome = || match (&call.op.rule().0.jvp, &call.body) {
        _ if tangents.iter().all(Option::is_none) => Ok((copy(), Tangents::new())),
        (_, Body::Linearized(linearized)) => push_forward(&linearized.forward()?),
        (jvp, _)
            if call.op.rule().0.vjp.is_some()
                && (rules == Rules::Deferred || matches!(jvp, Jvp::Reverse)) =>
        {
            let results = copy();
            let values = [&operands[..], &results].concat();
            let push = || reverse_rule::push(&node.def, call, &values, tangents, rules == Rules::Deferred);
            Ok((results, expanding(true, push)?))
        }
        (Jvp::Zero, _) => Ok((copy(), Tangents::new())),
        (Jvp::Body, Body::Composite(body)) => push_forward(body),
        _ => {
            let (results, mut arguments) = (copy(), SmallVec::<[_; 8]>::new());
            operands.iter().chain(&results).for_each(|&value| arguments.push(Some(value)));
            tangents.iter().for_each(|&tangent| arguments.push(tangent));
            // A strong operand is a tangent of an earlier derivative, and so are its own tangent and the results.
            let (strong, first_tangent) = (call.strong_operands(), operands.len() + types.len());
            let is_tangent = |at: usize| match at.checked_sub(first_tangent) {
                Some(operand) => strong.contains(&operand),
                None => strong.contains(&at) || at >= operands.len() && !strong.is_empty(),
            };
            let rule = |arguments: &[Option<ValueId>]| {
                strong::inherit(arguments, is_tangent, |arguments| run_rule(call, types, arguments, rules))
            };
            Ok((results, expanding(true, || memo.run(&node.def, &arguments, rule))?))
        }
    };
    outcome().map_err(|error| call.blame(error))
}

/// The tangents of a call's operands without those that its rule ignores, or `None` if it treats none specially. It is
/// an error if the derivative needs an input or a saved output that has none.
#[inline]
fn read_tangents(
    node: &Node,
    call: &Call,
    tangents: &[Option<ValueId>],
    is_needed: &IdVec<ValueId, bool>,
) -> Result<Option<Tangents>> {
    let rule = call.op.rule();
    if rule.0.inputs.iter().chain(rule.0.outputs).all(|slot| slot.tangent == TangentUse::Read)
        || call.is_linearized()
    {
        return Ok(None);
    }
    let read = call.op.slots(tangents.len()).zip(tangents).map(|(slot, &tangent)| match slot.tangent {
        TangentUse::Refused if tangent.is_some() => {
            bail!(ErrorKind::NoDerivative => "it has no derivative by `{}`; hold that fixed, as with `stop_gradient`", slot.name)
        }
        TangentUse::Read => Ok(tangent),
        _ => Ok(None),
    });
    let read = read.collect::<Result<Tangents>>()?;
    for ((slot, result), ty) in call.op.result_slots().zip(node.results()).zip(&node.def.results) {
        let is_lost = slot.is_saved() && is_needed[result] && ty.dtype().is_differentiable();
        ensure!(
            !is_lost || read.iter().all(Option::is_none),
            ErrorKind::NoDerivative => "this derivative passes through `{}`, which its kernel saves and which has no \
                derivative; compute that in `save!`, by ops that have one",
            slot.name
        );
    }
    Ok(Some(read))
}

/// Runs a call's JVP rule. `arguments` holds the operands, then the results, then the operands' tangents.
pub(super) fn run_rule(
    call: &Call,
    types: &[Type],
    arguments: &[Option<ValueId>],
    rules: Rules,
) -> Result<Tangents> {
    let (values, tangents) = arguments.split_at(call.operands.len() + types.len());
    let operands = || Vec::from_iter(values[..tangents.len()].iter().flatten().copied());
    match call.op.rule().0.jvp {
        Jvp::Block(block) => {
            let tangents = handles(tangents, &call.operands);
            let given = run_rule_block(("`jvp!`", block), (call, types), values.iter().copied(), &tangents)?;
            fit_all(call, &given, types)
        }
        Jvp::Body => {
            let body = call.as_ops(types)?.expect("the macro derives a rule only from a body of ops");
            let (wanted, fixpoints) = (vec![true; types.len()], &mut Fixpoints::default());
            Ok(push_to(&body, &wanted, &operands(), tangents, rules, fixpoints)?.1)
        }
        Jvp::Derived => derive(call, &operands(), tangents, types),
        Jvp::Zero => Ok(smallvec![None; types.len()]),
        Jvp::Reverse | Jvp::Unsupported => {
            bail!(ErrorKind::NoDerivative => "it has no forward rule: its `jvp!` is `unsupported`")
        }
    }
}

/// The JVP of an op that is linear in each group of its inputs: the sum of the op applied to each
/// group's tangents, with the other inputs fixed.
fn derive(
    call: &Call,
    operands: &[ValueId],
    tangents: &[Option<ValueId>],
    types: &[Type],
) -> Result<Tangents> {
    let mut totals: Tangents = types.iter().map(|_| None).collect();
    for (_, group) in call.op.linear_groups(operands.len()) {
        if group.iter().all(|&operand| tangents[operand].is_none()) {
            continue;
        }
        let mut args: Vec<_> = operands.iter().map(|&operand| Arg::Var(Var::new(operand))).collect();
        for &operand in &group {
            args[operand] = Arg::Tangent(handles(&tangents[operand..=operand], &call.operands[operand..])[0]);
        }
        let terms = apply_with(&call.op.clone().into(), &args, true)?.values;
        for ((total, term), ty) in totals.iter_mut().zip(terms).zip(types) {
            if ty.dtype().is_differentiable() {
                accumulate(total, term)?;
            }
        }
    }
    Ok(totals)
}

/// Checks the tangents that a `jvp!` block returned, and converts and broadcasts each to the type of its output.
fn fit_all(call: &Call, given: &[Tangent], types: &[Type]) -> Result<Tangents> {
    let rule = call.op.rule();
    let expected = call.op.result_slots().filter(|slot| rule.may_be_differentiable(slot)).count();
    ensure!(given.len() == expected, "its `jvp!` gives {}, not {expected}", count(given.len(), "tangent"));
    let mut given = given.iter();
    let tangents = call.op.result_slots().zip(types).map(|(slot, ty)| {
        let tangent = if rule.may_be_differentiable(slot) { given.next() } else { None };
        let value = tangent.map_or(Ok(None), |tangent| tangent.value())?;
        let Some(value) = value.filter(|_| ty.dtype().is_differentiable()) else { return Ok(None) };
        let found = type_of(value);
        let fits = match rule.form() {
            _ if found.shape() == ty.shape() => true,
            Form::Array => false,
            // A composite may broadcast its inputs, and so their tangents, but no other shape.
            Form::Composite if call.operands.iter().all(|operand| operand.shape() != found.shape()) => false,
            _ => found.shape().broadcasts_to(ty.shape()),
        };
        ensure!(fits, "its `jvp!` gives a tangent of type {found} for an output of type {ty}");
        broadcast(convert(value, ty.dtype())?, ty).map(Some)
    });
    tangents.collect()
}
