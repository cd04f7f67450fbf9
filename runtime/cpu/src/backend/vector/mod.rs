//! The portable code generator, which runs a lane program one tile at a time. `allocate` compiles the program to a list of
//! `kernels`, loads and stores (`transfer`) and folds (`reduce`), and `prefetch` requests the next tile.
//!
//! Each micro-op is one SIMD loop over a tile that stays in the L1 cache, so dispatch is paid once per hundreds of
//! elements. A register is a byte range in one scratch buffer. A uniform value, which is the same in every lane, takes
//! one block and is hoisted before the first tile.

mod allocate;
mod kernels;
mod prefetch;
mod reduce;
mod transfer;

use std::ops::Range;

use primula_ir::ScalarCall;
use primula_ir::prelude::*;

use self::allocate::{Operation, TileCode, TileOp, TileOperand};
use super::body::Loop;
use super::simd::Level;
use crate::memory::{Literals, Scratch, Span};

/// Kernels work on multiples of this many lanes.
const BLOCK: usize = 32;

pub(crate) struct TileLoop {
    /// The code without guards, if the loop has any.
    speculative: Option<TileCode>,
    code: TileCode,
    level: Level,
}

/// One tile's view of memory.
struct Tile<'a> {
    positions: Range<usize>,
    /// The number of lanes that kernels compute. Lanes beyond `positions` hold garbage, which is never stored.
    lanes: usize,
    body: &'a Loop,
    ports: &'a [Span],
}

impl TileLoop {
    /// For runs of at most `block` positions.
    pub fn new(body: &Loop, block: usize, level: Level) -> Self {
        let speculative =
            body.program.speculated().map(|speculation| allocate::allocate(body, Some(&speculation), block));
        Self { speculative, code: allocate::allocate(body, None, block), level }
    }

    pub fn register_bytes(&self) -> usize {
        self.speculative.as_ref().map_or(0, |code| code.bytes).max(self.code.bytes)
    }

    /// From the first tile in which the speculation fails, the rest of the positions run with guards.
    pub fn run(&self, body: &Loop, mut positions: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        let Scratch { ports, registers, literals } = scratch;
        let (registers, end) = (registers.bytes(self.register_bytes())?, positions.end);
        let tile = |start: usize, most: usize| {
            let positions = start..end.min(start + most);
            Tile { lanes: positions.len().next_multiple_of(BLOCK), positions, body, ports }
        };
        for code in self.speculative.iter().chain([&self.code]) {
            registers[..code.constants.len()].copy_from_slice(&code.constants);
            let mut execute = |operations, tile| self.execute(code, operations, &tile, registers, literals);
            execute(&code.prologue, tile(positions.start, BLOCK))?;
            while execute(&code.operations, tile(positions.start, code.lanes))? {
                positions.start += code.lanes;
                if positions.is_empty() {
                    return Ok(());
                }
            }
        }
        unreachable!("code with guards has no checks")
    }

    /// Runs `operations` on one tile. Returns false if a speculation check fails.
    fn execute(
        &self,
        code: &TileCode,
        operations: &[Operation],
        tile: &Tile<'_>,
        registers: &mut [u8],
        literals: &mut Literals,
    ) -> Result<bool> {
        let Loop { loads, sinks, program, .. } = tile.body;
        let mut prefetch = code.prefetcher.tile(self.level, tile.ports, tile.positions.end, operations.len());
        for &Operation { ref action, dtype, target } in operations {
            prefetch();
            let (before, rest) = registers.split_at_mut(target.unwrap_or(0));
            let (result, after) = rest.split_at_mut(target.map_or(0, |_| tile.lanes * dtype.size()));
            let sources = TileInputs { after_start: before.len() + result.len(), before, after, tile };
            match action {
                TileOp::Compute(kernel, operands) => {
                    let a = sources.read(&operands[0]);
                    let b = operands.get(1).map_or(a, |b| sources.read(b));
                    kernel(self.level, result, &[a, b, operands.get(2).map_or(b, |c| sources.read(c))]);
                }
                TileOp::Lookup(table, indices) => kernels::lookup(*table, result, sources.read(indices)),
                TileOp::Stream(load) if tile.in_place(*load, dtype.size()).is_some() => {}
                TileOp::Load(load) | TileOp::Stream(load) => {
                    transfer::load(&loads[*load], dtype, tile, result)
                }
                TileOp::Store(sink, value) => {
                    transfer::store(&sinks[*sink], dtype, tile, sources.read(value))
                }
                TileOp::Fold(sink, fold, value) => {
                    reduce::fold(self.level, &sinks[*sink], *fold, dtype, tile, sources.read(value));
                }
                TileOp::Check(value) => {
                    let lanes = if value.is_uniform { 1 } else { tile.positions.len() };
                    if kernels::has_nan(self.level, dtype, &sources.read(value)[..lanes * dtype.size()]) {
                        return Ok(false);
                    }
                }
                TileOp::Call(index, arguments, results) => {
                    let lanes = tile.positions.len();
                    call(&program.calls[*index], arguments, results, lanes, registers, literals)?;
                }
            }
        }
        Ok(true)
    }
}

impl<'a> Tile<'a> {
    /// Borrows the elements of a contiguous load straight from its array, if they fill all the lanes.
    #[inline(always)]
    fn in_place(&self, load: usize, size: usize) -> Option<&'a [u8]> {
        let load = &self.body.loads[load];
        let first = load.layout.start + self.positions.start;
        let port = load.port.filter(|_| self.positions.len() == self.lanes)?;
        Some(self.ports[port].slice(first * size..(first + self.lanes) * size))
    }
}

/// Everything that a micro-op may read: the registers on both sides of its result, and the streams.
struct TileInputs<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_start: usize,
    tile: &'a Tile<'a>,
}

impl<'a> TileInputs<'a> {
    #[inline(always)]
    fn read(&self, &TileOperand { offset, dtype, is_uniform, load }: &TileOperand) -> &'a [u8] {
        let len = if is_uniform { BLOCK } else { self.tile.lanes } * dtype.size();
        match load.and_then(|load| self.tile.in_place(load, dtype.size())) {
            Some(memory) => memory,
            None if offset < self.before.len() => &self.before[offset..][..len],
            None => &self.after[offset - self.after_start..][..len],
        }
    }
}

/// Calls a scalar kernel on the first `lanes` lanes only, so that it never sees garbage.
fn call(
    call: &ScalarCall,
    arguments: &[TileOperand],
    results: &[(Option<usize>, DType)],
    lanes: usize,
    registers: &mut [u8],
    Literals { arguments: inputs, results: outputs }: &mut Literals,
) -> Result<()> {
    let registers = Span::of_working(registers);
    let element = |offset: usize, lane: usize, size: usize| registers.part(offset + lane * size, 0..size);
    call.guard(|kernel| {
        for lane in 0..lanes {
            inputs.clear();
            outputs.clear();
            for &TileOperand { offset, dtype, is_uniform, .. } in arguments {
                let (lane, size) = (if is_uniform { 0 } else { lane }, dtype.size());
                inputs.push(Literal::from_word(element(offset, lane, size).word(0, size), dtype));
            }
            kernel(inputs, outputs);
            for (value, &(offset, dtype)) in outputs.iter().zip(results) {
                if let Some(offset) = offset {
                    element(offset, lane, dtype.size()).set_word(0, dtype.size(), value.to_word(dtype));
                }
            }
        }
    })
}
