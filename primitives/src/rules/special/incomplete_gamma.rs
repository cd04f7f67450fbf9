//! The regularized incomplete gamma function.
//!
//! It is a power series on the left of the mean, and a continued fraction on the right. Both are slow near the mean of a
//! large `a`, which takes Temme's uniform expansion, in the form of Gil, Segura and Temme (2012). Each has a fixed number
//! of terms, so the whole is one SIMD loop.

use std::f64::consts::TAU;

use super::fits::{ATANH, TEMME};
use super::polynomial::by_precision;
use crate::prelude::*;
use crate::rules::arithmetic::normal_range;
use crate::rules::normalization::real_only;

/// From this `a` on, the uniform expansion has all the digits.
const LARGE: f64 = 12.0;

/// `P(a, x)`, the distribution function of the gamma distribution of shape `a`. It is NaN for a negative argument.
#[primitive(residuals = inputs)]
pub fn gammainc(a: Var, x: Var) -> Result<Var> {
    jvp!(|da, dx| {
        let [a, x] = promoted(a, x)?;
        let ones = full(a.dtype(), a.shape(), 1.0);
        let by_shape = jvp(a, Var::lift(ones), |a| distribution(a, x)).1;
        let small = exp(xlogy(a - 1, x) - x - lgamma(a));
        let density = select(a.lt(LARGE), small, strong_div(Expansion::new(a, x).leading * a, x));
        da * select(x.eq(0), 0, by_shape) + dx * density
    });
    // There is a pair for each method, with a small and with a large `a`.
    check!(
        a = |rng| mul(rng.uniform([6], 0.9..1.1), Tensor::from([0.5, 6.0, 2.0, 20.0, 20.0, 15.0])),
        x = |rng| mul(rng.uniform([6], 0.9..1.1), Tensor::from([1.0, 4.0, 5.0, 4.0, 24.0, 45.0])),
        unreached = 3,
    );
    let is_undefined = a.lt(0) | minimum(a, x).eq(f64::INFINITY);
    let [a, x] = promoted(a, x)?;
    Ok(select(is_undefined, f64::NAN, distribution(a, x)))
}

/// Both in one real type, with its largest number in place of ∞.
fn promoted(a: Var, x: Var) -> Result<[Var; 2]> {
    let dtype = real_only(a + x)?.dtype();
    Ok([a, x].map(|value| minimum(convert(value, dtype), normal_range(dtype).1)))
}

fn distribution(a: Var, x: Var) -> Var {
    let (is_small, terms) = (a.lt(LARGE), by_precision(a.dtype(), 24, 42));
    let Expansion { is_central, leading, eta, correction } = Expansion::new(a, x);
    let leading = select(is_small, exp(a * log(x) - x - lgamma(a + 1)), leading);

    let series = (1..terms).rev().fold(Var::from(1.0), |sum, k| 1 + sum * (x / (a + k)));
    let fraction =
        (1..terms).rev().fold(Var::from(0.0), |rest, k| k * (k - a) / (x - a + (2 * k + 1) - rest));
    let outer = select(x.lt(maximum(a, 3)), leading * series, 1 - leading * a / (x - a + 1 - fraction));
    select(is_central & !is_small, 0.5 * erfc(-eta * sqrt(0.5 * a)) - leading * correction, outer)
}

/// The parts of the expansion for a large `a`.
struct Expansion {
    /// Whether `|η|` is at most about 1. Only `leading` holds elsewhere.
    is_central: Var,
    /// `xᵃ·e⁻ˣ / Γ(a + 1)`.
    leading: Var,
    /// The root of `η²/2 = μ − ln(1 + μ)` that has the sign of `μ = x/a − 1`.
    eta: Var,
    /// What the normal distribution function exceeds `P` by, in units of `leading`.
    correction: Var,
}

impl Expansion {
    fn new(a: Var, x: Var) -> Self {
        // ln(1 + μ) is 2·atanh s, whose first term cancels against μ exactly.
        let mu = (x - a) / a;
        let (s, is_central) = (mu / (2 + mu), mu.gt(-0.7) & mu.lt(1.35));
        let ratio = (1 - 2 * s * ATANH.of(s * s) / (2 + mu)) / (2 + mu);
        let (eta, gap) = (mu * sqrt(2 * ratio), select(is_central, mu * mu * ratio, mu - log(x / a)));

        // The coefficients of the correction follow from a recurrence, from the last to the first.
        let (inverse, mut correction, mut next) = (recip(a), Var::from(0.0), [Var::from(0.0); 2]);
        for (power, &coefficient) in TEMME.coefficients(a.dtype()).iter().enumerate().skip(1).rev() {
            next = [coefficient + (power + 1) as f64 * inverse * next[1], next[0]];
            correction = correction * eta + next[0];
        }
        let stirling = sqrt(TAU * a) * (1 + inverse * next[1]);
        Self { is_central, leading: exp(-a * gap) / stirling, eta, correction }
    }
}
