//! Constant folding and algebraic simplification of micro-ops.

use super::Bounds;
use super::builder::Builder;
use crate::lane::{self, Binary, Compare, Instr, Reg, Unary};
use crate::prelude::*;

impl Builder {
    /// The register of a simpler equivalent of a micro-op, if there is one. `bounds` are those of its result.
    pub fn fold(&mut self, instr: Instr, dtype: DType, bounds: Bounds) -> Option<Reg> {
        let (program, of) = (&self.schedule.program, |reg: Reg| self.schedule.facts[reg].bounds);
        let is_exact = dtype.kind() != Kind::Real;
        let only = (bounds.low == bounds.high).then_some(Literal::Integer(bounds.low as i64));
        if let Some(value) = lane::compute(instr, dtype, |reg| program.value(reg)).or(only) {
            return Some(self.constant(value, dtype));
        }
        let is_zero = |reg| program.value(reg).is_some_and(Literal::is_zero);
        let is_nan = |reg| program.value(reg).is_some_and(|value| value.re().is_nan());
        let is_integer = |reg| program.dtype(reg).kind() == Kind::Integer;
        // Whether `mask` is a constant of the form 2ⁿ − 1 that covers every bit of `x`.
        let covers = |mask: Reg, x: Reg| {
            let Bounds { low, high } = of(mask);
            low == high && low & (low + 1) == 0 && Bounds::new(0, high).contains(of(x))
        };
        Some(match instr {
            Instr::Binary(op, a, b) if is_exact => match op {
                Binary::Min if of(a).high <= of(b).low => a,
                Binary::Min if of(b).high <= of(a).low => b,
                Binary::Max if of(a).low >= of(b).high => a,
                Binary::Max if of(b).low >= of(a).high => b,
                Binary::And if covers(b, a) => a,
                Binary::And if covers(a, b) => b,
                Binary::Rem if is_zero(b) => self.constant(Literal::ZERO, dtype),
                Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr | Binary::Div if is_zero(b) => a,
                Binary::Add | Binary::Or | Binary::Xor if is_zero(a) => b,
                _ => program.existing_value(instr, dtype)?,
            },
            Instr::Binary(Binary::Add, a, b) if program.value(a) == Some(Literal::Real(-0.0)) => b,
            // WGSL cannot test for NaN, so a guard becomes a select on the tangent being zero. The only other effect is
            // that a zero may lose its sign.
            Instr::Guard(condition, a, b) => {
                program.existing_value(instr, dtype).unwrap_or_else(|| self.select(condition, a, b))
            }
            Instr::Unary(Unary::Abs, a) if is_exact && of(a).low >= 0 => a,
            Instr::Compare(op, a, b) if is_nan(a) || is_nan(b) => {
                self.constant(Literal::Bool(op == Compare::Ne), dtype)
            }
            Instr::Convert(a) if program.dtype(a) != dtype => {
                let Instr::Convert(first) = program.instrs[a].0 else { return None };
                let is_lossless =
                    is_integer(a) && is_integer(first) && Bounds::of(program.dtype(a)).contains(of(first));
                is_lossless.then(|| self.push(Instr::Convert(first), dtype))?
            }
            _ => program.existing_value(instr, dtype)?,
        })
    }
}
