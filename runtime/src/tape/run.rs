//! Runs a tape: gives each array its memory, and then runs the steps in order.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Tape;
use super::dataflow::ArrayId;
use super::memory::{self, Buffer, Span};
use super::plan::Home;
use super::step::{Context, Step};
use super::threads::Workers;
use crate::array::Tensor;
use crate::error::{Result, count};
use crate::ids::{Id, IdVec};

/// The workspaces that no run is using.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Boxed>>);

/// Every run takes one out and puts it back, so it moves as a pointer.
type Boxed = Box<Workspace>;

struct Workspace {
    /// Those of the inputs and the outputs are set by each run.
    arrays: IdVec<ArrayId, Span>,
    /// Reached only through `arrays`.
    _arena: Buffer,
    shared: Buffer,
    workers: Workers,
}

/// Runs a step when it is told to.
type Turn<'a> = &'a mut dyn FnMut() -> Result<()>;

impl Pool {
    fn idle(&self) -> MutexGuard<'_, Vec<Boxed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tape {
    /// Computes the outputs from tensors of exactly the types that were traced.
    ///
    /// After the first, a run on one thread allocates only its outputs, apart from what `gemm` and
    /// authors' kernels do.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.run_around(inputs, |_, turn| turn()).map_err(|error| error.within("run"))
    }

    /// Like [`run`](Self::run), but overwrites tensors of the output types, and so allocates nothing.
    ///
    /// A tensor that shares its elements with a clone gets its own first, so no clone ever changes. After
    /// an error, the outputs hold unspecified numbers.
    ///
    /// ```
    /// # use primula_runtime::{Result, Tape, Tensor};
    /// fn repeat(tape: &Tape, inputs: &[&Tensor]) -> Result<()> {
    ///     let mut outputs = tape.run(inputs)?;
    ///     (0..1000).try_for_each(|_| tape.run_into(inputs, &mut outputs))
    /// }
    /// ```
    pub fn run_into(&self, inputs: &[&Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let run = |workspace: &mut Workspace| {
            let (expected, given) = (self.outputs.len(), outputs.len());
            ensure!(given == expected, "expected {}, but got {given}", count(expected, "output"));
            for (index, ((array, ty), output)) in self.outputs.iter().zip(&mut *outputs).enumerate() {
                ensure!(
                    output.has_type(ty),
                    "output {index} has type {ty}, but the tensor is {}",
                    output.ty()
                );
                if self.computes(index) {
                    workspace.arrays[*array] = Span::of_output(output.data_mut(), ty.size());
                }
            }
            self.run_steps(workspace, |_, turn| turn())?;
            for (index, (array, ty)) in
                self.outputs.iter().enumerate().filter(|&(index, _)| !self.computes(index))
            {
                let source = workspace.arrays[*array];
                Span::of_output(outputs[index].data_mut(), ty.size()).write::<u8>(0, source.all());
            }
            Ok(())
        };
        self.with_workspace(inputs, run).map_err(|error| error.within("run_into"))
    }

    /// Runs with a function around each step.
    #[inline]
    pub(super) fn run_around(
        &self,
        inputs: &[&Tensor],
        around: impl FnMut(&Step, Turn<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        self.with_workspace(inputs, |workspace| {
            let mut results = Vec::from_iter(self.outputs.iter().map(|(_, ty)| Tensor::unfilled(ty)));
            for (index, ((array, ty), result)) in self.outputs.iter().zip(&mut results).enumerate() {
                if self.computes(index) {
                    let data = result.data_mut();
                    data.reserve(ty)?;
                    workspace.arrays[*array] = Span::of_output(data, ty.size());
                }
            }
            self.run_steps(workspace, around)?;
            for (index, (array, ty)) in self.outputs.iter().enumerate() {
                match &self.plan.homes[*array] {
                    Home::Input(input) => results[index] = inputs[*input].reshaped(ty),
                    Home::Constant(tensor) => results[index] = tensor.reshaped(ty),
                    Home::Output(first) if *first < index => results[index] = results[*first].reshaped(ty),
                    _ => memory::complete(results[index].data_mut(), ty),
                }
            }
            Ok(results)
        })
    }

    /// Whether the steps write an output, which is else an input, a constant or an earlier output.
    #[inline]
    fn computes(&self, output: usize) -> bool {
        matches!(self.plan.homes[self.outputs[output].0], Home::Output(first) if first == output)
    }

    #[inline]
    fn with_workspace<T>(
        &self,
        inputs: &[&Tensor],
        run: impl FnOnce(&mut Workspace) -> Result<T>,
    ) -> Result<T> {
        Tensor::check_all(inputs, &self.input_types)?;
        let idle = self.pool.idle().pop();
        let mut workspace = idle.map_or_else(|| self.workspace(), Ok)?;
        for (index, input) in inputs.iter().enumerate() {
            workspace.arrays[ArrayId::new(index)] = Span::of(input.data());
        }
        let outcome = run(&mut workspace);
        self.pool.idle().push(workspace);
        outcome
    }

    #[cold]
    fn workspace(&self) -> Result<Boxed> {
        let mut buffer = Buffer::default();
        let arena = buffer.span(self.plan.arena_bytes)?;
        let arrays = self.plan.homes.values().map(|home| match home {
            Home::Constant(tensor) => Span::of(tensor.data()),
            Home::Arena(bytes) => arena.part(bytes.start, 0..bytes.len()),
            Home::Nowhere | Home::Input(_) | Home::Output(_) => Span::EMPTY,
        });
        let (shared, workers) = Default::default();
        Ok(Box::new(Workspace { arrays: arrays.collect(), _arena: buffer, shared, workers }))
    }

    #[inline]
    fn run_steps(
        &self,
        Workspace { arrays, shared, workers, .. }: &mut Workspace,
        mut around: impl FnMut(&Step, Turn<'_>) -> Result<()>,
    ) -> Result<()> {
        let context = Context { arrays, executable: &self.executable };
        self.steps.iter().try_for_each(|step| around(step, &mut || step.run(context, shared, workers)))
    }
}
