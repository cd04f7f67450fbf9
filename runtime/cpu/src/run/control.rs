//! Runs a region, by calling the procedures of its graphs as its `Control` prescribes.
//!
//! An iteration of a scan reads and writes its slices in place. A carry is double-buffered between the result array and
//! a spare, unless it is updated in place. The spares and the procedures' arena form one temporary of the enclosing
//! procedure, so regions that run at different times share memory.

use std::ops::Range;
use std::time::Instant;

use primula_ir::prelude::*;
use primula_ir::{Control, Feed};

use super::long_sum::LongSum;
use super::procedure::{Bindings, Procedure, Resources};
use crate::backend::x86::RepeatedKernel;
use crate::memory::{ArrayId, Buffer, LINE, Span, is_among};
use crate::threads::ProcedureMemory;

pub(crate) struct Driver {
    pub control: Control,
    pub procedures: Vec<Procedure>,
    /// The temporary that holds the procedures' arena, the spares and the accumulators of the long sums.
    pub working: ArrayId,
    pub operands: Vec<RegionOperand>,
    pub results: Vec<RegionResult>,
    pub sums: Vec<LongSum>,
    /// A block of a long sum can end only when the iteration count has none of these bits set.
    pub block_mask: usize,
    /// The whole loop as machine code, if its step is one scalar program. That updates every carry in place.
    pub kernel: Option<RepeatedKernel>,
    /// The most chunks that threads may share. This is 1 unless the steps are independent.
    pub chunks: usize,
    /// Whether a sliced operand may lie in the memory of a stacked result. Each step then reads a copy of its slice.
    pub lends: bool,
}

pub(crate) struct RegionOperand {
    pub array: ArrayId,
    /// The first byte of a sliced operand that is only part of its array.
    pub start: Option<usize>,
    pub feed: Feed,
    /// The size of the procedure input that this operand feeds.
    pub bytes: usize,
}

pub(crate) struct RegionResult {
    pub array: ArrayId,
    /// The size of the procedure output that produces this result.
    pub bytes: usize,
    /// The operand that is carried to this result, or that shares its array.
    pub operand: Option<usize>,
    /// The bytes of the spare buffer in the working memory, unless every procedure runs in place.
    pub spare: Option<Range<usize>>,
}

/// One run of a loop.
struct LoopRun<'a> {
    driver: &'a Driver,
    control: Control,
    arrays: &'a IdVec<ArrayId, Span>,
    max_steps: usize,
}

impl Driver {
    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let branch = match self.control {
            _ if self.chunks > 1 && resources.timings.is_none() && resources.workers.threads() > 1 => {
                return LoopRun {
                    driver: self,
                    control: self.control,
                    arrays,
                    max_steps: self.control.max_trips(),
                }
                .share(resources);
            }
            Control::Scan { .. } | Control::While { .. } => {
                let (control, (steps, outcome)) =
                    (self.control, self.repeat(self.control, arrays, &mut nested[0], resources));
                outcome.map_err(|error| control.blame(control.index(steps - 1), error))?;
                return if self.continues(arrays) { Err(control.unfinished()) } else { Ok(()) };
            }
            Control::Map { .. } => unreachable!("flattening has batched it"),
            Control::Checkpoint { .. } => 0,
            Control::Cond => usize::from(!is_true(arrays[self.operands[0].array])),
        };
        nested[branch].set_inputs(self.operands.iter().map(|operand| arrays[operand.array]));
        for (index, result) in self.results.iter().enumerate() {
            // An arm that cannot update an array in place reads a copy of it.
            if let (Some(operand), Some(spare)) = (result.operand, &result.spare)
                && !self.procedures[branch].runs_in_place(operand, index)
                && self.procedures[branch].reads(operand)
            {
                let copy = arrays[self.working].part(spare.start, 0..spare.len());
                copy.copy_from(arrays[result.array]);
                nested[branch].arrays[ArrayId::new(operand)] = copy;
            }
        }
        self.procedures[branch]
            .call(&mut nested[branch], resources, |index| arrays[self.results[index].array])
    }

    /// Runs the loop with the length or the bound of `control`. Also returns the number of steps, with one that failed.
    pub(super) fn repeat(
        &self,
        control: Control,
        arrays: &IdVec<ArrayId, Span>,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
    ) -> (usize, Result<()>) {
        LoopRun { driver: self, control, arrays, max_steps: control.max_trips() }.run(bindings, resources)
    }

    /// The operands that may lie in the memory of a result of their size, and those results.
    pub fn sharers(&self) -> [Vec<ArrayId>; 2] {
        let is_whole = |operand: &&RegionOperand| operand.feed != Feed::Sliced || operand.start.is_some();
        let whole = FxHashSet::from_iter(self.operands.iter().filter(is_whole).map(|operand| operand.array));
        let sliced = self.operands.iter().map(|operand| operand.array).filter(|array| !whole.contains(array));
        let stacked = self.results.iter().filter(|result| self.lends && result.operand.is_none());
        [sliced.collect(), stacked.map(|result| result.array).collect()]
    }

    pub fn frame_bytes(&self) -> usize {
        self.kernel.as_ref().map_or(0, RepeatedKernel::frame_bytes)
    }

    /// How the loop runs, for a profile.
    pub fn manner(&self) -> &'static str {
        match (self.chunks > 1, self.kernel.is_some()) {
            (true, _) => " with independent steps",
            (_, true) => " in machine code",
            _ => "",
        }
    }

    /// Whether this is a `while_loop` whose results ask for another step.
    pub(super) fn continues(&self, arrays: &IdVec<ArrayId, Span>) -> bool {
        let Some(&RegionOperand { feed: Feed::Carried(result), .. }) = self.operands.first() else {
            return false;
        };
        self.control.has_predicate() && is_true(arrays[self.results[result].array])
    }
}

