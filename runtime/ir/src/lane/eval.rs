//! The reference semantics of the micro-ops, one element at a time.
//!
//! The SIMD loops are tested against this code, so it shares no arithmetic with them. Interpreters call it directly, as
//! does machine code for its rare cases. An `f32` is computed in `f64` and rounded, which is exact for arithmetic and
//! nearly so for `libm`'s functions.

use super::{Binary, Compare, Instr, Math, Program, Reg, Unary};
use crate::prelude::*;

/// Runs one program on many elements.
pub struct Evaluator<'a> {
    program: &'a Program,
    values: IdVec<Reg, Literal>,
    args: Vec<Literal>,
    results: Vec<Literal>,
}

impl<'a> Evaluator<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, values: program.instrs.table(Literal::ZERO), args: Vec::new(), results: Vec::new() }
    }

    pub fn run(&mut self, inputs: &[Literal]) -> Result<impl Iterator<Item = Literal>> {
        self.run_with(inputs, |_, _| {})
    }

    /// Calls `after` with the registers after each micro-op. It may change the result.
    pub fn run_with(
        &mut self,
        inputs: &[Literal],
        mut after: impl FnMut(Reg, &mut IdVec<Reg, Literal>),
    ) -> Result<impl Iterator<Item = Literal>> {
        // A call's results are adjacent in the program, so only the latest call's are kept.
        let mut latest_call = None;
        for (reg, &(instr, dtype)) in self.program.instrs.iter() {
            self.values[reg] = match instr {
                Instr::Input(index) => inputs[index as usize],
                Instr::Result { call, index } => {
                    if latest_call.replace(call) != Some(call) {
                        let call = &self.program.calls[call as usize];
                        self.args.clear();
                        self.args.extend(call.args.iter().map(|&arg| self.values[arg]));
                        self.results.clear();
                        call.guard(|kernel| kernel(&self.args, &mut self.results))?;
                    }
                    self.results[index as usize]
                }
                _ => compute(instr, dtype, |operand| Some(self.values[operand])).expect("operands are known"),
            };
            after(reg, &mut self.values);
        }
        Ok(self.program.outputs.iter().map(|&output| self.values[output]))
    }
}

/// The result of an instruction, if the values of its operands are known.
pub fn compute(instr: Instr, dtype: DType, value: impl Fn(Reg) -> Option<Literal>) -> Option<Literal> {
    let real = dtype.kind() == Kind::Real;
    let result = match instr {
        Instr::Input(_) | Instr::Result { .. } => return None,
        Instr::Const(constant) => constant,
        Instr::Convert(a) => value(a)?,
        Instr::Bitcast(a) => {
            let (value, is_single) = (value(a)?, dtype.size() == 4);
            let from = match value.kind() {
                Kind::Real if is_single => DType::F32,
                Kind::Real => DType::F64,
                _ => DType::I64,
            };
            Literal::from_word(value.to_word(from), dtype)
        }
        Instr::Lookup(table, index) => {
            table.entries().data().get(value(index)?.integer().clamp(0, table.last().into()) as usize)
        }
        Instr::Select(condition, a, b) => value(if value(condition)?.is_zero() { b } else { a })?,
        Instr::Guard(condition, a, b) => match value(b)? {
            plain if plain.re().is_nan() && !value(condition)?.is_zero() => value(a)?,
            plain => plain,
        },
        Instr::Compare(op, a, b) => Literal::Bool(match (value(a)?, value(b)?) {
            (Literal::Real(a), Literal::Real(b)) => compare(op, a, b),
            (a, b) => compare(op, a.integer(), b.integer()),
        }),
        Instr::MulAdd(a, b, c) => {
            let (a, b, c) = (value(a)?.re(), value(b)?.re(), value(c)?.re());
            Literal::Real(match dtype {
                DType::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
                _ => a.mul_add(b, c),
            })
        }
        Instr::Unary(op, a) if real => Literal::Real(unary_real(op, value(a)?.re())),
        Instr::Unary(op, a) => Literal::Integer(unary_integer(op, value(a)?.integer(), dtype)),
        Instr::Binary(op, a, b) if real => Literal::Real(binary_real(op, value(a)?.re(), value(b)?.re())),
        Instr::Binary(op, a, b) => {
            Literal::Integer(binary_integer(op, value(a)?.integer(), value(b)?.integer(), dtype))
        }
    };
    Some(result.cast(dtype))
}

fn compare<T: PartialOrd>(op: Compare, a: T, b: T) -> bool {
    match op {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::Lt => a < b,
        Compare::Le => a <= b,
    }
}

fn unary_real(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Math(function) => math(function, x),
        Unary::Not | Unary::LeadingZeros => unreachable!("the lane traits offer no {op:?} on reals"),
    }
}

fn math(function: Math, x: f64) -> f64 {
    match function {
        Math::Exp => libm::exp(x),
        Math::Exp2 => libm::exp2(x),
        Math::Expm1 => libm::expm1(x),
        Math::Log => libm::log(x),
        Math::Log2 => libm::log2(x),
        Math::Log1p => libm::log1p(x),
        Math::Sin => libm::sin(x),
        Math::Cos => libm::cos(x),
        Math::Tan => libm::tan(x),
        Math::Atan => libm::atan(x),
        Math::Tanh => libm::tanh(x),
        Math::Erf => libm::erf(x),
        Math::Erfc => libm::erfc(x),
    }
}

fn unary_integer(op: Unary, x: i64, dtype: DType) -> i64 {
    match op {
        Unary::Neg => x.wrapping_neg(),
        Unary::Abs => x.wrapping_abs(),
        Unary::Not if dtype == DType::Bool => 1 - x,
        Unary::Not => !x,
        Unary::LeadingZeros if dtype == DType::I64 => x.leading_zeros().into(),
        Unary::LeadingZeros => (x as u32).leading_zeros().into(),
        _ => unreachable!("the lane traits offer no {op:?} on {dtype}"),
    }
}

fn binary_real(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Min if a < b || a.is_nan() => a,
        Binary::Max if a > b || a.is_nan() => a,
        Binary::Min | Binary::Max => b,
        Binary::CopySign => a.copysign(b),
        // `libm::pow` is off by hundreds of ulp for a base near 1 and a huge exponent.
        Binary::Pow => a.powf(b),
        _ => unreachable!("the lane traits offer no {op:?} on reals"),
    }
}

fn binary_integer(op: Binary, a: i64, b: i64, dtype: DType) -> i64 {
    let shift = b & (8 * dtype.size() as i64 - 1);
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::MulHigh => ((i128::from(a) * i128::from(b)) >> (8 * dtype.size())) as i64,
        Binary::Div => a.checked_div(b).unwrap_or(a),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << shift,
        Binary::Shr => a >> shift,
        Binary::CopySign | Binary::Pow => unreachable!("the lane traits offer no {op:?} on {dtype}"),
    }
}
