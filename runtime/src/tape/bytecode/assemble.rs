//! From the statements of a schedule to a flat list of ops.

use crate::lane::{Instr, Reg};
use crate::prelude::*;
use crate::schedule::{ArrayId, Loop, Offset, Schedule, Source, Statement, VariableId};
use crate::tape::words;

/// The numbers are those of words, except for targets, which are those of ops.
pub(super) enum Op {
    Compute {
        function: words::Function,
        to: usize,
        operands: [usize; 2],
    },
    Select {
        to: usize,
        operands: [usize; 3],
    },
    /// A micro-op that has no function of its own.
    Other(Reg),
    Move {
        to: usize,
        from: usize,
    },
    Clear(usize),
    Load(usize, Address),
    Store(usize, Address),
    /// Has the number of a check.
    Check {
        holds: usize,
        check: usize,
    },
    Jump {
        target: usize,
    },
    Unless {
        condition: usize,
        target: usize,
    },
    /// Counts a turn, and goes back if there are more.
    Next {
        counter: usize,
        turns: u64,
        target: usize,
    },
}

pub(super) struct Address {
    pub array: usize,
    pub size: usize,
    offset: Offset,
}

impl Address {
    #[inline]
    pub fn index(&self, words: &[u64]) -> usize {
        let terms = self.offset.terms.iter().map(|&(reg, factor)| words[reg.index()] as i64 * factor);
        (self.offset.constant + terms.sum::<i64>()) as usize
    }
}

pub(super) fn assemble(schedule: &Schedule) -> Vec<Op> {
    let mut assembler = Assembler { schedule, ops: Vec::new(), checks: 0 };
    assembler.block(&schedule.body);
    assembler.ops
}

struct Assembler<'a> {
    schedule: &'a Schedule,
    ops: Vec<Op>,
    checks: usize,
}

impl Assembler<'_> {
    fn word(&self, variable: VariableId) -> usize {
        self.schedule.program.instrs.len() + variable.index()
    }

    fn address(&self, array: ArrayId, offset: &Offset) -> Address {
        Address {
            array: array.index(),
            size: self.schedule.arrays[array].dtype.size(),
            offset: offset.clone(),
        }
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            let op = match *statement {
                Statement::Let(reg) => self.define(reg),
                Statement::Declare(_, None) => continue,
                Statement::Declare(variable, Some(value)) | Statement::Assign(variable, value) => {
                    Op::Move { to: self.word(variable), from: value.index() }
                }
                Statement::Store(array, ref offset, value) => {
                    Op::Store(value.index(), self.address(array, offset))
                }
                Statement::Check(ref check) => {
                    self.checks += 1;
                    Op::Check { holds: check.holds.index(), check: self.checks - 1 }
                }
                Statement::Branch(condition, [ref yes, ref no]) => {
                    let (test, skip) = (self.skippable(yes), self.skippable(no));
                    self.ops[test] = Op::Unless { condition: condition.index(), target: skip + 1 };
                    self.ops[skip] = Op::Jump { target: self.ops.len() };
                    continue;
                }
                Statement::Loop(Loop { counter, turns, condition, ref body }) => {
                    self.ops.push(Op::Clear(counter.index()));
                    let first = self.skippable(body);
                    if let Some(condition) = condition {
                        self.ops[first] =
                            Op::Unless { condition: self.word(condition), target: self.ops.len() + 1 };
                    }
                    let (turns, target) = (
                        turns.map_or(u64::MAX, |turns| turns as u64),
                        first + usize::from(condition.is_none()),
                    );
                    Op::Next { counter: counter.index(), turns, target }
                }
            };
            self.ops.push(op);
        }
    }

    /// Adds a block after an op that does nothing, and gives the number of that op.
    fn skippable(&mut self, block: &[Statement]) -> usize {
        let first = self.ops.len();
        self.ops.push(Op::Jump { target: first + 1 });
        self.block(block);
        first
    }

    fn define(&self, reg: Reg) -> Op {
        let (program, to) = (&self.schedule.program, reg.index());
        match (self.schedule.source(reg), program.instrs[reg]) {
            (Some(Source::Element(array, offset)), _) => Op::Load(to, self.address(*array, offset)),
            (Some(&Source::Variable(variable)), _) => Op::Move { to, from: self.word(variable) },
            (_, (Instr::Select(condition, a, b), _)) => {
                Op::Select { to, operands: [condition, a, b].map(Id::index) }
            }
            (_, (instr, dtype)) => {
                let regs = instr.operands();
                let operands = [regs[0], regs[regs.len() - 1]].map(Id::index);
                let function = words::function(instr, program.dtype(regs[0]), dtype);
                function.map_or(Op::Other(reg), |function| Op::Compute { function, to, operands })
            }
        }
    }
}
