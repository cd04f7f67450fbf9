//! Allocates registers for a block and assembles it, in one forward pass.
//!
//! When no register is free, the value with the furthest next use is evicted. It spills to the frame unless it can be
//! rematerialized. Loads are folded into memory operands where the instruction allows.

use iced_x86::Register::{self, EAX, ESI, RAX, RCX, RDI, RDX};
use iced_x86::{Code, Instruction};
use primula_ir::prelude::*;

use super::assembler::{Assembler, CodeLabel, memory, x64};
use super::block::{Location, OpKind, Value, VecOp};
use super::calls;
use super::frame::{ARRAY, FRAME, Frame, OFFSET, TEMPORARY};
use super::insn::{Insn, Rm, gather, test};
use super::translate::Ops;
use super::width::{MOST_REGISTERS, Width, xmm};

const NEVER: u32 = u32::MAX;
/// A value in memory that is used again within this many ops is loaded into a spare register instead of folded.
const REUSE_DISTANCE: u32 = 4;

#[derive(Clone, Copy)]
struct State {
    register: Option<u8>,
    /// The value's spill slot, as an offset in the frame.
    slot: Option<i32>,
    /// The index of the value's next use.
    next: u32,
}

/// The out-of-line code that a block may jump to.
#[derive(Clone, Copy)]
pub(super) struct Exits {
    /// The code that saves every register, and calls [`calls::rare`].
    pub rare: CodeLabel,
    /// The slow path, which reruns the whole block without speculation.
    pub slow: CodeLabel,
}

/// The state at a [`OpKind::Skip`], which the skipped code must restore.
struct Skipped {
    first: Value,
    end: CodeLabel,
    /// The value in each register, and whether it had a spill slot.
    held: [Option<(Value, bool)>; MOST_REGISTERS],
}

struct Allocator<'a> {
    asm: &'a mut Assembler,
    frame: &'a mut Frame,
    ops: &'a Ops,
    exits: Exits,
    states: IdVec<Value, State>,
    owners: [Value; MOST_REGISTERS],
    /// A bit for each register that may be used, and for each that is free.
    usable: u32,
    free: u32,
    free_slots: Vec<i32>,
    skipped: Vec<Skipped>,
    frame_bytes: usize,
    /// The index of the current op, and the next use of each of its operands.
    now: u32,
    after: [u32; 3],
}

/// Assembles a block, and returns the frame size that it needs.
pub(super) fn assemble(asm: &mut Assembler, frame: &mut Frame, ops: &Ops, exits: Exits) -> usize {
    let mut states = ops.table(State { register: None, slot: None, next: NEVER });
    let mut live = Vec::with_capacity(ops.len());
    for (value, op) in ops.iter().rev() {
        if op.has_effect() || states[value].next != NEVER && !matches!(op.kind, OpKind::Fetch(..)) {
            let after = std::array::from_fn(|index| {
                op.operands().get(index).map_or(NEVER, |&operand| states[operand].next)
            });
            op.operands().iter().for_each(|&operand| states[operand].next = value.index() as u32);
            live.push((value, after));
        }
    }
    frame.borrowed = None;
    let (usable, frame_bytes) = (u32::MAX >> (32 - frame.width.registers() + frame.pinned), frame.spills);
    let mut allocator = Allocator {
        asm,
        frame,
        ops,
        exits,
        states,
        owners: Default::default(),
        usable,
        free: usable,
        free_slots: Vec::new(),
        skipped: Vec::new(),
        frame_bytes,
        now: 0,
        after: [0; 3],
    };
    for (value, after) in live.into_iter().rev() {
        (allocator.now, allocator.after) = (value.index() as u32, after);
        allocator.op(value, &ops[value]);
    }
    allocator.frame_bytes
}

