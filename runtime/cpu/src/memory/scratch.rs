//! Working memory, which is kept from run to run.

use primula_ir::prelude::*;

use super::span::{LINE, Span};

/// How much working memory a step needs, of each kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkingBytes {
    /// One buffer that all threads share.
    pub shared: usize,
    /// Per thread, for a block of rows or for totals.
    pub rows: usize,
    /// Per thread, for a code generator's registers.
    pub registers: usize,
}

impl WorkingBytes {
    /// The working memory that suffices for either of two steps.
    pub fn max(self, other: Self) -> Self {
        Self {
            shared: self.shared.max(other.shared),
            rows: self.rows.max(other.rows),
            registers: self.registers.max(other.registers),
        }
    }

    /// The bytes that a run on one thread needs.
    pub fn total(self) -> usize {
        self.shared.saturating_add(self.rows).saturating_add(self.registers)
    }
}

/// The working memory of a code generator.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The memory behind each port of the loop, which the caller sets.
    pub ports: Vec<Span>,
    pub registers: Buffer,
    pub literals: Literals,
}

/// The arguments and the results of a call of a scalar kernel.
#[derive(Default)]
pub(crate) struct Literals {
    pub arguments: Vec<Literal>,
    pub results: Vec<Literal>,
}

/// A buffer that grows to the largest size requested so far.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u64>);

impl Buffer {
    /// Returns `count` bytes, aligned to a cache line, with unspecified contents.
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&mut [u8]> {
        let words = count / 8 + LINE / 8 + 1;
        if self.0.len() < words {
            self.grow(words)?;
        }
        let skipped = self.0.as_ptr().addr().wrapping_neg() % LINE;
        Ok(&mut bytemuck::cast_slice_mut(&mut self.0)[skipped..][..count])
    }

    #[inline]
    pub fn span(&mut self, count: usize) -> Result<Span> {
        self.bytes(count).map(Span::of_working)
    }

    #[cold]
    fn grow(&mut self, words: usize) -> Result<()> {
        self.0 = Vec::new();
        let Ok(larger) = bytemuck::try_zeroed_vec(words) else {
            bail!(ErrorKind::OutOfMemory => "cannot allocate {} bytes of working memory", words.saturating_mul(8))
        };
        self.0 = larger;
        Ok(())
    }
}
