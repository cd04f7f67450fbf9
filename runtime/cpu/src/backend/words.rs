//! Scalar micro-ops on words. A word is a `u64` that holds a zero-extended value of any lane type.
//!
//! Each common micro-op has a dedicated [`function`]. The others go through [`evaluate`], which scalar machine code
//! also calls for micro-ops that have no instruction.

use num_traits::{
    AsPrimitive, Float, PrimInt, WrappingAdd, WrappingMul, WrappingShl, WrappingShr, WrappingSub,
};
use primula_ir::prelude::*;
use primula_ir::{Binary, Compare, Instr, Math, Program, Reg, Unary};

use super::simd::ScalarMath;
use crate::memory::Literals;

/// A unary function ignores its second argument.
pub(crate) type Function = fn(u64, u64) -> u64;

trait Word: Copy + PartialOrd {
    fn get(word: u64) -> Self;
    fn word(self) -> u64;
}

macro_rules! words {
    ($($T:ty: $get:expr, $word:expr;)*) => {$(
        impl Word for $T {
            fn get(word: u64) -> Self {
                $get(word)
            }

            fn word(self) -> u64 {
                $word(self)
            }
        }
    )*};
}

words! {
    i32: |word| word as i32, |x: i32| x.cast_unsigned().into();
    u32: |word| word as u32, u64::from;
    i64: u64::cast_signed, i64::cast_unsigned;
    f32: |word| f32::from_bits(word as u32), |x: f32| x.to_bits().into();
    f64: f64::from_bits, f64::to_bits;
}

macro_rules! on_words {
    (|$a:ident, $b:pat_param| $body:expr) => {
        |a, b| {
            let ($a, $b) = (T::get(a), T::get(b));
            $body
        }
    };
}

/// Evaluates an instruction, given its operands in order. For a scalar kernel call, returns all the call's results.
pub(crate) fn evaluate<'a>(
    program: &Program,
    reg: Reg,
    words: &[u64],
    Literals { arguments, results }: &'a mut Literals,
) -> Result<&'a [Literal]> {
    let (instr, dtype) = program.instrs[reg];
    let regs = match instr {
        Instr::Result { call, .. } => &program.calls[call as usize].args,
        _ => &instr.operands()[..],
    };
    arguments.clear();
    results.clear();
    arguments.extend(
        regs.iter().zip(words).map(|(&operand, &word)| Literal::from_word(word, program.dtype(operand))),
    );
    match instr {
        Instr::Result { call, .. } => {
            program.calls[call as usize].guard(|kernel| kernel(arguments, results))?
        }
        _ => results.extend(primula_ir::compute(instr, dtype, |operand| {
            regs.iter().position(|&reg| reg == operand).map(|index| arguments[index])
        })),
    }
    Ok(results)
}

/// `a·b + c`, rounded once. It has too many operands for a [`Function`].
#[inline]
pub(crate) fn mul_add(dtype: DType, words: [u64; 3]) -> u64 {
    fn fused<T: Word + Float>(words: [u64; 3]) -> u64 {
        let [a, b, c] = words.map(T::get);
        a.mul_add(b, c).word()
    }

    if dtype == DType::F32 { fused::<f32>(words) } else { fused::<f64>(words) }
}

/// The dedicated function of `instr`, if any. `from` is the type of the first operand, and `to` that of the result.
pub(crate) fn function(instr: Instr, from: DType, to: DType) -> Option<Function> {
    match (instr, from) {
        (Instr::Bitcast(_), _) => Some(|a, _| a),
        (Instr::Unary(Unary::Not, _), DType::Bool) => Some(|a, _| a ^ 1),
        (Instr::Convert(_), DType::I32) if to == DType::I64 => Some(|a, _| i64::from(i32::get(a)).word()),
        (Instr::Convert(_), DType::I64) if to.kind() == Kind::Integer => Some(|a, _| u32::get(a).word()),
        (Instr::Convert(_), DType::Bool | DType::I32 | DType::U32) if to.kind() == Kind::Integer => {
            Some(|a, _| a)
        }
        (_, DType::Bool | DType::U32) => on_integers::<u32>(instr),
        (_, DType::I32) => on_integers::<i32>(instr),
        (_, DType::I64) => on_integers::<i64>(instr),
        (_, DType::F32) => on_reals::<f32>(instr),
        _ => on_reals::<f64>(instr),
    }
}

