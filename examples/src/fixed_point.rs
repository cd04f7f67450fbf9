//! A fixed point, with its implicit rule.

use primula::prelude::*;

/// The `x` with `f(x) = x`, for a contraction `f`. Derivatives are by whatever `f` captures, and keep no iterate.
#[primitive(residuals = input(0) | output(0))]
pub fn fixed_point(#[traced_at(guess)] f: TracedFn<Var, Var>, guess: Var) -> Var {
    // dx = ∂f/∂x·dx + df, which is a linear fixed point. So is its adjoint.
    jvp!(|df, _| {
        let solve = |matvec: &dyn Fn(Var) -> Var, b: Var| iterate(b, |v| b + v - matvec(v));
        custom_linear_solve(|v| v - f.jvp(output, v), f.jvp_captures(output, df), solve, solve)
    });
    check!(f = |x| 0.2 * (a + x).cos(), a = -1.0..1.0, guess = -1.0..1.0);
    iterate(guess, |x| f.call(x))
}

/// Applies `f` until the change is down to rounding. It is an error if a thousand steps are not enough.
fn iterate(start: Var, f: impl Fn(Var) -> Var) -> Var {
    let rounding = if start.dtype().real() == DType::F32 { 1e-6 } else { 1e-14 };
    let is_moving = |(x, next): (Var, Var)| (next - x).abs().sum().gt(rounding * next.abs().sum());
    bounded_while_loop(1000, (start, f(start)), is_moving, |(_, x)| (x, f(x))).1
}
