//! Gives the nest of a template its real extents. Its blocks keep their places, which have room for the stand-ins.

use super::cut::Cut;
use super::places::Place;
use super::sharing::Sharing;
use super::totals::Totals;
use super::{Nest, Pass};
use crate::backend::Target;
use crate::resize::Resize;

impl Nest {
    /// The nest must write over no input, and each of its loops must be whole rows.
    pub fn resized(&self, resize: &Resize<'_>, target: &mut Target) -> Self {
        let loops = Vec::from_iter(self.passes.iter().map(|pass| resize.body(&pass.runner.body)));
        let row_lengths = Vec::from_iter(self.passes.iter().map(|pass| resize.number(pass.row_length)));
        let place = |place: Place| match place {
            Place::Array(_) => place,
            Place::Block { offset, row_bytes } => {
                Place::Block { offset, row_bytes: resize.number(row_bytes) }
            }
            Place::Chunk { offset, bytes } => Place::Chunk { offset, bytes: resize.number(bytes) },
        };
        let totals = |all: &[Totals]| {
            Vec::from_iter(all.iter().map(|own @ &Totals { places: (totals, errors, result), .. }| Totals {
                places: (place(totals), errors.map(place), place(result)),
                count: resize.number(own.count),
                ..*own
            }))
        };
        let (rows, across_rows) = (resize.number(self.cut.rows), totals(&self.across_rows));
        let total_count = across_rows.iter().map(|totals| totals.count).sum();
        let chunk_rows = match self.cut.chunks() {
            1 => rows,
            _ => Cut::new(&loops, &row_lengths, total_count, target.thresholds).chunk_rows,
        };
        let block_rows = self.cut.block_rows.min(rows);
        let cut = Cut { rows, block_rows, chunk_rows: chunk_rows.next_multiple_of(block_rows).min(rows) };
        let passes = self.passes.iter().zip(loops).zip(row_lengths).map(|((pass, body), row_length)| Pass {
            runner: pass.runner.resized(body, block_rows * row_length, resize, target),
            row_length,
            places: pass.places.iter().copied().map(place).collect(),
            within_rows: totals(&pass.within_rows),
        });
        Self {
            passes: passes.collect(),
            cut,
            across_rows,
            partials: self.partials.iter().map(|&(from, to)| (place(from), place(to))).collect(),
            sharing: Sharing::default(),
            ..*self
        }
    }
}
