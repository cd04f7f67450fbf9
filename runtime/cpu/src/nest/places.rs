//! Decides where the memory behind each port of a nest is: in a whole array, a block or a chunk.

use primula_ir::out_of_memory;
use primula_ir::prelude::*;

use super::cut::Cut;
use crate::backend::{Loop, Port};
use crate::lower::Dataflow;
use crate::memory::{ArrayId, LINE, pack};

#[derive(Clone, Copy)]
pub(crate) enum Place {
    Array(ArrayId),
    /// The rows of the current block, in the thread's memory.
    Block {
        offset: usize,
        row_bytes: usize,
    },
    /// A range within the totals of the current chunk.
    Chunk {
        offset: usize,
        bytes: usize,
    },
}

/// For each port, whether row `i` of every loop accesses only row `i` of the port. Always false if `rows` is `None`.
pub(super) fn by_rows(flow: &Dataflow, loops: &[Loop], rows: Option<usize>) -> FxHashMap<Port, bool> {
    let mut is_by_rows = FxHashMap::default();
    for body in loops {
        for (port, layout) in body.accesses().map(|(port, layout)| (body.ports[port], layout)) {
            let is_aligned =
                rows.is_some_and(|rows| layout.rows_within(flow.extent(port).0).is_multiple_of(rows));
            for port in [port, Port::Array(port.array())] {
                *is_by_rows.entry(port).or_insert(true) &= is_aligned;
            }
        }
    }
    is_by_rows
}

/// Packs the ports that are `in_block`, which have `rows` rows each, into a block. Each chunk gets its own `totals`.
///
/// Returns the place of each port, and the bytes of a block and of a chunk.
pub(super) fn assign<'a>(
    flow: &'a Dataflow,
    loops: &[Loop],
    rows: usize,
    cut: Cut,
    in_block: &dyn Fn(&Port) -> bool,
    totals: Vec<Port>,
) -> Result<(impl Fn(Port) -> Place + use<'a>, [usize; 2])> {
    let bytes = move |port: Port| {
        let (count, size) = flow.extent(port);
        count.saturating_mul(size).min(isize::MAX as usize)
    };
    let too_large = |port: Port| out_of_memory(&flow.arrays[port.array()].ty);
    let uses = Vec::from_iter(loops.iter().map(|body| {
        body.ports.iter().flat_map(|&port| [port, Port::Array(port.array())]).filter(in_block).collect()
    }));
    let block = pack(&uses, &|port| bytes(port) / rows * cut.block_rows).map_err(too_large)?;
    let chunk = pack(&[totals], &bytes).map_err(too_large)?;
    let place = move |port: Port| match (block.ranges.get(&port), chunk.ranges.get(&port)) {
        (Some(range), _) => Place::Block { offset: range.start, row_bytes: bytes(port) / rows },
        (_, Some(range)) => Place::Chunk { offset: range.start, bytes: range.len() },
        _ => Place::Array(port.array()),
    };
    Ok((place, [block.bytes, chunk.bytes.next_multiple_of(LINE)]))
}
