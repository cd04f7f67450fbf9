//! Finds whether a lane program gives only zeros where one of its inputs is zero, as it does for a zero tangent.

use super::{Binary, Compare, Instr, Program, Reg, Unary};
use crate::prelude::*;

/// What is known of a register, given that the input is zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Nothing,
    ZeroOrNan,
    /// For a bool, this means that it is true.
    Zero,
}

impl Program {
    /// Whether every output is zero wherever this real input is, whatever the other inputs are.
    pub fn vanishes_with(&self, input: u32) -> bool {
        let mut known = self.instrs.table(Known::Nothing);
        for (reg, &(instr, dtype)) in self.instrs.iter() {
            let product = |a, b| {
                let scaled = |x: Reg, factor: Reg| match self.value(factor) {
                    Some(value) if value.re().is_finite() => known[x],
                    _ => known[x].min(Known::ZeroOrNan),
                };
                scaled(a, b).max(scaled(b, a))
            };
            known[reg] = match instr {
                Instr::Compare(Compare::Eq, a, b) if self.dtype(a).kind() == Kind::Real => {
                    if known[a].min(known[b]) == Known::Zero { Known::Zero } else { Known::Nothing }
                }
                _ if dtype.kind() != Kind::Real => Known::Nothing,
                Instr::Input(index) if index == input => Known::Zero,
                Instr::Const(value) if value.is_zero() => Known::Zero,
                Instr::Unary(Unary::Neg, a) => known[a],
                Instr::Binary(Binary::Add | Binary::Sub, a, b) | Instr::Select(_, a, b) => {
                    known[a].min(known[b])
                }
                Instr::Binary(Binary::Mul, a, b) => product(a, b),
                Instr::Binary(Binary::Div, a, _) => known[a].min(Known::ZeroOrNan),
                Instr::MulAdd(a, b, c) => product(a, b).min(known[c]),
                Instr::Guard(fires, fallback, value) => match (known[fires], known[value]) {
                    (Known::Zero, Known::ZeroOrNan) => known[fallback],
                    (_, Known::Zero) => Known::Zero,
                    (_, value) => value.min(known[fallback]),
                },
                _ => Known::Nothing,
            };
        }
        self.outputs
            .iter()
            .all(|&output| self.dtype(output).kind() == Kind::Real && known[output] == Known::Zero)
    }
}
