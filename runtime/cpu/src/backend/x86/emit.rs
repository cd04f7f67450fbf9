//! Wraps the blocks of a loop in a function whose arguments are a frame and a row count.
//!
//! A row is a counted loop over full groups of lanes, followed by straight-line code for the remainder, whose length is
//! fixed. Both speculate that no strong-zero guard fires, and a full group also takes the fast paths
//! of math functions. When a speculation fails, a side exit reruns the block in its slow path.

use iced_x86::Code;
use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

use super::allocate::{Exits, assemble};
use super::assembler::{Assembler, CodeLabel, memory, x64};
use super::block::OpKind;
use super::calls;
use super::descriptor::{Descriptor, Number};
use super::enter::Entry;
use super::frame::{CONSTANTS, COUNTERS, FRAME, Frame, TEMPORARY};
use super::insn::{Insn, Rm};
use super::reduce::Reducer;
use super::translate::{Assumption, Ops, Translator};
use super::width::Width;
use crate::backend::LONGEST_WITH_SLOW_PATH;

/// The last entry is not callee-saved. Its slot keeps the stack aligned for calls, and holds the function's result.
const CALLEE_SAVED: [Register; 7] = [RBX, RBP, R12, R13, R14, R15, TEMPORARY];
/// Excludes `TEMPORARY`.
const CALLER_SAVED: [Register; 8] = [RCX, RDX, RSI, RDI, R8, R9, R10, R11];

pub(super) struct Emitter<'a> {
    asm: &'a mut Assembler,
    translator: Translator<'a>,
    frame: Frame,
    has_slow_path: bool,
    constants: CodeLabel,
    exits: Exits,
    has_rare: bool,
    frame_bytes: usize,
}

/// After a side exit, the slow path runs up to this many groups, since unusual arguments tend to come in runs.
const SLOW_GROUPS: i32 = 16;

/// The code for one group of lanes.
#[derive(Default)]
struct Group {
    fast: Ops,
    /// The target of the side exits in `fast`, if it has any.
    slow: Option<Ops>,
}

impl<'a> Emitter<'a> {
    pub fn new(asm: &'a mut Assembler, translator: Translator<'a>) -> Self {
        let (streams, width) = (&translator.descriptor.streams, translator.descriptor.width);
        let frame = Frame::new(streams, translator.row.parameter_count, translator.accumulators(), width);
        let (constants, exits) = (asm.label(), Exits { rare: asm.label(), slow: asm.label() });
        Self {
            asm,
            has_slow_path: !width.is_scalar() || translator.program().instrs.len() <= LONGEST_WITH_SLOW_PATH,
            translator,
            frame_bytes: frame.spills,
            frame,
            constants,
            exits,
            has_rare: false,
        }
    }

    /// Builds the blocks of a full group and of the remainder. Emits nothing yet, since the loop may turn out to have an unsupported micro-op.
    fn translate(&self) -> Option<[Group; 2]> {
        let blocks = |lanes, assumption| {
            if lanes == 0 {
                return Some(Group::default());
            }
            let fast = self.translator.group(lanes, assumption)?;
            let has_exits = self.has_slow_path && fast.values().any(|op| op.kind == OpKind::Exit);
            let slow =
                if has_exits { Some(self.translator.group(lanes, Assumption::Nothing)?) } else { None };
            Some(Group { fast, slow })
        };
        let lanes = if self.translator.row.groups == Number::Immediate(0) {
            0
        } else {
            self.translator.descriptor.group
        };
        Some([blocks(lanes, Assumption::Ordinary)?, blocks(self.translator.row.rest, Assumption::NoNan)?])
    }

