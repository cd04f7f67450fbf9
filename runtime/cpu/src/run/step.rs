//! A step of a procedure: a nest of fused loops, straight-line scalar code, a routine or a region.

use std::sync::Arc;

use itertools::Itertools;
use primula_ir::Label;
use primula_ir::prelude::*;

use super::control::Driver;
use super::procedure::{Bindings, Resources};
use super::sweeps::Sweeps;
use crate::backend::routine::Routine;
use crate::backend::scalar::ScalarRegion;
use crate::backend::{Port, Runner};
use crate::memory::{ArrayId, Span, WorkingBytes};
use crate::nest::Nest;

pub(crate) struct Step {
    pub action: Action,
    /// The whole arrays that the step reads. Neither list includes the arrays that are private to a nest.
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    /// Whether the step only copies one whole array to another.
    pub is_copy: bool,
    /// The arrays that the step must fill with zeros first.
    pub clears: Vec<ArrayId>,
    /// The source nodes of the step, other than those of its inner steps.
    pub ops: Vec<Label>,
    /// The total bytes of the arrays that the step reads, and of those that it writes.
    pub traffic: [usize; 2],
    pub working_bytes: WorkingBytes,
}

pub(crate) enum Action {
    Nest(Box<Nest>),
    /// It has no extents, so the tapes of a template share it.
    Scalars(Arc<Runner>),
    Routine(Routine),
    Control(Box<Driver>),
    Sweeps(Box<Sweeps>),
    ScalarRegion(Box<ScalarRegion>),
}

/// The items without duplicates, in order of first occurrence.
pub(crate) fn distinct<T: Eq + std::hash::Hash + Copy>(items: &[T]) -> Vec<T> {
    /// Searching this many items is faster than hashing them.
    const FEW: usize = 16;
    if items.len() <= FEW {
        return (0..items.len())
            .filter(|&at| !items[..at].contains(&items[at]))
            .map(|at| items[at])
            .collect();
    }
    let mut seen = FxHashSet::default();
    items.iter().copied().filter(|&item| seen.insert(item)).collect()
}

impl Step {
    /// The arrays that must be in memory while the step runs.
    pub fn arrays(&self) -> impl Iterator<Item = ArrayId> {
        self.reads
            .iter()
            .chain(&self.writes)
            .copied()
            .chain(self.drivers().iter().map(|driver| driver.working))
    }

    /// The arrays that the step reads and that may lie in the memory of one that it writes, if their sizes are equal, and those written arrays.
    pub fn sharers(&self) -> [Vec<ArrayId>; 2] {
        let [read, mut written] = match &self.action {
            Action::Nest(nest) => nest.sharers(),
            Action::Control(driver) => driver.sharers(),
            _ => Default::default(),
        };
        let updated = FxHashSet::from_iter(self.clears.iter().chain(&self.reads));
        written.retain(|array| !updated.contains(array));
        [read, written]
    }

    pub fn drivers(&self) -> &[Driver] {
        match &self.action {
            Action::Control(driver) => std::slice::from_ref(driver),
            Action::Sweeps(sweeps) => &sweeps.drivers,
            _ => &[],
        }
    }

    /// The steps of a region's procedures.
    pub fn inner_steps(&self) -> impl Iterator<Item = &Self> {
        self.drivers().iter().flat_map(|driver| &driver.procedures).flat_map(|procedure| &procedure.steps)
    }

    /// The estimated run time, in `f32` additions.
    pub fn work(&self) -> usize {
        /// A vector has this many lanes, and a step costs about this many scalar instructions to start.
        const LANES: usize = 16;
        let own = match &self.action {
            Action::Nest(nest) => {
                nest.passes.iter().map(|pass| pass.runner.body.work()).fold(0, usize::saturating_add)
            }
            Action::Scalars(runner) => LANES * runner.body.work(),
            Action::Routine(routine) => routine.work(self.traffic),
            Action::ScalarRegion(code) => LANES * code.len(),
            Action::Control(_) | Action::Sweeps(_) => {
                let turns = self.drivers()[0].control.extent().unwrap_or(1);
                self.inner_steps().map(Self::work).fold(0, usize::saturating_add).saturating_mul(turns)
            }
        };
        own.saturating_add(LANES * LANES)
    }

    #[inline]
    pub fn run(
        &self,
        arrays: &mut IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let Resources { shared, workers, .. } = resources;
        self.clears.iter().for_each(|&array| arrays[array].clear());
        let outcome = match &self.action {
            Action::Nest(nest) => nest.run(arrays, shared.span(self.working_bytes.shared)?, workers),
            Action::Scalars(runner) => {
                let scratch = &mut workers.own().scratch;
                scratch.ports.clear();
                scratch.ports.extend(runner.body.ports.iter().map(|&port| arrays[Port::array(port)]));
                runner.run(0..1, scratch)
            }
            Action::Routine(routine) => routine.run(arrays, &self.reads, &self.writes, workers),
            Action::Control(driver) => driver.run(arrays, nested, resources),
            Action::Sweeps(sweeps) => sweeps.run(arrays, nested, resources),
            Action::ScalarRegion(code) => {
                code.run(arrays, [&self.reads, &self.writes], &mut workers.own().scratch)
            }
        };
        outcome.map_err(|error| self.blame(error))
    }

    /// Gives an error the source location of the node that has failed, if only one of the step's nodes can.
    #[cold]
    pub(super) fn blame(&self, error: Error) -> Error {
        match self.ops.iter().filter(|label| label.can_fail).map(|label| label.site).all_equal_value() {
            Ok(site) => site.blame(error),
            Err(_) => error,
        }
    }
}
