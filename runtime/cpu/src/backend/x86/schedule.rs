//! Machine code for a [`Schedule`]: scalar code with branches, loops, and accesses at computed offsets.
//!
//! Each run of statements between branches and loops is one block. A variable has a word in the frame, and so does a register that another
//! block reads. The words are numbered as the interpreter's are.

use std::cell::RefCell;

use iced_x86::Code;
use iced_x86::Register::RSP;
use primula_ir::loops::{self, ArrayId, Failure, Offset, Read, Schedule, Statement, VariableId};
use primula_ir::prelude::*;
use primula_ir::{Instr, Reg, Unary};

use super::allocate::{Exits, assemble};
use super::assembler::{Assembler, CodeLabel, memory, x64};
use super::block::{Block, Constants, Location, OpKind};
use super::calls::Callback;
use super::emit::{enter, leave};
use super::enter::Function;
use super::frame::{FRAME, Frame};
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::select::select;
use super::streams::mask_of_bytes;
use super::translate::{self, Ops};
use super::width::Width;
use super::{Assembly, LONGEST_PROGRAM};
use crate::memory::{Literals, Span};

/// What the code returns. A failed check gives its number plus `FIRST_CHECK`.
const FINISHED: i32 = 0;
const OUT_OF_BOUNDS: i32 = 1;
const FIRST_CHECK: i32 = 2;

pub(crate) struct ScheduleKernel {
    function: Function,
    /// The offsets in the frame of the words, and of the arrays' pointers.
    words: usize,
    pointers: usize,
}

/// The code before it is assembled. An `i32` is the slot of a word.
enum Piece {
    Block(Ops),
    Label(CodeLabel),
    Jump(CodeLabel),
    /// Jumps if a variable is false.
    Unless(i32, CodeLabel),
    Clear(i32),
    /// Increments a counter, and jumps while it is below the number of turns.
    Next(i32, Option<i32>, CodeLabel),
}

struct Translator<'a> {
    asm: &'a mut Assembler,
    schedule: &'a Schedule,
    constants: &'a RefCell<Constants>,
    words: usize,
    pointers: usize,
    /// Marks the registers that must be stored to their words.
    escapes: IdVec<Reg, bool>,
    pieces: Vec<Piece>,
    checks: Vec<CodeLabel>,
}

/// The values that one block has so far, keyed by their slots.
struct Known<'b> {
    block: &'b Block<'b>,
    values: RefCell<FxHashMap<i32, Lanes<'b>>>,
}

fn is_straight(statement: &Statement) -> bool {
    statement.blocks().is_empty()
}

/// Cuts statements after each branch or loop.
fn runs(statements: &[Statement]) -> impl Iterator<Item = &[Statement]> {
    statements.split_inclusive(|statement| !is_straight(statement))
}

/// Marks the registers that a run of statements reads and does not define, and the indices that an error may name.
fn find_escapes(schedule: &Schedule, statements: &[Statement], escapes: &mut IdVec<Reg, bool>) {
    for run in runs(statements) {
        let mut defined = FxHashSet::default();
        for statement in run {
            let read = |reg| escapes[reg] |= !defined.contains(&reg);
            if let Statement::Let(reg) = *statement {
                schedule.for_each_operand(reg, read);
                defined.insert(reg);
            } else {
                statement.for_each_operand(read);
            }
            if let Statement::Check(check) = statement
                && let Failure::Index { index, .. } = check.failure
            {
                escapes[index] = true;
            }
            statement.blocks().iter().for_each(|inner| find_escapes(schedule, inner, escapes));
        }
    }
}

