//! The set of Jacobian columns on which one element depends.

use primula_ir::out_of_memory;

use crate::prelude::*;

/// Half-open runs of consecutive columns, which keep a band, a running sum and a dense row small.
///
/// After [`normalize`](Self::normalize), the runs ascend and neither overlap nor touch.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Set(SmallVec<[(usize, usize); 1]>);

impl Set {
    pub fn of(column: usize) -> Self {
        Self(smallvec![(column, column + 1)])
    }

    /// An empty set for each element of an array.
    pub fn for_each_element(ty: &Type) -> Result<Vec<Self>> {
        let mut sets = Vec::new();
        sets.try_reserve_exact(ty.size()).map_err(|_| out_of_memory(ty))?;
        sets.resize(ty.size(), Self::default());
        Ok(sets)
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        for &(start, end) in &other.0 {
            match self.0.last_mut() {
                Some(last) if start <= last.1 && last.0 <= end => {
                    *last = (last.0.min(start), last.1.max(end))
                }
                _ => self.0.push((start, end)),
            }
        }
        // Many terms may be duplicates, so merge the runs before the vector has to grow.
        if self.0.len() >= 64 && self.0.len() + other.0.len() > self.0.capacity() {
            self.normalize();
            self.0.reserve(self.0.len() + 2 * other.0.len());
        }
    }

    #[inline]
    pub fn normalize(&mut self) {
        if self.0.len() > 1 {
            self.0.sort_unstable();
            self.0.dedup_by(|next, last| {
                let touches = next.0 <= last.1;
                last.1 = if touches { last.1.max(next.1) } else { last.1 };
                touches
            });
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|&(start, end)| start..end)
    }
}
