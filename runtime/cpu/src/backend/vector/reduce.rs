//! Folds a tile into the totals of a reduction.

use bytemuck::{Pod, cast_slice};
use num_traits::AsPrimitive;
use primula_ir::prelude::*;
use primula_ir::{Reduction, Run};

use super::Tile;
use crate::backend::body::{Fold, Sink};
use crate::backend::simd::{Level, with_simd};
use crate::backend::total::{Compensated, Total};
use crate::memory::Span;

/// The number of independent accumulators per run, which hides the latency of additions.
const CHAINS: usize = 16;

pub fn fold(level: Level, sink: &Sink, fold: Fold, dtype: DType, tile: &Tile<'_>, register: &[u8]) {
    let (runs, totals) = (&mut sink.layout.runs(tile.positions.clone()), tile.ports[sink.port]);
    if let Some(errors) = fold.errors {
        return with_simd!(level, _simd => add_compensated(runs, cast_slice(register), totals, tile.ports[errors]));
    }
    let fold_as = match dtype {
        DType::I32 => fold_as::<i32, i64>,
        DType::I64 => fold_as::<i64, i64>,
        DType::U32 => fold_as::<u32, i64>,
        DType::F32 => fold_as::<f32, f64>,
        DType::F64 => fold_as::<f64, f64>,
        _ => unreachable!("only the parts of numbers are reduced"),
    };
    fold_as(level, fold.reduction, runs, register, totals);
}

fn fold_as<T: Pod + AsPrimitive<A>, A: Total>(
    level: Level,
    reduction: Reduction,
    runs: &mut impl Iterator<Item = Run>,
    register: &[u8],
    totals: Span,
) {
    let register = cast_slice::<_, T>(register);
    with_simd!(level, _simd => match reduction {
        Reduction::Sum => fold_runs(runs, register, totals, A::zeroed(), |a, b| a.fold(b, Reduction::Sum)),
        Reduction::Max => fold_runs(runs, register, totals, A::LEAST, |a, b| a.fold(b, Reduction::Max)),
        Reduction::Min => fold_runs(runs, register, totals, A::GREATEST, |a, b| a.fold(b, Reduction::Min)),
    });
}

#[inline(always)]
fn fold_runs<T: AsPrimitive<A>, A: Pod>(
    runs: impl Iterator<Item = Run>,
    register: &[T],
    totals: Span,
    identity: A,
    combine: impl Fn(A, A) -> A,
) {
    for run in runs {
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
fn add_compensated(runs: impl Iterator<Item = Run>, register: &[f64], totals: Span, errors: Span) {
    let exact = |term| Compensated(term, 0.0);
    let add = |sum: &mut f64, error: &mut f64, term| {
        Compensated(*sum, *error) = Compensated(*sum, *error).plus(term)
    };
    for run in runs {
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
    if blocks.is_empty() {
        return rest.iter().fold(identity, |total, &lane| combine(total, widen(lane)));
    }
    let mut partial = [identity; CHAINS];
    for block in blocks {
        for lane in 0..CHAINS {
            partial[lane] = combine(partial[lane], widen(block[lane]));
        }
    }
    // The rest is a block with zeros at its end, so padding changes no sum.
    partial.iter_mut().zip(rest).for_each(|(total, &lane)| *total = combine(*total, widen(lane)));
    partial.into_iter().fold(identity, combine)
}