impl Assembly {
    /// Returns `None` if the schedule needs something unsupported.
    pub fn add_schedule(&mut self, schedule: &Schedule) -> Option<ScheduleKernel> {
        let (asm, count) = (&mut self.assembler, schedule.program.instrs.len() + schedule.variables.len());
        (count + schedule.arrays.len() <= LONGEST_PROGRAM).then_some(())?;
        let (mut frame, constants, mut escapes) = (
            Frame::new(&[], 0, 0, Width::Scalar),
            Constants::new(Width::Scalar),
            schedule.program.instrs.table(false),
        );
        let (words, pointers) = (frame.spills, frame.spills + 8 * count);
        frame.spills = pointers + 8 * schedule.arrays.len();
        find_escapes(schedule, &schedule.body, &mut escapes);
        let mut translator = Translator {
            asm,
            schedule,
            constants: &constants,
            words,
            pointers,
            escapes,
            pieces: Vec::new(),
            checks: Vec::new(),
        };
        translator.statements(&schedule.body)?;

        let (Translator { pieces, checks, .. }, mut frame_bytes) = (translator, frame.spills);
        let [table, finished, out_of_bounds, end] = [(); 4].map(|()| asm.label());
        let entry = enter(asm, table);
        for piece in pieces {
            match piece {
                Piece::Block(ops) => {
                    let exits = Exits { rare: out_of_bounds, slow: out_of_bounds };
                    frame_bytes = frame_bytes.max(assemble(asm, &mut frame, &ops, exits));
                }
                Piece::Label(label) => asm.place(label),
                Piece::Jump(label) => asm.branch(Code::Jmp_rel32_64, label),
                Piece::Unless(slot, label) => {
                    x64!(asm; Cmp_rm32_imm8(memory(FRAME, slot), 0));
                    asm.branch(Code::Je_rel32_64, label);
                }
                Piece::Clear(slot) => x64!(asm; Mov_rm64_imm32(memory(FRAME, slot), 0)),
                Piece::Next(slot, turns, label) => {
                    x64!(asm; Inc_rm64(memory(FRAME, slot)); Cmp_rm64_imm32(memory(FRAME, slot), turns.unwrap_or(0)));
                    asm.branch(Code::Jne_rel32_64, label);
                }
            }
        }
        let outcomes = [(finished, FINISHED), (out_of_bounds, OUT_OF_BOUNDS)];
        for (label, outcome) in outcomes.into_iter().chain(checks.into_iter().zip(FIRST_CHECK..)) {
            asm.place(label);
            x64!(asm; Mov_rm64_imm32(memory(RSP, 0), outcome));
            asm.branch(Code::Jmp_rel32_64, end);
        }
        asm.place(end);
        leave(asm);
        asm.align();
        asm.place(table);
        constants.borrow().bytes().for_each(|entry| asm.data(entry));
        Some(ScheduleKernel {
            function: Function::new(&self.executable, entry, frame_bytes),
            words,
            pointers,
        })
    }
}

impl Translator<'_> {
    fn slot(&self, reg: Reg) -> i32 {
        (self.words + 8 * reg.index()) as i32
    }

    fn variable(&self, variable: VariableId) -> i32 {
        (self.words + 8 * (self.schedule.program.instrs.len() + variable.index())) as i32
    }

    fn statements(&mut self, statements: &[Statement]) -> Option<()> {
        for run in runs(statements) {
            let (block, [skip, end]) = (Block::new(self.constants), [(); 2].map(|()| self.asm.label()));
            let known = Known { block: &block, values: RefCell::default() };
            run.iter().try_for_each(|statement| self.straight(statement, &known, skip))?;
            drop(known);
            let ops = block.finish();
            ops.values().all(|op| !matches!(op.kind, OpKind::Rare { .. } | OpKind::Exit)).then_some(())?;
            self.pieces.push(Piece::Block(ops));
            match run.last() {
                Some(Statement::Branch(_, [taken, other])) => {
                    self.statements(taken)?;
                    self.pieces.extend([Piece::Jump(end), Piece::Label(skip)]);
                    self.statements(other)?;
                }
                Some(&Statement::Loop(loops::Loop { counter, turns, condition, ref body })) => {
                    self.pieces.extend([Piece::Clear(self.slot(counter)), Piece::Label(skip)]);
                    let test = condition.map(|condition| Piece::Unless(self.variable(condition), end));
                    self.pieces.extend(test);
                    self.statements(body)?;
                    let turns = turns.map(i32::try_from).transpose().ok()?;
                    self.pieces.push(Piece::Next(self.slot(counter), turns, skip));
                }
                _ => {}
            }
            self.pieces.push(Piece::Label(end));
        }
        Some(())
    }

    /// Adds a statement to a block. A branch adds only its jump to `skip`, and a loop nothing.
    fn straight(&mut self, statement: &Statement, known: &Known<'_>, skip: CodeLabel) -> Option<()> {
        let Schedule { program, variables, .. } = self.schedule;
        match *statement {
            Statement::Let(reg) => {
                let lanes = self.define(reg, known)?;
                known.set(self.slot(reg), lanes, self.escapes[reg].then_some(program.dtype(reg)));
            }
            Statement::Declare(variable, Some(value)) | Statement::Assign(variable, value) => {
                known.set(self.variable(variable), self.get(value, known), Some(variables[variable]));
            }
            Statement::Store(array, ref offset, value) => {
                let (lanes, size) = (self.get(value, known), program.dtype(value).size());
                let (insn, lanes) = match size {
                    1 => (store_8, lanes.mask_of(4).and(1)),
                    4 => (store_low_32, lanes),
                    _ => (store_low_64, lanes),
                };
                known
                    .block
                    .push(OpKind::Write(insn, self.locate(array, offset, size, known)?, 0), &[lanes.part(0)]);
            }
            Statement::Check(ref check) => {
                let failed = *self.checks.push_mut(self.asm.label());
                known.block.push(OpKind::Unless(failed), &[self.get(check.holds, known).part(0)]);
            }
            Statement::Branch(condition, _) => {
                _ = known.block.push(OpKind::Unless(skip), &[self.get(condition, known).part(0)])
            }
            Statement::Declare(_, None) | Statement::Loop(_) => {}
        }
        Some(())
    }

    fn define<'b>(&self, reg: Reg, known: &Known<'b>) -> Option<Lanes<'b>> {
        let (program, block, get) = (&self.schedule.program, known.block, |reg| self.get(reg, known));
        let (instr, dtype) = program.instrs[reg];
        Some(match (self.schedule.source(reg), instr) {
            (Some(&Read::Variable(variable)), _) => known.get(self.variable(variable), dtype, OpKind::Read),
            (Some(Read::Element(array, offset)), _) => {
                let element = self.locate(*array, offset, dtype.size(), known)?;
                match dtype {
                    DType::Bool => mask_of_bytes(Lanes::new(
                        block,
                        1,
                        4,
                        &[block.push(OpKind::Read(vpbroadcastb, element), &[])],
                    )),
                    _ => load(block, element, dtype, OpKind::Read),
                }
            }
            (_, Instr::Unary(Unary::Math(function), x)) => translate::call(function, get(x)),
            _ => select(program, reg, get).unwrap_or_else(|| translate::evaluate(block, program, reg, get)),
        })
    }

    fn get<'b>(&self, reg: Reg, known: &Known<'b>) -> Lanes<'b> {
        match self.schedule.program.instrs[reg] {
            (Instr::Const(value), dtype) => translate::constant(known.block, 1, value, dtype),
            (_, dtype) => known.get(self.slot(reg), dtype, OpKind::Fetch),
        }
    }

    /// Computes the address of an element, which the next op must access.
    fn locate(&self, array: ArrayId, offset: &Offset, size: usize, known: &Known<'_>) -> Option<Location> {
        let whole = &self.schedule.arrays[array];
        (whole.dtype.size() == size).then_some(())?;
        for (at, &(index, factor)) in offset.terms.iter().enumerate() {
            let term = OpKind::Term { factor: factor.try_into().ok()?, is_first: at == 0 };
            known.block.push(term, &[self.get(index, known).part(0)]);
        }
        let (constant, length) = (offset.constant.try_into().ok()?, whole.length.try_into().ok()?);
        let (pointer, has_terms) = ((self.pointers + 8 * array.index()) as i32, !offset.terms.is_empty());
        known.block.push(OpKind::Locate { pointer, constant, length, has_terms }, &[]);
        Some(Location::Element(size as u8))
    }
}

