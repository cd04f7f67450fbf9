//! Lengths and spreads over some axes, which leave the result.

use super::reductions::{restore, terms};
use crate::prelude::*;

/// `√Σ |x|²` over these axes, without overflow or underflow. The slopes where it is 0 are 0.
#[primitive(residuals = input(0), shape_polymorphic)]
pub fn norm(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    jvp!(|dx| {
        let scaled = x * restore(scale(x, &axes)?, x, &axes)?;
        let length = restore(sqrt(sum_of_squares(scaled, &axes)), x, &axes)?;
        reduce_sum(real(dx * conj(select(length.eq(0), 0, scaled / length))), axes)
    });
    let scale = scale(x, &axes)?;
    Ok(sqrt(sum_of_squares(x * restore(scale, x, &axes)?, &axes)) / scale)
}

/// The root of [`var()`], without overflow or underflow. The slopes where it is 0 are 0.
#[primitive(shape_polymorphic)]
pub fn std(x: Var, #[axis] axes: Vec<usize>, #[param] ddof: usize) -> Result<Var> {
    let (deviations, divisor) = centred(x, &axes, ddof)?;
    // The norm may overflow where the result does not, so huge deviations shrink first.
    let shrink = clamp(scale(deviations, &axes)?, 2_f64.powi(-32), 1);
    Ok(norm(deviations * restore(shrink, x, &axes)?, axes) / divisor.sqrt() / shrink)
}

pub(super) fn squares(x: Var) -> Var {
    if x.dtype().kind() == Kind::Complex { real(x * conj(x)) } else { x * x }
}

fn sum_of_squares(x: Var, axes: &[usize]) -> Var {
    reduce_sum(squares(x), axes)
}

/// The deviations from the mean, and the degrees of freedom that they have left.
pub(super) fn centred(x: Var, axes: &[usize], ddof: usize) -> Result<(Var, f64)> {
    let count = terms(&x.shape(), axes)?;
    ensure!(
        ddof == 0 || count > ddof as f64,
        "`ddof` is {ddof}, which leaves none of the {count} elements free"
    );
    // The first mean is rounded at the size of `x`, which may dwarf the spread. The second removes that error.
    let near = x - restore(stop_gradient(mean(x, axes)), x, axes)?;
    Ok((near - restore(mean(near, axes), x, axes)?, count - ddof as f64))
}

/// A power of two at which the squares that count are normal numbers.
fn scale(x: Var, axes: &[usize]) -> Result<Var> {
    ensure!(x.dtype().is_differentiable(), "it is not defined on {}; convert to a float first", x.dtype());
    let (bound, step) = if x.dtype().real() == DType::F32 { (40, 88) } else { (400, 600) };
    let ([bound, step], size) = ([bound, step].map(|exponent| 2_f64.powi(exponent)), abs(stop_gradient(x)));
    let largest =
        if terms(&x.shape(), axes)? == 0.0 { reduce_sum(size, axes) } else { reduce_max(size, axes) };
    let one = constant(largest.dtype(), 1.0);
    Ok(select(largest.gt(bound), step.recip(), select(largest.lt(bound.recip()), step, one)))
}
