//! What WGSL lacks, or defines less widely.

use std::f64::consts::LOG2_E;

use primula_ir::{AnyScalar, Binary, Instr, Math, Program, Unary};

use super::{Single, binary, erf, erfc, exp_m1, near_one, tanh, unary};
use crate::lane::{Comparable, Element, Field, Lane, Number, Real};
use crate::prelude::*;

pub(crate) fn for_wgsl(instr: Instr, from: DType, to: DType) -> Option<Program> {
    match (instr, to) {
        (Instr::Unary(Unary::Math(function), _), DType::F32) => match function {
            Math::Expm1 => unary(exp_m1::<Single>),
            Math::Log1p => unary(|x: Single| near_one(x, 1.0, (x + 1.0).ln())),
            Math::Log => unary(|x: Single| near_one(x - 1.0, 1.0, x.ln())),
            Math::Log2 => unary(|x: Single| near_one(x - 1.0, LOG2_E, x.log2())),
            Math::Tanh => unary(|x| copysign(tanh(x), x)),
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
