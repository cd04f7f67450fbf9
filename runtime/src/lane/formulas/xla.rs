//! What StableHLO lacks or leaves to the implementation, and the functions whose tails XLA approximates too coarsely.

use std::f64::consts::LOG2_E;

use primula_ir::{Binary, Instr, Math, Program, Unary};

use super::{Single, binary, erf, erfc, exp_m1, maximum, minimum, near_one, tanh, unary};
use crate::lane::{Element, Integer, Lane, Real, record};
use crate::prelude::*;

type Double = Lane<f64>;
type Long = Lane<i64>;

pub(crate) fn for_xla(instr: Instr, from: DType, to: DType) -> Option<Program> {
    match to {
        DType::F32 => on_reals::<Single, Lane<i32>>(instr),
        DType::F64 => on_reals::<Double, Long>(instr),
        DType::I32 => on_integers::<Lane<i32>>(instr, from, [i32::MIN.into(), i32::MAX.into()]),
        DType::I64 => on_integers::<Long>(instr, from, [i64::MIN as f64, i64::MAX as f64]),
        DType::U32 => on_integers::<Lane<u32>>(instr, from, [0.0, u32::MAX.into()]),
        _ => None,
    }
}

/// `I` is the signed integer of the same size as `T`.
fn on_reals<T: Real, I: Integer>(instr: Instr) -> Option<Program> {
    match instr {
        Instr::Binary(Binary::Min, ..) => binary(minimum::<T>),
        Instr::Binary(Binary::Max, ..) => binary(maximum::<T>),
        Instr::Binary(Binary::CopySign, ..) => binary(copysign::<T, I>),
        Instr::MulAdd(..) => record(&[T::DTYPE; 3], &|args| {
            args.output(mul_add::<T, I>(args.input(0), args.input(1), args.input(2)))
        })
        .ok(),
        Instr::Unary(Unary::Math(function), _) => match function {
            Math::Exp2 => unary(|x: T| T::from(2.0).powf(x)),
            Math::Expm1 => unary(|x: T| T::select(x.eq(0.0), x, exp_m1(x))),
            Math::Log2 => unary(log2::<T>),
            Math::Log1p => unary(|x: T| near_one(x, 1.0, (x + 1.0).ln())),
            Math::Tanh => unary(|x: T| copysign::<T, I>(tanh(x), x)),
            Math::Erf => unary(|x: T| copysign::<T, I>(erf(x, exp_m1), x)),
            Math::Erfc => unary(erfc::<T>),
            Math::Exp | Math::Log | Math::Sin | Math::Cos | Math::Tan | Math::Atan => None,
        },
        _ => None,
    }
}

fn on_integers<T: Integer>(instr: Instr, from: DType, range: [f64; 2]) -> Option<Program> {
    match (instr, from) {
        (Instr::Binary(Binary::Div, ..), _) => binary(|a: T, b| a / divisor(a, b)),
        (Instr::Binary(Binary::Rem, ..), _) => binary(|a: T, b| a % divisor(a, b)),
        (Instr::Binary(Binary::Shl, ..), _) => binary(|a: T, b| a << (b & top_bit())),
        (Instr::Binary(Binary::Shr, ..), _) => binary(|a: T, b| a >> (b & top_bit())),
        (Instr::Binary(Binary::MulHigh, ..), DType::I64) => binary(mul_high),
        (Instr::Binary(Binary::MulHigh, ..), _) => {
            binary(|a: T, b| ((a.cast::<Long>() * b.cast::<Long>()) >> 32).cast())
        }
        (Instr::Convert(_), DType::F32) => saturated::<Single, T>(range),
        (Instr::Convert(_), DType::F64) => saturated::<Double, T>(range),
        _ => None,
    }
}

/// The number of the highest bit.
fn top_bit<T: Integer>() -> T {
    T::from(8 * T::DTYPE.size() as i32 - 1)
}

/// Dividing by 1 gives the results that are defined for a zero divisor, and for a quotient that overflows.
fn divisor<T: Integer>(a: T, b: T) -> T {
    let overflows = a.eq(T::from(1) << top_bit()) & (!b).eq(0);
    T::select(if T::DTYPE == DType::U32 { b.eq(0) } else { b.eq(0) | overflows }, 1, b)
}

fn saturated<T: Real, I: Integer>([least, most]: [f64; 2]) -> Option<Program> {
    let formula = |x: T| {
        let inside = I::select(x.is_nan(), 0, x.cast::<I>());
        I::select(
            x.ge(most),
            Double::from(most).cast::<I>(),
            I::select(x.le(least), Double::from(least).cast::<I>(), inside),
        )
    };
    record(&[T::DTYPE], &|args| args.output(formula(args.input(0)))).ok()
}

/// The high half of a product, from the four products of 32-bit halves. The low halves are unsigned.
fn mul_high(a: Long, b: Long) -> Long {
    let halves = |x: Long| (x.cast::<Lane<u32>>().cast::<Long>(), x >> 32);
    let ((a_low, a_high), (b_low, b_high)) = (halves(a), halves(b));
    let (middle, carry) = halves(a_high * b_low + halves((a_low * b_low) >> 32).0);
    a_high * b_high + carry + ((a_low * b_high + middle) >> 32)
}

fn copysign<T: Real, I: Integer>(x: T, sign: T) -> T {
    T::select(sign.bitcast::<I>().lt(0), -x.abs(), x.abs())
}

/// It is exact at a power of two.
fn log2<T: Real>(x: T) -> T {
    let logarithm = x.ln() * LOG2_E;
    let whole = logarithm.round_ties_even();
    T::select(T::from(2.0).powf(whole).eq(x), whole, logarithm)
}

/// Adds the rounding errors of the product and of the sum to `a·b + c`.
fn mul_add<T: Real, I: Integer>(a: T, b: T, c: T) -> T {
    let low_bits = I::from(if T::DTYPE == DType::F32 { 12 } else { 27 });
    let halves = |x: T| {
        let high = (x.bitcast::<I>() >> low_bits << low_bits).bitcast::<T>();
        (high, x - high)
    };
    let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b));
    // The select keeps a compiler from fusing the product with a sum, which would count its error twice.
    let product = T::select((a * b).is_finite(), a * b, 0.0);
    let product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    let sum = product + c;
    let of_c = sum - product;
    let error = (product - (sum - of_c)) + (c - of_c) + product_error;
    T::select((a * b).is_finite() & error.is_finite(), T::select(error.eq(0.0), sum, sum + error), a * b + c)
}