impl Allocator<'_> {
    fn op(&mut self, value: Value, op: &VecOp) {
        let target = match (op.kind, op.operands()) {
            (OpKind::Read(insn, location), _) => self.finish(op, insn, 0, location, 0),
            (OpKind::Write(insn, location, immediate), operands) => {
                let first = operands.first().map_or(0, |&operand| self.in_register(operand));
                self.emit(insn, 0, first, location, immediate);
                return self.release(op);
            }
            (OpKind::Compute(insn, immediate), &[a]) => {
                let last = self.anywhere(op, a, insn);
                self.finish(op, insn, 0, last, immediate)
            }
            (OpKind::Compute(insn, immediate), &[a, b]) => {
                let (a, b) = if insn.commutes() && !self.is_held(a) { (b, a) } else { (a, b) };
                let (first, last) = (self.in_register(a), self.anywhere(op, b, insn));
                self.finish(op, insn, first, last, immediate)
            }
            (OpKind::Compute(..), &[a, b, mask]) if self.frame.width == Width::Avx512 => {
                self.blend(op, a, b, mask)
            }
            (OpKind::Permute, &[indices, a, b]) => self.in_place(op, Insn::vpermi2ps, [indices, a, b], 0),
            (OpKind::Compute(insn, _), &[a, b, mask]) => {
                let (first, mask) = (self.in_register(a), self.in_register(mask));
                let last = self.anywhere(op, b, insn);
                self.finish(op, insn, first, last, mask)
            }
            (OpKind::Fused { is_single, is_negated }, _) => {
                self.fused(op, Insn::fused(is_single, is_negated))
            }
            (OpKind::Rare { is_single, function }, &[result, mask, x]) => {
                let (mask, x) = (self.in_register(mask), self.in_register(x));
                let target = self.overwritable(op, result);
                self.rare(is_single, function, [target, mask, x]);
                self.release(op);
                target
            }
            (OpKind::Gather(table), &[indices, mask, target]) => {
                let registers = [indices, mask, target].map(|value| self.in_register(value));
                gather(self.asm, self.frame.width, table, registers);
                self.frame.borrowed = None;
                self.release(op);
                registers[2]
            }
            (OpKind::Exit, &[mask]) => {
                let mask = self.in_register(mask);
                test(self.asm, self.frame.width, mask);
                self.asm.branch(Code::Jne_rel32_64, self.exits.slow);
                return self.release(op);
            }
            (OpKind::Skip, &[mask]) => return self.skip(value, op, mask),
            (OpKind::Join, _) => return self.join(),
            (OpKind::Call(address), &[x]) => self.call(op, address, x),
            (OpKind::Evaluate(reg), _) => {
                self.spill_for_call(|_| true);
                x64!(self.asm;
                    Mov_r64_rm64(RDI, memory(FRAME, 0));
                    Mov_r32_imm32(ESI, reg.index() as u32);
                    Lea_r64_m(RDX, self.frame.exchange(0));
                    Mov_r64_imm64(TEMPORARY, calls::evaluate as *const () as u64);
                    Call_rm64(TEMPORARY);
                );
                return;
            }
            (OpKind::Divide { is_remainder }, &[a, b]) => {
                let (a, b) = (xmm(self.in_register(a)), xmm(self.in_register(b)));
                x64!(self.asm; VEX_Vmovq_rm64_xmm(RAX, a); VEX_Vmovq_rm64_xmm(RCX, b); Cqo(); Idiv_rm64(RCX));
                self.finish_integer(op, if is_remainder { RDX } else { RAX })
            }
            (OpKind::Truncate, &[x]) => {
                let x = xmm(self.in_register(x));
                x64!(self.asm; VEX_Vcvttsd2si_r64_xmmm64(RAX, x));
                self.finish_integer(op, RAX)
            }
            (OpKind::Term { factor, is_first }, &[index]) => {
                self.read_integer(op, index);
                if factor != 1 {
                    self.asm.push(Instruction::with3(Code::Imul_r64_rm64_imm32, RAX, RAX, factor));
                }
                let code = if is_first { Code::Mov_r64_rm64 } else { Code::Add_r64_rm64 };
                return self.asm.push(Instruction::with2(code, OFFSET, RAX));
            }
            (OpKind::Locate { pointer, constant, length, has_terms }, _) => {
                match (has_terms, constant) {
                    (false, _) => x64!(self.asm; Mov_rm64_imm32(OFFSET, constant)),
                    (true, 0) => {}
                    (true, _) => x64!(self.asm; Add_rm64_imm32(OFFSET, constant)),
                }
                x64!(self.asm; Mov_r64_rm64(ARRAY, memory(FRAME, pointer)); Cmp_rm64_imm32(OFFSET, length));
                return self.asm.branch(Code::Jae_rel32_64, self.exits.slow);
            }
            (OpKind::Unless(label), &[condition]) => {
                self.read_integer(op, condition);
                x64!(self.asm; Test_rm32_r32(EAX, EAX));
                return self.asm.branch(Code::Je_rel32_64, label);
            }
            _ => unreachable!("no op has other operands"),
        };
        self.assign(value, target);
    }

    /// Emits an instruction whose result may take any register, even that of an operand.
    fn finish(&mut self, op: &VecOp, insn: Insn, first: u8, last: Location, extra: u8) -> u8 {
        // Claiming may spill, which must not reuse the slot that the instruction is about to read.
        let slots = self.retire(op);
        let target = self.claim();
        self.emit(insn, target, first, last, extra);
        self.free_slots.extend(slots.into_iter().flatten());
        target
    }

    fn skip(&mut self, first: Value, op: &VecOp, mask: Value) {
        let (mask, end) = (self.in_register(mask), self.asm.label());
        test(self.asm, self.frame.width, mask);
        self.asm.branch(Code::Je_rel32_64, end);
        self.release(op);
        let held =
            std::array::from_fn(|at| self.owner(at).map(|value| (value, self.states[value].slot.is_some())));
        self.skipped.push(Skipped { first, end, held });
    }

    /// Restores the registers to their state at the skip, so that both paths agree.
    fn join(&mut self) {
        let Skipped { first, end, held } = self.skipped.pop().expect("a join has a skip");
        let held = held.map(|held| held.filter(|&(value, _)| self.states[value].next != NEVER));
        for (register, held) in held.into_iter().enumerate() {
            let Some(value) = self.owner(register) else { continue };
            if held.map_or(value < first, |(owner, _)| owner != value) {
                self.evict(value);
            }
        }
        for (register, held) in (0..).zip(held) {
            let Some((value, had_slot)) = held else { continue };
            if !self.is_held(value) {
                self.load(register, value);
                self.assign(value, register);
            }
            self.free_slots.extend(self.states[value].slot.take_if(|_| !had_slot));
        }
        self.asm.place(end);
        self.frame.borrowed = None;
    }

    fn owner(&self, register: usize) -> Option<Value> {
        ((self.usable & !self.free) >> register & 1 == 1).then_some(self.owners[register])
    }

    /// Moves the lowest four bytes of an op's only operand to `EAX`.
    fn read_integer(&mut self, op: &VecOp, value: Value) {
        match self.frame.resolve(self.asm, self.source(value).1) {
            Rm::Register(register) => x64!(self.asm; VEX_Vmovd_rm32_xmm(EAX, xmm(register))),
            Rm::Memory(operand) => x64!(self.asm; Mov_r32_rm32(EAX, operand)),
        }
        self.release(op);
    }

    /// Moves the result of an op from a general register.
    fn finish_integer(&mut self, op: &VecOp, result: Register) -> u8 {
        self.frame.borrowed = None;
        self.release(op);
        let target = self.claim();
        x64!(self.asm; VEX_Vmovq_xmm_rm64(xmm(target), result));
        target
    }

    /// Emits a fused multiply-add, in the form that clobbers the operand that is cheapest to lose.
    fn fused(&mut self, op: &VecOp, [form_132, form_213, form_231]: [Insn; 3]) -> u8 {
        let &[a, b, term] = op.operands() else { unreachable!("a fused multiply-add has three operands") };
        let cost = |&value: &Value| match (self.is_held(value), self.next_after(op, value)) {
            (true, NEVER) => 0,
            (false, _) => 1 + u8::from(self.is_foldable(value, form_132)),
            (true, _) => 3,
        };
        let absent = op.operands().iter().filter(|&&value| !self.is_held(value)).count();
        let cost = |value: &Value| if absent == 1 && cost(value) == 2 { 4 } else { cost(value) };
        let (clobbered, [mut first, mut last], mut insn) = match [term, a, b].into_iter().min_by_key(cost) {
            Some(clobbered) if clobbered == term => (term, [a, b], form_231),
            Some(clobbered) if clobbered == a => (a, [b, term], form_213),
            _ => (b, [a, term], form_213),
        };
        if !self.is_held(first) && self.is_held(last) {
            (first, last, insn) = (last, first, if insn == form_213 { form_132 } else { insn });
        }
        self.in_place(op, insn, [clobbered, first, last], 0)
    }

    /// Emits a blend as a bitwise function of three operands. Each order of them has its own truth table.
    fn blend(&mut self, op: &VecOp, a: Value, b: Value, mask: Value) -> u8 {
        let orders = [([a, mask, b], 0xb8), ([b, mask, a], 0xe2), ([mask, a, b], 0xac)];
        let cost = |&([clobbered, ..], _): &([Value; 3], u8)| {
            if self.is_held(clobbered) { 2 * u8::from(self.next_after(op, clobbered) != NEVER) } else { 1 }
        };
        let (operands, table) = orders.into_iter().min_by_key(cost).unwrap_or(orders[0]);
        self.in_place(op, Insn::vpternlogd, operands, table)
    }

    /// Emits an instruction whose result replaces its first operand.
    fn in_place(
        &mut self,
        op: &VecOp,
        insn: Insn,
        [clobbered, first, last]: [Value; 3],
        immediate: u8,
    ) -> u8 {
        let (first, last) = (self.in_register(first), self.anywhere(op, last, insn));
        let target = self.overwritable(op, clobbered);
        self.emit(insn, target, first, last, immediate);
        self.release(op);
        target
    }

    /// A register that holds `value` and may be clobbered: its own at its last use, or else a copy.
    fn overwritable(&mut self, op: &VecOp, value: Value) -> u8 {
        if let Some(register) = self.states[value].register.filter(|_| self.next_after(op, value) == NEVER) {
            return register;
        }
        let target = self.claim();
        self.load(target, value);
        target
    }

    fn rare(&mut self, is_single: bool, function: usize, registers: [u8; 3]) {
        let (done, width) = (self.asm.label(), self.frame.width);
        test(self.asm, width, registers[1]);
        self.asm.branch(Code::Je_rel32_64, done);
        for (word, register) in (0..).step_by(width.bytes() / 8).zip(registers) {
            self.emit(Insn::store_whole, 0, register, Location::Exchange(word), 0);
        }
        x64!(self.asm; Mov_r64_imm64(TEMPORARY, function as u64); Pushq_imm8(i32::from(is_single)));
        self.asm.branch(Code::Call_rel32_64, self.exits.rare);
        x64!(self.asm; Pop_r64(TEMPORARY));
        self.emit(Insn::vmovups, registers[0], 0, Location::Exchange(0), 0);
        self.asm.place(done);
        self.frame.borrowed = None;
    }

    /// Calls a scalar math function. The argument and the result are in `xmm0`.
    fn call(&mut self, op: &VecOp, address: u32, x: Value) -> u8 {
        let (is_last, (insn, source)) = (self.after[0] == NEVER, self.source(x));
        self.spill_for_call(|value| value != x || !is_last);
        if !matches!(source, Location::Register(0)) {
            self.emit(insn, 0, 0, source, 0);
        }
        self.release(op);
        x64!(self.asm; Call_rm64(self.frame.constant(address)));
        self.frame.borrowed = None;
        0
    }

    fn emit(&mut self, insn: Insn, target: u8, first: u8, last: Location, extra: u8) {
        let last = self.frame.resolve(self.asm, last);
        insn.assemble(self.asm, self.frame.width, target, first, last, extra);
    }

    fn is_held(&self, value: Value) -> bool {
        self.states[value].register.is_some()
    }

    fn next_after(&self, op: &VecOp, value: Value) -> u32 {
        op.operands().iter().position(|&operand| operand == value).map_or(NEVER, |index| self.after[index])
    }

    /// The instruction that loads a value, and the value's current location.
    fn source(&self, value: Value) -> (Insn, Location) {
        match (self.states[value], self.ops[value].kind) {
            (State { register: Some(register), .. }, _) => (Insn::vmovups, Location::Register(register)),
            (_, OpKind::Fetch(insn, location)) => (insn, location),
            (State { slot, .. }, _) => {
                let insn = if self.frame.width.is_scalar() { Insn::load_64 } else { Insn::vmovups };
                (insn, Location::Slot(slot.expect("a live value is somewhere")))
            }
        }
    }

    /// Whether `insn` can take `value` as a memory operand without reading past the value's bytes.
    fn is_foldable(&self, value: Value, insn: Insn) -> bool {
        insn.takes_memory()
            && match self.source(value).0 {
                Insn::vmovups => true,
                Insn::load_32 | Insn::load_64 => insn.has_scalar_form(),
                _ => false,
            }
    }

    fn anywhere(&mut self, op: &VecOp, value: Value, insn: Insn) -> Location {
        let is_wanted = self.free.count_ones() > 1 && self.next_after(op, value) <= self.now + REUSE_DISTANCE;
        if is_wanted || !self.is_foldable(value, insn) {
            Location::Register(self.in_register(value))
        } else {
            self.source(value).1
        }
    }

    /// A register that holds `value`, and must not be clobbered.
    fn in_register(&mut self, value: Value) -> u8 {
        if let (Insn::vmovups, Location::Accumulator(number)) = self.source(value)
            && let Some(register) = self.frame.pinned_register(number)
        {
            return register;
        }
        self.states[value].register.unwrap_or_else(|| {
            let register = self.claim();
            self.load(register, value);
            self.assign(value, register);
            register
        })
    }

    fn load(&mut self, register: u8, value: Value) {
        let (insn, source) = self.source(value);
        self.emit(insn, register, 0, source, 0);
    }

    fn assign(&mut self, value: Value, register: u8) {
        (self.states[value].register, self.owners[usize::from(register)]) = (Some(register), value);
        self.free &= !(1 << register);
    }

    /// Returns a free register, evicting a value if needed. The register stays free until it is assigned.
    fn claim(&mut self) -> u8 {
        if self.free == 0 {
            // Evicting a value that needs no store costs half as much, so its distance counts double.
            let distance = |&value: &Value| {
                u64::from(self.states[value].next - self.now) << u8::from(self.is_saved(value))
            };
            let owners = &self.owners[..self.usable.count_ones() as usize];
            if let Some(victim) = owners.iter().copied().max_by_key(distance) {
                self.evict(victim);
            }
        }
        self.free.trailing_zeros() as u8
    }

    fn is_saved(&self, value: Value) -> bool {
        self.states[value].slot.is_some() || matches!(self.ops[value].kind, OpKind::Fetch(..))
    }

    fn evict(&mut self, value: Value) {
        let Some(register) = self.states[value].register.take() else { return };
        self.free |= 1 << register;
        if !self.is_saved(value) {
            let (insn, size) = if self.frame.width.is_scalar() {
                (Insn::store_low_64, 8)
            } else {
                (Insn::store_whole, self.frame.width.bytes())
            };
            let slot = self.free_slots.pop().unwrap_or_else(|| {
                self.frame_bytes += size;
                (self.frame_bytes - size) as i32
            });
            self.states[value].slot = Some(slot);
            self.emit(insn, 0, register, Location::Slot(slot), 0);
        }
    }

    /// Evicts values before a call, which clobbers every vector register.
    fn spill_for_call(&mut self, must_leave: impl Fn(Value) -> bool) {
        for register in 0..16 {
            if let Some(value) = self.owner(register).filter(|&value| must_leave(value)) {
                self.evict(value);
            }
        }
        self.frame.borrowed = None;
    }

    /// Frees the registers of the operands that were read for the last time, and returns their slots.
    fn retire(&mut self, op: &VecOp) -> [Option<i32>; 3] {
        let mut slots = [None; 3];
        for ((&operand, next), slot) in op.operands().iter().zip(self.after).zip(&mut slots) {
            let state = &mut self.states[operand];
            state.next = next;
            if next == NEVER {
                self.free |= state.register.take().map_or(0, |register| 1 << register);
                *slot = state.slot.take();
            }
        }
        slots
    }

    fn release(&mut self, op: &VecOp) {
        let slots = self.retire(op);
        self.free_slots.extend(slots.into_iter().flatten());
    }
}
