//! Expands strong-zero guards into plain ops, for a foreign runtime that cannot run guarded calls.

use super::Node;
use crate::declare::Operator::{self, Add, Div, Eq, Mul, Select, StrongDiv, StrongMul, Sub};
use crate::graph::{Body, Call, Control, Feed, Graph, Strong};
use crate::prelude::*;
use crate::trace::{apply_to_values, build, declare, graph_for, push_region, roles, type_of, with_builder};

/// Traces one expansion of a guarded call on its operands.
type Expander = fn(&Call, &Strong, &[ValueId]) -> Result<Vec<ValueId>>;

impl<'g> Node<'g> {
    /// The expansions of a guarded call, ordered from the fewest ops to the most widely supported. The list is empty if
    /// the node needs no guard, or if the set lacks the roles.
    pub(super) fn expansions(&self) -> &'g [Graph] {
        let Some(call @ Call { strong: Some(strong), .. }) = self.node.call() else { return &[] };
        if !self.graph.needs_guard(call, &self.node.operands) {
            return &[];
        }
        strong.expansions.get_or_init(|| {
            let expanders: &[Expander] = match &call.body {
                Body::Composite(body) => return vec![body.clone()],
                Body::Elementwise(_) => &[by_strong_op, by_selecting],
                _ => &[contraction_with_fast_path, contraction],
            };
            let inputs = || declare(call.operands.to_vec());
            let expand = |expander: &Expander| build(self.graph.roles, || expander(call, strong, &inputs()));
            expanders.iter().flat_map(expand).collect()
        })
    }
}

fn plain(strong: &Strong, operands: &[ValueId]) -> Vec<ValueId> {
    with_builder(|builder| builder.push(&strong.plain, operands.into())).to_vec()
}

fn scalar_like(value: Literal, like: ValueId) -> ValueId {
    let ty = Type::new(type_of(like).dtype(), []);
    with_builder(|builder| builder.splat(value, ty))
}

fn is_zero(x: ValueId) -> Result<ValueId> {
    apply_to_values(Eq, &[x, scalar_like(Literal::ZERO, x)])
}

fn is_finite(x: ValueId) -> Result<ValueId> {
    is_zero(apply_to_values(Sub, &[x, x])?)
}

/// Uses the set's `strong_mul` or `strong_div`.
fn by_strong_op(call: &Call, strong: &Strong, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let plays = |operator: Operator| roles().plays(&call.op, operator);
    Ok(vec![match strong.operands[..] {
        [tangent] if plays(Mul) => apply_to_values(StrongMul, &[operands[tangent], operands[1 - tangent]])?,
        [0] if plays(Div) => apply_to_values(StrongDiv, operands)?,
        _ => bail!("no one op has these guards"),
    }])
}

/// Selects zero for each result wherever all the operands of a linear group are zero.
fn by_selecting(call: &Call, strong: &Strong, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let groups = call.op.linear_groups(operands.len()).into_iter().map(|(_, group)| group);
    let masks = groups
        .filter(|group| group.iter().all(|operand| strong.operands.contains(operand)))
        .map(|group| group.into_iter().map(|operand| is_zero(operands[operand])).collect());
    let masks = masks.collect::<Result<Vec<Vec<_>>>>()?;
    let guarded = |result| {
        masks.iter().try_fold(result, |result, group| {
            let zero = scalar_like(Literal::ZERO, result);
            group.iter().try_fold(zero, |inner, &mask| apply_to_values(Select, &[mask, inner, result]))
        })
    };
    let results = plain(strong, operands).into_iter();
    results
        .map(|result| if type_of(result).dtype().is_differentiable() { guarded(result) } else { Ok(result) })
        .collect()
}

/// A guarded contraction. It selects the plain product where a non-finite coefficient meets a nonzero tangent, and
/// elsewhere the product with the non-finite coefficients replaced by zero.
fn contraction(_: &Call, strong: &Strong, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let [zero, one] = [Literal::ZERO, Literal::ONE].map(|value| scalar_like(value, operands[0]));
    let (mut finite, mut conflicts) = (operands.to_vec(), None);
    for &tangent in &strong.operands {
        let (coefficient, mut counted) = (1 - tangent, operands.to_vec());
        let mask = is_finite(operands[coefficient])?;
        finite[coefficient] = apply_to_values(Select, &[mask, operands[coefficient], zero])?;
        counted[coefficient] = apply_to_values(Select, &[mask, zero, one])?;
        counted[tangent] = apply_to_values(Select, &[is_zero(operands[tangent])?, zero, one])?;
        let count = plain(strong, &counted)[0];
        conflicts = Some(conflicts.map_or(Ok(count), |others| apply_to_values(Add, &[others, count]))?);
    }
    let is_safe = is_zero(conflicts.unwrap_or(zero))?;
    Ok(vec![apply_to_values(Select, &[is_safe, plain(strong, &finite)[0], plain(strong, operands)[0]])?])
}

/// Branches to the plain product if the coefficients have a finite sum, as they nearly always do, and otherwise to
/// [`contraction`].
fn contraction_with_fast_path(call: &Call, strong: &Strong, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let mut total = None;
    for coefficient in strong.operands.iter().map(|tangent| operands[1 - tangent]) {
        let axes = (0..type_of(coefficient).rank()).collect();
        let own = apply_to_values(roles().sum((axes,))?, &[coefficient])?;
        total = Some(total.map_or(Ok(own), |other| apply_to_values(Add, &[other, own]))?);
    }
    let predicate = is_finite(total.expect("a guarded call has a strong operand"))?;
    let wires = [predicate, operands[0], operands[1]].map(|value| (value, Feed::Fixed));
    let fast_path = graph_for(&wires, |inputs| Ok(plain(strong, &inputs[1..])))?;
    let slow_path = graph_for(&wires, |inputs| contraction(call, strong, &inputs[1..]))?;
    Ok(push_region(Control::Cond, vec![fast_path, slow_path], &wires)?.to_vec())
}
