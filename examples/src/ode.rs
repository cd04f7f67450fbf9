//! An adaptive ODE solver with both modes.

use primula::prelude::*;

/// `y(1)`, where `y′ = f(y)` and `y(0) = start`. Forward mode follows the steps, and reverse mode solves the adjoint ODE.
#[primitive(residuals = input(1) | output(0))]
pub fn odeint(start: Var, #[traced_at(start)] f: TracedFn<Var, Var>) -> Result<Var> {
    jvp!(derive);
    vjp!(|ct| {
        let backwards = |(y, (adjoint, _))| (-f.call(y), f.vjp(y, adjoint));
        linear_map(|ct| integrate((output, (ct, f.captures().map_leaves(|p| 0.0 * p))), backwards).1, ct)
    });
    check!(f = |y| a * y.sin(), a = 0.5..1.0, start = |rng| rng.uniform([2], 0.5..2.0), accuracy = 1e-8);
    ensure!(start.dtype() == DType::F64, "it takes f64");
    Ok(integrate(start, |y| f.call(y)))
}

/// Two half steps estimate the error of a whole one, which sets the next length. `left` is the time still to go.
fn integrate<X: Vars>(start: X, f: impl Fn(X) -> X) -> X {
    let attempt = |(left, h, y): (Var, Var, X)| -> Result<_> {
        let step = |y: &X, h| crate::runge_kutta(&f, y, h);
        let fine = step(&step(&y, h / 2)?, h / 2)?;
        let errors = fine.zip_leaves(&step(&y, h)?, |a, b| sum(abs(a - b) / (1 + abs(a))))?;
        let excess = stop_gradient(errors.leaves().into_iter().sum::<Var>()) / 1e-8;
        let (left, y) = cond(excess.gt(1), || (left, y), || (left - h, fine));
        Ok((left, minimum(left, h * minimum(0.9 * excess.powf(-0.2), 4)), y))
    };
    while_loop((1.0, 0.1, start), |(left, ..)| left.gt(0), attempt).2
}
