//! Copies or adds parts to places in an array that are known at compile time.

use primula_ir::Layout;
use primula_ir::prelude::*;

use super::window;
use crate::memory::Span;

#[derive(Clone)]
pub(crate) struct PlacedParts {
    pub dtype: DType,
    /// For each part, two layouts of the same shape: in the part's own array, and in the destination.
    pub layouts: Vec<[Layout; 2]>,
}

impl PlacedParts {
    /// How many runs of neighbouring elements the parts have.
    pub fn runs(&self) -> usize {
        let runs = self.layouts.iter().map(|[from, to]| match (from.axes.last(), to.axes.last()) {
            (Some(inner), Some(other)) if [inner.stride, other.stride] == [1, 1] => {
                from.size() / inner.extent
            }
            _ => from.size(),
        });
        runs.sum()
    }

    pub fn copy(&self, parts: impl Iterator<Item = Span>, whole: Span) {
        for (part, layouts) in parts.zip(&self.layouts) {
            window::write(self.dtype, layouts, 0, part, whole);
        }
    }

    pub fn add(&self, parts: impl Iterator<Item = Span>, whole: Span) {
        for (part, layouts) in parts.zip(&self.layouts) {
            window::add(self.dtype, layouts, 0, part, whole);
        }
    }
}
