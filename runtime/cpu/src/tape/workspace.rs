//! Runs a tape: gives each array its memory, and then runs the steps in order.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

use primula_ir::prelude::*;
use primula_ir::{Stored, with_scalar};

use super::{Check, Tape};
use crate::memory::{Buffer, Scratch, Span, complete};
use crate::run::{Bindings, Home, Resources, RunStep, Step, Timings};
use crate::threads::Workers;

thread_local! {
    /// The scratch memory of the scalar fast path in `run_each`, which uses no workspace.
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The workspaces that no run is using.
pub(super) type Pool = Mutex<Vec<Boxed>>;

/// Workspaces are boxed because every run moves one out of the pool and back.
type Boxed = Box<Workspace>;

pub(super) struct Workspace {
    bindings: Bindings,
    /// Reached only through `bindings`.
    _arena: Buffer,
    shared: Buffer,
    workers: Workers,
}

impl Tape {
    /// Computes the outputs from tensors of exactly the types that were traced.
    ///
    /// After the first run, a run on one thread allocates only its outputs, unless a kernel allocates.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let outputs = self.run_around(inputs, None, |_, run| run());
        outputs
            .and_then(|outputs| self.check(inputs, &outputs).map(|()| outputs))
            .map_err(|error| error.within("run"))
    }

    /// Like [`run`](Self::run), but overwrites tensors of the output types, and so allocates nothing.
    ///
    /// An output that shares its elements with a clone gets its own buffer first, so no clone ever changes. After an
    /// error, the outputs hold unspecified numbers.
    ///
    /// ```
    /// # use primula::{Result, Tape, Tensor};
    /// fn repeat(tape: &Tape, inputs: &[&Tensor]) -> Result<()> {
    ///     let mut outputs = tape.run(inputs)?;
    ///     (0..1000).try_for_each(|_| tape.run_into(inputs, &mut outputs))
    /// }
    /// ```
    pub fn run_into(&self, inputs: &[&Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let run = |bindings: &mut Bindings, resources: &mut Resources<'_>| {
            let types = &self.main.outputs;
            let (expected, given) = (types.len(), outputs.len());
            ensure!(given == expected, "expected {}, but got {given}", count(expected, "output"));
            for (index, ((_, ty), output)) in types.iter().zip(&*outputs).enumerate() {
                let fits = output.has_type(ty);
                ensure!(fits, "output {index} has type {ty}, but the tensor is {}", output.ty());
            }
            self.main.call(bindings, resources, |index| {
                Span::of_output(outputs[index].data_mut(), types[index].1.size())
            })
        };
        self.with_workspace(inputs, None, run)
            .and_then(|()| self.check(inputs, outputs))
            .map_err(|error| error.within("run_into"))
    }

    #[inline]
    fn check(&self, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
        self.check.as_ref().map_or(Ok(()), |check| check(inputs, outputs))
    }

    /// Runs the tape, and calls each step through `around`.
    #[inline]
    pub(crate) fn run_around(
        &self,
        inputs: &[&Tensor],
        timings: Option<&mut Timings>,
        around: impl FnMut(&Step, RunStep<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        self.with_workspace(inputs, timings, |bindings, resources| {
            let outputs = &self.main.outputs;
            let mut results = Vec::from_iter(outputs.iter().map(|(_, ty)| Tensor::unfilled(ty)));
            self.main.set_outputs(bindings, |index| {
                let (data, ty) = (results[index].data_mut(), &outputs[index].1);
                data.reserve(ty).map(|()| Span::of_output(data, ty.size()))
            })?;
            self.main.run_steps(bindings, resources, around)?;
            for (index, (array, ty)) in outputs.iter().enumerate() {
                match &self.main.homes[*array] {
                    Home::Input(input) => results[index] = inputs[*input].reshaped(ty),
                    Home::Constant(tensor) => results[index] = tensor.reshaped(ty),
                    Home::Output(first) if *first < index => results[index] = results[*first].reshaped(ty),
                    _ => complete(results[index].data_mut(), ty),
                }
            }
            Ok(results)
        })
    }

    #[inline]
    fn with_workspace<T>(
        &self,
        inputs: &[&Tensor],
        timings: Option<&mut Timings>,
        run: impl FnOnce(&mut Bindings, &mut Resources<'_>) -> Result<T>,
    ) -> Result<T> {
        Tensor::check_all(inputs, &self.main.input_types)?;
        let pool = || self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = pool().pop();
        let mut workspace = idle.map_or_else(|| self.workspace(), Ok)?;
        let Workspace { bindings, shared, workers, .. } = &mut *workspace;
        bindings.set_inputs(inputs.iter().map(|input| Span::of(input.data())));
        let outcome =
            run(bindings, &mut Resources { executable: &self.executable, shared, workers, timings });
        if self.keeps_memory {
            pool().push(workspace);
        }
        outcome
    }

    #[cold]
    fn workspace(&self) -> Result<Boxed> {
        let (mut arena, shared, workers): (Buffer, _, _) = Default::default();
        let bindings = self.main.bind(arena.span(self.main.arena_bytes)?);
        Ok(Box::new(Workspace { bindings, _arena: arena, shared, workers }))
    }
}

#[easy_ext::ext(TapeExt)]
#[doc(hidden)]
pub impl Tape {
    fn set_check(&mut self, check: Box<Check>) {
        self.check = Some(check);
    }

    /// Runs the tape, and passes each output to `output`. A tape of only scalar code takes no lock and binds no array.
    #[inline]
    fn run_each(&self, inputs: &[&Tensor], mut output: impl FnMut(Tensor)) -> Result<()> {
        let Some(runner) = self.main.as_scalars().filter(|_| self.main.arena_bytes == 0) else {
            self.run_around(inputs, None, |_, run| run())?.into_iter().for_each(output);
            return Ok(());
        };
        Tensor::check_all(inputs, &self.main.input_types)?;
        let (outputs, mut results, mut spans) =
            (&self.main.outputs, SmallVec::<[_; 2]>::new(), SmallVec::<[_; 2]>::new());
        for (_, ty) in outputs {
            let mut data = with_scalar!(ty.dtype(), T => T::wrap(Vec::with_capacity(ty.size())));
            spans.push(Span::of_output(&mut data, ty.size()));
            results.push(data);
        }
        let mut scratch = SCRATCH.take().unwrap_or_default();
        scratch.ports.clear();
        scratch.ports.extend(runner.body.ports.iter().map(|port| match &self.main.homes[port.array()] {
            Home::Input(input) => Span::of(inputs[*input].data()),
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Output(index) => spans[*index],
            Home::Arena(_) | Home::Nowhere => {
                unreachable!("there is no arena, and only an alias has no home")
            }
        }));
        let outcome = runner.run(0..1, &self.executable, &mut scratch);
        SCRATCH.set(Some(scratch));
        outcome?;
        for (mut data, (_, ty)) in results.into_iter().zip(outputs) {
            complete(&mut data, ty);
            output(Tensor::from_data(ty.clone(), data));
        }
        Ok(())
    }
}
