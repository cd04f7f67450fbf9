//! A nest runs its loops in turn on one block of rows, and then on the next.
//!
//! So an array that only passes between them needs memory for one block, which stays in the cache. A
//! chunk is a range of blocks for one thread. A reduction across rows has totals for each chunk, which
//! are combined in order at the end.

mod cut;
mod hints;
mod order;
mod overlap;
mod partials;
mod totals;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use self::cut::Cut;
use self::totals::Totals;
use super::array_id::ArrayId;
use super::backend::{Runner, Target};
use super::body::{Loop, Port};
use super::dataflow::Dataflow;
use super::machine::Executable;
use super::memory::{LINE, Span};
use super::pack::pack;
use super::scratch::WorkingBytes;
use super::threads::{Worker, Workers};
use crate::array::out_of_memory;
use crate::error::Result;
use crate::ids::IdVec;
use crate::simd::Level;

pub(super) struct Nest {
    pub passes: Vec<Pass>,
    pub cut: Cut,
    /// The memory of one block, and of one chunk's totals.
    block_bytes: usize,
    chunk_bytes: usize,
    across_rows: Vec<Reduce>,
    /// Partial sums, with the totals that take them after each block.
    partials: Vec<(Place, Place)>,
    level: Level,
}

pub(super) struct Pass {
    pub runner: Runner,
    row_length: usize,
    /// One per port.
    places: Vec<Place>,
    within_rows: Vec<Reduce>,
}

#[derive(Clone, Copy)]
enum Place {
    Array(ArrayId),
    /// The rows of the current block, in the thread's memory.
    Block {
        offset: usize,
        row_bytes: usize,
    },
    /// Among the totals of the current chunk.
    Chunk {
        offset: usize,
        bytes: usize,
    },
}

struct Reduce {
    totals: Totals,
    /// Of the totals, their errors, and the result.
    places: (Place, Option<Place>, Place),
    /// How many totals there are for each row, or in all if they cross rows.
    count: usize,
}

/// What every thread of a run can reach.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub arrays: &'a IdVec<ArrayId, Span>,
    pub executable: &'a Executable,
}

/// The memory of one block.
struct Block<'a> {
    context: Context<'a>,
    rows: Range<usize>,
    own: Span,
    chunk: Span,
}

