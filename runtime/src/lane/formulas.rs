//! Lane programs for the micro-ops that a source language lacks, or defines otherwise.
//!
//! Formulas are not expanded recursively, so a formula must call any other that it needs. None uses `mul_add`, which a
//! small processor has only as a slow routine.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use primula_ir::{AnyScalar, Binary, Coefficients, DOUBLE, Instr, Math, Program, SINGLE, Unary};

use super::{Comparable, Element, Field, Integer, Lane, Number, Real, record};
use crate::prelude::*;

type Single = Lane<f32>;

fn unary<T: Element, U: Element>(formula: fn(T) -> U) -> Option<Program> {
    record(&[T::DTYPE], &|args| args.output(formula(args.input(0)))).ok()
}

fn binary<T: Element>(formula: fn(T, T) -> T) -> Option<Program> {
    record(&[T::DTYPE; 2], &|args| args.output(formula(args.input(0), args.input(1)))).ok()
}

pub(crate) fn for_rust(instr: Instr, _: DType, to: DType) -> Option<Program> {
    fn on_reals<T: Real>(instr: Instr) -> Option<Program> {
        match instr {
            Instr::Binary(Binary::Min, ..) => binary(|a: T, b| T::select(a.lt(b) | a.is_nan(), a, b)),
            Instr::Binary(Binary::Max, ..) => binary(|a: T, b| T::select(a.gt(b) | a.is_nan(), a, b)),
            Instr::Unary(Unary::Math(Math::Erf), _) => unary(|x: T| erf(x, T::exp_m1).copysign(x)),
            Instr::Unary(Unary::Math(Math::Erfc), _) => unary(erfc::<T>),
            _ => None,
        }
    }
    /// Replaces a zero divisor by 1, which gives the result that is defined for division by zero.
    fn on_integers<T: Integer>(instr: Instr) -> Option<Program> {
        match instr {
            Instr::Binary(Binary::Div, ..) => binary(|a: T, b| a / T::select(b.eq(0), 1, b)),
            Instr::Binary(Binary::Rem, ..) => binary(|a: T, b| a % T::select(b.eq(0), 1, b)),
            _ => None,
        }
    }
    match to {
        DType::F32 => on_reals::<Single>(instr),
        DType::F64 => on_reals::<Lane<f64>>(instr),
        DType::I32 => on_integers::<Lane<i32>>(instr),
        DType::I64 => on_integers::<Lane<i64>>(instr),
        DType::U32 => on_integers::<Lane<u32>>(instr),
        _ => None,
    }
}

pub(crate) fn for_wgsl(instr: Instr, from: DType, to: DType) -> Option<Program> {
    match (instr, to) {
        (Instr::Unary(Unary::Math(function), _), DType::F32) => match function {
            Math::Expm1 => unary(exp_m1),
            Math::Log1p => unary(|x| near_one(x, 1.0, (x + 1.0).ln())),
            Math::Log => unary(|x: Single| near_one(x - 1.0, 1.0, x.ln())),
            Math::Log2 => unary(|x: Single| near_one(x - 1.0, LOG2_E, x.log2())),
            Math::Tanh => unary(tanh),
            Math::Erf => unary(|x| copysign(erf(x, exp_m1), x)),
            Math::Erfc => unary(erfc::<Single>),
            _ => None,
        },
        (Instr::Binary(Binary::CopySign, ..), DType::F32) => binary(copysign),
        (Instr::Binary(Binary::Pow, ..), DType::F32) => binary(pow),
        (Instr::Binary(Binary::MulHigh, ..), DType::U32) => binary(mul_high),
        (Instr::Binary(Binary::MulHigh, ..), DType::I32) => binary(|a: Lane<i32>, b| {
            mul_high(a.cast(), b.cast()).cast::<Lane<i32>>() - ((a >> 31) & b) - ((b >> 31) & a)
        }),
        (Instr::Convert(_), DType::I32) if from == DType::F32 => unary(|x| saturated(x, i32::MAX)),
        (Instr::Convert(_), DType::U32) if from == DType::F32 => unary(|x| saturated(x, u32::MAX)),
        _ => None,
    }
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

fn exp_m1(x: Single) -> Single {
    Single::select(x.abs().lt(0.5 * LN_2), x * x * polynomial(x, SINGLE.exp) + x, x.exp() - 1.0)
}

/// `scale · ln(1 + x)`, from a series near 0 and from `elsewhere` otherwise. Near 0, WGSL bounds only the absolute
/// error of its logarithm.
fn near_one(x: Single, scale: f64, elsewhere: Single) -> Single {
    let s = x / (x + 2.0);
    let series = s * (s * s * polynomial(s * s, SINGLE.log) - x) + x;
    Single::select(x.gt(FRAC_1_SQRT_2 - 1.0) & x.lt(SQRT_2 - 1.0), series * scale, elsewhere)
}

/// WGSL's `tanh` may be a quotient of exponentials, which is inaccurate for a small argument and overflows for a large
/// one.
fn tanh(x: Single) -> Single {
    let t = exp_m1(size_up_to(x, 10.0) * 2.0);
    copysign(t / (t + 2.0), x)
}

/// Uses a select, because Mesa 22 miscompiles the version with bit masks inside [`pow`].
fn copysign(x: Single, sign: Single) -> Single {
    Single::select(sign.bitcast::<Lane<i32>>().lt(0), -x.abs(), x.abs())
}

/// WGSL's `pow` is defined only for a positive base.
fn pow(x: Single, y: Single) -> Single {
    let at_zero = Single::select(y.gt(0.0), 0.0, f64::INFINITY);
    let size = Single::select(x.eq(0.0), at_zero, x.abs().powf(y));
    let (is_whole, is_even) = (y.floor().eq(y), (y * 0.5).floor().eq(y * 0.5));
    let signed = Single::select(is_whole & !is_even, copysign(size, x), size);
    Single::select(y.eq(0.0) | x.eq(1.0), 1.0, Single::select(x.lt(0.0) & !is_whole, f64::NAN, signed))
}

/// The high half of a product, from the four products of 16-bit halves.
fn mul_high(a: Lane<u32>, b: Lane<u32>) -> Lane<u32> {
    let halves = |x: Lane<u32>| (x & 0xffff, x >> 16);
    let ((a_low, a_high), (b_low, b_high)) = (halves(a), halves(b));
    let (middle, carry) = halves(a_high * b_low + halves(a_low * b_low).1);
    a_high * b_high + carry + halves(a_low * b_high + middle).1
}

/// A saturating cast. WGSL's own saturates at the largest integer that is also a float, and is unspecified for a NaN.
fn saturated<I: AnyScalar + Into<f64>>(x: Single, largest: I) -> Lane<I> {
    let largest: f64 = largest.into();
    let is_nan = (x.bitcast::<Lane<i32>>() & i32::MAX).gt(f32::INFINITY.to_bits().cast_signed());
    Lane::select(is_nan, 0, Lane::<I>::select(x.ge(largest), largest, x.cast::<Lane<I>>()))
}
