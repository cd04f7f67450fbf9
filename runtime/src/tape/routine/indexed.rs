//! Gathers and scatters.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};

use super::sums::{self, Summed, with_summed};
use super::{integer, with_bytes_of};
use crate::error::{Error, Result};
use crate::graph::{Call, Def};
use crate::tape::layout::{Axis, Layout, Run};
use crate::tape::memory::{Buffer, Span};

#[derive(Clone)]
pub(in crate::tape) struct Indexed {
    def: Arc<Def>,
    /// The axis that an index moves along, by its number and in memory.
    axis: usize,
    along: Axis,
    /// On one shape: the array at index 0, the indices, and the result or the updates.
    layouts: [Layout; 3],
}

impl Indexed {
    pub fn new(def: Arc<Def>, axis: usize, along: Axis, layouts: [Layout; 3]) -> Self {
        Self { def, axis, along, layouts: Layout::merged_together(layouts) }
    }

    fn call(&self) -> &Call {
        self.def.call().expect("only a call has a class")
    }

    /// Whether two positions can name the same element.
    pub fn may_collide(&self) -> bool {
        self.layouts[0].distinct_size() < self.layouts[0].size()
    }

    /// Visits the named elements, each run of them with the same run of the result or the updates.
    #[inline]
    fn for_each_run(&self, indices: Span, mut visit: impl FnMut(Run, Run)) -> Result<()> {
        let (dtype, Axis { extent, stride }) = (self.call().operands[1].dtype(), self.along);
        let named = |base: usize, offset: usize| match integer(indices, dtype, offset) {
            index if (0..extent as i64).contains(&index) => {
                Ok(base.wrapping_add_signed(index as isize * stride))
            }
            index => Err(self.out_of_range(index)),
        };
        let [array, listed, others] = self.layouts.each_ref().map(|layout| layout.runs(0..layout.size()));
        for ((array, listed), other) in array.zip(listed).zip(others) {
            if listed.stride == 0 {
                visit(Run { start: named(array.start, listed.start)?, ..array }, other);
                continue;
            }
            let single = |start| Run { lanes: 0..1, start, stride: 0 };
            for ((base, offset), other) in array.offsets().zip(listed.offsets()).zip(other.offsets()) {
                visit(single(named(base, offset)?), single(other));
            }
        }
        Ok(())
    }

    #[cold]
    fn out_of_range(&self, index: i64) -> Error {
        let (axis, extent) = (self.axis, self.along.extent);
        self.call()
            .blame(Error::new(format!("index {index} is out of range for axis {axis}, of extent {extent}")))
    }

    pub fn gather(&self, array: Span, indices: Span, result: Span) -> Result<()> {
        with_bytes_of!(self.def.results[0].dtype(), T => {
            self.for_each_run(indices, |from, to| copy::<T>((array, from), (result, to)))
        })
    }

    pub fn scatter(&self, array: Span, indices: Span, updates: Span, buffer: &mut Buffer) -> Result<()> {
        with_summed!(self.def.results[0].dtype().real(), T => self.add::<T>(array, indices, updates, buffer))
    }

    fn add<T: Summed>(&self, array: Span, indices: Span, updates: Span, buffer: &mut Buffer) -> Result<()> {
        let ty = &self.def.results[0];
        let parts = ty.dtype().parts();
        let elements = array.slice_mut::<T>(0..ty.size() * parts);
        macro_rules! for_each_part {
            (|$to:ident, $from:ident| $body:expr) => {
                self.for_each_run(indices, |named, other| {
                    for (to, from) in named.offsets().zip(other.offsets()) {
                        for ($to, $from) in (0..parts).map(|part| (to * parts + part, from * parts + part)) {
                            $body;
                        }
                    }
                })
            };
        }
        if !self.may_collide() {
            return for_each_part!(
                |to, from| elements[to] = T::value(T::add(elements[to].start(), updates.get(from)))
            );
        }
        // Many updates may meet, so each element that gets one is summed as in a reduction.
        let totals: &mut [T::Sum] = cast_slice_mut(buffer.bytes(sums::bytes(ty.dtype(), ty.size()))?);
        for_each_part!(|to, _from| totals[to] = elements[to].start())?;
        for_each_part!(|to, from| totals[to] = T::add(totals[to], updates.get(from)))?;
        for_each_part!(|to, _from| elements[to] = T::value(totals[to]))
    }
}

#[inline]
pub(super) fn copy<T: Pod>((source, from): (Span, Run), (target, to): (Span, Run)) {
    if from.stride == 1 && to.stride == 1 {
        target.write::<T>(to.start, source.slice(from.span()));
    } else {
        from.offsets().zip(to.offsets()).for_each(|(from, to)| target.set::<T>(to, source.get(from)));
    }
}
