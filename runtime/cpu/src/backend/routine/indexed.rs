//! Checks and follows the indices of a gather or a [scatter](super::scatter), and runs gathers.
//!
//! A *run* is a series of consecutive elements that use one entry of the indices, such as a row of an embedding. It may be a single element.

use std::sync::Arc;

use bytemuck::Pod;
use primula_ir::prelude::*;
use primula_ir::{Axis, Body, Call, Def, Layout, Operation, Run};

use super::with_bytes_of;
use crate::memory::Span;
use crate::resize::Resize;

/// How many indices are checked before their runs are visited.
const BATCH: usize = 64;

/// Where a run starts in the array, and in the result or the updates.
pub(super) type Starts = [usize; 2];

#[derive(Clone)]
pub(crate) struct Indexed {
    pub(super) def: Arc<Def>,
    index_type: DType,
    /// The number of the indexed axis, and its extent and stride.
    axis: usize,
    along: Axis,
    /// Three layouts with a position for each run: the array at index 0, the indices, and the result or the updates.
    layouts: [Layout; 3],
    /// The length of a run, and its stride in the array and in the result or the updates.
    pub(super) length: usize,
    pub(super) strides: [isize; 2],
    /// Whether two positions can address the same element.
    pub(super) may_collide: bool,
}

impl Indexed {
    /// The layouts have a position for each element.
    pub fn new(def: Arc<Def>, axis: usize, along: Axis, layouts: [Layout; 3]) -> Self {
        let index_type = def.call().expect("only a call has a class").operands[1].dtype();
        let may_collide = layouts[0].distinct_size() < layouts[0].size();
        let mut layouts = Layout::merged_together(layouts);
        let (mut length, mut strides) = (1, [0; 2]);
        if layouts[1].axes.last().is_some_and(|axis| axis.stride == 0) {
            let [array, _, other] =
                layouts.each_mut().map(|layout| layout.axes.pop().expect("they have one shape"));
            (length, strides) = (array.extent, [array.stride, other.stride]);
        }
        for layout in layouts.iter_mut().filter(|layout| layout.axes.is_empty()) {
            layout.axes.push(Axis { extent: 1, stride: 0 });
        }
        Self { def, index_type, axis, along, layouts, length, strides, may_collide }
    }

    pub fn starts(&self) -> [usize; 3] {
        self.layouts.each_ref().map(|layout| layout.start)
    }

    /// The call gets the real types, which its errors name.
    pub fn resized(&self, resize: &Resize<'_>) -> Self {
        let Some(call @ Call { body: Body::Array(class), .. }) = self.def.call() else {
            unreachable!("only a call has a class")
        };
        let call = Call {
            name: call.name,
            params: call.params.clone(),
            operands: call.operands.iter().map(|ty| resize.ty(ty)).collect(),
            strong: call.strong.clone(),
            body: Body::Array(class.clone()),
        };
        Self {
            def: Def::new(Operation::Call(Box::new(call)), smallvec![resize.ty(&self.def.results[0])]),
            along: resize.axis(self.along),
            layouts: self.layouts.each_ref().map(|layout| resize.layout(layout)),
            length: resize.number(self.length),
            strides: self.strides.map(|stride| resize.stride(stride)),
            ..*self
        }
    }

    pub(super) fn run_count(&self) -> usize {
        self.layouts[0].size()
    }

    #[inline(always)]
    pub(super) fn runs(&self, starts: Starts) -> [Run; 2] {
        [0, 1].map(|side| Run { lanes: 0..self.length, start: starts[side], stride: self.strides[side] })
    }

    /// Checks the indices, and visits the runs in order, a batch at a time. The loops that visit them are then short and tight.
    pub(super) fn for_each_batch(&self, indices: Span, visit: &mut dyn FnMut(&[Starts])) -> Result<()> {
        match self.index_type {
            DType::I32 => self.resolve::<i32>(indices.all(), visit),
            DType::U32 => self.resolve::<u32>(indices.all(), visit),
            _ => self.resolve::<i64>(indices.all(), visit),
        }
    }

    fn resolve<I: Copy + Into<i64>>(&self, indices: &[I], visit: &mut dyn FnMut(&[Starts])) -> Result<()> {
        let (mut batch, mut count) = ([[0; 2]; BATCH], 0);
        Layout::for_each_run(
            &self.layouts,
            #[inline(always)]
            |[array, listed, other]| {
                let (mut at, mut left) = ([array.start, listed.start, other.start], array.lanes.len());
                while left > 0 {
                    let taken = left.min(BATCH - count);
                    for starts in &mut batch[count..][..taken] {
                        *starts = [self.offset(at[0], indices[at[1]].into())?, at[2]];
                        at[0] = at[0].wrapping_add_signed(array.stride);
                        at[1] = at[1].wrapping_add_signed(listed.stride);
                        at[2] = at[2].wrapping_add_signed(other.stride);
                    }
                    (left, count) = (left - taken, (count + taken) % BATCH);
                    if count == 0 {
                        visit(&batch);
                    }
                }
                Ok::<_, Error>(())
            },
        )?;
        visit(&batch[..count]);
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

    pub fn check(&self, indices: Span) -> Result<()> {
        self.for_each_batch(indices, &mut |_| ())
    }

    pub fn gather(&self, array: Span, indices: Span, result: Span) -> Result<()> {
        let read = with_bytes_of!(self.def.results[0].dtype(), T => Self::read::<T> as fn(&_, _, &_, _));
        self.for_each_batch(indices, &mut |batch| read(self, array, batch, result))
    }

    /// The result must be contiguous, in the order of the runs.
    fn read<T: Pod>(&self, array: Span, batch: &[Starts], result: Span) {
        let (elements, Some(&[_, first])) = (array.all::<T>(), batch.first()) else { return };
        if self.length == 1 {
            let mut found = [T::zeroed(); BATCH];
            found.iter_mut().zip(batch).for_each(|(found, &[from, _])| *found = elements[from]);
            return result.write(first, &found[..batch.len()]);
        }
        if self.strides == [1; 2] {
            return batch.iter().for_each(|&[from, to]| result.write(to, &elements[from..][..self.length]));
        }
        for [from, to] in batch.iter().map(|&starts| self.runs(starts)) {
            copy::<T>((array, from), (result, to));
        }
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
