//! Predication: rewrites the graph of one example so that it is harmless to run for an example that is not *active*.
//!
//! An inactive example reads at index 0, updates nothing, and takes no branch or loop of its own. An op that could fail or print, or whose
//! derivative could, moves into a branch. The example computes the rest on whatever values it has, and strong zeros keep those out of
//! its gradient. So a batch needs no copy of a large array to protect it.

use itertools::izip;
use primula_ir::{Class, Complex, Operation};

use super::join::{Join, joins};
use super::safe_rules::SafeRules;
use crate::declare::{Jvp, Operator};
use crate::graph::{Body, Call, Control, Feed, Graph, Node, Region, Values};
use crate::prelude::*;
use crate::trace::{
    apply_to_values, expanding, graph_for, graph_of, push_region, roles, type_of, with_builder, zeros,
};

/// An array of fewer elements costs less to select than to update under a mask.
const FEWEST_MASKED: usize = 64;

/// What a value is known to equal for an inactive example.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Idle {
    /// This input, perhaps in another shape.
    Input(usize),
    Zero,
}

#[derive(Clone, Copy, Default)]
struct Value {
    id: ValueId,
    idle: Option<Idle>,
    /// Whether it differs between examples. If not, an active example has it too, so it is safe.
    is_own: bool,
}

/// The graph with a last input that says whether the example is active, and what each output is if not.
/// `is_own` marks the inputs that differ between examples.
pub(super) fn predicated(graph: &Graph, is_own: &[bool]) -> Result<(Graph, Vec<Option<Idle>>)> {
    predicated_with(graph, is_own, &SafeRules::default())
}

fn predicated_with(graph: &Graph, is_own: &[bool], safe: &SafeRules) -> Result<(Graph, Vec<Option<Idle>>)> {
    let mut idle = Vec::new();
    let graph = graph_of([graph.input_types(), vec![Type::bool([])]].concat(), |inputs| {
        let rewriter = Rewriter { active: inputs[graph.input_count], safe };
        let inputs = (0..graph.input_count).map(|at| Value {
            id: inputs[at],
            idle: Some(Idle::Input(at)),
            is_own: is_own[at],
        });
        let outputs = rewriter.graph(graph, &Vec::from_iter(inputs))?;
        idle.extend(outputs.iter().map(|output| output.idle));
        Ok(ids(&outputs).to_vec())
    })?;
    Ok((graph, idle))
}

/// Repeats a node of the current trace with `table` as the operand `at`, so that it gives `table` back unless `active`. That is `None` if the node is no plain update.
pub(super) fn masked_update(
    node: &Node,
    at: usize,
    table: ValueId,
    active: ValueId,
    safe: &SafeRules,
) -> Result<Option<ValueId>> {
    let mut operands = Vec::from_iter(node.operands.iter().map(|&id| Value { id, ..Value::default() }));
    operands[at] = Value { id: table, idle: Some(Idle::Input(at)), is_own: true };
    let result = Rewriter { active, safe }.node(node, &operands)?[0];
    Ok((result.idle == Some(Idle::Input(at))).then_some(result.id))
}

/// The outputs that are inputs or zeros.
pub(super) fn trivially_idle(graph: &Graph) -> Vec<Option<Idle>> {
    let idle = graph.outputs.iter().map(|&output| match output.index() {
        at if at < graph.input_count => Some(Idle::Input(at)),
        _ => graph.nodes.splat(output).filter(|splat| splat.is_zero()).map(|_| Idle::Zero),
    });
    idle.collect()
}

pub(super) fn is_trivial(graph: &Graph) -> bool {
    graph.op_count() == 0 && !graph.has_regions()
}

pub(super) fn is_worth_masking(ty: &Type) -> bool {
    ty.size() >= FEWEST_MASKED
}

/// The body of a composite that a transform may inline.
pub(super) fn open_body(call: &Call) -> Option<&Graph> {
    if let Body::Composite(body) = &call.body {
        (!call.op.rule().has_own_derivative()).then_some(body)
    } else {
        None
    }
}

