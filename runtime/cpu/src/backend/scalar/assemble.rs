//! Assembles bytecode, from a schedule or from a loop of one position.

use primula_ir::loops::{ArrayId, Loop, Offset, Read, Schedule, Statement, VariableId};
use primula_ir::prelude::*;
use primula_ir::{Instr, Program, Reg};

use super::interpreter::{Address, Interpreter, Op};
use crate::backend::{body, words};

impl Interpreter {
    pub fn of_schedule(schedule: &Schedule) -> Self {
        let mut builder = Builder { schedule, ops: Vec::new(), checks: 0 };
        builder.block(&schedule.body);
        let words = constants(&schedule.program).chain(schedule.variables.values().map(|_| 0)).collect();
        Self { ops: builder.ops, words }
    }

    pub fn of_point(body::Loop { program, loads, sinks, .. }: &body::Loop) -> Self {
        let (mut ops, mut words) = (Vec::new(), Vec::from_iter(constants(program)));
        let address = |array, start, reg| Address {
            array,
            size: program.dtype(reg).size(),
            offset: Offset::fixed(start),
        };
        let (uses, mut latest_call) = (program.uses(), None);
        for (reg, &(instr, _)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            match instr {
                Instr::Const(_) => {}
                Instr::Input(index) => match &loads[index as usize] {
                    body::Load { port: Some(port), layout, .. } => {
                        ops.push(Op::Load(reg.index(), address(*port, layout.start, reg)))
                    }
                    body::Load { layout, .. } => words[reg.index()] = layout.start as u64,
                },
                Instr::Result { call, index } => {
                    let op = if latest_call.replace(call) == Some(call) { Op::Result } else { Op::Other };
                    ops.push(op(reg, index as usize));
                }
                _ => ops.push(compute(program, reg)),
            }
        }
        for (sink, &reg) in sinks.iter().zip(&program.outputs) {
            ops.push(Op::Store(reg.index(), address(sink.port, sink.layout.start, reg)));
        }
        Self { ops, words }
    }
}

fn constants(program: &Program) -> impl Iterator<Item = u64> {
    program.instrs.iter().map(|(reg, &(_, dtype))| program.value(reg).map_or(0, |value| value.to_word(dtype)))
}

fn compute(program: &Program, reg: Reg) -> Op {
    let (to, (instr, dtype)) = (reg.index(), program.instrs[reg]);
    match instr {
        Instr::Select(a, b, c) => Op::Select { to, operands: [a, b, c].map(Id::index) },
        Instr::MulAdd(a, b, c) => Op::MulAdd { dtype, to, operands: [a, b, c].map(Id::index) },
        Instr::Guard(a, b, c) => Op::Guard { dtype, to, operands: [a, b, c].map(Id::index) },
        _ => {
            let regs = instr.operands();
            let operands = [regs[0], regs[regs.len() - 1]].map(Id::index);
            let function = words::function(instr, program.dtype(regs[0]), dtype);
            function.map_or(Op::Other(reg, 0), |function| Op::Compute { function, to, operands })
        }
    }
}

struct Builder<'a> {
    schedule: &'a Schedule,
    ops: Vec<Op>,
    checks: usize,
}

impl Builder<'_> {
    fn word(&self, variable: VariableId) -> usize {
        self.schedule.program.instrs.len() + variable.index()
    }

    fn address(&self, array: ArrayId, offset: &Offset) -> Address {
        let size = self.schedule.arrays[array].dtype.size();
        Address { array: array.index(), size, offset: offset.clone() }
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
                    let turns = turns.map_or(u64::MAX, |turns| turns as u64);
                    let target = first + usize::from(condition.is_none());
                    Op::Next { counter: counter.index(), turns, target }
                }
            };
            self.ops.push(op);
        }
    }

    /// Emits a no-op and then `block`. Returns the no-op's index, so that the caller can patch in a jump.
    fn skippable(&mut self, block: &[Statement]) -> usize {
        let first = self.ops.len();
        self.ops.push(Op::Jump { target: first + 1 });
        self.block(block);
        first
    }

    fn define(&self, reg: Reg) -> Op {
        match self.schedule.source(reg) {
            Some(Read::Element(array, offset)) => Op::Load(reg.index(), self.address(*array, offset)),
            Some(&Read::Variable(variable)) => Op::Move { to: reg.index(), from: self.word(variable) },
            _ => compute(&self.schedule.program, reg),
        }
    }
}
