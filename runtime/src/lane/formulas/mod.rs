//! Lane programs for the micro-ops that a target lacks, or defines otherwise. This file has those that several targets share.
//!
//! Formulas are not expanded recursively, so a formula must call any other that it needs. None uses `mul_add`, which a
//! small processor has only as a slow routine.

mod rust;
mod wgsl;
mod xla;

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, SQRT_2};

use primula_ir::{Coefficients, DOUBLE, Program, SINGLE};

pub(crate) use self::rust::for_rust;
pub(crate) use self::wgsl::for_wgsl;
pub(crate) use self::xla::for_xla;
use super::{Element, Lane, Real, record};
use crate::prelude::*;

type Single = Lane<f32>;

fn unary<T: Element, U: Element>(formula: fn(T) -> U) -> Option<Program> {
    record(&[T::DTYPE], &|args| args.output(formula(args.input(0)))).ok()
}

fn binary<T: Element>(formula: fn(T, T) -> T) -> Option<Program> {
    record(&[T::DTYPE; 2], &|args| args.output(formula(args.input(0), args.input(1)))).ok()
}

fn minimum<T: Real>(a: T, b: T) -> T {
    T::select(a.lt(b) | a.is_nan(), a, b)
}

fn maximum<T: Real>(a: T, b: T) -> T {
    T::select(a.gt(b) | a.is_nan(), a, b)
}

fn fitted<T: Real>() -> &'static Coefficients {
    if T::DTYPE == DType::F32 { &SINGLE } else { &DOUBLE }
}

fn polynomial<T: Real>(x: T, coefficients: &[f64]) -> T {
    coefficients.iter().rev().map(|&c| T::from(c)).reduce(|sum, c| sum * x + c).unwrap_or(T::from(0.0))
}

/// `|x|`, capped at a limit. A NaN passes through.
fn size_up_to<T: Real>(x: T, limit: f64) -> T {
    T::select(x.abs().gt(limit), limit, x.abs())
}

/// `−erf |x|`, as in the tape.
fn erf<T: Real>(x: T, exp_m1: fn(T) -> T) -> T {
    let a = size_up_to(x, if T::DTYPE == DType::F32 { 4.0 } else { 6.0 });
    exp_m1(-(a * polynomial(a, fitted::<T>().erf) + a))
}

fn erfc<T: Real>(x: T) -> T {
    let is_single = T::DTYPE == DType::F32;
    let a = size_up_to(x, if is_single { 10.5 } else { 27.5 });
    let ratio = (polynomial(a / (a + 3.0) * 2.0 - 1.0, fitted::<T>().erfc) + 1.0) / (a * 2.0 + 1.0);
    // The square of the leading bits, `head`, is exact, so the large part of the exponent has no rounding error.
    let scale = if is_single { 256.0 } else { 1_048_576.0 };
    let head = (a * scale).floor() / scale;
    let tail = ratio * ((head - a) * (head + a)).exp() * (-head * head).exp();
    T::select(x.lt(0.0), 2.0 - tail, tail)
}

fn exp_m1<T: Real>(x: T) -> T {
    T::select(x.abs().lt(0.5 * LN_2), x * x * polynomial(x, fitted::<T>().exp) + x, x.exp() - 1.0)
}

/// `scale · ln(1 + x)`, from a series near 0 and from `elsewhere` otherwise. Near 0, a target may bound only the absolute
/// error of its logarithm.
fn near_one<T: Real>(x: T, scale: f64, elsewhere: T) -> T {
    let s = x / (x + 2.0);
    let series = s * (s * s * polynomial(s * s, fitted::<T>().log) - x) + x;
    T::select(x.gt(FRAC_1_SQRT_2 - 1.0) & x.lt(SQRT_2 - 1.0), series * scale, elsewhere)
}

/// `tanh |x|`. A target's own may be a quotient of exponentials, which is inaccurate for a small argument and overflows for a large
/// one.
fn tanh<T: Real>(x: T) -> T {
    let t = exp_m1(size_up_to(x, if T::DTYPE == DType::F32 { 10.0 } else { 20.0 }) * 2.0);
    t / (t + 2.0)
}
