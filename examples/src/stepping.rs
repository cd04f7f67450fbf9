//! A step of an ODE solver, for any structure of unknowns.

use primula::prelude::*;

/// Advances `y′ = f(y)` by `h`, with the classical Runge–Kutta method.
pub fn runge_kutta<X: Vars>(f: impl Fn(X) -> X, y: &X, h: Var) -> Result<X> {
    let moved = |y: &X, h: Var, slope: &X| y.zip_leaves(slope, |y, slope| y + h * slope);
    let mut slope = f(y.clone());
    let mut end = moved(y, h / 6, &slope)?;
    for (time, share) in [(0.5, 3), (0.5, 3), (1.0, 6)] {
        slope = f(moved(y, time * h, &slope)?);
        end = moved(&end, h / share, &slope)?;
    }
    Ok(end)
}
