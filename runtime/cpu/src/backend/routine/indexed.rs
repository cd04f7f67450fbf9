//! Checks and follows the indices of a gather or a [scatter](super::scatter), and runs gathers.

use std::sync::Arc;

use bytemuck::Pod;
use primula_ir::prelude::*;
use primula_ir::{Axis, Def, Layout, Run};

use super::with_bytes_of;
use crate::memory::Span;

/// How many indices of single elements are checked before those elements are visited.
const BATCH: usize = 64;

/// The elements of the array that one index names, or that each have their own.
enum Named<'a> {
    Run(Run),
    Singles(&'a [usize]),
}

#[derive(Clone)]
pub(crate) struct Indexed {
    pub(super) def: Arc<Def>,
    index_type: DType,
    /// The number of the indexed axis, and its extent and stride.
    axis: usize,
    along: Axis,
    /// Three layouts of the same shape: the array at index 0, the indices, and the result or the updates.
    pub(super) layouts: [Layout; 3],
}

impl Indexed {
    pub fn new(def: Arc<Def>, axis: usize, along: Axis, layouts: [Layout; 3]) -> Self {
        let index_type = def.call().expect("only a call has a class").operands[1].dtype();
        Self { def, index_type, axis, along, layouts: Layout::merged_together(layouts) }
    }

    /// Checks the indices, and visits each run of indexed elements with the matching run of the result or updates.
    ///
    /// A run is often one element, so `visit` is slow unless it is inlined.
    #[inline(always)]
    pub(super) fn for_each_run(&self, indices: Span, mut visit: impl FnMut(Run, Run)) -> Result<()> {
        self.for_each_named(
            indices,
            #[inline(always)]
            |named, other| match named {
                Named::Run(run) => visit(run, other),
                // With a stride of 1, `visit` would be inlined with its loop for contiguous elements.
                Named::Singles(offsets) => {
                    let single = |start| Run { lanes: 0..1, start, stride: 0 };
                    offsets
                        .iter()
                        .zip(other.offsets())
                        .for_each(|(&own, other)| visit(single(own), single(other)));
                }
            },
        )
    }

    #[inline(always)]
    fn for_each_named(&self, indices: Span, mut visit: impl FnMut(Named<'_>, Run)) -> Result<()> {
        let mut offsets = [0; BATCH];
        Layout::for_each_run(
            &self.layouts,
            #[inline(always)]
            |[array, listed, other]| {
                if listed.stride == 0 {
                    let index = match self.index_type {
                        DType::I32 => indices.get::<i32>(listed.start).into(),
                        DType::U32 => indices.get::<u32>(listed.start).into(),
                        _ => indices.get(listed.start),
                    };
                    visit(Named::Run(Run { start: self.offset(array.start, index)?, ..array }), other);
                    return Ok(());
                }
                for first in (0..array.lanes.len()).step_by(BATCH) {
                    let lanes = 0..BATCH.min(array.lanes.len() - first);
                    let part = |run: &Run| Run {
                        lanes: lanes.clone(),
                        start: run.start.wrapping_add_signed(first as isize * run.stride),
                        stride: run.stride,
                    };
                    let (runs, offsets) = ([part(&array), part(&listed)], &mut offsets[lanes.clone()]);
                    match self.index_type {
                        DType::I32 => self.resolve::<i32>(indices.all(), runs, offsets),
                        DType::U32 => self.resolve::<u32>(indices.all(), runs, offsets),
                        _ => self.resolve::<i64>(indices.all(), runs, offsets),
                    }?;
                    visit(Named::Singles(offsets), part(&other));
                }
                Ok(())
            },
        )
    }

    /// Writes the offsets that a run of indices names. Every element type shares this loop.
    #[inline(never)]
    fn resolve<I: Copy + Into<i64>>(
        &self,
        indices: &[I],
        [array, listed]: [Run; 2],
        offsets: &mut [usize],
    ) -> Result<()> {
        for ((offset, base), at) in offsets.iter_mut().zip(array.offsets()).zip(listed.offsets()) {
            *offset = self.offset(base, indices[at].into())?;
        }
        Ok(())
    }

    /// The offset of the element that an index names, from that of the element at index 0.
    #[inline(always)]
    fn offset(&self, base: usize, index: i64) -> Result<usize> {
        match index.cast_unsigned() < self.along.extent as u64 {
            true => Ok(base.wrapping_add_signed(index as isize * self.along.stride)),
            false => Err(self.out_of_range(index)),
        }
    }

    #[cold]
    fn out_of_range(&self, index: i64) -> Error {
        self.def
            .call()
            .expect("only a call has a class")
            .out_of_range(format_args!("index {index} is"), self.axis)
    }

    /// [`for_each_run`](Self::for_each_run) as one loop that all its callers share.
    #[inline(never)]
    pub(super) fn for_each_indexed(&self, indices: Span, visit: &mut dyn FnMut(Run, Run)) -> Result<()> {
        self.for_each_run(indices, visit)
    }

    pub fn check(&self, indices: Span) -> Result<()> {
        self.for_each_indexed(indices, &mut |_, _| ())
    }

    pub fn gather(&self, array: Span, indices: Span, result: Span) -> Result<()> {
        with_bytes_of!(self.def.results[0].dtype(), T => self.read::<T>(array, indices, result))
    }

    fn read<T: Pod>(&self, array: Span, indices: Span, result: Span) -> Result<()> {
        let (elements, mut found) = (array.all::<T>(), [T::zeroed(); BATCH]);
        self.for_each_named(
            indices,
            #[inline(always)]
            |named, to| match named {
                Named::Run(from) => copy::<T>((array, from), (result, to)),
                Named::Singles(offsets) if to.stride == 1 => {
                    found.iter_mut().zip(offsets).for_each(|(found, &offset)| *found = elements[offset]);
                    result.write(to.start, &found[..offsets.len()]);
                }
                Named::Singles(offsets) => {
                    offsets.iter().zip(to.offsets()).for_each(|(&from, to)| result.set(to, elements[from]));
                }
            },
        )
    }
}

#[inline(always)]
pub(super) fn copy<T: Pod>((source, from): (Span, Run), (target, to): (Span, Run)) {
    if from.stride == 1 && to.stride == 1 && from.lanes.len() > 1 {
        target.write::<T>(to.start, source.slice(from.span()));
    } else {
        from.offsets().zip(to.offsets()).for_each(|(from, to)| target.set::<T>(to, source.get(from)));
    }
}
