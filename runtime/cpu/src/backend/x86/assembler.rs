//! Collects encoded instructions, and resolves the labels among them.

use std::cell::LazyCell;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use primula_ir::define_id;
use primula_ir::prelude::*;

define_id! {
    /// A place in the code.
    CodeLabel, "l"
}

pub(super) struct Assembler {
    /// A tape that reuses all its code never needs one.
    encoder: LazyCell<Encoder>,
    offset: usize,
    labels: IdVec<CodeLabel, usize>,
    /// Fixups: the end offset of each instruction whose last four bytes are the displacement to a label.
    references: Vec<(usize, CodeLabel)>,
}

/// Assembles an instruction from the name of its `Code` and its operands.
macro_rules! x64 {
    ($asm:expr; $($code:ident($($operand:expr),*));+ $(;)?) => {{
        $($asm.push($crate::backend::x86::assembler::x64!(@new iced_x86::Code::$code $(, $operand)*));)+
    }};
    (@new $code:expr) => { Ok(iced_x86::Instruction::with($code)) };
    (@new $code:expr, $a:expr) => { iced_x86::Instruction::with1($code, $a) };
    (@new $code:expr, $a:expr, $b:expr) => { iced_x86::Instruction::with2($code, $a, $b) };
}
pub(super) use x64;

pub(super) fn memory(base: Register, offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, offset.into(), u32::from(offset != 0))
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: LazyCell::new(|| Encoder::new(64)),
            offset: 0,
            labels: IdVec::default(),
            references: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        let length =
            instruction.and_then(|instruction| self.encoder.encode(&instruction, self.offset as u64));
        self.offset += length.expect("every form is given its own kinds of operand");
    }

    pub fn data(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.offset += bytes.len();
    }

    /// Pads to the next cache line with `int3`, and returns the new offset.
    pub fn align(&mut self) -> usize {
        self.data(&[0xcc; 64][..self.offset.wrapping_neg() % 64]);
        self.offset
    }

    pub fn label(&mut self) -> CodeLabel {
        self.labels.push(usize::MAX)
    }

    pub fn place(&mut self, label: CodeLabel) {
        self.labels[label] = self.offset;
    }

    /// A jump or a call with a 32-bit distance.
    pub fn branch(&mut self, code: Code, label: CodeLabel) {
        self.push(Instruction::with_branch(code, self.offset as u64));
        self.references.push((self.offset, label));
    }

    pub fn address(&mut self, register: Register, label: CodeLabel) {
        let here = MemoryOperand::with_base_displ(Register::RIP, self.offset as i64);
        x64!(self; Lea_r64_m(register, here));
        self.references.push((self.offset, label));
    }

    /// Applies the fixups and returns the code, or `None` if a displacement overflows 32 bits.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        let mut code = LazyCell::get_mut(&mut self.encoder).map(Encoder::take_buffer).unwrap_or_default();
        for (end, label) in self.references {
            let distance = i32::try_from(self.labels[label] as i128 - end as i128).ok()?;
            code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Some(code)
    }
}
