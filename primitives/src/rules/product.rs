//! The product over axes, as a tree of multiplications. That has no division to differentiate.

use super::reductions::{reduced, terms};
use crate::Comparison::Lt;
use crate::prelude::*;

/// The product over these axes, which is 1 for none. No partial product overflows. The derivatives are the true ones
/// at zeros, and the slopes also where the product itself overflows or underflows.
#[primitive(residuals = input(0))]
pub fn reduce_prod(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    jvp!(|dx| {
        let (order, shape) = as_table(&x.ty(), &axes)?;
        let others = products_of_others(reshape(transpose(x, &order[..]), shape));
        reshape(
            reduce_sum(reshape(transpose(dx, order), shape) * others, [0]),
            reduced(&x.ty(), &axes)?.shape(),
        )
    });
    ensure!(x.dtype() != DType::Bool, "it is not defined on bool");
    let (order, shape) = as_table(&x.ty(), &axes)?;
    let (product, exponent) = tree(reshape(transpose(x, order), shape));
    Ok(reshape(
        exponent.map_or(product, |exponent| scaled(product, exponent)),
        reduced(&x.ty(), &axes)?.shape(),
    ))
}

/// The order of axes and the shape that make a table, in which each column has the factors of one product.
fn as_table(x: &Type, axes: &[usize]) -> Result<(Vec<usize>, [usize; 2])> {
    let columns = reduced(x, axes)?.shape().size();
    Ok(([axes, &x.shape().other_axes(axes)?].concat(), [terms(x.shape(), axes)? as usize, columns]))
}

/// The product of each column as one row. A product of floats is a mantissa of safe size, with the exponent of a power of two.
fn tree(mut table: Var) -> (Var, Option<Var>) {
    let (mut rows, columns, counter) = (table.shape()[0], table.shape()[1], counter(table, 0));
    let levels = levels(table);
    let (mut odd_rows, mut exponents, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    while rows > 0 {
        // Each level is scaled by powers of two, which rounds nothing.
        if table.dtype().is_differentiable() {
            let exponent;
            (table, exponent) = split_where(is_extreme(table, levels), table);
            exponents.push(reduce_sum(convert(exponent, counter), [0]));
        }
        let part = |start, stop| slice(table, [start, 0], [stop, columns], [1, 1]);
        odd_rows.extend((rows % 2 == 1).then(|| part(rows - 1, rows)));
        rows /= 2;
        let (a, b) = (part(0, rows), part(rows, 2 * rows));
        errors.extend(drifts(a, rows).then(|| reduce_sum(rounding_error(a, b), [0])));
        table = a * b;
    }
    let ones = || Var::lift(full(table.dtype(), [1, columns], 1.0));
    let correction = errors.into_iter().reduce(add).map(exp);
    let product = odd_rows.into_iter().chain(correction).reduce(mul).unwrap_or_else(ones);
    (product, exponents.into_iter().reduce(add))
}

/// Whether this many products need their errors corrected. Those of factors near 1 mostly round down, so their errors add up.
pub(super) fn drifts(x: Var, count: usize) -> bool {
    x.dtype() == DType::F32 && count >= 512
}

/// The relative error of `a * b` in single precision, by Dekker's exact product, or 0 where that has none.
pub(super) fn rounding_error(a: Var, b: Var) -> Var {
    let [a, b] = [a, b].map(stop_gradient);
    let [a_high, b_high] = [a, b].map(|x| bitcast(bitcast(x, DType::I32) & -4096, DType::F32));
    let (a_low, b_low) = (a - a_high, b - b_high);
    let error = (a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low) / (a * b);
    select(abs(error).lt(1e-6), error, 0)
}

/// For each factor, the product of the others in its column. It is the slope of the tree, with the powers of two kept apart.
fn products_of_others(table: Var) -> Var {
    // The tangent of a scaled factor is extreme too, so the others in its column must be near 1.
    let extremes = reduce_sum(convert(is_extreme(table, levels(table)), DType::I32), [0]);
    let (mantissas, own) = split_where(extremes.gt(0), table);
    let own = convert(own, counter(table, 0));
    let Some(rest) = tree(mantissas).1 else { return table };
    scaled(conj(grad(mantissas, |mantissas| real(sum(tree(mantissas).0)))), reduce_sum(own, [0]) + rest - own)
}

/// The type in which exponents are summed along an axis. It has 32 bits where they must fit, since WGSL has no more.
pub(super) fn counter(x: Var, axis: usize) -> DType {
    if x.shape()[axis] < (1 << 29) / largest_exponent(x.dtype()) as usize { DType::I32 } else { DType::I64 }
}

/// `x` times a power of two. Two finite factors reach every result, and leave 0 as it is.
pub(super) fn scaled(x: Var, exponent: Var) -> Var {
    let limit = 2 * largest_exponent(x.dtype());
    let total = convert(clamp(exponent, -limit, limit), x.dtype().real());
    let half = floor(total / 2);
    select(exponent.eq(0), x, x * exp2(half) * exp2(total - half))
}

/// Marks the factors that are far from 1. The bound is such that unmarked factors, one from each level of the tree, have a
/// product within half of the range of exponents.
fn is_extreme(x: Var, levels: u32) -> Var {
    let (bound, size) =
        (2_f64.powi(largest_exponent(x.dtype()) / (2 * levels as i32 + 6)), abs(stop_gradient(x)));
    size.gt(bound) | size.lt(1.0 / bound) & size.gt(0)
}

fn levels(table: Var) -> u32 {
    table.shape()[0].max(1).ilog2() + 1
}

/// Returns `(mantissas, exponents)`. An unmarked factor is its own mantissa, so a loop skips the logarithms where none is marked.
fn split_where(is_marked: Var, x: Var) -> (Var, Var) {
    let exponent = select(is_marked, exponent(x), 0);
    (x * select(is_marked, exp2(-exponent), 1), exponent)
}

fn largest_exponent(dtype: DType) -> i32 {
    if dtype.real() == DType::F32 { -f32::MIN_EXP } else { -f64::MIN_EXP }
}

/// The nearest `log₂ |x|` whose power of two is normal either way up, or 0 for zeros, infinities and NaN.
pub(super) fn exponent(x: Var) -> Var {
    let (exponent, limit) = (round(log2(abs(stop_gradient(x)))), largest_exponent(x.dtype()));
    select(compare(abs(exponent), f64::INFINITY, Lt), clamp(exponent, -limit, limit), 0)
}
