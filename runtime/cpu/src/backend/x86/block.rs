//! Straight-line vector code in SSA form, before register allocation. Pure ops are deduplicated as they are added.

use std::cell::RefCell;

use primula_ir::prelude::*;
use primula_ir::{Reg, Table, define_id};

use super::assembler::CodeLabel;
use super::evex::prefixes;
use super::insn::Insn;
use super::width::Width;

define_id! {
    /// The contents of one vector register.
    Value, "v"
}

/// The contents of a constant. A narrower register takes the first words.
pub(super) type Words = [u64; 8];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Location {
    /// An entry of the kernel's constants.
    Constant(u32),
    /// A byte offset from a stream's pointer.
    Stream(u32, i32),
    /// The frame slot of a stream's pointer. For a stream with no array, the slot holds an element offset.
    Pointer(u32),
    /// A word of the exchange area, which holds the arguments and results of calls into Rust.
    Exchange(u32),
    /// An accumulator vector, which stays live across blocks.
    Accumulator(u32),
    /// A vector register, which only the allocator assigns.
    Register(u8),
    /// A spill slot, or a word of a schedule, as an offset in the frame.
    Slot(i32),
    /// The element of this size that the latest [`OpKind::Locate`] found.
    Element(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum OpKind {
    /// A load from memory that the block does not change. It is rematerialized at its uses, and never spilled.
    Fetch(Insn, Location),
    /// A load that stays in program order.
    Read(Insn, Location),
    /// A store or a prefetch, with an immediate.
    Write(Insn, Location, u8),
    /// An instruction with an immediate. The operands of a blend end with its mask.
    Compute(Insn, u8),
    /// `a·b + c`. `is_negated` applies to the product and to `c`.
    Fused {
        is_single: bool,
        is_negated: [bool; 2],
    },
    /// Takes indices and two registers, and picks 4-byte words from both. Only for AVX-512.
    Permute,
    /// Loads entries of a table. It takes `i32` indices that are in range, a mask of ones, and the destination.
    Gather(Table),
    /// A side exit: jumps to the block's slow path if any lane of the mask operand is set.
    Exit,
    /// Jumps to the matching `Join` if no lane of the mask operand is set. The values between them are then garbage.
    Skip,
    Join,
    /// Takes a result, a mask and an argument. Replaces the masked lanes of the result by `function(argument)`.
    Rare {
        is_single: bool,
        function: usize,
    },
    /// Calls a function of one float, whose address is a constant. Only in a scalar kernel.
    Call(u32),
    /// Calls `calls::evaluate` on an instruction whose operands are in the exchange area. Only in a scalar kernel.
    Evaluate(Reg),
    /// The quotient or the remainder of two `i64`, which must not trap. Only in a scalar kernel.
    Divide {
        is_remainder: bool,
    },
    /// Converts an `f64` to an `i64`, and gives `i64::MIN` if it does not fit. Only in a scalar kernel.
    Truncate,
    /// Adds a multiple of an index to the offset of an element. This and the next two are only in a schedule.
    Term {
        factor: i32,
        is_first: bool,
    },
    /// Completes that offset, in the array whose pointer is in a slot. It takes the side exit unless it is below `length`.
    Locate {
        pointer: i32,
        constant: i32,
        length: i32,
        has_terms: bool,
    },
    /// Jumps if a bool is false.
    Unless(CodeLabel),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct VecOp {
    pub kind: OpKind,
    operands: [Value; 3],
    count: u8,
}

/// The constants of a kernel, which its blocks share.
pub(super) struct Constants {
    width: Width,
    entries: Vec<Words>,
    numbers: FxHashMap<Words, u32>,
}

pub(super) struct Block<'a> {
    pub width: Width,
    /// Whether math functions take their fast paths, with a side exit for arguments outside those paths' ranges.
    pub has_fast_paths: bool,
    constants: &'a RefCell<Constants>,
    ops: RefCell<IdVec<Value, VecOp>>,
    known: RefCell<FxHashMap<VecOp, Value>>,
    /// The registers of all [`Lanes`](super::lanes::Lanes), each of which is a range of this list.
    pub parts: RefCell<Vec<Value>>,
}

impl Constants {
    pub fn new(width: Width) -> RefCell<Self> {
        let entries = Vec::from_iter((width == Width::Avx512).then(prefixes));
        RefCell::new(Self { width, entries, numbers: FxHashMap::default() })
    }

    /// The entries as a kernel reads them.
    pub fn bytes(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().map(|words| &bytemuck::bytes_of(words)[..self.width.bytes()])
    }
}

impl VecOp {
    pub fn operands(&self) -> &[Value] {
        &self.operands[..self.count.into()]
    }

    pub fn has_effect(&self) -> bool {
        use OpKind::*;
        matches!(
            self.kind,
            Write(..) | Exit | Skip | Join | Evaluate(_) | Term { .. } | Locate { .. } | Unless(_)
        )
    }
}

impl<'a> Block<'a> {
    pub fn new(constants: &'a RefCell<Constants>) -> Self {
        let (ops, known, parts) = Default::default();
        Self { width: constants.borrow().width, has_fast_paths: false, constants, ops, known, parts }
    }

    pub fn push(&self, kind: OpKind, operands: &[Value]) -> Value {
        let mut op = VecOp { kind, operands: [Value::default(); 3], count: operands.len() as u8 };
        op.operands[..operands.len()].copy_from_slice(operands);
        let add = || self.ops.borrow_mut().push(op);
        match kind {
            // Skip CSE: a scalar program inlines few math functions, so it has few new common subexpressions.
            OpKind::Compute(..) | OpKind::Fused { .. } if self.width.is_scalar() => add(),
            OpKind::Fetch(..)
            | OpKind::Compute(..)
            | OpKind::Fused { .. }
            | OpKind::Permute
            | OpKind::Exit => *self.known.borrow_mut().entry(op).or_insert_with(add),
            _ => add(),
        }
    }

    /// Ends the code that the op `skip` may jump over. No later op may reuse a value from there.
    pub fn join(&self, skip: Value) {
        let mut known = self.known.borrow_mut();
        for op in self.ops.borrow().values().skip(skip.index()) {
            known.remove(op);
        }
        self.push(OpKind::Join, &[]);
    }

    pub fn compute(&self, insn: Insn, operands: &[Value], immediate: u8) -> Value {
        self.push(OpKind::Compute(insn, immediate), operands)
    }

    /// The register whose `n`th 4-byte word is word `index(n)` of `a` followed by `b`.
    pub fn permute(&self, a: Value, b: Value, index: impl Fn(usize) -> usize) -> Value {
        let indices = bytemuck::cast(std::array::from_fn::<_, 16, _>(|word| index(word) as u32));
        self.push(OpKind::Permute, &[self.constant(indices), a, b])
    }

    /// The first bytes of `value`, and the rest of `other`.
    pub fn prefix(&self, value: Value, bytes: usize, other: Value) -> Value {
        match self.width {
            Width::Avx512 => {
                self.permute(value, other, |word| if 4 * word < bytes { word } else { 16 + word })
            }
            _ => self.compute(Insn::vblendps, &[value, other], 0xff << (bytes / 4)),
        }
    }

    /// A copy of a value, which a later store to the memory that it was fetched from cannot change.
    pub fn detached(&self, value: Value) -> Value {
        let is_fetched = matches!(
            self.ops.borrow()[value].kind,
            OpKind::Fetch(_, Location::Stream(..) | Location::Accumulator(_))
        );
        if is_fetched { self.compute(Insn::vmovups, &[value], 0) } else { value }
    }

    pub fn number(&self, words: Words) -> u32 {
        let Constants { entries, numbers, .. } = &mut *self.constants.borrow_mut();
        *numbers.entry(words).or_insert_with(|| {
            entries.push(words);
            entries.len() as u32 - 1
        })
    }

    pub fn constant(&self, words: Words) -> Value {
        self.push(OpKind::Fetch(Insn::vmovups, Location::Constant(self.number(words))), &[])
    }

    /// The first word of a value that is a constant.
    pub fn word(&self, value: Value) -> Option<u64> {
        let OpKind::Fetch(_, Location::Constant(number)) = self.ops.borrow()[value].kind else { return None };
        Some(self.constants.borrow().entries[number as usize][0])
    }

    /// Returns `x` if `value` is `x ^ word`.
    pub fn flipped(&self, value: Value, word: u64) -> Option<Value> {
        let VecOp { kind, operands: [original, mask, _], .. } = self.ops.borrow()[value];
        (kind == OpKind::Compute(Insn::vxorps, 0) && self.word(mask) == Some(word)).then_some(original)
    }

    pub fn finish(self) -> IdVec<Value, VecOp> {
        self.ops.into_inner()
    }
}
