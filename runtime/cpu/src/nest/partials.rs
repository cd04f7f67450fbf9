//! Makes `f32` column sums add the few rows of a block in `f32`, before they are widened to `f64`.
//!
//! Widening each term takes longer than most loops take to compute it.

use std::ops::RangeInclusive;

use primula_ir::Reduction;
use primula_ir::prelude::*;

use crate::backend::simd::{Level, with_simd};
use crate::backend::{Loop, Port};
use crate::memory::Span;

/// Fewer rows would save nothing, and more would lose digits.
pub(super) const BLOCK_ROWS: RangeInclusive<usize> = 4..=16;

/// Adds partial sums to each sink in which every row adds one term to every total. Returns the new ports.
pub(super) fn add(body: &mut Loop, row_length: usize) -> Vec<Port> {
    let known = body.ports.len();
    for (sink, &reg) in body.sinks.iter_mut().zip(&body.program.outputs) {
        if let (Some(fold), Port::Totals(array, part)) = (&mut sink.fold, body.ports[sink.port])
            && (fold.reduction, body.program.dtype(reg)) == (Reduction::Sum, DType::F32)
            && let [rows, columns] = sink.layout.merged().axes[..]
            && (rows.stride, columns.stride, columns.extent) == (0, 1, row_length)
        {
            fold.partials = Some(body.ports.len());
            body.ports.push(Port::Partials(array, part));
        }
    }
    body.ports[known..].to_vec()
}

/// Moves the partial sums into the totals.
pub(super) fn flush(level: Level, partials: Span, totals: Span) {
    let pairs = totals.all_mut::<f64>().iter_mut().zip(partials.all_mut::<f32>());
    with_simd!(level, _simd => pairs.for_each(|(total, partial)| *total += f64::from(std::mem::take(partial))));
}
