//! Runs a nest: threads process its chunks block by block, and then the caller merges the chunks' totals.

use std::ops::Range;

use primula_ir::prelude::*;

use super::cut::Cut;
use super::places::Place;
use super::totals::{Spans, Totals};
use super::{Nest, Pass, partials};
use crate::memory::{ArrayId, Span};
use crate::threads::{Worker, Workers};

/// The memory of one block.
struct BlockMemory<'a> {
    arrays: &'a IdVec<ArrayId, Span>,
    rows: Range<usize>,
    own: Span,
    chunk: Span,
}

impl Nest {
    pub fn run(&self, arrays: &IdVec<ArrayId, Span>, shared: Span, workers: &mut Workers) -> Result<()> {
        let chunk = |index: usize| shared.part(index * self.chunk_bytes, 0..self.chunk_bytes);
        workers.for_each_chunk(self.cut.chunks(), |index, worker| {
            self.run_chunk(index, arrays, chunk(index), worker)
        })?;
        let memory = |index| BlockMemory { arrays, rows: 0..0, own: Span::EMPTY, chunk: chunk(index) };
        for totals in &self.across_rows {
            let first = memory(0).spans(totals);
            for index in 1..self.cut.chunks() {
                totals.merge(0..totals.count, first, memory(index).spans(totals));
            }
            totals.finish(0..totals.count, first);
        }
        Ok(())
    }

    fn run_chunk(
        &self,
        index: usize,
        arrays: &IdVec<ArrayId, Span>,
        chunk: Span,
        worker: &mut Worker,
    ) -> Result<()> {
        let Cut { rows, block_rows, chunk_rows } = self.cut;
        let (first, end) = (index * chunk_rows, rows.min((index + 1) * chunk_rows));
        let (overwritten, block_bytes) = self.overwritten(arrays);
        let mut block =
            BlockMemory { arrays, rows: first..first, own: worker.rows.span(block_bytes)?, chunk };
        for totals in &self.across_rows {
            totals.start(0..totals.count, block.spans(totals));
        }
        self.partials.iter().for_each(|&(partials, _)| block.span(partials).clear());
        while block.rows.end < end {
            block.rows = block.rows.end..end.min(block.rows.end + block_rows);
            for &(input, place) in &overwritten {
                let (copy, bytes) = (block.span(place), block.span(place).bytes());
                copy.write::<u8>(bytes.start, arrays[input].slice(bytes));
            }
            let or_copy = |place: Place| {
                let Place::Array(array) = place else { return place };
                overwritten
                    .binary_search_by_key(&array, |&(input, _)| input)
                    .map_or(place, |at| overwritten[at].1)
            };
            for Pass { runner, row_length, places, within_rows } in &self.passes {
                let Range { start, end } = block.scaled(*row_length);
                if start >= runner.body.length {
                    continue;
                }
                for totals in within_rows {
                    totals.start(block.scaled(totals.count), block.spans(totals));
                }
                worker.scratch.ports.clear();
                worker.scratch.ports.extend(places.iter().map(|&place| block.span(or_copy(place))));
                runner.run(start..end.min(runner.body.length), &mut worker.scratch)?;
                for totals in within_rows {
                    totals.finish(block.scaled(totals.count), block.spans(totals));
                }
            }
            for &(partials, totals) in &self.partials {
                partials::flush(self.level, block.span(partials), block.span(totals));
            }
        }
        Ok(())
    }
}

impl BlockMemory<'_> {
    #[inline]
    fn scaled(&self, per_row: usize) -> Range<usize> {
        self.rows.start * per_row..self.rows.end * per_row
    }

    #[inline]
    fn span(&self, place: Place) -> Span {
        match place {
            Place::Array(array) => self.arrays[array],
            Place::Block { offset, row_bytes } => self.own.part(offset, self.scaled(row_bytes)),
            Place::Chunk { offset, bytes } => self.chunk.part(offset, 0..bytes),
        }
    }

    #[inline]
    fn spans(&self, &Totals { places: (totals, errors, result), .. }: &Totals) -> Spans {
        (self.span(totals), errors.map(|errors| self.span(errors)), self.span(result))
    }
}
