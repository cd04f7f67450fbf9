//! A value of a lane program, spread over a few registers.
//!
//! Each instruction is emitted for all those registers in turn. That interleaves independent chains, and
//! lets types of different widths share a loop. A bool is a mask as wide as what was compared.
//!
//! The math functions call these methods hundreds of times, so they are not inlined, and a value is a small handle.

use super::block::{Block, OpKind, Value};
use super::insn::Insn::{self, *};
use super::width::Width;

const MOST_PARTS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Lanes<'a> {
    pub block: &'a Block<'a>,
    /// The index of the first register in the block's `parts`.
    first: u32,
    count: u16,
    size: u16,
}

/// Repeats a lane of `size` bytes to fill a word.
fn repeated(bits: u64, size: usize) -> u64 {
    if size == 4 { (bits & 0xffff_ffff) * 0x1_0000_0001 } else { bits }
}

impl<'a> Lanes<'a> {
    #[inline(never)]
    pub fn new(block: &'a Block<'a>, count: usize, size: usize, parts: &[Value]) -> Self {
        let mut list = block.parts.borrow_mut();
        let first = u32::try_from(list.len()).expect("memory runs out before indices do");
        parts.iter().for_each(|&part| list.push(part));
        Self { block, first, count: count as u16, size: size as u16 }
    }

    pub fn from_fn(
        block: &'a Block<'a>,
        count: usize,
        size: usize,
        mut part: impl FnMut(usize) -> Value,
    ) -> Self {
        let mut parts = [Value::default(); MOST_PARTS];
        let parts = &mut parts[..(count * size).div_ceil(block.width.bytes())];
        for (index, slot) in parts.iter_mut().enumerate() {
            *slot = part(index);
        }
        Self::new(block, count, size, parts)
    }

    #[inline(never)]
    pub fn filled(block: &'a Block<'a>, count: usize, size: usize, bits: u64) -> Self {
        let constant = block.constant([repeated(bits, size); 8]);
        Self::from_fn(block, count, size, |_| constant)
    }

    /// The number of valid lanes. Any further lanes hold garbage, which is never stored.
    pub fn count(self) -> usize {
        self.count.into()
    }

    /// The bytes of one lane: 4 or 8.
    pub fn size(self) -> usize {
        self.size.into()
    }

    /// The lanes of one register.
    pub fn per_part(self) -> usize {
        self.block.width.bytes() / self.size()
    }

    pub fn parts(self) -> impl ExactSizeIterator<Item = Value> {
        (0..self.count().div_ceil(self.per_part())).map(move |index| self.part(index))
    }

    #[inline]
    pub fn part(self, index: usize) -> Value {
        debug_assert!(index * self.per_part() < self.count());
        self.block.parts.borrow()[self.first as usize + index]
    }

    /// The number of valid lanes in register `part`.
    pub fn count_in(&self, part: usize) -> usize {
        (self.count() - part * self.per_part()).min(self.per_part())
    }

    /// Each register as a value of its own, including its garbage lanes.
    pub fn registers(self) -> Vec<Self> {
        self.parts().map(|part| Self::new(self.block, self.per_part(), self.size(), &[part])).collect()
    }

    pub fn splat(self, bits: u64) -> Self {
        Self::filled(self.block, self.count(), self.size(), bits)
    }

    /// `narrow` for 4-byte lanes, and `wide` for 8-byte lanes.
    pub fn pick<T>(self, narrow: T, wide: T) -> T {
        if self.size() == 4 { narrow } else { wide }
    }

    pub fn sign_bit(self) -> u64 {
        1 << (8 * self.size() - 1)
    }

    /// The bits of every lane, if this is a constant.
    pub fn constant(self) -> Option<u64> {
        self.block.word(self.part(0)).map(|word| self.pick(word & 0xffff_ffff, word))
    }

    pub fn map(self, mut part: impl FnMut(usize, Value) -> Value) -> Self {
        Self::from_fn(self.block, self.count(), self.size(), |index| part(index, self.part(index)))
    }

    #[inline(never)]
    pub fn unary(self, insn: Insn, immediate: u8) -> Self {
        self.map(|_, value| self.block.compute(insn, &[value], immediate))
    }

    #[inline(never)]
    pub fn binary(self, insn: Insn, other: Self) -> Self {
        self.binary_with(insn, other, 0)
    }

