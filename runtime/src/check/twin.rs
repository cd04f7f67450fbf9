//! Accepts a single-precision rule by comparing it with its twin, the same call in double precision.
//!
//! Finite differences in `f32` need steps so long that they miss fine structure, and are swamped by any cancellation
//! inside the kernel. A rule that builds the same graph in both precisions is checked well in `f64`, so it is enough
//! that the two kernels agree.

use primula_ir::Operation;

use super::cases::{Case, Subject};
use super::numbers::{differentiable_part, elements, largest, run};
use super::points::Point;
use crate::graph::{Graph, Node};
use crate::prelude::*;

fn widened(dtype: DType) -> DType {
    if dtype.is_differentiable() { dtype.promote(DType::F64) } else { dtype }
}

/// Whether the call has the same VJP graph in double precision, and most of its results agree with those in `f64`.
pub fn agrees_with_f64(subject: &Subject, case: &Case, points: &[Point]) -> bool {
    let compare = || -> Result<bool> {
        let types = case.graph.input_types();
        let twin = subject
            .trace(&case.choices, types.iter().map(|ty| ty.with_dtype(widened(ty.dtype()))).collect())?;
        let (mut agreeing, mut total) = (0, 0);
        for Point { inputs, .. } in points {
            let wide = inputs
                .iter()
                .map(|input| input.convert(widened(input.dtype())))
                .collect::<Result<Vec<_>>>()?;
            let (got, want) = (elements(&run(&case.graph, &[inputs])?), elements(&run(&twin, &[&wide])?));
            let allowed = 5e-3 * largest(&want);
            agreeing +=
                got.iter().zip(&want).filter(|&(got, &value)| (got - value).norm() <= allowed).count();
            total += want.len();
        }
        let wrt = Vec::from_iter((0..types.len()).filter(|&input| types[input].dtype().is_differentiable()));
        let [ours, theirs] = [&case.graph, &twin].map(|graph| differentiable_part(graph).vjp(&wrt));
        Ok(twin.input_types() != types && 4 * agreeing > 3 * total && is_same_rule(&ours?, &theirs?))
    };
    compare().unwrap_or(false)
}

/// Whether two graphs differ only in precision.
fn is_same_rule(single: &Graph, double: &Graph) -> bool {
    let is_same = |(a, b): (&Node, &Node)| {
        let dtype = a.def.results[0].dtype();
        a.operands == b.operands
            && match (&a.def.operation, &b.def.operation) {
                (Operation::Splat(a), Operation::Splat(b)) => *a == b.cast(dtype),
                (Operation::Constant(a), Operation::Constant(b)) => b.convert(dtype).is_ok_and(|b| *a == b),
                (Operation::Call(a), Operation::Call(b)) => {
                    a.op == b.op || a.op.rule() == b.op.rule() && a.op.rule().0.selector.is_some()
                }
                _ => false,
            }
    };
    single.outputs == double.outputs
        && single.steps().len() == double.steps().len()
        && single.steps().zip(double.steps()).all(is_same)
}
