//! Wraps the blocks of a loop in a function whose arguments are a frame and a row count.
//!
//! The row length is fixed in the code, so a row is a counted loop over full groups of lanes, followed by straight-line
//! code for the remainder. Both speculate that no strong-zero guard fires, and a full group also takes the fast paths
//! of math functions. When a speculation fails, a side exit reruns the block in its slow path.

use iced_x86::Code;
use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

use super::allocate::{Exits, assemble};
use super::assembler::{Assembler, CodeLabel, memory, x64};
use super::block::{OpKind, WIDTH};
use super::calls;
use super::enter::Entry;
use super::frame::{CONSTANTS, COUNTERS, FRAME, Frame, TEMPORARY};
use super::insn::{Rm, ymm};
use super::reduce::Reducer;
use super::streams::Stream;
use super::translate::{Assumption, Ops, Translator};
use crate::backend::LONGEST_WITH_SLOW_PATH;

/// The last entry is not callee-saved. Its slot keeps the stack aligned for calls, and holds the function's result.
const CALLEE_SAVED: [Register; 7] = [RBX, RBP, R12, R13, R14, R15, TEMPORARY];
/// Excludes `TEMPORARY`.
const CALLER_SAVED: [Register; 8] = [RCX, RDX, RSI, RDI, R8, R9, R10, R11];

pub(super) struct Emitter<'a> {
    asm: &'a mut Assembler,
    translator: Translator<'a>,
    streams: &'a [Stream],
    frame: Frame,
    is_scalar: bool,
    has_slow_path: bool,
    /// The lanes of a full group.
    group: usize,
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

/// The blocks of one function.
pub(super) struct Row {
    groups: usize,
    full: Group,
    rest: Group,
}

impl<'a> Emitter<'a> {
    pub fn new(asm: &'a mut Assembler, translator: Translator<'a>, streams: &'a [Stream]) -> Self {
        let (body, is_scalar) = (translator.body, translator.body.length == 1);
        let frame = Frame::new(streams, translator.accumulators, is_scalar);
        // Four independent chains hide the latency of a math function. A long body has enough parallelism with fewer,
        // and must still fit the micro-op cache.
        let registers = || match body.program.cost() {
            _ if translator.is_batched => 8,
            ..=600 => 4,
            601..=2400 => 2,
            _ => 1,
        };
        let group = if is_scalar { usize::MAX } else { registers() * WIDTH / body.width() };
        let (constants, exits) = (asm.label(), Exits { rare: asm.label(), slow: asm.label() });
        Self {
            asm,
            translator,
            streams,
            frame_bytes: frame.spills,
            frame,
            is_scalar,
            has_slow_path: !is_scalar || body.program.instrs.len() <= LONGEST_WITH_SLOW_PATH,
            group,
            constants,
            exits,
            has_rare: false,
        }
    }

    /// Builds the blocks of a row. Emits nothing yet, since the loop may turn out to have an unsupported micro-op.
    pub fn translate(&self, columns: usize) -> Option<Row> {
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
        let groups = columns / self.group;
        let full = blocks(self.group * groups.min(1), Assumption::Ordinary)?;
        Some(Row { groups, full, rest: blocks(columns % self.group, Assumption::NoNan)? })
    }

