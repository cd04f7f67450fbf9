//! What a kernel keeps in its general registers, and in the frame that its caller gives it.
//!
//! The frame is in scratch memory, so a program of any length needs little stack. It holds the address of the caller's
//! [`Callback`](super::calls::Callback), the streams' pointers, the parameters, the exchange area for calls into Rust, the accumulators
//! that have no register, and then the spill slots.

use iced_x86::MemoryOperand;
use iced_x86::Register::{self, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};

use super::assembler::{Assembler, memory, x64};
use super::block::Location;
use super::calls::EXCHANGE_WORDS;
use super::descriptor::Number;
use super::insn::Rm;
use super::width::Width;

/// The scratch register, which also holds any pointer that has no register of its own.
pub(super) const TEMPORARY: Register = RAX;
pub(super) const CONSTANTS: Register = RBX;
pub(super) const FRAME: Register = RBP;
/// How many rows are left, and how many groups of this row.
pub(super) const COUNTERS: [Register; 2] = [R12, R13];
/// The array and the offset of the element that a schedule is about to access.
pub(super) const ARRAY: Register = RDX;
pub(super) const OFFSET: Register = RCX;
const POINTERS: &[Register] = &[RCX, RDX, RSI, RDI, R8, R9, R10, R11, R14, R15];
/// A scalar kernel makes calls, so its pointers need callee-saved registers. It has no loops, so `COUNTERS` are free.
const SCALAR_POINTERS: &[Register] = &[R14, R15, R13, R12];

pub(super) struct Frame {
    pub width: Width,
    /// The register of each stream that has one.
    registers: Vec<Option<Register>>,
    exchange: i32,
    accumulators: i32,
    /// How many of the last vector registers are accumulators.
    pub pinned: u8,
    /// Where the spills start.
    pub spills: usize,
    /// The stream whose pointer is in the temporary register.
    pub borrowed: Option<u32>,
}

impl Frame {
    /// `streams` are as in a [`Descriptor`](super::descriptor::Descriptor).
    pub fn new(streams: &[(bool, isize)], parameters: usize, accumulators: u32, width: Width) -> Self {
        let mut free = if width.is_scalar() { SCALAR_POINTERS } else { POINTERS }.iter().copied();
        let registers =
            streams.iter().map(|&(has_array, _)| has_array.then(|| free.next()).flatten()).collect();
        let exchange = (8 * (1 + streams.len() + parameters)).next_multiple_of(width.bytes());
        let after = exchange + 8 * EXCHANGE_WORDS;
        let (pinned, spills) =
            (accumulators.min(width.most_pinned()) as u8, after + width.bytes() * accumulators as usize);
        let (exchange, accumulators) = (exchange as i32, after as i32);
        Self { width, registers, exchange, accumulators, pinned, spills, borrowed: None }
    }

    /// The operand that addresses a location. It may use `TEMPORARY`, so it is valid only until the next call.
    #[inline]
    pub fn resolve(&mut self, asm: &mut Assembler, location: Location) -> Rm {
        Rm::Memory(match location {
            Location::Register(register) => return Rm::Register(register),
            Location::Slot(offset) => memory(FRAME, offset),
            Location::Element(size) => MemoryOperand::with_base_index_scale(ARRAY, OFFSET, size.into()),
            Location::Constant(number) => self.constant(number),
            Location::Pointer(stream) => pointer(stream as usize),
            Location::Exchange(word) => self.exchange(8 * word as usize),
            Location::Accumulator(number) if let Some(register) = self.pinned_register(number) => {
                return Rm::Register(register);
            }
            Location::Accumulator(number) => {
                memory(FRAME, self.accumulators + number as i32 * self.width.bytes() as i32)
            }
            Location::Stream(stream, offset) => {
                let register = self.registers[stream as usize];
                if register.is_none() && self.borrowed.replace(stream) != Some(stream) {
                    x64!(asm; Mov_r64_rm64(TEMPORARY, pointer(stream as usize)));
                }
                memory(register.unwrap_or(TEMPORARY), offset)
            }
        })
    }

    /// The vector register of an accumulator, if it has one.
    pub fn pinned_register(&self, number: u32) -> Option<u8> {
        (number < self.pinned.into()).then(|| self.width.registers() - 1 - number as u8)
    }

    pub fn constant(&self, number: u32) -> MemoryOperand {
        memory(CONSTANTS, number as i32 * self.width.bytes() as i32)
    }

    pub fn exchange(&self, byte: usize) -> MemoryOperand {
        memory(FRAME, self.exchange + byte as i32)
    }

    pub fn load_pointers(&self, asm: &mut Assembler) {
        for (stream, register) in self.registers.iter().enumerate() {
            if let Some(register) = *register {
                x64!(asm; Mov_r64_rm64(register, pointer(stream)));
            }
        }
    }

    pub fn parameter(&self, index: u32) -> MemoryOperand {
        pointer(self.registers.len() + index as usize)
    }

    /// Moves each stream by its distance.
    pub fn advance(&self, asm: &mut Assembler, distances: impl IntoIterator<Item = Number>) {
        for (stream, (&register, distance)) in self.registers.iter().zip(distances).enumerate() {
            match (register, distance) {
                (_, Number::Immediate(0)) => {}
                (Some(register), Number::Immediate(bytes)) => x64!(asm; Add_rm64_imm32(register, bytes)),
                (None, Number::Immediate(bytes)) => x64!(asm; Add_rm64_imm32(pointer(stream), bytes)),
                (Some(register), Number::Parameter(index)) => {
                    x64!(asm; Add_r64_rm64(register, self.parameter(index)))
                }
                (None, Number::Parameter(index)) => {
                    x64!(asm; Mov_r64_rm64(TEMPORARY, self.parameter(index)); Add_rm64_r64(pointer(stream), TEMPORARY))
                }
            }
        }
    }
}

fn pointer(stream: usize) -> MemoryOperand {
    memory(FRAME, 8 * (1 + stream as i32))
}
