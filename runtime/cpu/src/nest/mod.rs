//! Cache blocking and threading. A nest runs each of its loops on one block of rows, and then moves to the next block.
//!
//! An array that only passes between the loops therefore needs memory for just one block, which stays in the cache. A
//! chunk is a range of blocks for one thread. A reduction across rows has separate accumulators, called totals, in each
//! chunk, and these are combined in order at the end.
//!
//! To build a nest, [`order`] interchanges and tiles axes, [`overlap`] merges flat loops, [`cut`] sizes the blocks and
//! chunks, [`places`] assigns memory, and [`hints`] adds prefetches. [`run`] executes it, with [`totals`] and
//! [`partials`]. [`sharing`] lets it overwrite an input, and [`resize`] adapts it to other extents.

mod cut;
mod hints;
mod order;
mod overlap;
mod partials;
mod places;
mod resize;
mod run;
mod sharing;
mod totals;

use primula_ir::prelude::*;

use self::cut::Cut;
pub(crate) use self::order::has_tiles;
pub(crate) use self::places::Place;
use self::sharing::Sharing;
use self::totals::Totals;
use crate::backend::simd::Level;
use crate::backend::{Loop, Port, Runner, Target};
use crate::lower::Dataflow;
use crate::memory::{ArrayId, WorkingBytes};

pub(crate) struct Nest {
    pub passes: Vec<Pass>,
    pub cut: Cut,
    /// The bytes that one block needs.
    block_bytes: usize,
    /// The bytes of one chunk's totals.
    chunk_bytes: usize,
    across_rows: Vec<Totals>,
    /// Each array of partial sums, with the totals into which it is flushed after each block.
    partials: Vec<(Place, Place)>,
    sharing: Sharing,
    level: Level,
}

pub(crate) struct Pass {
    pub runner: Runner,
    pub row_length: usize,
    /// One per port.
    pub places: Vec<Place>,
    within_rows: Vec<Totals>,
}

impl Nest {
    /// `rows` is the number of rows common to the loops, or `None` if they are independent. An array `is_private` if no
    /// other step or output needs it.
    pub fn new(
        flow: &Dataflow,
        mut loops: Vec<Loop>,
        rows: Option<usize>,
        is_private: impl Fn(ArrayId) -> bool,
        target: &mut Target,
    ) -> Result<Self> {
        let fixed_rows = rows.filter(|_| loops.len() > 1).unwrap_or(1);
        loops.iter_mut().for_each(|body| order::improve(body, body.length / fixed_rows));
        if rows.is_none() {
            loops = overlap::merge(loops);
        }
        let row_lengths = cut::row_lengths(&loops, rows);
        let (has_rows, rows) = (rows.is_some(), loops[0].length / row_lengths[0]);
        let is_by_rows = places::by_rows(flow, &loops, has_rows.then_some(rows));
        let is_total = |port: &Port| !matches!(port, Port::Array(_));
        let in_block =
            |port: &Port| is_by_rows.get(port) == Some(&true) && (is_total(port) || is_private(port.array()));
        let ports = || loops.iter().flat_map(|body| &body.ports);
        let mut shared = Vec::from_iter(ports().copied().filter(|port| is_total(port) && !in_block(port)));
        let total_count = shared.iter().map(|&port| flow.extent(port).0).sum();
        let mut cut = Cut::new(&loops, &row_lengths, total_count, target.thresholds);
        let sharing = Sharing::new(flow, &loops, rows, &row_lengths);
        let (needs_blocks, totals) =
            (loops.len() > 1 || ports().any(in_block) || !sharing.is_empty(), shared.len());
        if target.assembly.is_some() && partials::BLOCK_ROWS.contains(&cut.block_rows) {
            for (body, &row_length) in loops.iter_mut().zip(&row_lengths) {
                shared.extend(partials::add(body, row_length));
            }
        }
        if !needs_blocks && shared.len() == totals {
            cut.block_rows = cut.chunk_rows;
        }

        let (place, [block_bytes, chunk_bytes]) = places::assign(flow, &loops, rows, cut, &in_block, shared)?;
        let ahead = if loops.len() > 1 { cut.block_rows } else { 0 };
        hints::add(flow, &mut loops, &row_lengths, ahead, |port| matches!(place(port), Place::Array(_)));

        let (mut passes, mut across_rows, mut partials) = (Vec::new(), Vec::new(), Vec::new());
        let mut reduced = FxHashSet::default();
        for (body, row_length) in loops.into_iter().zip(row_lengths) {
            let places = Vec::from_iter(body.ports.iter().copied().map(&place));
            let mut within_rows = Vec::new();
            for (sink, dtype) in body.typed_sinks() {
                let (Some(fold), Port::Totals(array, part)) = (sink.fold, body.ports[sink.port]) else {
                    continue;
                };
                partials.extend(fold.partials.map(|port| (places[port], places[sink.port])));
                let parts = flow.arrays[array].ty.dtype().parts();
                let places =
                    (places[sink.port], fold.errors.map(|port| places[port]), place(Port::Array(array)));
                let totals = |count| Totals { reduction: fold.reduction, dtype, part, parts, places, count };
                if let Place::Block { .. } = places.0 {
                    within_rows.push(totals(flow.size(array) / rows));
                } else if reduced.insert(Port::Totals(array, part)) {
                    across_rows.push(totals(flow.size(array)));
                }
            }
            let runner = Runner::new(body, cut.block_rows * row_length, target);
            passes.push(Pass { runner, row_length, places, within_rows });
        }
        Ok(Self {
            passes,
            cut,
            block_bytes,
            chunk_bytes,
            across_rows,
            partials,
            sharing,
            level: target.level,
        })
    }

    /// The arrays of which only a block is ever in memory.
    pub fn kept(&self) -> FxHashSet<ArrayId> {
        let ports = self.passes.iter().flat_map(|pass| pass.runner.body.ports.iter().zip(&pass.places));
        let kept =
            ports.filter(|(port, place)| matches!((port, place), (Port::Array(_), Place::Block { .. })));
        kept.map(|(port, _)| port.array()).collect()
    }

    pub fn working_bytes(&self) -> WorkingBytes {
        WorkingBytes {
            shared: self.chunk_bytes.saturating_mul(self.cut.chunks()),
            rows: self.block_bytes,
            registers: self.passes.iter().map(|pass| pass.runner.scratch_bytes()).max().unwrap_or(0),
        }
    }
}
