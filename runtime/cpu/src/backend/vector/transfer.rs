//! Moves elements between arrays and registers. Types of one size share their code.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use primula_ir::Run;
use primula_ir::prelude::*;

use super::Tile;
use crate::backend::body::{Load, Sink};
use crate::backend::dispatch::with_type;
use crate::memory::Span;

/// Evaluates `$body` with `$T` aliased to the unsigned integer of the size of `$dtype`.
macro_rules! with_bits_of {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T => $body; Bool u8, I32 | U32 | F32 u32, I64 | F64 u64; "no register is complex")
    };
}

/// A load with no port is always of integers.
pub fn load(load: &Load, dtype: DType, tile: &Tile<'_>, register: &mut [u8]) {
    let runs = load.layout.runs(tile.positions.clone());
    with_bits_of!(dtype, T => match (load.port, cast_slice_mut::<_, T>(register)) {
        (Some(port), register) => gather(tile.ports[port], runs, register),
        (None, register) => runs.for_each(|run| {
            register[run.lanes.clone()].iter_mut().zip(run.offsets()).for_each(|(lane, at)| *lane = at as T);
        }),
    });
}

fn gather<T: Pod>(array: Span, runs: impl Iterator<Item = Run>, register: &mut [T]) {
    let mut filled = 0;
    for run in runs {
        let lanes = &mut register[run.lanes.clone()];
        match run.stride {
            0 => lanes.fill(array.get(run.start)),
            1 => lanes.copy_from_slice(array.slice(run.span())),
            _ => lanes.iter_mut().zip(run.offsets()).for_each(|(lane, offset)| *lane = array.get(offset)),
        }
        filled = run.lanes.end;
    }
    // Overwrite the padding lanes: stale bytes of another type could be subnormal or huge, which is slow.
    let first = register[0];
    register[filled..].fill(first);
}

pub fn store(sink: &Sink, dtype: DType, tile: &Tile<'_>, register: &[u8]) {
    let runs = sink.layout.runs(tile.positions.clone());
    with_bits_of!(dtype, T => scatter::<T>(cast_slice(register), runs, tile.ports[sink.port]));
}

fn scatter<T: Pod>(register: &[T], runs: impl Iterator<Item = Run>, array: Span) {
    for run in runs {
        let lanes = &register[run.lanes.clone()];
        match run.stride {
            1 => array.write(run.start, lanes),
            _ => run.offsets().zip(lanes).for_each(|(offset, &lane)| array.set(offset, lane)),
        }
    }
}