impl LoopRun<'_> {
    fn run(&self, bindings: &mut Bindings, resources: &mut Resources<'_>) -> (usize, Result<()>) {
        let (Driver { results, sums, working, .. }, arrays) = (self.driver, self.arrays);
        let carries = || results.iter().filter_map(|result| Some((result, self.first(result)?)));
        carries().for_each(|(result, first)| self.carry(0, result).copy_from(arrays[first]));

        let (steps, outcome) = self.run_steps(0..self.max_steps, bindings, resources);
        if outcome.is_err() {
            return (steps, outcome);
        }

        carries().for_each(|(result, _)| arrays[result.array].copy_from(self.carry(steps, result)));
        for sum in sums.iter().filter(|sum| steps >= sum.period) {
            sum.accumulate(arrays[results[sum.result].array], sum.total(arrays[*working]));
        }
        (steps, Ok(()))
    }

    /// Returns the number of the next step, which is the one after a step that fails.
    fn run_steps(
        &self,
        steps: Range<usize>,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
    ) -> (usize, Result<()>) {
        let (Driver { procedures, kernel, block_mask, .. }, mut step) = (self.driver, steps.start);
        let (procedure, mut outcome) = (&procedures[0], Ok(()));
        let kernel = kernel.as_ref().zip(procedure.as_scalars()).filter(|_| !steps.is_empty());
        let start = (kernel.is_some() && resources.timings.is_some()).then(Instant::now);
        if let Some((_, runner)) = kernel {
            // Binding the last step checks that every slice is in bounds.
            for step in [steps.end - 1, 0] {
                self.set_inputs(step, bindings);
                procedure
                    .computed
                    .iter()
                    .for_each(|&(output, array)| bindings.arrays[array] = self.target(step, output));
            }
            let ports = &mut resources.workers.own().scratch.ports;
            ports.clear();
            ports.extend(runner.body.ports.iter().map(|port| bindings.arrays[port.array()]));
        }
        let (overwritten, mut copies) = (self.overwritten(), Buffer::default());
        while outcome.is_ok() && step < steps.end && self.continues(step) {
            if let Some((kernel, runner)) = kernel {
                let block = step..steps.end.min((step | block_mask).saturating_add(1));
                let (taken, own) =
                    kernel.run(&runner.body.program, block, &mut resources.workers.own().scratch);
                (step, outcome) = (step + taken, own.map_err(|error| procedure.steps[0].blame(error)));
            } else {
                self.set_inputs(step, bindings);
                outcome = set_aside(&overwritten, bindings, &mut copies)
                    .and_then(|()| procedure.call(bindings, resources, |output| self.target(step, output)));
                step += 1;
            }
            if step & block_mask == 0 && outcome.is_ok() {
                self.end_block(step);
            }
        }
        if let Some((timings, start)) = resources.timings.as_mut().zip(start) {
            let (total, runs) = timings.entry(&procedure.steps[0]).or_default();
            (*total, *runs) = (*total + start.elapsed(), *runs + step - steps.start);
        }
        (step, outcome)
    }

    /// The sliced operands that lie in the memory of a result, with the size of a slice.
    #[inline]
    fn overwritten(&self) -> Vec<(ArrayId, usize)> {
        let Driver { operands, results, lends: true, .. } = self.driver else { return Vec::new() };
        let is_written = is_among(results.iter().map(|result| self.arrays[result.array]));
        let is_overwritten =
            |operand: &RegionOperand| operand.feed == Feed::Sliced && is_written(self.arrays[operand.array]);
        operands
            .iter()
            .enumerate()
            .filter(|(_, operand)| is_overwritten(operand))
            .map(|(at, operand)| (ArrayId::new(at), operand.bytes))
            .collect()
    }

    /// Runs independent steps on several threads, each with its own memory for the procedure.
    fn share(&self, resources: &mut Resources<'_>) -> Result<()> {
        let (procedure, threads) = (&self.driver.procedures[0], resources.workers.threads());
        let chunks = self.driver.chunks.min(4 * threads);
        let first = |chunk: usize| self.max_steps / chunks * chunk + chunk.min(self.max_steps % chunks);
        resources.workers.for_each_chunk(chunks, |chunk, worker| {
            let ProcedureMemory { arena, shared, workers } = &mut **worker.procedure.get_or_insert_default();
            workers.is_alone = chunks >= threads;
            let mut bindings = procedure.bind(arena.span(procedure.arena_bytes)?);
            let mut resources = Resources { shared, workers, timings: None };
            let (next, outcome) =
                self.run_steps(first(chunk)..first(chunk + 1), &mut bindings, &mut resources);
            outcome.map_err(|error| self.control.blame(self.control.index(next - 1), error))
        })
    }

    #[cold]
    fn end_block(&self, steps: usize) {
        for sum in self.driver.sums.iter().filter(|sum| steps.is_multiple_of(sum.period)) {
            let carry = self.carry(steps, &self.driver.results[sum.result]);
            let total = sum.total(self.arrays[self.driver.working]);
            // A loop that ends within its first block never touches the total, which may be far larger than its work.
            if steps == sum.period {
                total.clear();
            }
            sum.accumulate(total, carry);
        }
    }

    #[inline]
    fn continues(&self, steps: usize) -> bool {
        !self.control.has_predicate() || is_true(self.input(steps, &self.driver.operands[0]))
    }

    #[inline(always)]
    fn slice(&self, step: usize, array: ArrayId, start: usize, bytes: usize) -> Span {
        self.arrays[array].part(start + self.control.index(step) * bytes, 0..bytes)
    }

    /// The array that holds the initial value of a carry.
    #[inline]
    fn first(&self, result: &RegionResult) -> Option<ArrayId> {
        result.operand.map(|operand| self.driver.operands[operand].array)
    }

    /// The buffer that holds a carry after `steps` iterations. After `max_steps`, this is always the result.
    #[inline(always)]
    fn carry(&self, steps: usize, result: &RegionResult) -> Span {
        match &result.spare {
            Some(_)
                if steps == 0
                    && let Some(first) = self.first(result).filter(|&first| first != result.array) =>
            {
                self.arrays[first]
            }
            Some(spare) if (self.max_steps - steps) % 2 == 1 => {
                self.arrays[self.driver.working].part(spare.start, 0..spare.len())
            }
            _ => self.arrays[result.array],
        }
    }

    #[inline(always)]
    fn input(&self, step: usize, operand: &RegionOperand) -> Span {
        match operand.feed {
            Feed::Sliced => self.slice(step, operand.array, operand.start.unwrap_or(0), operand.bytes),
            Feed::Carried(result) => self.carry(step, &self.driver.results[result]),
            _ => self.arrays[operand.array],
        }
    }

    #[inline]
    fn set_inputs(&self, step: usize, bindings: &mut Bindings) {
        bindings.set_inputs(self.driver.operands.iter().map(|operand| self.input(step, operand)));
    }

    #[inline(always)]
    fn target(&self, step: usize, output: usize) -> Span {
        match &self.driver.results[output] {
            result if result.operand.is_some() => self.carry(step + 1, result),
            result => self.slice(step, result.array, 0, result.bytes),
        }
    }
}

/// Replaces some inputs of a step by copies.
#[inline]
fn set_aside(inputs: &[(ArrayId, usize)], bindings: &mut Bindings, copies: &mut Buffer) -> Result<()> {
    if !inputs.is_empty() {
        let (memory, mut offset) =
            (copies.span(inputs.iter().map(|(_, bytes)| bytes.next_multiple_of(LINE)).sum())?, 0);
        for &(input, bytes) in inputs {
            let copy = memory.part(offset, 0..bytes);
            copy.copy_from(std::mem::replace(&mut bindings.arrays[input], copy));
            offset += bytes.next_multiple_of(LINE);
        }
    }
    Ok(())
}

#[inline]
fn is_true(predicate: Span) -> bool {
    predicate.get::<u8>(0) != 0
}
