//! Gives a graph that was traced for stand-ins its real extents.
//!
//! Deriving a function again is not the same. A real count may equal another constant, and the calls on both then merge, so a
//! derivative may save other values than its model does.

use num_traits::Float;
use primula_ir::Operation;

use super::extents::Extents;
use crate::graph::{Graph, Values};
use crate::prelude::*;
use crate::trace::{apply_linear, build, declare, with_builder};

/// The real value of a constant, given its values at the [`Extents::ends`]. If those differ, it is taken to be a multiple of extents.
pub(super) fn constant([greatest, least]: [Literal; 2], dtype: DType, extents: &Extents) -> Literal {
    if greatest == least {
        return greatest;
    }
    let (mantissa, exponent, sign) = greatest.re().integer_decode();
    let size = extents.resize().number(mantissa as usize) as f64 * 2_f64.powi(exponent.into());
    Literal::Real(f64::from(sign) * size).cast(dtype)
}

/// The same calls as in the graphs for the [`Extents::ends`]. Each composite is traced again.
pub(super) fn graph([greatest, least]: [&Graph; 2], extents: &Extents) -> Result<Graph> {
    let resize = extents.resize();
    build(greatest.roles, || {
        let mut values = greatest.table(declare(greatest.input_types().iter().map(|ty| resize.ty(ty))));
        for (node, other) in greatest.steps().zip(least.steps()) {
            let results: Values = match (&node.def.operation, &other.def.operation) {
                (&Operation::Splat(own), &Operation::Splat(other)) => {
                    let ty = resize.ty(&node.def.results[0]);
                    let value = constant([own, other], ty.dtype(), extents);
                    smallvec![with_builder(|builder| builder.splat(value, ty))]
                }
                (Operation::Call(call), _)
                    if let Some(op) = call.op.with_shapes(&mut |shape| Some(resize.shape(shape))) =>
                {
                    apply_linear(op, &node.map_operands(|operand| values[operand]), call.strong_operands())?
                }
                _ => bail!("only calls and splats can be resized"),
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        Ok(greatest.outputs.iter().map(|&output| values[output]).collect())
    })
}
