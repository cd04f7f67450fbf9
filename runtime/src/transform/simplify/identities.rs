//! Algebraic identities of the operators. Each yields an earlier value or a splat, so rewrites cannot cycle.

use crate::declare::Operator::{self, Add, Div, Mul, Neg, Not, Recip, Select, Sub};
use crate::graph::{Builder, Call, Nodes};
use crate::prelude::*;

/// Rewrites `1 * x` to `x`, except for complex numbers, where the product can turn an infinity into NaN.
pub(super) fn drop_unit_factor(
    builder: &Builder,
    call: &Call,
    result: &Type,
    operands: &[ValueId],
) -> Option<ValueId> {
    let &[a, b] = operands else { return None };
    if !builder.roles.plays(&call.op, Mul) || result.dtype().kind() == Kind::Complex {
        return None;
    }
    let is_unit = |&(unit, other): &_| is(&builder.nodes, unit, 1.0) && builder.nodes.ty(other) == result;
    [(a, b), (b, a)].into_iter().find(is_unit).map(|(_, other)| other)
}

/// Whether `value` is a splat of `number`, bit for bit.
fn is(nodes: &Nodes, value: ValueId, number: f64) -> bool {
    nodes.splat(value).is_some_and(|splat| splat == Literal::Real(number).cast(nodes.ty(value).dtype()))
}

enum Outcome {
    Value(ValueId),
    Number(Literal),
}

/// Applies an identity, if one matches. If `is_algebraic`, numbers count as finite, divisors as nonzero, and −0 as 0.
pub(super) fn apply(
    builder: &mut Builder,
    call: &Call,
    result: &Type,
    operands: &[ValueId],
    is_algebraic: bool,
) -> Option<ValueId> {
    let (nodes, kind) = (&builder.nodes, result.dtype().kind());
    let plays = |call: &Call, operator| builder.roles.plays(&call.op, operator);
    let operator = [Add, Sub, Mul, Div, Neg, Not, Select].into_iter().find(|&role| plays(call, role))?;
    let operands_of = |value: ValueId, operator: Operator| {
        let node = nodes.owner(value);
        if node.call().is_some_and(|call| plays(call, operator)) { &node.operands[..] } else { &[] }
    };
    let is_zero = |value| nodes.splat(value).is_some_and(Literal::is_zero);
    let are_opposite = |a, b| operands_of(b, Neg) == [a];
    let are_inverse = |a, b| {
        operands_of(b, Recip) == [a]
            || matches!(*operands_of(b, Div), [one, x] if x == a && is(nodes, one, 1.0))
    };
    // Integers have neither NaN nor −0, but they truncate a quotient.
    let (is_ring, is_field) = (is_algebraic || kind == Kind::Integer, is_algebraic && kind != Kind::Integer);
    let is_exact = is_algebraic || kind != Kind::Complex;

    let symmetric = |a, b| match operator {
        Add if is_ring && is_zero(b) || kind == Kind::Real && is(nodes, b, -0.0) => Some(Outcome::Value(a)),
        Add if is_ring && are_opposite(a, b) => Some(Outcome::Number(Literal::ZERO)),
        Mul if is_exact && is(nodes, b, 1.0) => Some(Outcome::Value(a)),
        Mul if is_ring && is_zero(b) => Some(Outcome::Number(Literal::ZERO)),
        Mul if is_field && are_inverse(a, b) => Some(Outcome::Number(Literal::ONE)),
        _ => None,
    };
    let outcome = match (operator, operands) {
        (Add | Mul, &[a, b]) => symmetric(a, b).or_else(|| symmetric(b, a))?,
        (Sub, &[a, b]) if is(nodes, b, 0.0) || is_ring && is_zero(b) => Outcome::Value(a),
        (Sub, &[a, b]) if is_ring && a == b => Outcome::Number(Literal::ZERO),
        (Div, &[a, b]) if is_exact && is(nodes, b, 1.0) => Outcome::Value(a),
        (Div, &[a, b]) if is_field && a == b => Outcome::Number(Literal::ONE),
        (Div, &[a, _]) if is_ring && is_zero(a) => Outcome::Number(Literal::ZERO),
        (Neg | Not, &[a]) => Outcome::Value(*operands_of(a, operator).first()?),
        (Select, &[_, a, b]) if a == b => Outcome::Value(a),
        (Select, &[condition, a, b]) => Outcome::Value(if nodes.splat(condition)?.is_zero() { b } else { a }),
        _ => return None,
    };
    match outcome {
        Outcome::Value(value) => (nodes.ty(value) == result).then_some(value),
        Outcome::Number(number) => Some(builder.splat(number, result.clone())),
    }
}
