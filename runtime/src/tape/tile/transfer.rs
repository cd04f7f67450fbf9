//! Moves elements between arrays and registers.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::kernels::with_lane_type;
use super::{Load, Sink, Tile};
use crate::array::{DType, Data, Literal};
use crate::tape::layout::Run;

pub fn load(load: &Load, dtype: DType, tile: &Tile<'_>, register: &mut [u8]) {
    let runs = load.layout.runs(tile.positions.clone());
    match load.source {
        Some(source) => with_lane_type!(dtype, T => {
            gather::<T>(cast_slice(tile.reads[source].bytes()), runs, cast_slice_mut(register));
        }),
        None => {
            let register: &mut [i64] = cast_slice_mut(register);
            for run in runs {
                register[run.lanes.clone()]
                    .iter_mut()
                    .zip(run.offsets())
                    .for_each(|(lane, at)| *lane = at as i64);
            }
        }
    }
}

fn gather<T: Pod>(array: &[T], runs: impl Iterator<Item = Run>, register: &mut [T]) {
    let mut filled = 0;
    for run in runs {
        let lanes = &mut register[run.lanes.clone()];
        match run.stride {
            0 => lanes.fill(array[run.start]),
            1 => lanes.copy_from_slice(&array[run.span()]),
            _ => lanes.iter_mut().zip(run.offsets()).for_each(|(lane, offset)| *lane = array[offset]),
        }
        filled = run.lanes.end;
    }
    // Leftovers of another type could be subnormal or huge, which is slow.
    let first = register[0];
    register[filled..].fill(first);
}

pub fn store(sink: &Sink, dtype: DType, tile: &Tile<'_>, register: &[u8], array: &mut Data) {
    let runs = sink.layout.runs(tile.positions.clone());
    match dtype {
        DType::Bool => scatter(register, runs, sink, array.slice_mut(), |byte| byte != 0),
        _ if sink.appends => array.append(&register[..tile.positions.len() * dtype.size()]),
        _ => with_lane_type!(dtype, T => {
            scatter::<T, T>(cast_slice(register), runs, sink, cast_slice_mut(array.bytes_mut()), |x| x);
        }),
    }
}

fn scatter<T: Copy, U>(
    register: &[T],
    runs: impl Iterator<Item = Run>,
    sink: &Sink,
    array: &mut [U],
    convert: impl Fn(T) -> U,
) {
    for run in runs {
        let lanes = register[run.lanes.clone()].iter().map(|&lane| convert(lane));
        match (run.stride, sink.parts) {
            (1, 1) => array[run.span()].iter_mut().zip(lanes).for_each(|(element, lane)| *element = lane),
            _ => run
                .offsets()
                .zip(lanes)
                .for_each(|(offset, lane)| array[offset * sink.parts + sink.part] = lane),
        }
    }
}

/// The element that some bytes start with.
#[inline]
pub fn read_literal(dtype: DType, bytes: &[u8]) -> Literal {
    fn read<T: Pod>(bytes: &[u8]) -> T {
        bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])
    }

    match dtype {
        DType::Bool => Literal::Bool(bytes[0] != 0),
        DType::I32 => Literal::Integer(read::<i32>(bytes).into()),
        DType::U32 => Literal::Integer(read::<u32>(bytes).into()),
        DType::I64 => Literal::Integer(read(bytes)),
        DType::F32 => Literal::Real(read::<f32>(bytes).into()),
        _ => Literal::Real(read(bytes)),
    }
}

/// Writes an element at the start of some bytes.
#[inline]
pub fn write_literal(value: Literal, dtype: DType, bytes: &mut [u8]) {
    let mut write = |element: &[u8]| bytes[..element.len()].copy_from_slice(element);
    match dtype {
        DType::Bool => write(&[u8::from(!value.is_zero())]),
        DType::I32 | DType::U32 => write(&(value.integer() as u32).to_ne_bytes()),
        DType::I64 => write(&value.integer().to_ne_bytes()),
        DType::F32 => write(&(value.re() as f32).to_ne_bytes()),
        _ => write(&value.re().to_ne_bytes()),
    }
}
