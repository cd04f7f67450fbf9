//! Folds a tile into the totals of a reduction.

use bytemuck::{Pod, cast_slice};
use num_traits::AsPrimitive;
use primula_ir::Reduction;
use primula_ir::prelude::*;

use super::Tile;
use crate::backend::body::{Fold, Sink};
use crate::backend::simd::{Level, with_simd};
use crate::backend::total::{Compensated, Total};
use crate::memory::Span;

/// The number of independent accumulators per run, which hides the latency of additions.
const CHAINS: usize = 16;

pub fn fold(level: Level, sink: &Sink, fold: Fold, dtype: DType, tile: &Tile<'_>, register: &[u8]) {
    if let Some(errors) = fold.errors {
        return with_simd!(level, _simd => add_compensated(sink, tile, cast_slice(register), tile.ports[errors]));
    }
    let fold_as = match dtype {
        DType::I32 => fold_as::<i32, i64>,
        DType::I64 => fold_as::<i64, i64>,
        DType::U32 => fold_as::<u32, i64>,
        DType::F32 => fold_as::<f32, f64>,
        DType::F64 => fold_as::<f64, f64>,
        _ => unreachable!("only the parts of numbers are reduced"),
    };
    fold_as(level, sink, fold.reduction, tile, register);
}

fn fold_as<T: Pod + AsPrimitive<A>, A: Total>(
    level: Level,
    sink: &Sink,
    reduction: Reduction,
    tile: &Tile<'_>,
    register: &[u8],
) {
    let register = cast_slice::<_, T>(register);
    with_simd!(level, _simd => match reduction {
        Reduction::Sum => fold_runs(sink, tile, register, A::zeroed(), A::plus),
        Reduction::Max => fold_runs(sink, tile, register, A::LEAST, A::larger),
        Reduction::Min => fold_runs(sink, tile, register, A::GREATEST, A::smaller),
    });
}

#[inline(always)]
fn fold_runs<T: AsPrimitive<A>, A: Pod>(
    sink: &Sink,
    tile: &Tile<'_>,
    register: &[T],
    identity: A,
    combine: impl Fn(A, A) -> A,
) {
    let totals = tile.ports[sink.port];
    for run in sink.layout.runs(tile.positions.clone()) {
        let lanes = &register[run.lanes.clone()];
        // The innermost axis is either reduced, or is the innermost of the totals too.
        if run.stride == 0 {
            let total = fold_all(lanes, identity, T::as_, &combine);
            totals.set(run.start, combine(totals.get(run.start), total));
            continue;
        }
        for (total, lane) in totals.slice_mut(run.span()).iter_mut().zip(lanes) {
            *total = combine(*total, lane.as_());
        }
    }
}

#[inline(always)]
fn add_compensated(sink: &Sink, tile: &Tile<'_>, register: &[f64], errors: Span) {
    let (totals, exact) = (tile.ports[sink.port], |term| Compensated(term, 0.0));
    let add = |sum: &mut f64, error: &mut f64, term| {
        Compensated(*sum, *error) = Compensated(*sum, *error).plus(term)
    };
    for run in sink.layout.runs(tile.positions.clone()) {
        let lanes = &register[run.lanes.clone()];
        let range = if run.stride == 0 { run.start..run.start + 1 } else { run.span() };
        let (sums, errors) = (totals.slice_mut(range.clone()), errors.slice_mut(range));
        if run.stride == 0 {
            add(&mut sums[0], &mut errors[0], fold_all(lanes, exact(0.0), exact, Compensated::plus));
            continue;
        }
        for ((sum, error), &lane) in sums.iter_mut().zip(errors).zip(lanes) {
            add(sum, error, exact(lane));
        }
    }
}

#[inline(always)]
fn fold_all<T: Copy, A: Copy>(
    lanes: &[T],
    identity: A,
    widen: impl Fn(T) -> A,
    combine: impl Fn(A, A) -> A,
) -> A {
    let (blocks, rest) = lanes.as_chunks::<CHAINS>();
    let total = rest.iter().fold(identity, |total, &lane| combine(total, widen(lane)));
    if blocks.is_empty() {
        return total;
    }
    let mut partial = [identity; CHAINS];
    for block in blocks {
        for lane in 0..CHAINS {
            partial[lane] = combine(partial[lane], widen(block[lane]));
        }
    }
    partial.into_iter().fold(total, combine)
}
