//! Partitions the rows of a nest into chunks for threads, and into blocks for the cache.

use num_integer::Integer;

use crate::backend::Loop;
use crate::options::Thresholds;

/// Fewer chunks than this do not pay for waking a thread.
const FEWEST_CHUNKS: usize = 8;
const MOST_CHUNKS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub rows: usize,
    pub block_rows: usize,
    pub chunk_rows: usize,
}

/// The row length of each loop. A row consists of whole runs of the innermost axis, as machine code requires.
///
/// Dependent loops get one number of rows, which divides `rows`. Independent loops only get rows of similar length.
pub(super) fn row_lengths(loops: &[Loop], rows: Option<usize>) -> Vec<usize> {
    let run = |body: &Loop| body.shape().and_then(|shape| shape[1..].last().copied()).unwrap_or(1);
    let runs = Vec::from_iter(loops.iter().map(run));
    let Some(rows) = rows else {
        let longest = runs.iter().copied().max().unwrap_or(1);
        return runs.iter().map(|&run| longest / run * run).collect();
    };
    let rows = loops.iter().zip(runs).fold(rows, |rows, (body, run)| rows.gcd(&(body.length / run)));
    loops.iter().map(|body| body.length / rows).collect()
}

impl Cut {
    /// `totals` is the number of accumulators of which each chunk needs its own copy.
    pub(super) fn new(loops: &[Loop], row_lengths: &[usize], totals: usize, thresholds: Thresholds) -> Self {
        let (mut rows, mut work, mut row_bytes, mut longest) = (1, 0_usize, 1, 1);
        for (body, &row_length) in loops.iter().zip(row_lengths) {
            rows = rows.max(body.length.div_ceil(row_length));
            work = work.saturating_add(body.work());
            // A loop over broadcast operands, as over all pairs, touches fewer elements than it has positions.
            let touched = body.accesses().map(|(_, layout)| layout.distinct_size()).max().unwrap_or(0);
            let touched = touched.div_ceil(body.length.div_ceil(row_length));
            row_bytes = row_bytes.max(touched.saturating_mul(body.width()));
            longest = longest.max(body.length);
        }
        // Clearing and combining the totals of the chunks must stay a small part of the work.
        let chunks = match work / thresholds.chunk_work {
            ..FEWEST_CHUNKS => 1,
            chunks => chunks.min(longest / totals.max(1) / thresholds.terms_per_total).clamp(1, MOST_CHUNKS),
        };
        // A chunk is whole blocks, so a block of twice its rows or more would leave too few chunks.
        let most_rows = if chunks > 1 { 2 * rows.div_ceil(chunks) - 1 } else { usize::MAX };
        let cached = 1 << (thresholds.block_bytes / row_bytes).clamp(1, most_rows).ilog2();
        let chunk_rows = rows.div_ceil(chunks).next_multiple_of(cached).min(rows);
        Self { rows, block_rows: cached.min(chunk_rows), chunk_rows }
    }

    pub fn chunks(self) -> usize {
        self.rows.div_ceil(self.chunk_rows)
    }
}
