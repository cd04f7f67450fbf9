//! What a tape runs: nests of fused loops, straight-line code on scalars, routines, and regions.

use primula_ir::Label;
use primula_ir::prelude::*;

use super::control::Driver;
use super::procedure::{Bindings, Resources};
use crate::backend::routine::Routine;
use crate::backend::scalar::Bytecode;
use crate::backend::{Port, Runner};
use crate::memory::{ArrayId, Span, WorkingBytes};
use crate::nest::{Context, Nest};

pub(crate) struct Step {
    pub action: Action,
    /// Whole arrays. What a nest keeps to itself is not among them.
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    /// Whether it only copies one whole array to another.
    pub is_copy: bool,
    /// Those that it must fill with zeros first.
    pub clears: Vec<ArrayId>,
    /// For each loop, or for the whole step if it has none, the nodes that it comes from.
    pub ops: Vec<Vec<Label>>,
    /// How many bytes of whole arrays it reads, and writes.
    pub traffic: [usize; 2],
    pub working_bytes: WorkingBytes,
}

pub(crate) enum Action {
    Nest(Box<Nest>),
    Scalars(Box<Runner>),
    Routine(Routine),
    Control(Box<Driver>),
    Bytecode(Box<Bytecode>),
}

pub(crate) fn distinct<T: Eq + std::hash::Hash + Copy>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = FxHashSet::default();
    items.into_iter().filter(|&item| seen.insert(item)).collect()
}

impl Step {
    /// The arrays that must be in memory while it runs.
    pub fn arrays(&self) -> impl Iterator<Item = ArrayId> {
        let working = if let Action::Control(driver) = &self.action { Some(driver.working) } else { None };
        self.reads.iter().chain(&self.writes).copied().chain(working)
    }

    /// The steps of a region's procedures.
    pub fn inner_steps(&self) -> impl Iterator<Item = &Self> {
        let procedures =
            if let Action::Control(driver) = &self.action { &driver.procedures[..] } else { &[] };
        procedures.iter().flat_map(|procedure| &procedure.steps)
    }

    #[inline]
    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let Resources { executable, shared, workers } = resources;
        self.clears.iter().for_each(|&array| arrays[array].clear());
        let outcome = match &self.action {
            Action::Nest(nest) => {
                nest.run(Context { arrays, executable }, shared.span(self.working_bytes.shared)?, workers)
            }
            Action::Scalars(runner) => {
                let scratch = &mut workers.own().scratch;
                scratch.ports.clear();
                scratch.ports.extend(runner.body.ports.iter().map(|&port| arrays[Port::array(port)]));
                runner.run(0..1, executable, scratch)
            }
            Action::Routine(routine) => routine.run(arrays, &self.reads, &self.writes, workers),
            Action::Control(driver) => driver.run(arrays, nested, resources),
            Action::Bytecode(code) => {
                code.run(arrays, [&self.reads, &self.writes], &mut workers.own().scratch)
            }
        };
        outcome.map_err(|error| self.blame(error))
    }

    /// Gives an error the source location of the node that has failed, if only one of the step's nodes can.
    #[cold]
    fn blame(&self, error: Error) -> Error {
        match distinct(self.ops.iter().flatten().filter(|label| label.can_fail).map(|label| label.site))[..] {
            [site] => site.blame(error),
            _ => error,
        }
    }
}