fn ids(values: &[Value]) -> Values {
    values.iter().map(|value| value.id).collect()
}

#[derive(Clone, Copy)]
struct Rewriter<'s> {
    active: ValueId,
    safe: &'s SafeRules,
}

impl Rewriter<'_> {
    fn graph(self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        graph.walk(inputs, |node, operands| self.node(node, operands))
    }

    fn node(self, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
        with_builder(|builder| _ = builder.visit(node));
        let is_own = operands.iter().any(|operand| operand.is_own);
        let (results, idle) = match (node.call(), node.region()) {
            (Some(call), _) if is_own => match open_body(call) {
                Some(body) => return expanding(false, || self.graph(body, operands)),
                None => self.call(node, call, operands)?,
            },
            (_, Some(region)) if is_own => return self.region(region, operands),
            _ => {
                let is_zero = matches!(node.def.operation, Operation::Splat(splat) if splat.is_zero());
                (
                    with_builder(|builder| builder.push(&node.def, ids(operands))),
                    is_zero.then_some(Idle::Zero),
                )
            }
        };
        Ok(results.into_iter().map(|id| Value { id, idle, is_own }).collect())
    }

    fn select(self, value: ValueId, otherwise: ValueId) -> Result<ValueId> {
        apply_to_values(Operator::Select, &[self.active, value, otherwise])
    }

    /// A value, or for an inactive example the number that leaves any sum as it is.
    fn or_zero(self, value: ValueId) -> Result<ValueId> {
        let (zero, ty) = (Literal::Complex(Complex::new(-0.0, -0.0)), type_of(value).with_shape([]));
        self.select(value, with_builder(|builder| builder.splat(zero, ty)))
    }

    fn call(self, node: &Node, call: &Call, operands: &[Value]) -> Result<(Values, Option<Idle>)> {
        let mut values = ids(operands);
        let class = if let Body::Array { class, .. } = &call.body { class.as_ref() } else { None };
        if let Some(Class::Gather(indexing) | Class::Scatter(indexing)) = class
            && !node.def.meta.is_distinct
        {
            ensure!(call.operands[0].shape()[indexing.axis] > 0, "no index is in range");
            if operands[1].is_own {
                values[1] = self.or_zero(values[1])?;
            }
        } else if !self.safe.covers(node) {
            return Ok((self.guarded(node, &values)?, None));
        }
        // An op with a rule of its own may change the derivative even of the elements that it passes on.
        let is_plain = matches!(call.op.rule().0.jvp, Jvp::Derived);
        let table = operands
            .first()
            .and_then(|first| first.idle)
            .filter(|_| is_plain && is_worth_masking(&call.operands[0]));
        let idle = match (class, table) {
            (_, None) => None,
            (Some(Class::Reshape), _) => table,
            (Some(Class::Scatter(_) | Class::AddWindow), _) => {
                let at = if matches!(class, Some(Class::AddWindow)) { 1 } else { 2 };
                values[at] = self.or_zero(values[at])?;
                table
            }
            (Some(Class::Overwrite), Some(Idle::Input(_))) => {
                let window = roles().dynamic_slice((call.operands[1].shape().clone(),))?;
                values[1] = self.select(values[1], apply_to_values(window, &[values[0], values[2]])?)?;
                table
            }
            _ if roles().plays(&call.op, Operator::Add) && call.operands[0] == call.operands[1] => {
                match (table, operands[1].idle) {
                    (Some(Idle::Zero), other) | (other, Some(Idle::Zero)) => other,
                    _ => None,
                }
            }
            _ => None,
        };
        Ok((with_builder(|builder| builder.push(&node.def, values)), idle))
    }

    /// The node, in a branch that only active examples take.
    fn guarded(self, node: &Node, operands: &[ValueId]) -> Result<Values> {
        let wires = Vec::from_iter([self.active].iter().chain(operands).map(|&value| (value, Feed::Fixed)));
        let site = with_builder(|builder| builder.site);
        let taken = graph_for(&wires, |inputs| {
            Ok(with_builder(|builder| {
                builder.site = site;
                builder.push(&node.def, inputs[1..].into()).to_vec()
            }))
        })?;
        let skipped = graph_for(&wires, |_| Ok(node.def.results.iter().map(zeros).collect()))?;
        push_region(Control::Cond, vec![taken, skipped], &wires)
    }

    fn region(self, region: &Region, operands: &[Value]) -> Result<Vec<Value>> {
        let own = region.dependents(operands.iter().map(|operand| operand.is_own));
        let mut wires = Vec::from_iter(ids(operands).into_iter().zip(region.feeds.iter().copied()));
        let (graphs, idle): (Vec<_>, Vec<_>) = match region.control {
            Control::Cond if own.operands[0] && !is_trivial(&region.graphs[1]) => {
                return self.branches(region, operands, &own.operands);
            }
            control if control.has_predicate() && own.operands[0] => {
                // An inactive example takes the empty arm, or no step.
                wires[0].0 = self.or_zero(wires[0].0)?;
                let unchanged = || {
                    region.sources().into_iter().map(|at| at.filter(|&at| at > 0).map(Idle::Input)).collect()
                };
                (region.graphs.clone(), vec![region.graphs.get(1).map_or_else(unchanged, trivially_idle)])
            }
            _ => {
                wires.push((self.active, Feed::Fixed));
                let graphs =
                    region.graphs.iter().map(|graph| predicated_with(graph, &own.operands, self.safe));
                graphs.collect::<Result<_>>()?
            }
        };
        let results = izip!(0.., push_region(region.control, graphs, &wires)?, region.sources(), own.results);
        let results = results.map(|(result, id, source, is_own)| {
            let is_stacked = region.control.extent().is_some() && source.is_none();
            let each = idle.iter().map(|idle: &Vec<_>| match idle[result].filter(|_| !is_stacked)? {
                Idle::Input(at)
                    if source.is_none_or(|source| source == at) && wires[at].0 == operands[at].id =>
                {
                    operands[at].idle
                }
                Idle::Zero if source.is_none() => Some(Idle::Zero),
                _ => None,
            });
            Value { id, idle: each.reduce(|a, b| a.filter(|_| a == b)).flatten(), is_own }
        });
        Ok(results.collect())
    }

    /// A `cond` as a branch for each arm, of which an inactive example takes neither.
    fn branches(self, region: &Region, operands: &[Value], is_own: &[bool]) -> Result<Vec<Value>> {
        let (mut values, predicate) = (ids(operands), operands[0].id);
        let [first, second] = [0, 1].map(|arm| predicated_with(&region.graphs[arm], is_own, self.safe));
        let idle = [first?.1, second?.1];
        let joins = joins(region, [&idle[0], &idle[1]], &values, is_own);
        let arm = |arm: usize, mask: ValueId, values: &[ValueId]| {
            let wires =
                Vec::from_iter([self.or_zero(mask)?].iter().chain(values).map(|&value| (value, Feed::Fixed)));
            let taken = graph_for(&wires, |inputs| {
                Ok(with_builder(|builder| builder.inline(&region.graphs[arm], &inputs[1..])))
            })?;
            let skipped = graph_for(&wires, |inputs| Ok(Join::skipped(&joins, &inputs[1..], &taken)))?;
            push_region(Control::Cond, vec![taken, skipped], &wires)
        };
        let if_true = arm(0, predicate, &values)?;
        Join::advance(&joins, &mut values, &if_true);
        let if_false = arm(1, apply_to_values(Operator::Not, &[predicate])?, &values)?;
        let results = izip!(&joins, if_true, if_false).map(|(&join, a, b)| {
            let idle = match join {
                Join::Select => None,
                Join::Chain(at) | Join::First(at) => operands[at].idle,
                Join::Add => Some(Idle::Zero),
            };
            Ok(Value {
                id: join.of(a, b, || apply_to_values(Operator::Select, &[predicate, a, b]))?,
                idle,
                is_own: true,
            })
        });
        results.collect()
    }
}
