//! Measures how much of a result is rounding error, by computing it again with each rounding disturbed.
//!
//! This tells a rule that cancels, such as `1 − output²` in the tails of `tanh`, from one that is wrong.

use primula_ir::{Binary, Class, Instr, Reduction, Unary};

use super::numbers::{C64, Precision, elements, from_elements, run};
use crate::graph::{Body, Graph, Node};
use crate::prelude::*;
use crate::transform::interpret::evaluate_with;

const TRIALS: usize = 6;
/// How many times the largest disturbance that was seen is allowed.
const MARGIN: f64 = 16.0;

/// Evaluates a graph on several lists of inputs.
pub type Run<'a> = dyn FnMut(&Graph, &[&[Tensor]]) -> Result<Vec<Tensor>> + 'a;

/// A bound on the rounding error of each number that `compute` gives. It is 0 for a number that is not finite.
pub fn error_bounds(
    precision: Precision,
    compute: impl Fn(&mut Run<'_>) -> Result<Vec<C64>>,
) -> Result<Vec<f64>> {
    let (plain, mut rng) = (compute(&mut run)?, fastrand::Rng::with_seed(1));
    let mut factor =
        || 1.0 + precision.epsilon * f64::from(rng.i32(1..=3)) * if rng.bool() { 1.0 } else { -1.0 };
    let mut bounds = vec![0.0; plain.len()];
    for _ in 0..TRIALS {
        let disturbed = compute(&mut |graph, inputs| {
            let inputs = Vec::from_iter(inputs.iter().copied().flatten());
            graph.interpret_with(&inputs, &mut |node, operands, _| evaluate(node, operands, &mut factor))
        });
        for ((bound, plain), disturbed) in bounds.iter_mut().zip(&plain).zip(disturbed.unwrap_or_default()) {
            let change = if disturbed.is_finite() { (disturbed - plain).norm() } else { f64::INFINITY };
            *bound = if plain.is_finite() { (MARGIN * change).max(*bound) } else { 0.0 };
        }
    }
    Ok(bounds)
}

fn evaluate(node: &Node, operands: &[&Tensor], factor: &mut dyn FnMut() -> f64) -> Result<Vec<Tensor>> {
    // An integer that comes from integers was not rounded, and may be a count or an index.
    let is_whole = |x: f64| x.fract() == 0.0;
    let body = node.call().map(|call| &call.body);
    let mut results = evaluate_with(&node.def, operands, &mut |_, reg, values| {
        let Some(Body::Elementwise(program)) = body else { return };
        let ((instr, dtype), mut is_exact) = (program.instrs[reg], is_whole(values[reg].re()));
        program.for_each_operand(reg, |operand| is_exact &= is_whole(values[operand].re()));
        if dtype.kind() == Kind::Real && rounds(instr) && !is_exact {
            values[reg] = Literal::Real(values[reg].re() * factor()).cast(dtype);
        }
    })?;
    if let Some(Body::Array {
        class: None | Some(Class::Contract(_) | Class::Reduce(Reduction::Sum, _)),
        ..
    }) = body
    {
        for result in results.iter_mut().filter(|result| result.dtype().is_differentiable()) {
            let all = elements(std::slice::from_ref(result)).into_iter();
            *result =
                from_elements(&result.ty(), all.map(|x| if is_whole(x.re) { x } else { x * factor() }))?;
        }
    }
    Ok(results)
}

fn rounds(instr: Instr) -> bool {
    matches!(
        instr,
        Instr::Unary(Unary::Sqrt | Unary::Math(_), _)
            | Instr::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Pow, ..)
            | Instr::MulAdd(..)
            | Instr::Result { .. }
    )
}