    /// Emits a function that runs a scalar program once for each row, and returns how many rows it has left. It stops early if the carry
    /// that is the output `condition` becomes false.
    pub fn repeated(&mut self, condition: Option<usize>) -> Option<Entry> {
        let [_, rest] = self.translate()?;
        let ([step, slow, after_step, end], left) = ([(); 4].map(|()| self.asm.label()), memory(RSP, 0));
        let entry = enter(self.asm, self.constants);
        x64!(self.asm; Mov_rm64_r64(left, RSI));
        self.frame.load_pointers(self.asm);
        self.block(&self.translator.first_carries());
        self.asm.place(step);
        self.exits.slow = slow;
        self.block(&rest.fast);
        self.asm.place(after_step);
        self.frame.advance(self.asm, self.translator.row.to_next.iter().copied());
        x64!(self.asm; Dec_rm64(left));
        if let Some(carry) = condition.and_then(|output| self.translator.carry(output)) {
            self.asm.branch(Code::Je_rel32_64, end);
            self.frame.borrowed = None;
            let Rm::Memory(carry) = self.frame.resolve(self.asm, carry) else {
                unreachable!("a stream is in memory")
            };
            x64!(self.asm; Cmp_rm8_imm8(carry, 0));
        }
        self.asm.branch(Code::Jne_rel32_64, step);
        self.asm.place(end);
        leave(self.asm);
        if let Some(ops) = rest.slow {
            self.asm.place(slow);
            self.block(&ops);
            self.asm.branch(Code::Jmp_rel32_64, after_step);
        }
        Some(entry)
    }

    /// Emits the function for a row, and returns its entry point.
    pub fn function(&mut self) -> Option<Entry> {
        let ([full, rest], groups) = (self.translate()?, self.translator.row.groups);
        let entry = enter(self.asm, self.constants);
        let [row, group, after_groups, after_rest, after_rows, slow_group, slow_rest, zero_row, after_test] =
            [(); 9].map(|()| self.asm.label());
        let zero_row_test = self.translator.zero_row_test();
        x64!(self.asm; Mov_r64_rm64(COUNTERS[0], RSI));
        self.frame.load_pointers(self.asm);
        if !self.frame.width.is_scalar() {
            self.block(&self.translator.edge(Reducer::start, true));
            self.block(&self.translator.hoisted());
            self.asm.place(row);
            if let Some(test) = &zero_row_test {
                self.exits.slow = zero_row;
                self.block(test);
            }
            self.asm.place(after_test);
            self.block(&self.translator.edge(Reducer::start, false));
        }
        // A short row needs no loop, unless it has a slow path to count in.
        let is_straight = groups == Number::Immediate(1) && full.slow.is_none();
        if is_straight {
            self.block(&full.fast);
            self.skip_group();
        } else if groups != Number::Immediate(0) {
            match groups {
                Number::Immediate(count) => x64!(self.asm; Mov_rm64_imm32(COUNTERS[1], count)),
                Number::Parameter(index) => {
                    x64!(self.asm; Mov_r64_rm64(COUNTERS[1], self.frame.parameter(index)))
                }
            }
            self.asm.place(group);
            self.exits.slow = slow_group;
            self.block(&full.fast);
            self.next_group();
            self.asm.branch(Code::Jne_rel32_64, group);
            self.asm.place(after_groups);
        }
        self.exits.slow = slow_rest;
        self.block(&rest.fast);
        self.asm.place(after_rest);
        if !self.frame.width.is_scalar() {
            self.block(&self.translator.edge(Reducer::finish, false));
            self.frame.advance(self.asm, self.translator.row.to_next.iter().copied());
            x64!(self.asm; Dec_rm64(COUNTERS[0]));
            self.asm.branch(Code::Jne_rel32_64, row);
            self.asm.place(after_rows);
            self.block(&self.translator.edge(Reducer::finish, true));
            x64!(self.asm; VEX_Vzeroupper());
        }
        leave(self.asm);
        if let Some(test) = &zero_row_test {
            // A second copy of the test makes a run of skipped rows a loop with one jump.
            self.asm.place(zero_row);
            self.frame.advance(self.asm, self.translator.row.to_skip.iter().copied());
            x64!(self.asm; Dec_rm64(COUNTERS[0]));
            self.asm.branch(Code::Je_rel32_64, after_rows);
            self.exits.slow = zero_row;
            self.block(test);
            self.asm.branch(Code::Jmp_rel32_64, after_test);
        }
        if let Some(slow) = full.slow {
            self.asm.place(slow_group);
            self.block(&slow);
            self.next_group();
            self.asm.branch(Code::Je_rel32_64, after_groups);
            x64!(self.asm; Test_rm64_imm32(COUNTERS[1], SLOW_GROUPS - 1));
            self.asm.branch(Code::Jne_rel32_64, slow_group);
            self.asm.branch(Code::Jmp_rel32_64, group);
        }
        if let Some(slow) = rest.slow {
            self.asm.place(slow_rest);
            self.block(&slow);
            self.asm.branch(Code::Jmp_rel32_64, after_rest);
        } else if !self.has_slow_path {
            self.asm.place(slow_rest);
            x64!(self.asm; Mov_rm64_imm32(memory(FRAME, 0), 0));
            self.asm.branch(Code::Jmp_rel32_64, after_rest);
        }
        Some(entry)
    }

