//! Pairwise summation, which limits rounding error in evaluators that can only add whole arrays.

use crate::prelude::*;

/// A binary counter of partial sums. Entry `k` holds the sum of 2ᵏ blocks of terms, or `None`.
pub(crate) struct PartialSums<T>(Vec<Option<T>>);

impl<T> PartialSums<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, mut block: T, mut add: impl FnMut(&T, &T) -> Result<T>) -> Result<()> {
        for entry in &mut self.0 {
            match entry.take() {
                Some(earlier) => block = add(&earlier, &block)?,
                None => {
                    *entry = Some(block);
                    return Ok(());
                }
            }
        }
        self.0.push(Some(block));
        Ok(())
    }

    pub fn total(self, last: T, mut add: impl FnMut(&T, &T) -> Result<T>) -> Result<T> {
        self.0.into_iter().flatten().try_fold(last, |total, earlier| add(&earlier, &total))
    }
}
