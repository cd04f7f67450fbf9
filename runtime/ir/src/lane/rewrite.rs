//! Algebraic identities and dead code elimination for lane programs.

use super::{Binary, Instr, Program, ProgramBuilder, Reg, Unary};
use crate::prelude::*;

impl Program {
    /// A register that already holds the result of `instr`, by an identity that preserves IEEE results.
    pub fn existing_value(&self, instr: Instr, dtype: DType) -> Option<Reg> {
        let equals = |reg, value: Literal| self.value(reg).is_some_and(|own| own == value.cast(dtype));
        // The additive identity of floats is −0, since −0 + 0 is +0.
        let neutral = if dtype.kind() == Kind::Real { Literal::Real(-0.0) } else { Literal::ZERO };
        match instr {
            Instr::Convert(a) | Instr::Bitcast(a) if self.dtype(a) == dtype => Some(a),
            Instr::Binary(Binary::Mul | Binary::Div, a, b) if equals(b, Literal::ONE) => Some(a),
            Instr::Binary(Binary::Mul, a, b) if equals(a, Literal::ONE) => Some(b),
            Instr::Binary(Binary::Add, a, b) if self.value(b) == Some(neutral) => Some(a),
            Instr::Binary(Binary::Sub, a, b) if equals(b, Literal::ZERO) => Some(a),
            Instr::Guard(condition, _, value) if !self.guard_can_fire(condition, value) => Some(value),
            Instr::Select(_, a, b) if a == b => Some(a),
            Instr::Select(condition, a, b) => self.value(condition).map(|c| if c.is_zero() { b } else { a }),
            Instr::Unary(op @ (Unary::Neg | Unary::Not), a) => match self.instrs[a].0 {
                Instr::Unary(inner, original) if inner == op => Some(original),
                _ => None,
            },
            _ => None,
        }
    }

    /// The same program with no dead code.
    pub fn compacted(&self) -> Self {
        let mut builder = ProgramBuilder::default();
        let outputs = builder.splice_with(self, |into, index, dtype| into.push(Instr::Input(index), dtype));
        builder.finish(outputs.into_vec())
    }
}
