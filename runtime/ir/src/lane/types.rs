//! The type rules of micro-ops. Back ends rely on them for the width of a register, and for every bool being 0 or 1.

use super::{Binary, Instr, Program, Reg, Unary};
use crate::prelude::*;

impl Program {
    /// Checks that every micro-op is well typed, and comes after its operands.
    pub fn check(&self) -> Result<()> {
        for (reg, &(instr, dtype)) in self.instrs.iter() {
            self.check_at(reg, instr, dtype)?;
        }
        let is_defined = |output: &Reg| output.index() < self.instrs.len();
        ensure!(self.outputs.iter().all(is_defined), "an output is no register");
        Ok(())
    }

    /// Checks that the program's outputs have these types. A complex result is two outputs.
    pub fn check_results(&self, results: &[DType]) -> Result<()> {
        let parts = results.iter().flat_map(|dtype| std::iter::repeat_n(dtype.real(), dtype.parts()));
        let outputs = self.outputs.iter().map(|&output| self.dtype(output));
        ensure!(parts.eq(outputs), "its kernel does not give the types that it declares");
        Ok(())
    }

    /// Checks the micro-op that defines `at`, or is about to.
    pub(super) fn check_at(&self, at: Reg, instr: Instr, dtype: DType) -> Result<()> {
        let of = |reg: Reg| (reg < at).then(|| self.dtype(reg));
        let is_own = |reg| of(reg) == Some(dtype);
        let is_bool = |reg| of(reg) == Some(DType::Bool);
        let is_typed = match instr {
            Instr::Input(_) => true,
            Instr::Const(value) => value.kind() == dtype.kind(),
            Instr::Unary(op, a) => is_own(a) && unary_kinds(op).contains(&dtype.kind()),
            Instr::Binary(op, a, b) => is_own(a) && is_own(b) && binary_kinds(op).contains(&dtype.kind()),
            Instr::Compare(_, a, b) => dtype == DType::Bool && of(a).is_some() && of(a) == of(b),
            Instr::MulAdd(a, b, c) => dtype.kind() == Kind::Real && [a, b, c].into_iter().all(is_own),
            Instr::Select(condition, a, b) => is_bool(condition) && is_own(a) && is_own(b),
            Instr::Guard(condition, a, b) => {
                dtype.kind() == Kind::Real && is_bool(condition) && is_own(a) && is_own(b)
            }
            Instr::Convert(a) => of(a).is_some(),
            Instr::Bitcast(a) => of(a).is_some_and(|from| from.size() == dtype.size()),
            Instr::Lookup(table, index) => {
                of(index) == Some(DType::I32) && table.entries().dtype() == dtype && dtype != DType::Bool
            }
            Instr::Result { call, index } => self.calls.get(call as usize).is_some_and(|call| {
                call.results.get(index as usize) == Some(&dtype)
                    && (index > 0 || call.args.iter().all(|&arg| arg < at))
            }),
        };
        ensure!(is_typed && dtype.kind() != Kind::Complex, "the micro-op {instr:?} cannot give {dtype}");
        Ok(())
    }
}

fn unary_kinds(op: Unary) -> &'static [Kind] {
    match op {
        Unary::Neg | Unary::Abs => &[Kind::Integer, Kind::Real],
        Unary::Not => &[Kind::Bool, Kind::Integer],
        Unary::LeadingZeros => &[Kind::Integer],
        Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Math(_) => &[Kind::Real],
    }
}

fn binary_kinds(op: Binary) -> &'static [Kind] {
    match op {
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Rem | Binary::Min | Binary::Max => {
            &[Kind::Integer, Kind::Real]
        }
        Binary::And | Binary::Or | Binary::Xor => &[Kind::Bool, Kind::Integer],
        Binary::MulHigh | Binary::Shl | Binary::Shr => &[Kind::Integer],
        Binary::CopySign | Binary::Pow => &[Kind::Real],
    }
}
