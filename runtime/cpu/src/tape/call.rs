//! Runs a tape: gives each input and output its memory, and then runs the steps in order.

use std::cell::Cell;
use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Stored, with_scalar};

use super::{Check, Tape};
use crate::memory::{ArrayId, Scratch, Span, complete};
use crate::run::{Bindings, Home, Resources, RunStep, Step, Timings};

thread_local! {
    /// The scratch memory of the scalar fast path in `run_each`, which uses no workspace.
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The memory of an input, which has become that of an output.
pub(super) struct Loan {
    pub input: usize,
    pub output: usize,
    pub tensor: Tensor,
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
            Tensor::check_all(inputs, &self.main.input_types)?;
            let types = &self.main.outputs;
            let (expected, given) = (types.len(), outputs.len());
            ensure!(given == expected, "expected {}, but got {given}", count(expected, "output"));
            for (index, ((_, ty), output)) in types.iter().zip(&*outputs).enumerate() {
                let fits = output.has_type(ty);
                ensure!(fits, "output {index} has type {ty}, but the tensor is {}", output.ty());
            }
            let spans = outputs
                .iter_mut()
                .zip(types)
                .map(|(output, (_, ty))| Span::of_output(output.data_mut(), ty.size()));
            bindings.set_inputs(inputs.iter().map(|input| Span::of(input.data())));
            spans.enumerate().for_each(|(index, span)| {
                if matches!(self.main.homes[types[index].0], Home::Output(first) if first == index) {
                    bindings.arrays[types[index].0] = span;
                }
            });
            self.run_steps(bindings, resources, |_, run| run())?;
            for &(index, array) in &self.main.copied {
                Span::of_output(outputs[index].data_mut(), types[index].1.size())
                    .copy_from(bindings.arrays[array]);
            }
            Ok(())
        };
        self.with_workspace(None, run)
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
        Tensor::check_all(inputs, &self.main.input_types)?;
        self.run_with(&|input| (inputs[input], 0), Vec::new(), timings, around)
    }

    /// `input` gives the tensor that holds each input, and its first element there. An input that is among the `loans` is not asked for.
    #[inline]
    fn run_with<'a>(
        &self,
        input: &impl Fn(usize) -> (&'a Tensor, usize),
        loans: Vec<Loan>,
        timings: Option<&mut Timings>,
        around: impl FnMut(&Step, RunStep<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let (types, outputs) = (&self.main.input_types, &self.main.outputs);
        self.with_workspace(timings, |bindings, resources| {
            let mut results = Vec::from_iter(outputs.iter().map(|(_, ty)| Tensor::unfilled(ty)));
            let mut lenders = vec![None; if loans.is_empty() { 0 } else { types.len() }];
            for Loan { input, output, tensor } in loans {
                (lenders[input], results[output]) =
                    (Some(outputs[output].0), tensor.reshaped(&outputs[output].1));
            }
            self.main.set_outputs(bindings, |index| {
                let (data, ty) = (results[index].data_mut(), &outputs[index].1);
                data.reserve(ty).map(|()| Span::of_output(data, ty.size()))
            })?;
            for (index, ty) in types.iter().enumerate() {
                bindings.arrays[ArrayId::new(index)] = match lenders.get(index) {
                    Some(&Some(output)) => bindings.arrays[output],
                    _ => {
                        let (tensor, first) = input(index);
                        assert!(tensor.dtype() == ty.dtype());
                        Span::of(tensor.data()).part(first * ty.dtype().size(), 0..ty.bytes())
                    }
                };
            }
            self.run_steps(bindings, resources, around)?;
            for (index, (array, ty)) in outputs.iter().enumerate() {
                match &self.main.homes[*array] {
                    Home::Input(own) => results[index] = input(*own).0.part(input(*own).1, ty),
                    Home::Constant(tensor) => results[index] = tensor.reshaped(ty),
                    Home::Output(first) if *first < index => results[index] = results[*first].reshaped(ty),
                    _ => complete(results[index].data_mut(), ty),
                }
            }
            Ok(results)
        })
    }

    #[inline]
    fn run_steps(
        &self,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
        around: impl FnMut(&Step, RunStep<'_>) -> Result<()>,
    ) -> Result<()> {
        // This copies nothing if the input has lent its memory.
        for (input, output) in self.main.updated_inputs() {
            bindings.arrays[output].copy_from(bindings.arrays[ArrayId::new(input)]);
        }
        self.main.run_steps(bindings, resources, around)
    }
}

#[easy_ext::ext(TapeExt)]
#[doc(hidden)]
pub impl Tape {
    fn set_check(&mut self, check: Arc<Check>) {
        self.check = Some(check);
    }

    /// Like `run`, but an input that shares its elements with no other tensor may become an output. It skips the check.
    fn run_owned(&self, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        Tensor::check_all(&SmallVec::<[_; 8]>::from_iter(&inputs), &self.main.input_types)?;
        let loans = self.loans(&mut inputs);
        self.run_with(&|input| (&inputs[input], 0), loans, None, |_, run| run())
            .map_err(|error| error.within("run"))
    }

    /// Runs the tape on inputs that start at some element of a tensor. Panics if one does not fit there.
    fn run_parts(&self, inputs: &[(&Tensor, usize)]) -> Result<Vec<Tensor>> {
        self.run_with(&|input| inputs[input], Vec::new(), None, |_, run| run())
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
        let outcome = runner.run(0..1, &mut scratch);
        SCRATCH.set(Some(scratch));
        outcome?;
        for (mut data, (_, ty)) in results.into_iter().zip(outputs) {
            complete(&mut data, ty);
            output(Tensor::from_data(ty.clone(), data));
        }
        Ok(())
    }
}
