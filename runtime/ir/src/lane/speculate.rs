//! Derives a fast path without guards, which speculates that no guard would fire.
//!
//! A guard only replaces a NaN, and arithmetic propagates NaN. So it is enough to test for NaN where a value leaves the
//! program, or reaches an op that could absorb it, such as a comparison. If no test finds one, every result equals that
//! of the guarded program. Otherwise the back end reruns the same positions with the guards.

use super::{Binary, Instr, Program, Reg, Unary};
use crate::prelude::*;

pub struct Speculation {
    /// The fast path. It keeps the original's registers, but the guards and their conditions are dead code.
    pub program: Program,
    /// The registers to test for NaN, which means that the speculation failed. Until all are tested, the back end may
    /// do only repeatable work: it may store, but not add to an accumulator. A scalar kernel call needs only the
    /// registers before it to be tested.
    pub is_checked: IdVec<Reg, bool>,
}

impl Program {
    /// The fast path of this program, or `None` if it has no guards.
    pub fn speculated(&self) -> Option<Speculation> {
        self.instrs.values().find(|(instr, _)| matches!(instr, Instr::Guard(..)))?;
        let (mut program, mut plain) = (self.clone(), IdVec::from_iter(self.instrs.ids()));
        // Whether a register may hold a NaN that the original program would not have.
        let mut is_tainted = self.instrs.table(false);
        for (reg, &(instr, dtype)) in self.instrs.iter() {
            let instr = instr.map(|operand| plain[operand]);
            program.instrs[reg].0 = instr;
            match instr {
                Instr::Guard(_, _, value) => (plain[reg], is_tainted[value]) = (value, true),
                Instr::Select(_, a, b) => is_tainted[reg] = is_tainted[a] || is_tainted[b],
                _ if dtype.kind() == Kind::Real && propagates_nan(instr) => {
                    is_tainted[reg] = instr.operands().iter().any(|&operand| is_tainted[operand]);
                }
                _ => {}
            }
        }
        for reg in program.calls.iter_mut().flat_map(|call| &mut call.args).chain(&mut program.outputs) {
            *reg = plain[*reg];
        }

        let (uses, mut escapes) = (program.uses(), self.instrs.table(false));
        // Whether a NaN in a register is sure to reach one that is checked.
        let (mut is_covered, mut is_checked) = (escapes.clone(), escapes.clone());
        for &output in &program.outputs {
            // A negation is NaN exactly where its operand is. Test the operand, which other outputs may share.
            let plain = if let Instr::Unary(Unary::Neg, a) = program.instrs[output].0 { a } else { output };
            escapes[plain] = true;
        }
        for (reg, &(instr, dtype)) in program.instrs.iter().rev().filter(|&(reg, _)| uses[reg] > 0) {
            is_checked[reg] |= is_tainted[reg] && escapes[reg] && !is_covered[reg];
            let is_seen = is_checked[reg] || is_covered[reg];
            program.for_each_operand(reg, |operand| match instr {
                Instr::Select(..) => {}
                Instr::Result { .. } => is_checked[operand] |= is_tainted[operand],
                _ if dtype.kind() == Kind::Real && propagates_nan(instr) => is_covered[operand] |= is_seen,
                _ => escapes[operand] = true,
            });
        }
        Some(Speculation { program, is_checked })
    }
}

/// Whether the real result of an instruction is NaN whenever an operand is.
fn propagates_nan(instr: Instr) -> bool {
    match instr {
        Instr::Binary(op, ..) => !matches!(op, Binary::CopySign | Binary::Pow),
        Instr::Unary(..) | Instr::MulAdd(..) | Instr::Convert(_) => true,
        _ => false,
    }
}
