//! Runs a region: calls the procedure of each graph as often as its control says.
//!
//! A step of a scan reads and writes its slices where they lie. A carry takes turns between the result and a
//! spare array, unless it is updated in place. The spares and the procedure's arena are one temporary of the procedure around, so regions
//! that run at different times share their memory.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::array_id::ArrayId;
use super::backend::Target;
use super::dataflow::{Dataflow, Origin};
use super::long_sum::LongSum;
use super::lower::Rounded;
use super::memory::{LINE, Span};
use super::procedure::{Bindings, Caller, Procedure, Resources};
use super::verify;
use crate::module::Region;
use crate::prelude::*;
use crate::ssa::{Control, Feed};

pub(super) struct Driver {
    pub control: Control,
    pub procedures: Vec<Procedure>,
    pub working: ArrayId,
    operands: Vec<Operand>,
    results: Vec<Outcome>,
    sums: Vec<LongSum>,
    /// A block of some long sum may end when the count of steps has none of these bits.
    block_mask: usize,
}

struct Operand {
    array: ArrayId,
    feed: Feed,
    /// The size of the input that it feeds.
    bytes: usize,
}

struct Outcome {
    array: ArrayId,
    /// The size of the output that makes it.
    bytes: usize,
    /// For a carry, or for a result that shares its operand's array, that operand.
    operand: Option<usize>,
    /// Where its spare is in the working memory, if it needs one.
    spare: Option<Range<usize>>,
}

/// One run of a loop.
struct Course<'a> {
    driver: &'a Driver,
    arrays: &'a IdVec<ArrayId, Span>,
    /// The most steps that it can take.
    most: usize,
}

/// For each result, the operand that a loop carries to it, or that lowering has given the same array.
pub(super) fn shared_operands(region: &Region, [reads, writes]: [&[ArrayId]; 2]) -> Vec<Option<usize>> {
    let operands = FxHashMap::from_iter(reads.iter().zip(0..));
    region
        .sources()
        .into_iter()
        .zip(writes)
        .map(|(source, array)| source.or(operands.get(array).copied()))
        .collect()
}

impl Driver {
    pub fn new(
        region: &Region,
        [reads, writes]: [&[ArrayId]; 2],
        inputs: Option<&[Rounded]>,
        flow: &mut Dataflow,
        target: &mut Target,
    ) -> Result<Self> {
        let is_loop = region.control.is_loop();
        let sources = shared_operands(region, [reads, writes]);
        let in_place =
            Vec::from_iter((0..).zip(&sources).filter_map(|(result, &operand)| Some((operand?, result))));
        let caller = Caller { in_place: &in_place, is_loop, inputs };
        let procedures = region
            .graphs
            .iter()
            .map(|module| Procedure::new(module, &caller, target))
            .collect::<Result<Vec<_>>>()?;
        procedures.iter().try_for_each(|procedure| verify::call(flow, region, [reads, writes], procedure))?;
        let operands = reads.iter().zip(&region.feeds).zip(&procedures[0].input_types);
        let operands =
            operands.map(|((&array, &feed), ty)| Operand { array, feed, bytes: ty.bytes() }).collect();
        let mut end = procedures.iter().map(|procedure| procedure.plan.arena_bytes).max().unwrap_or(0);
        let mut reserve = |ty: &Type| {
            let start = end.min(isize::MAX as usize).next_multiple_of(LINE);
            end = start.saturating_add(ty.bytes());
            start..end
        };
        let sums = region.long_sums().into_iter().filter_map(|(_, sum)| {
            LongSum::new(&sum, &procedures[0].outputs[sum.output].1, region.control.turns(), &mut reserve)
        });
        let sums = Vec::from_iter(sums);
        let block_mask =
            sums.iter().fold(usize::MAX, |mask, sum| mask & ((1 << sum.period.trailing_zeros()) - 1));
        let results =
            procedures[0].outputs.iter().zip(sources).enumerate().map(|(result, ((_, ty), operand))| {
                let needs_spare = |&operand: &usize| {
                    !procedures.iter().all(|procedure| procedure.runs_in_place((operand, result)))
                };
                let spare = operand.filter(needs_spare).map(|_| reserve(ty));
                Outcome { array: writes[result], bytes: ty.bytes(), operand, spare }
            });
        let results = results.collect();
        let ty = Type::bool([end]);
        ty.check_size()?;
        let working = flow.add_array(ty, Origin::Computed);
        Ok(Self { control: region.control, procedures, working, operands, results, sums, block_mask })
    }

