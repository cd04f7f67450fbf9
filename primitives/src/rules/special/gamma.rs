//! The logarithm of the gamma function, and its derivatives.
//!
//! Each has a recurrence for small arguments, an asymptotic form for large ones, and a reflection for negative ones.

use std::f64::consts::{PI, TAU};

use super::fits::{DIGAMMA, DIGAMMA_ROOT, DIGAMMA_TAIL, LGAMMA, SIN_PI, STIRLING};
use super::polynomial::{by_precision, horner};
use crate::prelude::*;

/// The asymptotic forms are fitted from here on.
const LARGE: i32 = 8;

/// The Bernoulli numbers B₂ to B₂₀.
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174_611.0 / 330.0,
];

/// `ln |Γ(x)|`. It is ∞ at the poles.
#[primitive(residuals = input(0))]
pub fn lgamma<T: Real>(x: T) -> T {
    jvp!(|dx| dx * digamma(x));
    let is_reflected = x.lt(-0.5);
    let u = T::select(is_reflected, -x, x);
    let (whole, is_large) = (u.round_ties_even(), u.ge(LARGE));
    let (t, is_below) = (u - whole, whole.lt(2));

    // Γ(u) is Γ(2 + t) divided by this factor if `u` is below, and otherwise multiplied by it.
    let rising = (2..LARGE).map(|k| T::select(whole.gt(k), t + k, 1)).product::<T>();
    let factor = T::select(is_below, T::select(whole.lt(1), u.abs() * (1 + u), u), rising);
    let (log, inverse) = (T::select(is_large, u, factor).ln(), u.recip());
    let small = t.mul_add(LGAMMA.at(t), T::select(is_below, -log, log));
    let rest = inverse.mul_add(STIRLING.at(inverse * inverse), 0.5 * TAU.ln() - 0.5);
    let direct = T::select(is_large, (u - 0.5).mul_add(log - 1, rest), small);

    let reflected = (PI / (u * sin_pi(t).abs())).ln() - direct;
    T::select(is_reflected, T::select(reflected.is_nan(), f64::INFINITY, reflected), direct)
}

/// `ψ(x)`, the slope of [`lgamma()`]. It is ∓∞ at ±0, and NaN at the other poles.
#[primitive(residuals = input(0))]
pub fn digamma<T: Real>(x: T) -> T {
    jvp!(|dx| dx * polygamma(x, 1));
    let is_reflected = x.lt(0);
    let u = T::select(is_reflected, 1 - x, x);
    let (z, is_below) = (u - u.floor() + 1, u.lt(1));

    // ψ(u) − ψ(z) is a sum of reciprocals, which is kept as one fraction.
    let start = (T::select(is_below, -1, 0), T::select(is_below, u, 1));
    let (above, below) = (2..LARGE).fold(start, |(above, below): (T, T), k| {
        let (is_term, divisor) = (u.ge(k), z + (k - 2));
        (T::select(is_term, above.mul_add(divisor, below), above), T::select(is_term, below * divisor, below))
    });
    let small =
        DIGAMMA_ROOT.into_iter().fold(z, |rest, part| rest - part) * DIGAMMA.at(z) / z + above / below;
    let inverse = u.recip();
    let large = u.ln() - inverse * inverse.mul_add(DIGAMMA_TAIL.at(inverse * inverse), 0.5);
    let direct = T::select(u.ge(LARGE), large, small);

    let reflected = direct - PI * cot_pi(x);
    T::select(is_reflected, T::select(x.eq(x.floor()), f64::NAN, reflected), direct)
}

/// The `n`th derivative of [`digamma()`].
#[primitive(residuals = input(0))]
pub fn polygamma<T: Real>(x: T, #[param] n: u8) -> T {
    jvp!(|dx| {
        ensure!(n < u8::MAX, "an order above {n} is not supported");
        dx * polygamma(x, n + 1)
    });
    if n == 0 {
        return digamma(x);
    }
    let (is_reflected, sign) = (x.lt(0), if n.is_multiple_of(2) { -1.0 } else { 1.0 });
    let total = scaled_zeta(T::select(is_reflected, 1 - x, x), n.into());
    // If both parts overflow, this one is the larger, since it has the term of the nearest pole.
    let poles = -PI * cot_pi_derivative(cot_pi(x), n.into());
    T::select(is_reflected, T::select(poles.abs().eq(f64::INFINITY), poles, poles - total), sign * total)
}

/// `sin πr`, for `|r| ≤ ½`.
fn sin_pi<T: Real>(r: T) -> T {
    r * SIN_PI.at(r * r)
}

fn cot_pi<T: Real>(x: T) -> T {
    let r = x - x.round_ties_even();
    sin_pi(0.5 - r.abs()) / sin_pi(r)
}

/// The `n`th derivative of `cot πx`. It is an even or an odd polynomial in that, whose terms have one sign.
fn cot_pi_derivative<T: Real>(cot: T, n: usize) -> T {
    // The coefficients can overflow where the result does not, so a power of two is kept apart from them.
    let (mut c, mut exponent) = (vec![0.0, 1.0], 0);
    for _ in 0..n {
        let slope = |power: usize| c.get(power + 1).map_or(0.0, |c| c * (power + 1) as f64);
        c = (0..=c.len())
            .map(|power| -PI * (slope(power) + power.checked_sub(2).map_or(0.0, slope)))
            .collect();
        let lowest = (c[0] + c[1]).abs().log2().floor() as i32;
        c.iter_mut().for_each(|c| *c /= 2_f64.powi(lowest));
        exponent += lowest;
    }
    let most = by_precision(T::DTYPE, f32::MAX.into(), f64::MAX);
    let terms = Vec::from_iter(c.iter().skip((n + 1) % 2).step_by(2).map(|c| c.clamp(-most, most)));
    let [half, rest] = [exponent / 2, exponent - exponent / 2].map(|part| 2_f64.powi(part).min(most));
    horner(cot * cot, &terms) * if n.is_multiple_of(2) { cot } else { T::from(1) } * half * rest
}

/// `n!·Σ (x + k)^−(n+1)` over `k ≥ 0`: the first terms one by one, and the rest by Euler and Maclaurin's formula.
fn scaled_zeta<T: Real>(x: T, n: i32) -> T {
    // A root of the factorial goes into each term, so that a term overflows only if the sum does.
    let orders = || (1..=n).map(f64::from);
    let root = f64::from((orders().map(f64::ln).sum::<f64>() / f64::from(n + 1)).exp() as f32);
    let rest_of_factorial = orders().map(|k| k / root).product::<f64>() / root;

    let count = by_precision(T::DTYPE, 5, BERNOULLI.len());
    let factors = (0..count as i32).scan(f64::from(n + 1) / 2.0, |factor, j| {
        let ratio = f64::from((n + 2 * j + 2) * (n + 2 * j + 3)) / f64::from((2 * j + 3) * (2 * j + 4));
        Some(std::mem::replace(factor, *factor * ratio))
    });
    let coefficients = Vec::from_iter(factors.zip(BERNOULLI).map(|(factor, number)| factor * number));
    let inverse = (x + count as i32).recip();
    let series = f64::from(n).recip() + inverse * (0.5 + inverse * horner(inverse * inverse, &coefficients));
    let tail = (root * inverse).powi(n) * (root * series);
    rest_of_factorial * (0..count as i32).rev().fold(tail, |sum, k| sum + (root / (x + k)).powi(n + 1))
}
