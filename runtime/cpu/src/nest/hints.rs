//! Makes the loops of a nest prefetch the next block of its large arrays.
//!
//! Otherwise the first loop would stall on memory, and the others would leave the memory bus idle. So the prefetches
//! are spread over all the loops, in proportion to their work.

use primula_ir::Layout;
use primula_ir::prelude::*;

use crate::backend::{Hint, Loop, Port};
use crate::lower::Dataflow;
use crate::memory::LINE;

/// The fewest bytes worth prefetching. A smaller array is likely to be in the second-level cache.
const SMALLEST: usize = 256 << 10;
/// The least prefetch distance, in bytes.
const LEAD: usize = 8 << 10;

/// Adds prefetch hints. `block_rows` is 0 for a single loop, and `is_whole` says which ports are whole arrays.
pub(super) fn add(
    flow: &Dataflow,
    loops: &mut [Loop],
    row_lengths: &[usize],
    block_rows: usize,
    is_whole: impl Fn(Port) -> bool,
) {
    let (mut seen, mut wanted) = (FxHashSet::default(), Vec::new());
    for (body, &row_length) in loops.iter().zip(row_lengths) {
        for (port, layout) in body.accesses().map(|(port, layout)| (body.ports[port], layout)) {
            let layout = &in_memory_order(layout, row_length);
            let (size, step) = (flow.extent(port).1, layout.axes[layout.axes.len() - 1].stride);
            let ahead = LEAD.div_ceil(row_length * size).max(block_rows) * row_length;
            let is_large = layout.distinct_size() * size >= SMALLEST && ahead < body.length;
            // The neighbours in a stencil share their lines, but the halves of a row, or its even and odd rows, do not.
            let pitch = layout.axes.iter().nth_back(1).map_or(1, |axis| axis.stride.unsigned_abs().max(1));
            let part = layout.start % pitch * size / LINE;
            if is_large && matches!(step, 1 | 2) && is_whole(port) && seen.insert((port, part)) {
                wanted.push((port, size, Layout { start: layout.offset(ahead), ..layout.clone() }));
            }
        }
    }

    let (shapes, works): (Vec<_>, Vec<_>) = loops.iter().map(|body| (body.shape(), body.work())).unzip();
    for ((port, size, layout), parity) in wanted.iter().flat_map(|wanted| [(wanted, 0), (wanted, 1)]) {
        let fits = |&index: &usize| {
            let Some(shape) = &shapes[index] else { return false };
            let is_alike = shape.size().abs_diff(layout.size()) <= layout.size() / 8;
            let is_same = shape.size() == layout.size();
            is_alike && (layout.axes.len() == 1 || is_same && layout.reshaped(shape).is_some())
        };
        let work_per_hint = |&index: &usize| works[index] / (2 * loops[index].hints.len() + 1);
        let Some(index) = (0..loops.len()).filter(fits).max_by_key(work_per_hint) else { continue };
        let (body, mut layout) = (&mut loops[index], layout.clone());
        if let [axis] = &mut layout.axes[..] {
            axis.extent = body.length;
        }
        let known = body.ports.iter().position(|other| other == port);
        body.hints.push(Hint { port: known.unwrap_or(body.ports.len()), layout, size: *size, parity });
        body.ports.extend(known.is_none().then_some(port));
    }
}

/// The same offsets, with those of each row in the order of their addresses. A prefetch can then cover a row that is transposed.
fn in_memory_order(layout: &Layout, row_length: usize) -> Layout {
    let (mut layout, mut size) = (layout.clone(), 1);
    let within_row = layout.axes.iter().rev().take_while(|axis| {
        size *= axis.extent;
        row_length.is_multiple_of(size)
    });
    let first = layout.axes.len() - within_row.count();
    if layout.axes.iter().all(|axis| axis.stride > 0) {
        layout.axes[first..].sort_by_key(|axis| -axis.stride);
    }
    layout.merged()
}
