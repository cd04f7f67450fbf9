//! Runs a region, by calling the procedures of its graphs as its `Control` prescribes.
//!
//! An iteration of a scan reads and writes its slices in place. A carry is double-buffered between the result array and
//! a spare, unless it is updated in place. The spares and the procedures' arena form one temporary of the enclosing
//! procedure, so regions that run at different times share memory.

use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{Control, Feed};

use super::long_sum::LongSum;
use super::procedure::{Bindings, Procedure, Resources};
use crate::memory::{ArrayId, Span};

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
}

pub(crate) struct RegionOperand {
    pub array: ArrayId,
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
        let (Driver { procedures, results, sums, working, .. }, arrays) = (self.driver, self.arrays);
        let carries = || results.iter().filter_map(|result| Some((result, self.first(result)?)));
        carries().for_each(|(result, first)| self.carry(0, result).copy_from(arrays[first]));
        sums.iter().for_each(|sum| sum.total(arrays[*working]).clear());

        let (mut steps, mut outcome) = (0, Ok(()));
        while outcome.is_ok() && self.continues(steps) {
            if steps == 1
                && resources.timings.is_none()
                && let Some(finished) = self.run_fast_path(&mut steps, bindings, resources)
            {
                outcome = finished;
                continue;
            }
            self.set_inputs(steps, bindings);
            outcome = procedures[0].call(bindings, resources, |output| self.target(steps, output));
            self.count_step(&mut steps, outcome.is_ok());
        }
        if outcome.is_err() {
            return (steps, outcome);
        }

        carries().for_each(|(result, _)| arrays[result.array].copy_from(self.carry(steps, result)));
        sums.iter()
            .for_each(|sum| sum.accumulate(arrays[results[sum.result].array], sum.total(arrays[*working])));
        (steps, Ok(()))
    }

    /// Counts an iteration. If the iteration `has_written` its outputs, this may end a block of each long sum.
    #[inline(always)]
    fn count_step(&self, steps: &mut usize, has_written: bool) {
        *steps += 1;
        if *steps & self.driver.block_mask == 0 && has_written {
            self.end_block(*steps);
        }
    }

    #[cold]
    fn end_block(&self, steps: usize) {
        for sum in self.driver.sums.iter().filter(|sum| steps.is_multiple_of(sum.period)) {
            let carry = self.carry(steps, &self.driver.results[sum.result]);
            sum.accumulate(sum.total(self.arrays[self.driver.working]), carry);
        }
    }

    /// Runs all the iterations after the first in one tight loop, if the body is a single call of machine code.
    ///
    /// After the first iteration, each array's address advances by a constant every two iterations.
    fn run_fast_path(
        &self,
        steps: &mut usize,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
    ) -> Option<Result<()>> {
        let (procedure, scratch) = (&self.driver.procedures[0], &mut resources.workers.own().scratch);
        let runner = procedure.as_scalars().filter(|_| self.max_steps > 3)?;
        scratch.ports.clear();
        for step in 1..4 {
            self.set_inputs(step, bindings);
            procedure.set_outputs(bindings, |output| Ok(self.target(step, output))).ok()?;
            scratch.ports.extend(runner.body.ports.iter().map(|port| bindings.arrays[port.array()]));
        }
        runner.repeat(resources.executable, scratch, || {
            self.count_step(steps, true);
            self.continues(*steps)
        })
    }

    #[inline]
    fn continues(&self, steps: usize) -> bool {
        steps < self.max_steps
            && (!self.control.has_predicate() || is_true(self.input(steps, &self.driver.operands[0])))
    }

    #[inline]
    fn slice(&self, step: usize, array: ArrayId, bytes: usize) -> Span {
        self.arrays[array].part(self.control.index(step) * bytes, 0..bytes)
    }

    /// The array that holds the initial value of a carry.
    #[inline]
    fn first(&self, result: &RegionResult) -> Option<ArrayId> {
        result.operand.map(|operand| self.driver.operands[operand].array)
    }

    /// The buffer that holds a carry after `steps` iterations. After `max_steps`, this is always the result.
    #[inline]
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

    #[inline]
    fn input(&self, step: usize, operand: &RegionOperand) -> Span {
        match operand.feed {
            Feed::Sliced => self.slice(step, operand.array, operand.bytes),
            Feed::Carried(result) => self.carry(step, &self.driver.results[result]),
            _ => self.arrays[operand.array],
        }
    }

    #[inline]
    fn set_inputs(&self, step: usize, bindings: &mut Bindings) {
        bindings.set_inputs(self.driver.operands.iter().map(|operand| self.input(step, operand)));
    }

    #[inline]
    fn target(&self, step: usize, output: usize) -> Span {
        match &self.driver.results[output] {
            result if result.operand.is_some() => self.carry(step + 1, result),
            result => self.slice(step, result.array, result.bytes),
        }
    }
}

#[inline]
fn is_true(predicate: Span) -> bool {
    predicate.get::<u8>(0) != 0
}
