//! Strong zeros. The rules know nothing of them: once a pass has built a linear map, each product and
//! quotient of a linear value in it is replaced by the op that keeps its zeros.

use crate::error::Result;
use crate::graph::{Body, Graph, Node, ValueId, Values};
use crate::primitive::{Class, Operator};
use crate::trace::{apply_to_values, build, declare, graph_of, with_builder};

impl Graph {
    /// The same function, in whose derivatives a tangent or cotangent that is exactly zero stays zero
    /// when it is multiplied by infinity or NaN, or divided by zero or NaN.
    ///
    /// That keeps an unused branch, as in `select(x > 0, sqrt(x), 0)`, from putting NaN in a gradient.
    /// Transforms of the result inherit the option. It costs a comparison per product, and a matrix
    /// product in a derivative runs without `gemm`. A downstream op that scales a tangent inside
    /// its own kernel is left as it is.
    #[must_use]
    pub fn with_strong_zeros(&self) -> Self {
        Self { strong_zeros: true, ..self.clone() }
    }
}

/// Passes the option from `source` to a graph derived from it, which is linear in its last inputs.
pub(super) fn inherit(source: &Graph, derived: Graph, linear_inputs: usize) -> Result<Graph> {
    if !source.strong_zeros {
        return Ok(derived);
    }
    let is_linear = Vec::from_iter((0..derived.input_count).rev().map(|from_end| from_end < linear_inputs));
    let graph = build(derived.roles, || strengthen(&derived, &declare(derived.input_types()), &is_linear));
    Ok(graph?.with_strong_zeros())
}

fn strengthen(graph: &Graph, inputs: &[ValueId], is_linear: &[bool]) -> Result<Vec<ValueId>> {
    let linear = graph.dependents(is_linear.iter().copied());
    graph.walk(inputs, |node, operands| {
        let is_linear = Vec::from_iter(node.operands.iter().map(|&operand| linear[operand]));
        let replaced = replacement(graph, node, operands, &is_linear)?;
        Ok(replaced.unwrap_or_else(|| with_builder(|builder| builder.push(&node.def, operands.into()))))
    })
}

fn replacement(
    graph: &Graph,
    node: &Node,
    operands: &[ValueId],
    is_linear: &[bool],
) -> Result<Option<Values>> {
    if let Some(region) = node.region().filter(|_| is_linear.contains(&true)) {
        let is_linear = region.dependents(is_linear.iter().copied()).operands;
        let strong =
            |graph: &Graph| graph_of(graph.input_types(), |inputs| strengthen(graph, inputs, &is_linear));
        let region = region.with_graphs(region.graphs.iter().map(strong).collect::<Result<_>>()?);
        return Ok(Some(with_builder(|builder| builder.region(region, operands.into()))));
    }
    let (Some(call), Some(side)) = (node.call(), is_linear.iter().position(|&is_linear| is_linear)) else {
        return Ok(None);
    };
    let multiply =
        |factors: &[ValueId]| apply_to_values(Operator::StrongMul, &[factors[side], factors[1 - side]]);
    let value = match &call.body {
        _ if graph.roles.plays(&call.op, Operator::Mul) => multiply(operands)?,
        _ if graph.roles.plays(&call.op, Operator::Div) => apply_to_values(Operator::StrongDiv, operands)?,
        Body::Composite(body) if !call.op.rule().has_own_derivative() => {
            return Ok(Some(strengthen(body, operands, is_linear)?.into()));
        }
        Body::Array { class: Some(Class::Contract(axes)), .. } => {
            let result = &node.def.results[0];
            let (domain, dims) = axes.spread(&call.operands, result);
            let factors = dims.into_iter().zip(operands).map(|(dims, &operand)| {
                apply_to_values(graph.roles.broadcast((domain.clone(), dims))?, &[operand])
            });
            let terms = multiply(&factors.collect::<Result<Values>>()?)?;
            apply_to_values(graph.roles.sum(((result.rank()..domain.rank()).collect(),))?, &[terms])?
        }
        _ => return Ok(None),
    };
    Ok(Some(Values::from_slice(&[value])))
}
