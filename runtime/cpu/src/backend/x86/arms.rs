//! Finds the costly arms of selects, so that a group of lanes can jump over an arm that none of them takes.
//!
//! An arm has the instructions that are needed only through one operand of a select. A piecewise function then costs
//! only the pieces that its arguments fall in.

use primula_ir::prelude::*;
use primula_ir::{Instr, Program, Reg};

/// The least cost, in additions, at which an arm is worth a test and a jump.
const LEAST_COST: usize = 16;
/// Selects that are nested deeper belong to the arm around them.
const DEEPEST: usize = 16;

/// One item of a program in the order of its code, where each arm comes just before its select.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    Instr(Reg),
    /// Starts an arm, which is needed in the lanes where `condition` is `taken`.
    Enter {
        condition: Reg,
        taken: bool,
    },
    Leave,
}

pub(crate) struct Arms {
    pub items: Vec<Item>,
    /// The arm of each live register. Arm 0 is the code that always runs.
    pub arm_of: IdVec<Reg, Option<usize>>,
    arms: Vec<Arm>,
}

#[derive(Default)]
struct Arm {
    parent: usize,
    depth: usize,
    /// The select that reads the arm, and the value of its condition for which it does.
    reader: Option<(Reg, bool)>,
    cost: usize,
    members: Vec<Reg>,
}

impl Arms {
    /// The outputs and the `checked` registers are always computed. So is every other live one, unless `may_skip`.
    pub fn new(program: &Program, checked: impl Iterator<Item = Reg>, may_skip: bool) -> Self {
        let mut this =
            Self { items: Vec::new(), arm_of: program.instrs.table(None), arms: vec![Arm::default()] };
        program.outputs.iter().copied().chain(checked).for_each(|reg| this.read_in(0, reg));
        for (reg, &(instr, _)) in program.instrs.iter().rev() {
            let Some(parent) = this.arm_of[reg] else { continue };
            this.arms[parent].cost += program.cost_of(reg);
            match (instr, this.arms[parent].depth + 1) {
                (Instr::Select(condition, a, b), depth @ ..=DEEPEST) if may_skip => {
                    this.read_in(parent, condition);
                    for (operand, taken) in [(a, true), (b, false)] {
                        this.arms.push(Arm { parent, depth, reader: Some((reg, taken)), ..Arm::default() });
                        this.read_in(this.arms.len() - 1, operand);
                    }
                }
                _ => program.for_each_operand(reg, |operand| this.read_in(parent, operand)),
            }
        }
        for arm in (1..this.arms.len()).rev() {
            let Arm { parent, cost, .. } = this.arms[arm];
            this.arms[parent].cost += cost;
        }
        for reg in program.instrs.ids() {
            let Some(mut arm) = this.arm_of[reg] else { continue };
            while arm > 0 && this.arms[arm].cost < LEAST_COST {
                arm = this.arms[arm].parent;
            }
            this.arm_of[reg] = Some(arm);
            this.arms[arm].members.push(reg);
        }
        this.list(program, 0);
        this
    }

    /// Moves a register out to the innermost arm that holds all its readers.
    fn read_in(&mut self, mut arm: usize, reg: Reg) {
        let mut other = self.arm_of[reg].unwrap_or(arm);
        // An arm is numbered after its parent.
        while arm != other {
            (arm, other) = (self.arms[arm.max(other)].parent, arm.min(other));
        }
        self.arm_of[reg] = Some(arm);
    }

    fn list(&mut self, program: &Program, arm: usize) {
        for reg in std::mem::take(&mut self.arms[arm].members) {
            if let Instr::Select(condition, a, b) = program.instrs[reg].0 {
                for (operand, taken) in [(a, true), (b, false)] {
                    if let Some(own) =
                        self.arm_of[operand].filter(|&own| self.arms[own].reader == Some((reg, taken)))
                    {
                        self.items.push(Item::Enter { condition, taken });
                        self.list(program, own);
                        self.items.push(Item::Leave);
                    }
                }
            }
            self.items.push(Item::Instr(reg));
        }
    }

    /// The outermost select in whose arm `reg` lies, or `reg` itself if it is always computed.
    pub fn outside(&self, mut reg: Reg) -> Reg {
        while let Some((select, _)) = self.arm_of[reg].and_then(|arm| self.arms[arm].reader) {
            reg = select;
        }
        reg
    }
}
