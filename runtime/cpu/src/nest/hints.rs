//! Makes the loops of a nest prefetch the next block of its large arrays.
//!
//! Otherwise the first loop would stall on memory, and the others would leave the memory bus idle. So the prefetches
//! are spread over all the loops, in proportion to their work.

use primula_ir::Layout;
use primula_ir::prelude::*;

use crate::backend::{Hint, Loop, Port};
use crate::lower::Dataflow;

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
            let (size, step) = (flow.extent(port).1, layout.axes[layout.axes.len() - 1].stride);
            let ahead = LEAD.div_ceil(row_length * size).max(block_rows) * row_length;
            let is_large = layout.distinct_size() * size >= SMALLEST && ahead < body.length;
            if is_large && matches!(step, 1 | 2) && is_whole(port) && seen.insert(port) {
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
