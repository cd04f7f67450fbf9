//! Lets a nest write an output over an input that has lent its memory. It copies each block of the input before it runs on that block,
//! so a loop never sees the two overlap.

use primula_ir::prelude::*;

use super::Nest;
use super::places::{Place, by_rows};
use crate::backend::{Loop, Port};
use crate::lower::{Dataflow, Origin};
use crate::memory::{ArrayId, LINE, Span, is_among};

/// The inputs and the written arrays of which each row of the nest touches only its own row. Each input has the bytes of a row.
#[derive(Default)]
pub(super) struct Sharing {
    inputs: Vec<(ArrayId, usize)>,
    written: Vec<ArrayId>,
}

impl Sharing {
    pub fn new(flow: &Dataflow, loops: &[Loop], rows: usize, row_lengths: &[usize]) -> Self {
        if !flow.lends
            || loops.iter().zip(row_lengths).any(|(body, row_length)| body.length != rows * row_length)
        {
            return Self::default();
        }
        let is_by_rows = by_rows(flow, loops, Some(rows));
        let with_row = |array: ArrayId| {
            is_by_rows[&Port::Array(array)].then(|| (array, flow.arrays[array].ty.bytes() / rows))
        };
        let (written, row_sizes): (_, FxHashSet<_>) =
            loops.iter().flat_map(Loop::writes).filter_map(with_row).unzip();
        let inputs = loops
            .iter()
            .flat_map(Loop::reads)
            .filter(|&array| matches!(flow.arrays[array].origin, Origin::Input(_)));
        let mut inputs =
            Vec::from_iter(inputs.filter_map(with_row).filter(|(_, row)| row_sizes.contains(row)));
        inputs.sort_unstable();
        inputs.dedup();
        Self { inputs, written }
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }
}

/// The inputs that a run overwrites, in order, each with the place of its copy.
pub(super) type Overwritten = SmallVec<[(ArrayId, Place); 4]>;

impl Nest {
    /// The inputs that may lie in the memory of a written array of their size, and those arrays.
    pub fn sharers(&self) -> [Vec<ArrayId>; 2] {
        [self.sharing.inputs.iter().map(|&(input, _)| input).collect(), self.sharing.written.clone()]
    }

    /// Also returns the bytes that a block needs with those copies.
    #[inline]
    pub(super) fn overwritten(&self, arrays: &IdVec<ArrayId, Span>) -> (Overwritten, usize) {
        let (Sharing { inputs, written }, mut overwritten, mut end) =
            (&self.sharing, Overwritten::new(), self.block_bytes);
        if inputs.is_empty() {
            return (overwritten, end);
        }
        let is_written = is_among(written.iter().map(|&array| arrays[array]));
        for &(input, row_bytes) in inputs.iter().filter(|&&(input, _)| is_written(arrays[input])) {
            let offset = end.next_multiple_of(LINE);
            overwritten.push((input, Place::Block { offset, row_bytes }));
            end = offset + row_bytes * self.cut.block_rows + LINE;
        }
        (overwritten, end)
    }
}
