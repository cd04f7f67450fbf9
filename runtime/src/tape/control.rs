//! Runs a region: calls the procedure of each graph as often as its control says.
//!
//! A step of a scan reads and writes its slices where they lie. A carry takes turns between the result and a
//! spare array. The spares and the procedure's arena are one temporary of the procedure around, so regions
//! that run at different times share their memory.

use std::ops::Range;

use super::backend::Target;
use super::dataflow::{Array, ArrayId, Dataflow, Origin};
use super::memory::{LINE, Span};
use super::procedure::{Bindings, Procedure, Resources};
use crate::array::Type;
use crate::error::Result;
use crate::graph::{Control, Feed, Region};
use crate::ids::IdVec;

pub(super) struct Driver {
    pub control: Control,
    pub procedures: Vec<Procedure>,
    pub working: ArrayId,
    operands: Vec<Operand>,
    results: Vec<Outcome>,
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
    /// For a carry, its first value, and where its spare is in the working memory.
    carry: Option<(ArrayId, Range<usize>)>,
}

impl Driver {
    pub fn new(
        region: &Region,
        [reads, writes]: [&[ArrayId]; 2],
        flow: &mut Dataflow,
        target: &mut Target,
    ) -> Result<Self> {
        let procedures =
            region.graphs.iter().map(|graph| Procedure::new(graph, target)).collect::<Result<Vec<_>>>()?;
        let operands = reads.iter().zip(&region.feeds).zip(&procedures[0].input_types);
        let operands =
            operands.map(|((&array, &feed), ty)| Operand { array, feed, bytes: ty.bytes() }).collect();
        let mut end = procedures.iter().map(|procedure| procedure.plan.arena_bytes).max().unwrap_or(0);
        let results = writes.iter().zip(region.sources()).zip(&procedures[0].outputs).map(
            |((&array, source), (_, ty))| {
                let carry = source.map(|operand| {
                    let start = end.min(isize::MAX as usize).next_multiple_of(LINE);
                    end = start.saturating_add(ty.bytes());
                    (reads[operand], start..end)
                });
                Outcome { array, bytes: ty.bytes(), carry }
            },
        );
        let results = results.collect();
        let ty = Type::bool([end]);
        ty.check_size()?;
        let working = flow.arrays.push(Array { ty, origin: Origin::Computed, writers: Default::default() });
        Ok(Self { control: region.control, procedures, working, operands, results })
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
            Control::Scan { length, is_reversed } => {
                return self.repeat(length, is_reversed, arrays, &mut nested[0], resources);
            }
            Control::While { bound } => {
                return self.repeat(bound.unwrap_or(usize::MAX), false, arrays, &mut nested[0], resources);
            }
            Control::Map { .. } => unreachable!("a map is batched before it is lowered"),
            Control::Checkpoint { .. } => 0,
            Control::Cond => usize::from(!holds(arrays[self.operands[0].array])),
        };
        nested[branch].set_inputs(self.operands.iter().map(|operand| arrays[operand.array]));
        self.procedures[branch]
            .call(&mut nested[branch], resources, |index| arrays[self.results[index].array])
    }

    fn repeat(
        &self,
        most: usize,
        is_reversed: bool,
        arrays: &IdVec<ArrayId, Span>,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        // Where a carry is after so many steps. After the most, it is in the result.
        let after = |steps: usize, result: &Outcome, (first, spare): &(ArrayId, Range<usize>)| match steps {
            0 => arrays[*first],
            _ if (most - steps).is_multiple_of(2) => arrays[result.array],
            _ => arrays[self.working].part(spare.start, 0..spare.len()),
        };
        let mut steps = 0;
        while steps < most {
            let index = if is_reversed { most - 1 - steps } else { steps };
            let slice = |array: ArrayId, bytes: usize| arrays[array].part(index * bytes, 0..bytes);
            let input = |operand: &Operand| match operand.feed {
                Feed::Fixed => arrays[operand.array],
                Feed::Sliced => slice(operand.array, operand.bytes),
                Feed::Carried(result) => {
                    let result = &self.results[result];
                    result.carry.as_ref().map_or(Span::EMPTY, |carry| after(steps, result, carry))
                }
            };
            if self.control.has_predicate() && !holds(input(&self.operands[0])) {
                break;
            }
            bindings.set_inputs(self.operands.iter().map(input));
            let target = |output: usize| match &self.results[output] {
                result @ Outcome { carry: Some(carry), .. } => after(steps + 1, result, carry),
                result => slice(result.array, result.bytes),
            };
            self.procedures[0]
                .call(bindings, resources, target)
                .map_err(|error| self.control.blame(index, error))?;
            steps += 1;
        }
        if steps == 0 || !(most - steps).is_multiple_of(2) {
            for (result, carry) in
                self.results.iter().filter_map(|result| Some((result, result.carry.as_ref()?)))
            {
                arrays[result.array].copy_from(after(steps, result, carry));
            }
        }
        Ok(())
    }
}

#[inline]
fn holds(predicate: Span) -> bool {
    predicate.get::<u8>(0) != 0
}
