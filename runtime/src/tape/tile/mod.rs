//! Runs a lane program a tile at a time.
//!
//! Each micro-op is one SIMD loop over a tile that stays in the first-level cache, so its dispatch is
//! paid once per hundreds of elements. A register is a range of bytes in one scratch buffer. A value
//! that is the same in every lane takes one block, and is computed before the first tile.

mod allocate;
mod kernels;
mod prefetch;
mod reduce;
#[cfg(test)]
mod tests;
mod transfer;

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use self::allocate::{Action, Code, Operand, Operation};
use self::prefetch::Prefetcher;
use super::layout::Layout;
use crate::array::{DType, Data, Literal};
use crate::error::Result;
use crate::lane::{Program, ScalarCall};
use crate::primitive::Reduction;
use crate::simd::Level;

/// Kernels work on multiples of this many lanes.
const BLOCK: usize = 32;

/// A program with the memory that it reads and writes at each of `length` positions.
pub(super) struct Loop {
    pub length: usize,
    pub program: Program,
    /// One per input of the program.
    pub loads: Vec<Load>,
    /// One per output of the program.
    pub sinks: Vec<Sink>,
}

pub(super) struct Load {
    /// Which of the step's reads, or `None` to load the offsets themselves.
    pub source: Option<usize>,
    /// Merged, and counted in the parts of a complex element.
    pub layout: Layout,
}

pub(super) struct Sink {
    /// Which of the step's writes.
    pub target: usize,
    /// Merged, and counted in whole elements.
    pub layout: Layout,
    /// Which of the `parts` of a complex element.
    pub part: usize,
    pub parts: usize,
    pub reduction: Option<Reduction>,
    /// Whether the target starts empty, and grows a tile at a time.
    pub appends: bool,
}

pub(super) struct TileLoop {
    body: Loop,
    code: Code,
    level: Level,
}

/// Working memory, which grows to what the largest loop needs.
#[derive(Default)]
pub(super) struct Scratch {
    registers: Vec<u64>,
    /// The running totals of each reduction in turn, as `f64` or `i64`.
    totals: Vec<u64>,
}

/// One tile's view of memory.
struct Tile<'a> {
    positions: Range<usize>,
    /// The lanes that kernels compute. Those beyond the positions hold leftovers, which are never stored.
    lanes: usize,
    reads: &'a [&'a Data],
    /// For each load, all its bytes if they are in order, and otherwise none.
    streams: &'a [&'a [u8]],
    prefetcher: &'a Prefetcher,
}

impl TileLoop {
    pub fn new(body: Loop, level: Level) -> Self {
        Self { code: allocate::allocate(&body, level), body, level }
    }

    pub fn body(&self) -> &Loop {
        &self.body
    }

    pub fn run(&self, reads: &[&Data], writes: &mut [Data], scratch: &mut Scratch) -> Result<()> {
        let (code, length) = (&self.code, self.body.length);
        let registers = aligned(&mut scratch.registers, code.bytes)?;
        let totals: &mut [u64] =
            bytemuck::cast_slice_mut(aligned(&mut scratch.totals, code.totals.saturating_mul(8))?);
        let reductions = || {
            code.reductions
                .iter()
                .map(|(sink, dtype, range)| (&self.body.sinks[*sink], *dtype, range.clone()))
        };
        reductions().for_each(|(sink, dtype, range)| reduce::start(sink, dtype, &mut totals[range]));

        registers[..code.constants.len()].copy_from_slice(&code.constants);
        let mut streams: SmallVec<[&[u8]; 8]> = smallvec![&[][..]; self.body.loads.len()];
        for &(index, size) in &code.streams {
            if let Load { source: Some(source), layout } = &self.body.loads[index] {
                streams[index] = &reads[*source].bytes()[layout.start * size..][..length * size];
            }
        }
        let (streams, prefetcher) = (&streams[..], &self.prefetcher(&streams, writes));
        let first = Tile { positions: 0..length.min(BLOCK), lanes: BLOCK, reads, streams, prefetcher };
        self.execute(&code.prologue, &first, registers, writes, totals)?;
        for start in (0..length).step_by(code.lanes) {
            let positions = start..length.min(start + code.lanes);
            let tile = Tile {
                lanes: positions.len().next_multiple_of(BLOCK),
                positions,
                reads,
                streams,
                prefetcher,
            };
            self.execute(&code.operations, &tile, registers, writes, totals)?;
        }

        reductions().for_each(|(sink, dtype, range)| {
            reduce::finish(sink, dtype, &totals[range], &mut writes[sink.target])
        });
        Ok(())
    }