type LoadKind = fn(super::insn::Insn, Location) -> OpKind;

/// Loads a number, or a bool that is stored as a mask.
fn load<'b>(block: &'b Block<'b>, location: Location, dtype: DType, kind: LoadKind) -> Lanes<'b> {
    let size = dtype.size().max(4);
    Lanes::new(block, 1, size, &[block.push(kind(if size == 4 { load_32 } else { load_64 }, location), &[])])
}

impl<'b> Known<'b> {
    fn get(&self, slot: i32, dtype: DType, kind: LoadKind) -> Lanes<'b> {
        *self
            .values
            .borrow_mut()
            .entry(slot)
            .or_insert_with(|| load(self.block, Location::Slot(slot), dtype, kind))
    }

    /// Also writes the word, if it is given the type to store.
    fn set(&self, slot: i32, lanes: Lanes<'b>, stored: Option<DType>) {
        self.values.borrow_mut().insert(slot, lanes);
        if let Some(dtype) = stored {
            let insn = if dtype.size() == 8 { store_low_64 } else { store_low_32 };
            self.block.push(OpKind::Write(insn, Location::Slot(slot), 0), &[lanes.part(0)]);
        }
    }
}

impl ScheduleKernel {
    pub fn frame_bytes(&self) -> usize {
        self.function.frame_bytes
    }

    /// Where the words start in the frame.
    pub fn first_word(&self) -> usize {
        self.words / 8
    }

    /// Uses the start of `memory` as its frame. If a check fails, it stops and returns the number of that check.
    pub fn run(
        &self,
        schedule: &Schedule,
        memory: Span,
        ports: &[Span],
        literals: &mut Literals,
    ) -> Result<Option<usize>> {
        let frame = memory.slice_mut::<usize>(0..self.frame_bytes() / 8);
        let mut callback = Callback { program: &schedule.program, literals, error: None };
        frame[0] = std::ptr::from_mut(&mut callback).expose_provenance();
        assert_eq!(ports.len(), schedule.arrays.len());
        for ((pointer, port), array) in
            frame[self.pointers / 8..].iter_mut().zip(ports).zip(schedule.arrays.values())
        {
            *pointer = port.pointer::<u8>(0..array.length * array.dtype.size()).expose_provenance();
        }
        let outcome = self.function.call(frame, 1);
        ensure!(outcome != OUT_OF_BOUNDS as usize, ErrorKind::Internal => "internal error: a loop left its array");
        Ok(outcome.checked_sub(FIRST_CHECK as usize))
    }
}