    #[inline(never)]
    pub fn binary_with(self, insn: Insn, other: Self, immediate: u8) -> Self {
        self.map(|index, value| self.block.compute(insn, &[value, other.part(index)], immediate))
    }

    #[inline(never)]
    pub fn ternary(self, kind: OpKind, second: Self, third: Self) -> Self {
        self.map(|index, value| self.block.push(kind, &[value, second.part(index), third.part(index)]))
    }

    pub fn and(self, bits: u64) -> Self {
        self.binary(vandps, self.splat(bits))
    }

    pub fn xor(self, bits: u64) -> Self {
        self.binary(vxorps, self.splat(bits))
    }

    /// Returns `x` if `self` is `x ^ bits`.
    #[inline(never)]
    pub fn flipped(self, bits: u64) -> Option<Self> {
        let original = |value| self.block.flipped(value, repeated(bits, self.size()));
        original(self.part(0))?;
        Some(self.map(|_, value| original(value).expect("all parts are made alike")))
    }

    /// `other` in the lanes of a mask, and `self` in the rest.
    #[inline(never)]
    pub fn unless(self, mask: Self, other: Self) -> Self {
        let mask = mask.mask_of(self.size());
        let (mask, kept, other) = mask.flipped(!0).map_or((mask, self, other), |mask| (mask, other, self));
        match (kept.constant(), other.constant()) {
            (Some(0), _) => mask.binary(vandps, other),
            (_, Some(0)) => mask.binary(vandnps, kept),
            _ => kept.ternary(OpKind::Compute(self.pick(vblendvps, vblendvpd), 0), other, mask),
        }
    }

    /// One register that has a lane set if any lane of this mask is `value`.
    pub fn any(self, value: bool) -> Value {
        let insn = if value { vorps } else { vandps };
        let merged = self.registers().into_iter().reduce(|a, b| a.binary(insn, b)).expect("a mask has lanes");
        if value { merged } else { !merged }.part(0)
    }

    /// Converts this mask to lanes of `size` bytes.
    #[inline(never)]
    pub fn mask_of(self, size: usize) -> Self {
        match size {
            _ if size == self.size() => self,
            4 => self.truncated(),
            _ => self.widened(vpmovsxdq),
        }
    }

    /// Widens to 8-byte lanes. `insn` converts the lower half of a register to a whole one.
    pub fn widened(self, insn: Insn) -> Self {
        Self::from_fn(self.block, self.count(), 8, |index| {
            let whole = self.part(index / 2);
            let half = if index % 2 == 0 { whole } else { self.block.compute(upper_half, &[whole], 0) };
            self.block.compute(insn, &[half], 0)
        })
    }

    /// Narrows to 4-byte lanes. `insn` converts a whole register to a half.
    pub fn narrowed(self, insn: Insn) -> Self {
        let halves = self.unary(insn, 0);
        let lower = if self.block.width == Width::Avx512 { 0b01_00_01_00 } else { 0x20 };
        Self::from_fn(self.block, self.count(), 4, |index| match halves.parts().len() - 2 * index {
            1 => halves.part(2 * index),
            _ => {
                self.block.compute(lower_halves, &[halves.part(2 * index), halves.part(2 * index + 1)], lower)
            }
        })
    }

    /// The lower 4 bytes of each lane.
    pub fn truncated(self) -> Self {
        if self.block.width.is_scalar() {
            Self { size: 4, ..self }
        } else {
            self.alternate(self.count(), 4, 0b10_00_10_00)
        }
    }

    /// Deinterleaves, keeping half of the bytes in order. `picks` is the `vshufps` immediate, which selects the same
    /// two of every four 4-byte words from both operands.
    pub fn alternate(self, count: usize, size: usize, picks: u8) -> Self {
        Self::from_fn(self.block, count, size, |index| {
            let pair = [2 * index, 2 * index + 1].map(|part| self.part(part.min(self.parts().len() - 1)));
            if self.block.width == Width::Avx512 {
                let source = |word: usize| word / 2 * 4 + usize::from(picks >> (word % 2 * 2) & 3);
                return self.block.permute(pair[0], pair[1], source);
            }
            self.block.compute(vpermpd, &[self.block.compute(vshufps, &pair, picks)], 0b11_01_10_00)
        })
    }
}