    fn prefetcher(&self, streams: &[&[u8]], writes: &[Data]) -> Prefetcher {
        let (code, mut prefetcher) = (&self.code, Prefetcher::default());
        if self.body.length > code.lanes {
            let sinks = self
                .body
                .sinks
                .iter()
                .filter(|sink| sink.part == 0 && sink.reduction.is_none() && sink.layout.is_contiguous());
            let outputs = sinks.map(|sink| {
                let (array, size) = (&writes[sink.target], writes[sink.target].dtype().size());
                (array.bytes().as_ptr().wrapping_add(sink.layout.start * size), size)
            });
            for (first, size) in
                code.streams.iter().map(|&(load, size)| (streams[load].as_ptr(), size)).chain(outputs)
            {
                prefetcher.add(first, size, code.lanes);
            }
        }
        prefetcher
    }

    fn execute(
        &self,
        operations: &[Operation],
        tile: &Tile<'_>,
        registers: &mut [u8],
        writes: &mut [Data],
        totals: &mut [u64],
    ) -> Result<()> {
        let Loop { loads, sinks, program, .. } = &self.body;
        let mut prefetch = tile.prefetcher.tile(self.level, tile.positions.end, operations.len());
        for &Operation { ref action, dtype, target } in operations {
            prefetch();
            let (before, rest) = registers.split_at_mut(target.unwrap_or(0));
            let (result, after) = rest.split_at_mut(target.map_or(0, |_| tile.lanes * dtype.size()));
            let sources = Sources { after_start: before.len() + result.len(), before, after, tile };
            match action {
                Action::Compute(kernel, operands) => {
                    let a = sources.read(&operands[0]);
                    let b = operands.get(1).map_or(a, |b| sources.read(b));
                    kernel(self.level, result, [a, b, operands.get(2).map_or(b, |c| sources.read(c))]);
                }
                Action::Load(load) if tile.in_place(*load, dtype.size()).is_some() => {}
                Action::Load(load) => transfer::load(&loads[*load], dtype, tile, result),
                Action::Store(sink, value) => {
                    let sink = &sinks[*sink];
                    transfer::store(sink, dtype, tile, sources.read(value), &mut writes[sink.target]);
                }
                Action::Fold(sink, value, range) => {
                    reduce::fold(
                        self.level,
                        &sinks[*sink],
                        dtype,
                        tile,
                        sources.read(value),
                        &mut totals[range.clone()],
                    );
                }
                Action::Call(index, arguments, results) => {
                    call(&program.calls[*index], arguments, results, tile.positions.len(), registers)?;
                }
            }
        }
        Ok(())
    }
}

impl<'a> Tile<'a> {
    /// The tile's elements where they already lie, if they are in order and fill its lanes.
    #[inline(always)]
    fn in_place(&self, load: usize, size: usize) -> Option<&'a [u8]> {
        self.streams[load].get(self.positions.start * size..(self.positions.start + self.lanes) * size)
    }
}

/// Everything that a micro-op may read: the registers on both sides of its result, and the streams.
struct Sources<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_start: usize,
    tile: &'a Tile<'a>,
}

impl<'a> Sources<'a> {
    #[inline(always)]
    fn read(&self, &Operand { offset, dtype, is_uniform, load }: &Operand) -> &'a [u8] {
        let len = if is_uniform { BLOCK } else { self.tile.lanes } * dtype.size();
        match load.and_then(|load| self.tile.in_place(load, dtype.size())) {
            Some(memory) => memory,
            None if offset < self.before.len() => &self.before[offset..][..len],
            None => &self.after[offset - self.after_start..][..len],
        }
    }
}

/// Bytes that start on a cache line.
fn aligned(words: &mut Vec<u64>, bytes: usize) -> Result<&mut [u8]> {
    let len = bytes / 8 + 9;
    if words.len() < len {
        let Ok(larger) = bytemuck::try_zeroed_vec(len) else {
            bail!("cannot allocate {bytes} bytes of working memory")
        };
        *words = larger;
    }
    let skipped = words.as_ptr().addr().wrapping_neg() % 64;
    Ok(&mut bytemuck::cast_slice_mut(words)[skipped..][..bytes])
}

/// Calls a scalar kernel on the first `lanes`, so that it never sees a value which is not in its input.
fn call(
    call: &ScalarCall,
    arguments: &[Operand],
    results: &[(Option<usize>, DType)],
    lanes: usize,
    registers: &mut [u8],
) -> Result<()> {
    let (mut inputs, mut outputs) = (Vec::<Literal>::new(), Vec::new());
    call.guard(|kernel| {
        for lane in 0..lanes {
            inputs.clear();
            outputs.clear();
            inputs.extend(arguments.iter().map(|&Operand { offset, dtype, is_uniform, .. }| {
                transfer::read_literal(
                    dtype,
                    &registers[offset + if is_uniform { 0 } else { lane * dtype.size() }..],
                )
            }));
            kernel(&inputs, &mut outputs);
            for (&value, &(offset, dtype)) in outputs.iter().zip(results) {
                if let Some(offset) = offset {
                    transfer::write_literal(value, dtype, &mut registers[offset + lane * dtype.size()..]);
                }
            }
        }
    })
}
