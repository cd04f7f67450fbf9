//! Ops on one element at a time, in the lane, scalar and composite forms.

use primula::prelude::*;

/// ln(cosh x), without overflow.
#[primitive(residuals = input(0))]
pub fn log_cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * tanh(x));
    let a = x.abs();
    a + (-2.0 * a).exp().ln_1p() - std::f64::consts::LN_2
}

/// The sine and the cosine. Each is the other's slope, so the rule keeps only the outputs.
#[primitive(residuals = output(0) | output(1))]
pub fn sincos<T: Field>(x: T) -> (T, T) {
    jvp!(|dx| (dx * output.1, dx * -output.0));
    (x.sin(), x.cos())
}

/// Rounds, but passes the gradient straight through.
#[primitive]
pub fn round_through(x: Var) -> Var {
    jvp!(|dx| dx);
    // The rule is not the derivative, on purpose.
    check!(skip);
    round(x)
}

/// The `w` with `w·eʷ = x`, for `x ≥ 0`.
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