impl Nest {
    /// The loops can be cut into `rows`, unless none needs another. An array `is_private` if nothing else needs it.
    pub fn new(
        flow: &Dataflow,
        mut loops: Vec<Loop>,
        rows: Option<usize>,
        is_private: impl Fn(ArrayId) -> bool,
        target: &mut Target,
    ) -> Result<Self> {
        if loops.len() == 1 || rows.is_none() {
            loops.iter_mut().for_each(order::improve);
        }
        if rows.is_none() {
            loops = overlap::merge(loops);
        }
        let row_lengths = cut::row_lengths(&loops, rows);
        let (has_rows, rows) = (rows.is_some(), loops[0].length / row_lengths[0]);
        let mut is_by_rows = FxHashMap::default();
        for body in &loops {
            for (port, layout) in body.accesses().map(|(port, layout)| (body.ports[port], layout)) {
                let is_aligned = has_rows && layout.rows_within(flow.extent(port).0).is_multiple_of(rows);
                for port in [port, Port::Array(port.array())] {
                    *is_by_rows.entry(port).or_insert(true) &= is_aligned;
                }
            }
        }
        let is_total = |port: &Port| !matches!(port, Port::Array(_));
        let in_block =
            |port: &Port| is_by_rows.get(port) == Some(&true) && (is_total(port) || is_private(port.array()));
        let ports = || loops.iter().flat_map(|body| &body.ports);
        let mut shared = Vec::from_iter(ports().copied().filter(|port| is_total(port) && !in_block(port)));
        let mut cut = Cut::new(
            &loops,
            &row_lengths,
            shared.iter().map(|&port| flow.extent(port).0).sum(),
            target.thresholds,
        );
        let (needs_blocks, totals) = (loops.len() > 1 || ports().any(in_block), shared.len());
        if target.assembly.is_some() && partials::BLOCK_ROWS.contains(&cut.block_rows) {
            shared
                .extend(loops.iter_mut().zip(&row_lengths).flat_map(|(body, &row)| partials::add(body, row)));
        }
        if !needs_blocks && shared.len() == totals {
            cut.block_rows = cut.chunk_rows;
        }

        let bytes =
            |port: &Port| flow.extent(*port).0.saturating_mul(flow.extent(*port).1).min(isize::MAX as usize);
        let too_large = |port: Port| out_of_memory(&flow.arrays[port.array()].ty);
        let turns = loops.iter().map(|body| {
            body.ports.iter().flat_map(|&port| [port, Port::Array(port.array())]).filter(in_block).collect()
        });
        let block =
            pack(&Vec::from_iter(turns), |port| bytes(port) / rows * cut.block_rows).map_err(too_large)?;
        let chunk = pack(&[shared], bytes).map_err(too_large)?;
        let place = |port: Port| match (block.ranges.get(&port), chunk.ranges.get(&port)) {
            (Some(range), _) => Place::Block { offset: range.start, row_bytes: bytes(&port) / rows },
            (_, Some(range)) => Place::Chunk { offset: range.start, bytes: range.len() },
            _ => Place::Array(port.array()),
        };

        let ahead = if loops.len() > 1 { cut.block_rows } else { 0 };
        hints::add(flow, &mut loops, &row_lengths, ahead, |port| matches!(place(port), Place::Array(_)));

        let (mut passes, mut across_rows, mut partials) = (Vec::new(), Vec::new(), Vec::new());
        let mut reduced = FxHashSet::default();
        for (body, row_length) in loops.into_iter().zip(row_lengths) {
            let (places, mut within_rows) =
                (Vec::from_iter(body.ports.iter().copied().map(place)), Vec::new());
            for (sink, dtype) in body.typed_sinks() {
                let (Some(fold), Port::Totals(array, part)) = (sink.fold, body.ports[sink.port]) else {
                    continue;
                };
                partials.extend(fold.partials.map(|port| (places[port], places[sink.port])));
                let totals = Totals {
                    reduction: fold.reduction,
                    dtype,
                    part,
                    parts: flow.arrays[array].ty.dtype().parts(),
                };
                let places =
                    (places[sink.port], fold.errors.map(|port| places[port]), place(Port::Array(array)));
                match places.0 {
                    Place::Block { .. } => {
                        within_rows.push(Reduce { totals, places, count: flow.size(array) / rows })
                    }
                    _ if reduced.insert((array, part)) => {
                        across_rows.push(Reduce { totals, places, count: flow.size(array) })
                    }
                    _ => {}
                }
            }
            let runner = Runner::new(body, cut.block_rows * row_length, target);
            passes.push(Pass { runner, row_length, places, within_rows });
        }
        Ok(Self {
            passes,
            cut,
            block_bytes: block.bytes,
            chunk_bytes: chunk.bytes.next_multiple_of(LINE),
            across_rows,
            partials,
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

    pub fn run(&self, context: Context<'_>, shared: Span, workers: &mut Workers) -> Result<()> {
        let chunk = |index: usize| shared.part(index * self.chunk_bytes, 0..self.chunk_bytes);
        workers.for_each_chunk(self.cut.chunks(), |index, worker| {
            self.run_chunk(index, context, chunk(index), worker)
        })?;
        for reduce in &self.across_rows {
            let spans =
                |index| Block { context, rows: 0..0, own: Span::EMPTY, chunk: chunk(index) }.spans(reduce);
            let (totals, errors, result) = spans(0);
            for (others, their_errors, _) in (1..self.cut.chunks()).map(spans) {
                reduce.totals.merge(0..reduce.count, (totals, errors), (others, their_errors));
            }
            reduce.totals.finish(0..reduce.count, (totals, errors), result);
        }
        Ok(())
    }

    fn run_chunk(&self, index: usize, context: Context<'_>, chunk: Span, worker: &mut Worker) -> Result<()> {
        let Cut { rows, block_rows, chunk_rows } = self.cut;
        let (first, end) = (index * chunk_rows, rows.min((index + 1) * chunk_rows));
        let mut block =
            Block { context, rows: first..first, own: worker.rows.span(self.block_bytes)?, chunk };
        for reduce in &self.across_rows {
            let (totals, errors, _) = block.spans(reduce);
            reduce.totals.start(0..reduce.count, (totals, errors));
        }
        self.partials.iter().for_each(|&(partials, _)| block.span(partials).clear());
        while block.rows.end < end {
            block.rows = block.rows.end..end.min(block.rows.end + block_rows);
            for Pass { runner, row_length, places, within_rows } in &self.passes {
                let Range { start, end } = block.scaled(*row_length);
                if start >= runner.body.length {
                    continue;
                }
                for reduce in within_rows {
                    let (totals, errors, _) = block.spans(reduce);
                    reduce.totals.start(block.scaled(reduce.count), (totals, errors));
                }
                worker.scratch.ports.clear();
                worker.scratch.ports.extend(places.iter().map(|&place| block.span(place)));
                runner.run(start..end.min(runner.body.length), context.executable, &mut worker.scratch)?;
                for reduce in within_rows {
                    let (totals, errors, result) = block.spans(reduce);
                    reduce.totals.finish(block.scaled(reduce.count), (totals, errors), result);
                }
            }
            for &(partials, totals) in &self.partials {
                partials::flush(self.level, block.span(partials), block.span(totals));
            }
        }
        Ok(())
    }
}

impl Block<'_> {
    #[inline]
    fn scaled(&self, per_row: usize) -> Range<usize> {
        self.rows.start * per_row..self.rows.end * per_row
    }

    #[inline]
    fn span(&self, place: Place) -> Span {
        match place {
            Place::Array(array) => self.context.arrays[array],
            Place::Block { offset, row_bytes } => self.own.part(offset, self.scaled(row_bytes)),
            Place::Chunk { offset, bytes } => self.chunk.part(offset, 0..bytes),
        }
    }

    #[inline]
    fn spans(&self, &Reduce { places: (totals, errors, result), .. }: &Reduce) -> (Span, Option<Span>, Span) {
        (self.span(totals), errors.map(|errors| self.span(errors)), self.span(result))
    }
}
