//! Runs a transposed `while_loop`, with a driver for each of its [sweeps](primula_ir::ssa::Sweep).
//!
//! The first sweep runs until its stacks are full, and goes on when they have grown. Each later one is a scan over the
//! steps that were taken. The stacks belong to the workspace, which keeps them for its next run.

use primula_ir::Control;
use primula_ir::prelude::*;
use primula_ir::ssa::{Purpose, Sweep};

use super::control::Driver;
use super::procedure::{Bindings, Resources};
use crate::memory::{ArrayId, Span};

/// The stacks start with room for about this many bytes.
const FIRST_BYTES: usize = 4 << 10;

pub(crate) struct Sweeps {
    pub control: Control,
    /// The drivers count turns, each of which is a step of the loop or a block of steps.
    pub steps_per_turn: usize,
    pub sweeps: Vec<Sweep>,
    /// One for each sweep. Each carry is updated in the array of its result.
    pub drivers: Vec<Driver>,
    /// The array that holds the initial value of each carry, and the array of its result.
    pub carries: Vec<[ArrayId; 2]>,
    /// The arrays that stand for the stacks, each with its bytes per step. They have no home until a run binds them.
    pub stacks: Vec<(ArrayId, usize)>,
}

impl Sweeps {
    pub fn run(
        &self,
        arrays: &mut IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        self.carries.iter().for_each(|&[first, result]| arrays[result].copy_from(arrays[first]));
        let spare = &mut resources.workers.own().stacks;
        let mut memory =
            SmallVec::<[_; 8]>::from_iter(self.stacks.iter().map(|_| spare.pop().unwrap_or_default()));
        let outcome = self.run_in(&mut memory, arrays, nested, resources);
        // After a failure, the stacks may hold all the memory that there is.
        resources.workers.own().stacks.extend(memory.into_iter().rev().filter(|_| outcome.is_ok()));
        outcome
    }

    fn run_in(
        &self,
        memory: &mut [Vec<u64>],
        arrays: &mut IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let step_bytes = self.stacks.iter().map(|&(_, bytes)| bytes).fold(1, usize::saturating_add);
        let mut steps = 0;
        while self.drivers[0].continues(arrays) {
            let room = (steps / 2)
                .max(FIRST_BYTES.div_ceil(step_bytes))
                .min(self.control.max_trips() / self.steps_per_turn - steps);
            if room == 0 {
                return Err(self.control.unfinished());
            }
            self.bind(memory, arrays, steps, steps + room)?;
            let (taken, outcome) =
                self.drivers[0].repeat(Control::while_loop(Some(room)), arrays, &mut nested[0], resources);
            steps += taken;
            outcome.map_err(|error| self.control.blame(steps - 1, error))?;
        }
        self.bind(memory, arrays, 0, steps)?;
        for ((sweep, driver), bindings) in self.sweeps.iter().zip(&self.drivers).zip(nested).skip(1) {
            let scan = sweep.scan(steps, Purpose::Loop);
            let (taken, outcome) = driver.repeat(scan, arrays, bindings, resources);
            outcome.map_err(|error| self.control.blame(scan.index(taken - 1), error))?;
        }
        Ok(())
    }

    /// Grows each stack to `end` steps, and binds its array to those from `first` on.
    fn bind(
        &self,
        memory: &mut [Vec<u64>],
        arrays: &mut IdVec<ArrayId, Span>,
        first: usize,
        end: usize,
    ) -> Result<()> {
        for (words, &(array, bytes)) in memory.iter_mut().zip(&self.stacks) {
            let missing = bytes.saturating_mul(end).div_ceil(8).saturating_sub(words.len());
            ensure!(
                words.try_reserve_exact(missing).is_ok(),
                ErrorKind::OutOfMemory => "while_loop: cannot allocate the residuals of {} steps", end * self.steps_per_turn
            );
            words.resize(words.len() + missing, 0);
            arrays[array] =
                Span::of_working(&mut bytemuck::cast_slice_mut(words)[first * bytes..end * bytes]);
        }
        Ok(())
    }
}
