//! The steps of one graph, with their memory plan. A tape has one for itself, and one for each graph of a region.

use std::ops::Range;

use primula_ir::prelude::*;

use super::step::{Action, Step};
use crate::backend::Runner;
use crate::backend::x86::Executable;
use crate::memory::{ArrayId, Buffer, Span, WorkingBytes};
use crate::threads::Workers;

pub(crate) struct Procedure {
    pub input_types: Vec<Type>,
    pub outputs: Vec<(ArrayId, Type)>,
    pub steps: Vec<Step>,
    pub plan: Plan,
    /// The outputs that the steps write, and those that are an input, a constant or an earlier output.
    pub computed: Vec<(usize, ArrayId)>,
    pub copied: Vec<(usize, ArrayId)>,
    /// Each array that lies where another does.
    pub aliases: Vec<(ArrayId, ArrayId)>,
}

/// Where the arrays of a procedure are, in one workspace.
pub(crate) struct Bindings {
    /// Those of the inputs and the outputs are set by each call.
    pub arrays: IdVec<ArrayId, Span>,
    /// For each step, those of its own procedures.
    nested: Vec<Vec<Bindings>>,
}

/// What all the steps of a run work with, one at a time.
pub(crate) struct Resources<'a> {
    pub executable: &'a Executable,
    pub shared: &'a mut Buffer,
    pub workers: &'a mut Workers,
}

/// Runs a step when it is told to.
pub(crate) type RunStep<'a> = &'a mut dyn FnMut() -> Result<()>;

/// Where an array's elements are.
#[derive(Clone)]
pub(crate) enum Home {
    /// Fused away, kept a few rows at a time by its nest, or an alias.
    Nowhere,
    Input(usize),
    Constant(Tensor),
    /// The first output with these elements.
    Output(usize),
    /// These bytes of the run's arena.
    Arena(Range<usize>),
}

pub(crate) struct Plan {
    pub homes: IdVec<ArrayId, Home>,
    pub arena_bytes: usize,
}

impl Procedure {
    /// Whether an input and an output may be one buffer, because it updates that input in place or returns it as it is.
    pub fn runs_in_place(&self, input: usize, output: usize) -> bool {
        let input = ArrayId::new(input);
        let is_only_output = || self.outputs.iter().filter(|(array, _)| *array == input).count() == 1;
        self.aliases.iter().any(|&(alias, _)| alias == input)
            || self.outputs[output].0 == input && is_only_output()
    }

    /// The straight-line code that does all its work, if there is such.
    pub fn as_scalars(&self) -> Option<&Runner> {
        let [Step { action: Action::Scalars(runner), clears, .. }] = &self.steps[..] else { return None };
        (clears.is_empty() && self.copied.is_empty()).then_some(runner)
    }

    /// The most that any step needs of each kind of working memory.
    pub fn working_bytes(&self) -> WorkingBytes {
        self.steps.iter().map(|step| step.working_bytes).fold(WorkingBytes::default(), WorkingBytes::max)
    }

    pub fn bind(&self, arena: Span) -> Bindings {
        let arrays = self.plan.homes.values().map(|home| match home {
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Arena(bytes) => arena.part(bytes.start, 0..bytes.len()),
            Home::Nowhere | Home::Input(_) | Home::Output(_) => Span::EMPTY,
        });
        let arrays = arrays.collect();
        let nested = self.steps.iter().map(|step| match &step.action {
            Action::Control(control) => control.bind(&arrays),
            _ => Vec::new(),
        });
        Bindings { nested: nested.collect(), arrays }
    }

    /// Says where the steps are to write each output that they compute.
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

    /// Runs with a function around each step.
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

    /// Writes every output to its target, once the inputs are set.
    ///
    /// No target overlaps another. One overlaps an input only if that pair [runs in place](Self::runs_in_place).
    #[inline]
    pub fn call(
        &self,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
        mut target: impl FnMut(usize) -> Span,
    ) -> Result<()> {
        self.set_outputs(bindings, |index| Ok(target(index)))?;
        self.run_steps(bindings, resources, |_, run| run())?;
        self.copied.iter().for_each(|&(index, array)| target(index).copy_from(bindings.arrays[array]));
        Ok(())
    }
}

impl Bindings {
    #[inline]
    pub fn set_inputs(&mut self, inputs: impl Iterator<Item = Span>) {
        inputs.enumerate().for_each(|(index, input)| self.arrays[ArrayId::new(index)] = input);
    }
}
