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

/// `x·ln y`, which is 0 where `x` is, even at `y = 0`. So is the slope by `y` there.
#[primitive(residuals = inputs)]
pub fn xlogy<T: Real>(x: T, y: T) -> T {
    jvp!(|dx, dy| dx * log(y) + dy * strong_div(x, y));
    T::select(x.eq(0) & !y.is_nan(), 0, x * y.ln())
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

/// The `n`th derivative of the digamma function, for `x > 0`. It is NaN elsewhere.
#[primitive(residuals = input(0))]
pub fn polygamma(x: f64, #[param] n: u8) -> f64 {
    jvp!(|dx| {
        ensure!(n < u8::MAX, "the order is too high");
        dx * polygamma(x, n + 1)
    });
    /// B₂ₖ / (2k)!
    const BERNOULLI: [f64; 6] = [
        1.0 / 12.0,
        -1.0 / 720.0,
        1.0 / 30240.0,
        -1.0 / 1_209_600.0,
        1.0 / 47_900_160.0,
        -691.0 / 1_307_674_368_000.0,
    ];
    if x <= 0.0 {
        return f64::NAN;
    }
    // The sum of (x + k)^−(n+1) over k: the first terms one by one, and the rest by Euler and Maclaurin.
    let (order, direct) = (f64::from(n), 15 + 2 * u32::from(n));
    let term = |at: f64| at.powf(-order - 1.0);
    let far = x + f64::from(direct);
    let mut total = if n == 0 { -far.ln() } else { far.powf(-order) / order } + term(far) / 2.0;
    let mut slope = (order + 1.0) * term(far) / far;
    for (k, coefficient) in (1..).map(f64::from).zip(BERNOULLI) {
        total += coefficient * slope;
        slope *= (order + 2.0 * k) * (order + 2.0 * k + 1.0) / (far * far);
    }
    total += (0..direct).rev().map(|k| term(x + f64::from(k))).sum::<f64>();
    (1..=n).fold(-total, |value, k| -value * f64::from(k))
}
