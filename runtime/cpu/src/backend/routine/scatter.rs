//! Scatters. Many updates may hit one element, so they are added in a wide total, as in a reduction.
//!
//! Either each element of the array has a total, or only the targets that several [runs](super::indexed) hit, whichever takes less memory.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use primula_ir::Run;
use primula_ir::prelude::*;

use super::indexed::{Indexed, Starts};
use super::sums::{self, Summed, fold_run, with_summed};
use crate::backend::simd::{Level, prefetch, with_simd};
use crate::memory::{Buffer, LINE, Span};

/// How many runs ahead a target is prefetched.
const AHEAD: usize = 4;

#[derive(Clone)]
pub(crate) struct Scatter {
    pub indexed: Indexed,
    pub level: Level,
}

/// A run of updates with one index.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Update {
    to: usize,
    from: usize,
    /// The first four bytes of the target, while a mark takes their place.
    saved: u32,
    /// The last update with the same target.
    last: u32,
    /// In that last update, the slot of the target's totals, counted from 1. It is 0 until the target has one.
    totals: usize,
}

impl Scatter {
    /// The bytes of the updates' records and of their totals, if those take less than a total for each element.
    fn sparse_bytes(&self) -> Option<[usize; 2]> {
        let (ty, [count, length]) =
            (&self.indexed.def.results[0], [self.indexed.run_count(), self.indexed.length]);
        let bytes = [count.saturating_mul(size_of::<Update>()), sums::bytes(ty.dtype(), count * length / 2)];
        (bytes[0].saturating_add(bytes[1]) < sums::bytes(ty.dtype(), ty.size()) && count < 1 << 31)
            .then_some(bytes)
    }

    /// The scratch memory for the totals. Integers add exactly, and need none.
    pub fn working_bytes(&self) -> usize {
        let ty = &self.indexed.def.results[0];
        match self.indexed.may_collide && ty.dtype().kind() != Kind::Integer {
            true => self.sparse_bytes().map_or(sums::bytes(ty.dtype(), ty.size()), |[a, b]| a + b),
            false => 0,
        }
    }

    pub fn run(&self, array: Span, indices: Span, updates: Span, buffer: &mut Buffer) -> Result<()> {
        let dtype = self.indexed.def.results[0].dtype();
        match (self.working_bytes(), dtype.real()) {
            (0, real) => {
                with_summed!(real, T => self.add_directly::<T>(array.all_mut(), indices, updates.all()))
            }
            (bytes, DType::F32) => {
                self.add::<f32>(array.all_mut(), indices, updates.all(), buffer.bytes(bytes)?)
            }
            (bytes, _) => self.add::<f64>(array.all_mut(), indices, updates.all(), buffer.bytes(bytes)?),
        }
    }

    fn parts(&self) -> usize {
        self.indexed.def.results[0].dtype().parts()
    }

    fn add_directly<T: Summed>(&self, array: &mut [T], indices: Span, updates: &[T]) -> Result<()> {
        self.indexed.for_each_batch(indices, &mut |batch| self.fold(array, updates, batch, T::plus))
    }

    #[inline(always)]
    fn fold<A: Copy, T: Copy>(
        &self,
        totals: &mut [A],
        updates: &[T],
        batch: &[Starts],
        fold: impl Fn(A, T) -> A,
    ) {
        let parts = self.parts();
        if self.indexed.length * parts == 1 {
            return batch.iter().for_each(|&[to, from]| totals[to] = fold(totals[to], updates[from]));
        }
        for &starts in batch {
            let [to, from] = self.indexed.runs(starts);
            fold_run((totals, &to), (updates, &from), parts, &fold);
        }
    }

    fn add<T: Summed>(&self, array: &mut [T], indices: Span, updates: &[T], memory: &mut [u8]) -> Result<()> {
        let parts = self.parts();
        if let Some([bytes, _]) = self.sparse_bytes() {
            let (records, totals) = memory.split_at_mut(bytes);
            let records = cast_slice_mut(records);
            self.list(cast_slice_mut(array), size_of::<T>() / 4 * parts, indices, records)?;
            self.add_listed(array, updates, records, cast_slice_mut(totals));
            return Ok(());
        }
        let totals: &mut [T::Sum] = cast_slice_mut(memory);
        totals.iter_mut().zip(&*array).for_each(|(total, first)| *total = first.start());
        self.indexed.for_each_batch(indices, &mut |batch| {
            with_simd!(self.level, _simd => self.fold(totals, updates, batch, T::add));
        })?;
        array.iter_mut().zip(&*totals).for_each(|(element, &total)| *element = T::value(total));
        Ok(())
    }

    /// Fills in the records. To find the runs that hit one target, it briefly writes their numbers there. An element is `words` long.
    fn list(&self, array: &mut [u32], words: usize, indices: Span, records: &mut [Update]) -> Result<()> {
        let mut unfilled = records.iter_mut();
        self.indexed.for_each_batch(indices, &mut |batch| {
            for (&[to, from], record) in batch.iter().zip(&mut unfilled) {
                *record = Update { to, from, ..Update::zeroed() };
            }
        })?;
        records.iter_mut().for_each(|update| update.saved = array[update.to * words]);
        records.iter().zip(0..).for_each(|(update, number)| array[update.to * words] = number);
        records.iter_mut().for_each(|update| update.last = array[update.to * words]);
        records.iter().for_each(|update| array[update.to * words] = update.saved);
        Ok(())
    }

    fn add_listed<T: Summed>(
        &self,
        array: &mut [T],
        updates: &[T],
        records: &mut [Update],
        totals: &mut [T::Sum],
    ) {
        let (&Indexed { length, strides: [stride, step], .. }, parts, mut used) =
            (&self.indexed, self.parts(), 0);
        let run = |start, stride| Run { lanes: 0..length, start, stride };
        // If the target has a stride of 0, all the lanes of a run hit one element.
        let (is_spread, prefetched) =
            (stride != 0 || length == 1, if stride == 1 { (length * parts).min(256) } else { 1 });
        with_simd!(self.level, simd => for number in 0..records.len() {
            if let Some(later) = records.get(number + AHEAD) {
                for at in (0..prefetched).step_by(LINE / size_of::<T>()) {
                    prefetch(simd, array.as_ptr().wrapping_add(later.to * parts + at).cast());
                }
            }
            let Update { to, from, last, .. } = records[number];
            let (to, from, is_last) = (run(to, stride), run(from, step), last as usize == number);
            let own = &mut records[last as usize].totals;
            if is_last && *own == 0 && is_spread {
                fold_run((array, &to), (updates, &from), parts, T::plus);
                continue;
            }
            let is_first = *own == 0;
            if is_first {
                used += 1;
                *own = used;
            }
            let wide = if is_spread { run((*own - 1) * length, 1) } else { run(*own - 1, 0) };
            if is_first {
                fold_run((totals, &wide), (array, &to), parts, |_, first| first.start());
            }
            fold_run((totals, &wide), (updates, &from), parts, T::add);
            if is_last {
                fold_run((array, &to), (totals, &wide), parts, |_, total| T::value(total));
            }
        });
    }
}
