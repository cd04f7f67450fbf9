//! The product over axes, as a tree of multiplications. That has no division to differentiate.

use super::reductions::{reduced, terms};
use crate::Comparison::Lt;
use crate::prelude::*;

/// The product over these axes, which is 1 for none. No partial product overflows, and the derivatives
/// are the true ones at zeros.
#[primitive]
pub fn reduce_prod(x: Var, #[param] axes: Vec<usize>) -> Result<Var> {
    let result = reduced(&x.ty(), &axes)?;
    let (columns, mut rows) = (result.shape().size(), terms(&x.shape(), &axes)? as usize);
    ensure!(x.dtype() != DType::Bool, "it is not defined on bool");
    let mut table =
        reshape(transpose(x, [axes.clone(), x.shape().other_axes(&axes)?].concat()), [rows, columns]);
    // The exponents are summed in 32 bits where they must fit, since WGSL has no more.
    let counter = if rows < 1 << 19 { DType::I32 } else { DType::I64 };
    let (mut odd_rows, mut exponents) = (Vec::new(), Vec::new());
    while rows > 0 {
        // Each level is brought near 1 by powers of two, which rounds nothing.
        if x.dtype().is_differentiable() {
            let exponent = exponent(table);
            table *= exp2(-exponent);
            exponents.push(reduce_sum(convert(exponent, counter), [0]));
        }
        let part = |start, stop| slice(table, [start, 0], [stop, columns], [1, 1]);
        odd_rows.extend((rows % 2 == 1).then(|| part(rows - 1, rows)));
        rows /= 2;
        table = part(0, rows) * part(rows, 2 * rows);
    }
    let Some(mut product) = odd_rows.into_iter().reduce(mul) else {
        return Ok(Var::lift(broadcast_in_dim(constant(x.dtype(), 1.0), result.shape(), [])));
    };
    if let Some(total) = exponents.into_iter().reduce(add) {
        // Two finite factors reach every result, and leave a product of 0 as it is.
        let limit = 2 * largest_exponent(x.dtype());
        let total = convert(clamp(total, -limit, limit), x.dtype().real());
        let half = floor(total / 2);
        product = product * exp2(half) * exp2(total - half);
    }
    Ok(reshape(product, result.shape()))
}

fn largest_exponent(dtype: DType) -> i32 {
    if dtype.real() == DType::F32 { -f32::MIN_EXP } else { -f64::MIN_EXP }
}

/// The nearest `log₂ |x|` whose power of two is normal either way up, or 0 for zeros, infinities and NaN.
fn exponent(x: Var) -> Var {
    let (exponent, limit) = (round(log2(abs(stop_gradient(x)))), largest_exponent(x.dtype()));
    select(compare(abs(exponent), f64::INFINITY, Lt), clamp(exponent, -limit, limit), 0)
}
