//! Working memory, which is kept from run to run.

use primula_ir::prelude::*;

use super::span::{LINE, Span};

/// How much working memory a step needs, of each kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkingBytes {
    /// For all threads together.
    pub shared: usize,
    /// For each thread's rows or totals.
    pub rows: usize,
    /// For each thread's registers.
    pub registers: usize,
}

impl WorkingBytes {
    /// Enough for either of two steps.
    pub fn max(self, other: Self) -> Self {
        Self {
            shared: self.shared.max(other.shared),
            rows: self.rows.max(other.rows),
            registers: self.registers.max(other.registers),
        }
    }

    /// On one thread.
    pub fn total(self) -> usize {
        self.shared.saturating_add(self.rows).saturating_add(self.registers)
    }
}

/// What a back end works in.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The memory behind each port of the loop, which the caller sets.
    pub ports: Vec<Span>,
    pub registers: Buffer,
    pub literals: Literals,
}

/// What a scalar kernel takes and gives.
#[derive(Default)]
pub(crate) struct Literals {
    pub arguments: Vec<Literal>,
    pub results: Vec<Literal>,
}

/// Memory that grows to the most that was ever asked of it.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u64>);

impl Buffer {
    /// Bytes that start on a cache line, and hold leftovers.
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
        let Ok(larger) = bytemuck::try_zeroed_vec(words) else {
            bail!(ErrorKind::OutOfMemory => "cannot allocate {} bytes of working memory", words.saturating_mul(8))
        };
        self.0 = larger;
        Ok(())
    }
}
