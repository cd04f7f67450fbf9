//! Graph colouring: groups the columns of a Jacobian that share no row, or its rows that share no column.

use super::Sparsity;
use crate::prelude::*;

/// A bit for each colour.
type Palette = SmallVec<[u64; 1]>;

pub(super) struct Colouring {
    /// The colour of each row, or −1 for a row with no wanted entry.
    pub colours: Vec<i64>,
    pub count: usize,
}

impl Colouring {
    /// Colours greedily: each row takes the lowest colour that no row sharing a column with it has. Only wanted entries
    /// count.
    pub fn new(pattern: &Sparsity, is_wanted: impl Fn(usize, usize) -> bool) -> Self {
        let (rows, columns) = pattern.shape();
        let (mut seen, mut taken, mut count) = (vec![Palette::new(); columns], Vec::new(), 0_usize);
        let colours = (0..rows).map(|row| {
            let entries = || pattern.row(row).iter().copied().filter(|&column| is_wanted(row, column));
            if entries().next().is_none() {
                return -1;
            }
            taken.clear();
            taken.resize(count / 64 + 1, 0_u64);
            entries()
                .for_each(|column| taken.iter_mut().zip(&seen[column]).for_each(|(all, own)| *all |= own));
            let word = taken.iter().take_while(|&&word| word == u64::MAX).count();
            let bit = taken[word].trailing_ones() as usize;
            for column in entries() {
                let palette = &mut seen[column];
                palette.resize(palette.len().max(word + 1), 0);
                palette[word] |= 1 << bit;
            }
            count = count.max(64 * word + bit + 1);
            (64 * word + bit) as i64
        });
        Self { colours: colours.collect(), count }
    }
}

/// Chooses the rows to compute in reverse mode: the longest `k`, for the `k` that minimizes the estimated passes.
///
/// Forward mode needs a pass for each entry of its longest row. Reverse mode needs a pass for each entry of the fullest
/// column, counting only the chosen rows.
pub(super) fn dense_rows(pattern: &Sparsity) -> Vec<bool> {
    let (rows, columns) = pattern.shape();
    let mut order = Vec::from_iter(0..rows);
    sort_by_number(&mut order, |&row| usize::MAX - pattern.row(row).len());
    let (mut counts, mut fullest) = (vec![0_usize; columns], 0);
    let passes = (0..=rows).map(|taken| {
        let next = order.get(taken).map_or(&[][..], |&row| pattern.row(row));
        let passes = fullest + next.len();
        for &column in next {
            counts[column] += 1;
            fullest = fullest.max(counts[column]);
        }
        (passes, taken)
    });
    let (mut is_dense, (_, taken)) = (vec![false; rows], passes.min().unwrap_or_default());
    order[..taken].iter().for_each(|&row| is_dense[row] = true);
    is_dense
}
