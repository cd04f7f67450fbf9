//! The modified Bessel functions of the first kind, scaled so that they do not overflow.
//!
//! Each is a power series near 0, and a fit in `1 / |x|` beyond. The terms of a slope cancel in the tails, which
//! therefore have fits of their own.

use super::fits::{I0_SLOPE, I0_TAIL, I1_SLOPE, I1_TAIL};
use super::polynomial::{Fit, by_precision, horner, horner_of};
use crate::prelude::*;

/// `e^−|x|·I₀(x)`. The slope at 0 is 0.
#[primitive(residuals = input(0) | output(0))]
pub fn i0e<T: Real>(x: T) -> T {
    jvp!(|dx| dx * select(abs(x).gt(16), sign(x) * tail_slope(x, &I0_SLOPE), i1e(x) - sign(x) * output));
    T::select(x.abs().gt(8), tail(x, &I0_TAIL), near_zero(x, 0))
}

/// `e^−|x|·I₁(x)`.
#[primitive(residuals = input(0) | output(0))]
pub fn i1e<T: Real>(x: T) -> T {
    jvp!(|dx| {
        let ratio = select(abs(x).lt(0.25), exp(-abs(x)) * horner_of(x * x, &series(1, 7)), output / x);
        dx * select(abs(x).gt(16), tail_slope(x, &I1_SLOPE), i0e(x) - sign(x) * output - ratio)
    });
    T::select(x.abs().gt(8), tail(x, &I1_TAIL).copysign(x), x * near_zero(x, 1))
}

/// The first coefficients of `Iₙ(x) / xⁿ` in powers of `x²`, for an order `n` of 0 or 1.
fn series(order: i32, terms: usize) -> Vec<f64> {
    let next = |coefficient: &mut f64, k: i32| {
        Some(std::mem::replace(coefficient, *coefficient / f64::from(4 * k * (k + order))))
    };
    (1..).scan(0.5_f64.powi(order), next).take(terms).collect()
}

fn near_zero<T: Real>(x: T, order: i32) -> T {
    (-x.abs()).exp() * horner(x * x, &series(order, by_precision(T::DTYPE, 15, 23)))
}

fn tail<T: Real>(x: T, fit: &Fit) -> T {
    fit.at(x.abs().recip()) / x.abs().sqrt()
}

fn tail_slope(x: Var, fit: &Fit) -> Var {
    let inverse = recip(abs(x));
    fit.of(inverse) * inverse * sqrt(inverse)
}