    /// Emits a function that runs a scalar program once for each row, and returns how many rows it has left. It stops early if the carry
    /// of the port `condition` becomes false.
    pub fn repeated(&mut self, Row { rest, .. }: Row, condition: Option<usize>) -> Entry {
        let ([step, slow, after_step, end], left) = ([(); 4].map(|()| self.asm.label()), memory(RSP, 0));
        let entry = enter(self.asm, self.constants);
        x64!(self.asm; Mov_rm64_r64(left, RSI));
        self.frame.load_pointers(self.asm);
        self.block(&self.translator.first_carries());
        self.asm.place(step);
        self.exits.slow = slow;
        self.block(&rest.fast);
        self.asm.place(after_step);
        self.frame.advance(self.asm, self.streams.iter().map(|stream| stride(stream, 1)));
        x64!(self.asm; Dec_rm64(left));
        if let Some(carry) = condition.and_then(|port| self.translator.carry(port)) {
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
        entry
    }

    /// Emits the function for a row, and returns its entry point.
    pub fn function(&mut self, Row { groups, full, rest }: Row) -> Entry {
        let entry = enter(self.asm, self.constants);
        let [row, group, after_groups, after_rest, after_rows, slow_group, slow_rest, zero_row] =
            [(); 8].map(|()| self.asm.label());
        let zero_row_test = (!self.is_scalar).then(|| self.translator.zero_row_test()).flatten();
        x64!(self.asm; Mov_r64_rm64(COUNTERS[0], RSI));
        self.frame.load_pointers(self.asm);
        if !self.is_scalar {
            self.block(&self.translator.edge(Reducer::start, true));
            self.asm.place(row);
            if let Some(test) = &zero_row_test {
                self.exits.slow = zero_row;
                self.block(test);
            }
            self.block(&self.translator.edge(Reducer::start, false));
        }
        // A short row needs no loop, unless it has a slow path to count in.
        let is_straight = groups == 1 && full.slow.is_none();
        if is_straight {
            self.block(&full.fast);
            self.skip_group();
        } else if groups > 0 {
            x64!(self.asm; Mov_r64_imm64(COUNTERS[1], groups as u64));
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
        if !self.is_scalar {
            self.block(&self.translator.edge(Reducer::finish, false));
            let (streams, lanes) = (self.streams, self.group as isize);
            let distances = streams.iter().map(|stream| {
                stride(stream, 1).wrapping_sub(stride(stream, 0).wrapping_mul(groups as isize * lanes))
            });
            self.frame.advance(self.asm, distances);
            x64!(self.asm; Dec_rm64(COUNTERS[0]));
            self.asm.branch(Code::Jne_rel32_64, row);
            self.asm.place(after_rows);
            self.block(&self.translator.edge(Reducer::finish, true));
            x64!(self.asm; VEX_Vzeroupper());
        }
        leave(self.asm);
        if zero_row_test.is_some() {
            self.asm.place(zero_row);
            self.frame.advance(self.asm, self.streams.iter().map(|stream| stride(stream, 1)));
            x64!(self.asm; Dec_rm64(COUNTERS[0]));
            self.asm.branch(Code::Jne_rel32_64, row);
            self.asm.branch(Code::Jmp_rel32_64, after_rows);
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
        entry
    }

    fn skip_group(&mut self) {
        let distances = self.streams.iter().map(|stream| self.group as isize * stride(stream, 0));
        self.frame.advance(self.asm, distances);
    }

    /// Moves past a full group, and sets the zero flag if that was the last.
    fn next_group(&mut self) {
        self.skip_group();
        x64!(self.asm; Dec_rm64(COUNTERS[1]));
    }

    fn block(&mut self, ops: &Ops) {
        self.has_rare |= ops.values().any(|op| matches!(op.kind, OpKind::Rare { .. }));
        let frame_bytes = assemble(self.asm, &mut self.frame, ops, self.is_scalar, self.exits);
        self.frame_bytes = self.frame_bytes.max(frame_bytes);
    }

    /// Emits the helper code that all row functions share, and returns the size of their frame.
    pub fn finish(mut self) -> usize {
        if self.has_rare {
            self.call_rare();
        }
        self.asm.align();
        self.asm.place(self.constants);
        self.asm.data(bytemuck::cast_slice(&self.translator.constants.borrow().entries));
        self.frame_bytes
    }

    /// Emits a trampoline that calls `calls::rare` on the exchange area and preserves every register but `TEMPORARY`,
    /// which holds the scalar function. The word above the return address says whether the lanes are `f32`.
    fn call_rare(&mut self) {
        let (asm, vector) = (&mut *self.asm, |number: u8| memory(RSP, i32::from(number) * WIDTH as i32));
        asm.place(self.exits.rare);
        CALLER_SAVED.into_iter().for_each(|register| x64!(asm; Push_r64(register)));
        let is_single = memory(RSP, 8 * (CALLER_SAVED.len() as i32 + 1));
        x64!(asm; Mov_r64_rm64(RDX, is_single); Sub_rm64_imm32(RSP, 16 * WIDTH as i32));
        (0..16).for_each(|number| x64!(asm; VEX_Vmovups_ymmm256_ymm(vector(number), ymm(number))));
        x64!(asm;
            Lea_r64_m(RDI, self.frame.exchange(0));
            Mov_r64_rm64(RSI, TEMPORARY);
            VEX_Vzeroupper();
            Mov_r64_imm64(TEMPORARY, calls::rare as *const () as u64);
            Call_rm64(TEMPORARY);
        );
        (0..16).for_each(|number| x64!(asm; VEX_Vmovups_ymm_ymmm256(ymm(number), vector(number))));
        x64!(asm; Add_rm64_imm32(RSP, 16 * WIDTH as i32));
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

/// A stream's stride along an axis, counted from the innermost.
fn stride(stream: &Stream, back: usize) -> isize {
    stream.strides.iter().nth_back(back).copied().unwrap_or(0)
}
