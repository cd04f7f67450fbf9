//! Constant folding and algebraic simplification of micro-ops.

use super::{Bounds, Schedule};
use crate::lane::{self, Binary, Compare, Instr, Reg, Unary};
use crate::prelude::*;

pub(super) enum Folded {
    Constant(Literal),
    Existing(Reg),
    Instr(Instr),
}

impl Schedule {
    /// A simpler equivalent of a micro-op, if there is one.
    pub(super) fn fold(&self, instr: Instr, dtype: DType) -> Option<Folded> {
        let (program, of) = (&self.program, |reg: Reg| self.facts[reg].bounds);
        let (bounds, is_exact) = (Bounds::of_result(program, instr, dtype, of), dtype.kind() != Kind::Real);
        let only = (bounds.low == bounds.high).then_some(Literal::Integer(bounds.low as i64));
        if let Some(value) = lane::compute(instr, dtype, |reg| program.value(reg)).or(only) {
            return Some(Folded::Constant(value));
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
                Binary::Min if of(a).high <= of(b).low => Folded::Existing(a),
                Binary::Min if of(b).high <= of(a).low => Folded::Existing(b),
                Binary::Max if of(a).low >= of(b).high => Folded::Existing(a),
                Binary::Max if of(b).low >= of(a).high => Folded::Existing(b),
                Binary::And if covers(b, a) => Folded::Existing(a),
                Binary::And if covers(a, b) => Folded::Existing(b),
                Binary::Rem if is_zero(b) => Folded::Constant(Literal::ZERO),
                Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr | Binary::Div if is_zero(b) => {
                    Folded::Existing(a)
                }
                Binary::Add | Binary::Or | Binary::Xor if is_zero(a) => Folded::Existing(b),
                _ => Folded::Existing(program.existing_value(instr, dtype)?),
            },
            Instr::Binary(Binary::Add, a, b) if program.value(a) == Some(Literal::Real(-0.0)) => {
                Folded::Existing(b)
            }
            // WGSL cannot test for NaN, so a guard becomes a select on the tangent being zero. The only other effect is
            // that a zero may lose its sign.
            Instr::Guard(condition, a, b) => program
                .existing_value(instr, dtype)
                .map_or(Folded::Instr(Instr::Select(condition, a, b)), Folded::Existing),
            Instr::Unary(Unary::Abs, a) if is_exact && of(a).low >= 0 => Folded::Existing(a),
            Instr::Compare(op, a, b) if is_nan(a) || is_nan(b) => {
                Folded::Constant(Literal::Bool(op == Compare::Ne))
            }
            Instr::Convert(a) if program.dtype(a) != dtype => {
                let Instr::Convert(first) = program.instrs[a].0 else { return None };
                let is_lossless =
                    is_integer(a) && is_integer(first) && Bounds::of(program.dtype(a)).contains(of(first));
                return is_lossless.then_some(Folded::Instr(Instr::Convert(first)));
            }
            _ => Folded::Existing(program.existing_value(instr, dtype)?),
        })
    }
}