fn comparison<T: Word>(op: Compare) -> Function {
    match op {
        Compare::Eq => on_words!(|a, b| (a == b).into()),
        Compare::Ne => on_words!(|a, b| (a != b).into()),
        Compare::Lt => on_words!(|a, b| (a < b).into()),
        Compare::Le => on_words!(|a, b| (a <= b).into()),
    }
}

fn on_integers<T>(instr: Instr) -> Option<Function>
where
    T: Word + PrimInt + AsPrimitive<u32>,
    T: WrappingAdd + WrappingSub + WrappingMul + WrappingShl + WrappingShr,
{
    Some(match instr {
        Instr::Compare(op, ..) => comparison::<T>(op),
        Instr::Unary(Unary::Not, _) => on_words!(|a, _| (!a).word()),
        Instr::Binary(Binary::Add, ..) => on_words!(|a, b| a.wrapping_add(&b).word()),
        Instr::Binary(Binary::Sub, ..) => on_words!(|a, b| a.wrapping_sub(&b).word()),
        Instr::Binary(Binary::Mul, ..) => on_words!(|a, b| a.wrapping_mul(&b).word()),
        Instr::Binary(Binary::Div, ..) => on_words!(|a, b| a.checked_div(&b).unwrap_or(a).word()),
        Instr::Binary(Binary::Min, ..) => on_words!(|a, b| a.min(b).word()),
        Instr::Binary(Binary::Max, ..) => on_words!(|a, b| a.max(b).word()),
        Instr::Binary(Binary::And, ..) => |a, b| a & b,
        Instr::Binary(Binary::Or, ..) => |a, b| a | b,
        Instr::Binary(Binary::Xor, ..) => |a, b| a ^ b,
        Instr::Binary(Binary::Shl, ..) => on_words!(|a, b| a.wrapping_shl(b.as_()).word()),
        Instr::Binary(Binary::Shr, ..) => on_words!(|a, b| a.wrapping_shr(b.as_()).word()),
        _ => return None,
    })
}

fn on_reals<T: Word + Float + ScalarMath>(instr: Instr) -> Option<Function> {
    Some(match instr {
        Instr::Compare(op, ..) => comparison::<T>(op),
        Instr::Unary(Unary::Neg, _) => on_words!(|a, _| (-a).word()),
        Instr::Unary(Unary::Abs, _) => on_words!(|a, _| a.abs().word()),
        Instr::Binary(Binary::Add, ..) => on_words!(|a, b| (a + b).word()),
        Instr::Binary(Binary::Sub, ..) => on_words!(|a, b| (a - b).word()),
        Instr::Binary(Binary::Mul, ..) => on_words!(|a, b| (a * b).word()),
        Instr::Binary(Binary::Div, ..) => on_words!(|a, b| (a / b).word()),
        Instr::Binary(Binary::Pow, ..) => on_words!(|a, b| T::power()(a, b).word()),
        Instr::Unary(Unary::Math(function), _) => math::<T>(function),
        _ => return None,
    })
}

fn math<T: Word + ScalarMath>(function: Math) -> Function {
    macro_rules! functions {
        ($($name:ident)*) => {
            match function {
                $(Math::$name => on_words!(|a, _| T::math(Math::$name)(a, a).word()),)*
            }
        };
    }
    functions!(Exp Exp2 Expm1 Log Log2 Log1p Sin Cos Tan Atan Tanh Erf Erfc)
}
