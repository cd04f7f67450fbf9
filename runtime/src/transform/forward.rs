//! Forward mode. A symbolic zero tangent is `None`, and a node whose operands all have one is simply copied.

use super::memo::Memo;
use super::tangents::{Tangents, accumulate, handles, materialize};
use super::{check_wrt, regions, reverse_rule, strong};
use crate::declare::{Form, Jvp};
use crate::graph::{Body, Call, Fixpoints, Graph, Need, Node, Values};
use crate::prelude::*;
use crate::trace::{
    Arg, Tangent, Var, apply, broadcast, build, convert, declare, expanding, run_rule_block, type_of,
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
        jvp(self, wrt, self.outputs.len(), false).map_err(|error| error.within("jvp"))
    }
}

/// The JVP, with tangents for the first `seeded` outputs. If `is_deferred`, each op with a `vjp!` becomes one linear
/// node, which the transpose pass resolves.
pub(super) fn jvp(graph: &Graph, wrt: &[usize], seeded: usize, is_deferred: bool) -> Result<Graph> {
    check_wrt(graph, wrt)?;
    build(graph.roles, || {
        let types = graph.input_types();
        let primals = declare(types.clone());
        let mut tangents = vec![None; primals.len()];
        for (&input, tangent) in wrt.iter().zip(declare(wrt.iter().map(|&input| types[input].clone()))) {
            tangents[input] = Some(tangent);
        }
        let wanted = Vec::from_iter((0..graph.outputs.len()).map(|output| output < seeded));
        let (outputs, tangents) =
            push_to(graph, &wanted, &primals, &tangents, is_deferred, &mut Fixpoints::default())?;
        let tangents =
            tangents.into_iter().take(seeded).zip(graph.output_types()).map(|(t, ty)| materialize(t, &ty));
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
    is_deferred: bool,
    fixpoints: &mut Fixpoints,
) -> Result<(Values, Tangents)> {
    let is_needed = graph.needed(Need::Tangents, wanted, &mut Fixpoints::default());
    let mut primal = graph.table(primals.iter().copied());
    let mut tangent = graph.table(tangents.iter().copied());
    let mut memo = Memo::default();
    for node in graph.steps() {
        let (operands, mut tangents) = (node.map_operands(|operand| primal[operand]), Tangents::new());
        with_builder(|builder| _ = builder.visit(node));
        let is_wanted = node.results().any(|result| is_needed[result]);
        node.operands.iter().for_each(|&operand| tangents.push(tangent[operand].filter(|_| is_wanted)));
        let (results, tangents) =
            push_node(node, operands, &tangents, &is_needed, is_deferred, &mut memo, fixpoints)?;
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
    is_deferred: bool,
    memo: &mut Memo,
    fixpoints: &mut Fixpoints,
) -> Result<(Values, Tangents)> {
    let copy = || with_builder(|builder| builder.push(&node.def, Values::from_slice(&operands)));
    let types = &node.def.results;
    let active =
        tangents.iter().any(Option::is_some) && types.iter().any(|ty| ty.dtype().is_differentiable());
    let wanted = || node.results().map(|result| is_needed[result]);
    if let Some(region) = node.region().filter(|_| active) {
        return regions::push_forward(region, &operands, tangents, wanted(), is_deferred, fixpoints.of(node));
    }
    let Some(call) = node.call().filter(|_| active) else {
        return Ok((copy(), Tangents::new()));
    };
    let mut push_forward = |body: &Graph| {
        let wanted = Vec::from_iter(wanted());
        let fixpoints = &mut fixpoints.of(node).graphs[0];
        expanding(false, || push_to(body, &wanted, &operands, tangents, is_deferred, fixpoints))
    };
    let mut outcome = || match (&call.op.rule().0.jvp, &call.body) {
        (Jvp::Zero, _) => Ok((copy(), Tangents::new())),
        (Jvp::Body, Body::Composite(body)) => push_forward(body),
        (_, Body::Linearized(linearized)) => push_forward(&linearized.forward()?),
        (Jvp::Reverse(_), _) => {
            let results = copy();
            let values = [&operands[..], &results].concat();
            let push = || reverse_rule::push(&node.def, call, &values, tangents, is_deferred);
            Ok((results, expanding(true, push)?))
        }
        (Jvp::Unsupported, _) => {
            bail!(ErrorKind::NoDerivative => "it has no forward rule: its `jvp!` is `unsupported`")
        }
        (Jvp::Derived | Jvp::Block(_) | Jvp::Body, _) => {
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
                strong::inherit(arguments, is_tangent, |arguments| {
                    run_rule(call, types, arguments, is_deferred)
                })
            };
            Ok((results, expanding(true, || memo.run(&node.def, &arguments, rule))?))
        }
    };
    outcome().map_err(|error| call.blame(error))
}

/// Runs a call's JVP rule. `arguments` holds the operands, then the results, then the operands' tangents.
fn run_rule(
    call: &Call,
    types: &[Type],
    arguments: &[Option<ValueId>],
    is_deferred: bool,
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
            Ok(push_to(&body, &wanted, &operands(), tangents, is_deferred, fixpoints)?.1)
        }
        _ => derive(call, &operands(), tangents, types),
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
    for (_, group) in call.op.rule().linear_groups(operands.len()) {
        if group.iter().all(|&operand| tangents[operand].is_none()) {
            continue;
        }
        let mut args: Vec<_> = operands.iter().map(|&operand| Arg::Var(Var::new(operand))).collect();
        for &operand in &group {
            args[operand] = Arg::Tangent(handles(&tangents[operand..=operand], &call.operands[operand..])[0]);
        }
        let terms = apply(&call.op.clone().into(), &args)?.values;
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
    let expected = rule.0.outputs.iter().filter(|slot| rule.may_be_differentiable(slot)).count();
    ensure!(given.len() == expected, "its `jvp!` gives {}, not {expected}", count(given.len(), "tangent"));
    let mut given = given.iter();
    let tangents = rule.0.outputs.iter().zip(types).map(|(slot, ty)| {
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