    pub fn bind(&self, arrays: &IdVec<ArrayId, Span>) -> Vec<Bindings> {
        self.procedures.iter().map(|procedure| procedure.bind(arrays[self.working])).collect()
    }

    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let branch = match self.control {
            Control::Scan { .. } | Control::While { .. } => {
                return Course { driver: self, arrays, most: self.control.turns() }
                    .run(&mut nested[0], resources);
            }
            Control::Map { .. } => unreachable!("flattening has batched it"),
            Control::Checkpoint { .. } => 0,
            Control::Cond => usize::from(!holds(arrays[self.operands[0].array])),
        };
        nested[branch].set_inputs(self.operands.iter().map(|operand| arrays[operand.array]));
        for (index, result) in self.results.iter().enumerate() {
            // An arm that cannot update an array in place reads a copy of it.
            if let (Some(operand), Some(spare)) = (result.operand, &result.spare)
                && !self.procedures[branch].runs_in_place((operand, index))
            {
                let copy = arrays[self.working].part(spare.start, 0..spare.len());
                copy.copy_from(arrays[result.array]);
                nested[branch].arrays[ArrayId::new(operand)] = copy;
            }
        }
        self.procedures[branch]
            .call(&mut nested[branch], resources, |index| arrays[self.results[index].array])
    }
}

impl Course<'_> {
    fn run(&self, bindings: &mut Bindings, resources: &mut Resources<'_>) -> Result<()> {
        let (Driver { control, procedures, results, sums, working, .. }, arrays) = (self.driver, self.arrays);
        let carries = || results.iter().filter_map(|result| Some((result, self.first(result)?)));
        carries().for_each(|(result, first)| self.carry(0, result).copy_from(arrays[first]));
        sums.iter().for_each(|sum| sum.total(arrays[*working]).clear());

        let (mut steps, mut outcome) = (0, Ok(()));
        while outcome.is_ok() && self.goes_on(steps) {
            if steps == 1
                && let Some(hurried) = self.hurry(&mut steps, bindings, resources)
            {
                outcome = hurried;
                continue;
            }
            self.set_inputs(steps, bindings);
            outcome = procedures[0].call(bindings, resources, |output| self.target(steps, output));
            self.count(&mut steps, outcome.is_ok());
        }
        outcome.map_err(|error| control.blame(control.index(steps - 1), error))?;
        if control.has_predicate() && holds(self.input(steps, &self.driver.operands[0])) {
            return Err(control.unfinished());
        }

        carries().for_each(|(result, _)| arrays[result.array].copy_from(self.carry(steps, result)));
        sums.iter()
            .for_each(|sum| sum.settle(arrays[results[sum.result].array], sum.total(arrays[*working])));
        Ok(())
    }

    /// Counts a step. One that `has_written` its outputs may end a block of each long sum.
    #[inline(always)]
    fn count(&self, steps: &mut usize, has_written: bool) {
        *steps += 1;
        if *steps & self.driver.block_mask == 0 && has_written {
            self.end_block(*steps);
        }
    }

    #[cold]
    fn end_block(&self, steps: usize) {
        for sum in self.driver.sums.iter().filter(|sum| steps.is_multiple_of(sum.period)) {
            sum.settle(
                sum.total(self.arrays[self.driver.working]),
                self.carry(steps, &self.driver.results[sum.result]),
            );
        }
    }

    /// Takes all the steps after the first at once, if each is one call of machine code.
    ///
    /// From then on, each array moves equally far in any two steps.
    fn hurry(
        &self,
        steps: &mut usize,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
    ) -> Option<Result<()>> {
        let (procedure, scratch) = (&self.driver.procedures[0], &mut resources.workers.own().scratch);
        let runner = procedure.as_scalars().filter(|_| self.most > 3)?;
        scratch.ports.clear();
        for step in 1..4 {
            self.set_inputs(step, bindings);
            procedure.aim(bindings, |output| Ok(self.target(step, output))).ok()?;
            scratch.ports.extend(runner.body.ports.iter().map(|port| bindings.arrays[port.array()]));
        }
        runner.repeat(resources.executable, scratch, || {
            self.count(steps, true);
            self.goes_on(*steps)
        })
    }

    #[inline]
    fn goes_on(&self, steps: usize) -> bool {
        steps < self.most
            && (!self.driver.control.has_predicate() || holds(self.input(steps, &self.driver.operands[0])))
    }

    #[inline]
    fn slice(&self, step: usize, array: ArrayId, bytes: usize) -> Span {
        self.arrays[array].part(self.driver.control.index(step) * bytes, 0..bytes)
    }

    /// The array that holds the first value of a carry.
    #[inline]
    fn first(&self, result: &Outcome) -> Option<ArrayId> {
        result.operand.map(|operand| self.driver.operands[operand].array)
    }

    /// Where a carry is after so many steps. After the most, it is in the result.
    #[inline]
    fn carry(&self, steps: usize, result: &Outcome) -> Span {
        match &result.spare {
            Some(_)
                if steps == 0
                    && let Some(first) = self.first(result).filter(|&first| first != result.array) =>
            {
                self.arrays[first]
            }
            Some(spare) if (self.most - steps) % 2 == 1 => {
                self.arrays[self.driver.working].part(spare.start, 0..spare.len())
            }
            _ => self.arrays[result.array],
        }
    }

    #[inline]
    fn input(&self, step: usize, operand: &Operand) -> Span {
        match operand.feed {
            Feed::Fixed => self.arrays[operand.array],
            Feed::Sliced => self.slice(step, operand.array, operand.bytes),
            Feed::Carried(result) => self.carry(step, &self.driver.results[result]),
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
fn holds(predicate: Span) -> bool {
    predicate.get::<u8>(0) != 0
}
