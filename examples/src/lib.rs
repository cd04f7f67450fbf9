//! Ops declared as an outside author would: one of each form, through the public API alone.

#![forbid(unsafe_code)]

use primula::prelude::*;

/// ln(cosh x), without overflow. The lane form: one element, with no branches.
#[primitive(residuals = input(0))]
pub fn log_cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * tanh(x));
    let a = x.abs();
    a + (-2.0 * a).exp().ln_1p() - std::f64::consts::LN_2
}

/// The `w` with `w·eʷ = x`, for `x ≥ 0`. The scalar form: any Rust, here a loop until convergence.
#[primitive(residuals = output(0))]
pub fn lambert_w(x: f64) -> f64 {
    jvp!(|dx| dx * exp(-output) / (1.0 + output));
    check!(x = 0.1..10.0);
    halley_until_converged(x)
}

fn halley_until_converged(x: f64) -> f64 {
    let mut w = x.ln_1p();
    for _ in 0..50 {
        // The equation is divided by eʷ, so that nothing overflows.
        let excess = w - x * (-w).exp();
        let step = excess / (w + 1.0 - (w + 2.0) * excess / (2.0 * w + 2.0));
        w -= step;
        if step.abs() <= f64::EPSILON * w.abs() {
            break;
        }
    }
    w
}

/// Rounds, but passes the gradient straight through. The composite form: other ops, with its own rule.
#[primitive]
pub fn round_through(x: Var) -> Var {
    jvp!(|dx| dx);
    round(x)
}

/// Rotates a vector `shift` places to the right. The array form: whole arrays.
#[primitive]
pub fn roll<T: Scalar>(x: In<T>, y: Out<T>, #[param] shift: isize) {
    shape!({
        ensure!(x.rank() == 1, "it takes a vector");
        x
    });
    transpose!(|ct| roll(ct, -shift));
    y.copy_from_slice(&x);
    y.rotate_right(shift.rem_euclid(x.len().max(1) as isize) as usize);
}

primitive_set! {
    /// A rule table of the ops above. They work in any graph without it.
    pub enum ExampleOp { LogCosh, LambertW, RoundThrough, Roll }
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/conventions.md")]
struct Conventions;
