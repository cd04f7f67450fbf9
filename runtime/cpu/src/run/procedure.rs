//! The steps of one graph, with their memory plan. A tape has a main procedure, and one for each graph of a region.

use std::ops::Range;
use std::time::{Duration, Instant};

use primula_ir::prelude::*;

use super::step::{Action, Step};
use crate::backend::Runner;
use crate::memory::{ArrayId, Buffer, Span, WorkingBytes};
use crate::threads::Workers;

pub(crate) struct Procedure {
    pub input_types: Vec<Type>,
    pub outputs: Vec<(ArrayId, Type)>,
    pub steps: Vec<Step>,
    pub homes: Homes,
    pub arena_bytes: usize,
    /// The outputs that the steps write directly, each with its index.
    pub computed: Vec<(usize, ArrayId)>,
    /// The outputs that are an input, a constant or an earlier output, and so are copied after the steps.
    pub copied: Vec<(usize, ArrayId)>,
    /// Pairs of an alias and the array whose buffer it shares, because an update runs in place.
    pub aliases: Vec<(ArrayId, ArrayId)>,
}

/// The addresses of a procedure's arrays in one workspace.
pub(crate) struct Bindings {
    /// Each call sets the entries of the inputs, the outputs and the aliases.
    pub arrays: IdVec<ArrayId, Span>,
    /// For each step, the bindings of the procedures that it calls.
    nested: Vec<Vec<Bindings>>,
}

/// The working memory that the steps of a run use, one step at a time.
pub(crate) struct Resources<'a> {
    pub shared: &'a mut Buffer,
    pub workers: &'a mut Workers,
    /// Where the steps inside regions are timed, if they are.
    pub timings: Option<&'a mut Timings>,
}

/// The total time of each step, and how often it ran, keyed by its address.
pub(crate) type Timings = FxHashMap<*const Step, (Duration, usize)>;

/// A callback that runs one step.
pub(crate) type RunStep<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Where an array's elements are.
pub(crate) enum Home {
    /// The array is fused away, lives only in a nest's cache block, or is an alias.
    Nowhere,
    Input(usize),
    Constant(Tensor),
    /// The buffer of the first output that returns this array.
    Output(usize),
    /// These bytes of the run's arena.
    Arena(Range<usize>),
}

pub(crate) type Homes = IdVec<ArrayId, Home>;

impl Procedure {
    /// Whether an input and an output may be one buffer, because the input is updated in place or returned unchanged.
    ///
    /// The pair must be among the caller's `in_place` pairs. If the input is an alias, the two must be one buffer.
    pub fn runs_in_place(&self, input: usize, output: usize) -> bool {
        let input = ArrayId::new(input);
        let is_only_output = || self.outputs.iter().filter(|(array, _)| *array == input).count() == 1;
        self.aliases.iter().any(|&(alias, _)| alias == input)
            || self.outputs[output].0 == input && is_only_output()
    }

    pub fn reads(&self, input: usize) -> bool {
        let mut arrays =
            self.steps.iter().flat_map(Step::arrays).chain(self.outputs.iter().map(|output| output.0));
        arrays.any(|array| array.index() == input)
    }

    /// The procedure's straight-line scalar code, if that is all that the procedure does.
    pub fn as_scalars(&self) -> Option<&Runner> {
        let [Step { action: Action::Scalars(runner), clears, .. }] = &self.steps[..] else { return None };
        (clears.is_empty() && self.copied.is_empty() && self.aliases.is_empty()).then_some(runner)
    }

    /// The most that any step needs of each kind of working memory.
    pub fn working_bytes(&self) -> WorkingBytes {
        self.steps.iter().map(|step| step.working_bytes).fold(WorkingBytes::default(), WorkingBytes::max)
    }

    /// The bytes that a run on one thread needs, apart from its inputs and outputs.
    pub fn working_memory(&self) -> usize {
        self.working_bytes().total().saturating_add(self.arena_bytes)
    }

    /// Each input that is updated in place, with the array of the output that must therefore start as that input.
    pub fn updated_inputs(&self) -> impl Iterator<Item = (usize, ArrayId)> {
        self.aliases
            .iter()
            .map(|&(alias, array)| (alias.index(), array))
            .filter(|&(alias, _)| alias < self.input_types.len())
    }

    pub fn bind(&self, arena: Span) -> Bindings {
        let arrays = self.homes.values().map(|home| match home {
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Arena(bytes) => arena.part(bytes.start, 0..bytes.len()),
            Home::Nowhere | Home::Input(_) | Home::Output(_) => Span::EMPTY,
        });
        let arrays = IdVec::from_iter(arrays);
        let nested = self.steps.iter().map(|step| {
            let drivers = step.drivers().iter().map(|driver| (&driver.procedures, arrays[driver.working]));
            drivers
                .flat_map(|(procedures, working)| procedures.iter().map(move |inner| inner.bind(working)))
                .collect()
        });
        Bindings { nested: nested.collect(), arrays }
    }

    /// Binds each computed output to the buffer that `target` gives for its index.
    #[inline]
    pub fn set_outputs(
        &self,
        bindings: &mut Bindings,
        mut target: impl FnMut(usize) -> Result<Span>,
    ) -> Result<()> {
        self.computed
            .iter()
            .try_for_each(|&(index, array)| target(index).map(|span| bindings.arrays[array] = span))
    }

    /// Runs the steps, each through `around`, which lets a profile time them.
    #[inline]
    pub fn run_steps(
        &self,
        Bindings { arrays, nested }: &mut Bindings,
        resources: &mut Resources<'_>,
        mut around: impl FnMut(&Step, RunStep<'_>) -> Result<()>,
    ) -> Result<()> {
        self.aliases.iter().for_each(|&(alias, array)| arrays[alias] = arrays[array]);
        self.steps
            .iter()
            .zip(nested)
            .try_for_each(|(step, nested)| around(step, &mut || step.run(arrays, nested, resources)))
    }

    /// Runs the procedure, and writes every output to its target. The inputs must already be set.
    ///
    /// Targets must be disjoint. One may overlap an input only if the pair [runs in place](Self::runs_in_place).
    #[inline]
    pub fn call(
        &self,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
        mut target: impl FnMut(usize) -> Span,
    ) -> Result<()> {
        self.set_outputs(bindings, |index| Ok(target(index)))?;
        match resources.timings {
            Some(_) => self.run_timed(bindings, resources)?,
            None => self.run_steps(bindings, resources, |_, run| run())?,
        }
        self.copied.iter().for_each(|&(index, array)| target(index).copy_from(bindings.arrays[array]));
        Ok(())
    }

    #[cold]
    fn run_timed(&self, bindings: &mut Bindings, resources: &mut Resources<'_>) -> Result<()> {
        let mut times = SmallVec::<[_; 16]>::new();
        self.run_steps(bindings, resources, |_, run| {
            let start = Instant::now();
            run().map(|()| times.push(start.elapsed()))
        })?;
        if let Some(timings) = &mut resources.timings {
            for (step, time) in self.steps.iter().zip(times) {
                let (total, runs) = timings.entry(step).or_default();
                (*total, *runs) = (*total + time, *runs + 1);
            }
        }
        Ok(())
    }
}

impl Bindings {
    #[inline]
    pub fn set_inputs(&mut self, inputs: impl Iterator<Item = Span>) {
        inputs.enumerate().for_each(|(index, input)| self.arrays[ArrayId::new(index)] = input);
    }
}
