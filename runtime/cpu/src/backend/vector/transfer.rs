//! Moves elements between arrays and registers.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use primula_ir::Run;
use primula_ir::prelude::*;

use super::Tile;
use crate::backend::body::{Load, Sink};
use crate::backend::dispatch::with_lane_type;
use crate::memory::Span;

pub fn load(load: &Load, dtype: DType, tile: &Tile<'_>, register: &mut [u8]) {
    let runs = load.layout.runs(tile.positions.clone());
    with_lane_type!(dtype, T => match (load.port, cast_slice_mut::<_, T>(register)) {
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
    with_lane_type!(dtype, T => scatter::<T>(cast_slice(register), runs, tile.ports[sink.port]));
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

/// Reads the element at the start of `bytes`.
#[inline(always)]
pub fn read_literal(dtype: DType, bytes: &[u8]) -> Literal {
    fn read<T: Pod>(bytes: &[u8]) -> T {
        bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
    }

    let word = match dtype.size() {
        1 => bytes[0].into(),
        4 => read::<u32>(bytes).into(),
        _ => read(bytes),
    };
    Literal::from_word(word, dtype)
}

/// Writes an element at the start of `bytes`.
#[inline(always)]
pub fn write_literal(value: &Literal, dtype: DType, bytes: &mut [u8]) {
    let mut write = |element: &[u8]| bytes[..element.len()].copy_from_slice(element);
    let word = value.to_word(dtype);
    match dtype.size() {
        1 => write(&[word as u8]),
        4 => write(&(word as u32).to_ne_bytes()),
        _ => write(&word.to_ne_bytes()),
    }
}