    fn skip_group(&mut self) {
        let Descriptor { streams, group, .. } = self.translator.descriptor;
        let distances = streams.iter().map(|&(_, step)| Number::Immediate(*group as i32 * step as i32));
        self.frame.advance(self.asm, distances);
    }

    /// Moves past a full group, and sets the zero flag if that was the last.
    fn next_group(&mut self) {
        self.skip_group();
        x64!(self.asm; Dec_rm64(COUNTERS[1]));
    }

    fn block(&mut self, ops: &Ops) {
        self.has_rare |= ops.values().any(|op| matches!(op.kind, OpKind::Rare { .. }));
        let frame_bytes = assemble(self.asm, &mut self.frame, ops, self.exits);
        self.frame_bytes = self.frame_bytes.max(frame_bytes);
    }

    /// Emits the helper code and the constants of the function, and returns the size of its frame.
    pub fn finish(mut self) -> usize {
        if self.has_rare {
            self.call_rare();
        }
        self.asm.align();
        self.asm.place(self.constants);
        self.translator.constants.borrow().bytes().for_each(|entry| self.asm.data(entry));
        self.frame_bytes
    }

    /// Emits a trampoline that calls `calls::rare` on the exchange area and preserves every register but `TEMPORARY`,
    /// which holds the scalar function. The word above the return address says whether the lanes are `f32`.
    fn call_rare(&mut self) {
        let (width, rare) = match self.frame.width {
            Width::Avx512 => (Width::Avx512, calls::rare::<8> as *const ()),
            _ => (Width::Avx2, calls::rare::<4> as *const ()),
        };
        let (asm, offset) = (&mut *self.asm, |number: u8| i32::from(number) * width.bytes() as i32);
        let move_all = |asm: &mut Assembler, insn: Insn| {
            for number in 0..width.registers() {
                insn.assemble(asm, width, number, number, Rm::Memory(memory(RSP, offset(number))), 0);
            }
        };
        asm.place(self.exits.rare);
        CALLER_SAVED.into_iter().for_each(|register| x64!(asm; Push_r64(register)));
        let is_single = memory(RSP, 8 * (CALLER_SAVED.len() as i32 + 1));
        x64!(asm; Mov_r64_rm64(RDX, is_single); Sub_rm64_imm32(RSP, offset(width.registers())));
        move_all(asm, Insn::store_whole);
        x64!(asm;
            Lea_r64_m(RDI, self.frame.exchange(0));
            Mov_r64_rm64(RSI, TEMPORARY);
            VEX_Vzeroupper();
            Mov_r64_imm64(TEMPORARY, rare as u64);
            Call_rm64(TEMPORARY);
        );
        move_all(asm, Insn::vmovups);
        x64!(asm; Add_rm64_imm32(RSP, offset(width.registers())));
        CALLER_SAVED.into_iter().rev().for_each(|register| x64!(asm; Pop_r64(register)));
        x64!(asm; Retnq());
    }
}

/// Starts a function whose first argument is its frame.
pub(super) fn enter(asm: &mut Assembler, constants: CodeLabel) -> Entry {
    let entry = Entry::begin(asm);
    CALLEE_SAVED.into_iter().for_each(|register| x64!(asm; Push_r64(register)));
    x64!(asm; Mov_r64_rm64(FRAME, RDI));
    asm.address(CONSTANTS, constants);
    entry
}

/// Returns the word on top of the stack.
pub(super) fn leave(asm: &mut Assembler) {
    CALLEE_SAVED.into_iter().rev().for_each(|register| x64!(asm; Pop_r64(register)));
    x64!(asm; Retnq());
}
