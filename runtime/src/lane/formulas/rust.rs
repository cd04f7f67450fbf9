//! What Rust's standard library lacks, or defines otherwise.

use primula_ir::{Binary, Instr, Math, Program, Unary};

use super::{Single, binary, erf, erfc, maximum, minimum, unary};
use crate::lane::{Integer, Lane, Real};
use crate::prelude::*;

pub(crate) fn for_rust(instr: Instr, _: DType, to: DType) -> Option<Program> {
    fn on_reals<T: Real>(instr: Instr) -> Option<Program> {
        match instr {
            Instr::Binary(Binary::Min, ..) => binary(minimum::<T>),
            Instr::Binary(Binary::Max, ..) => binary(maximum::<T>),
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
