//! The compiled tape.
//!
//! A simplified graph is [`lower`]ed to tasks over strided views. [`fuse`] groups the tasks, each group
//! becomes a [`step`], and a [`plan`] gives buffers to the arrays that pass between steps. A fused
//! step is one lane program, which [`tile`] runs in SIMD loops.

mod contract;
mod dataflow;
mod fuse;
mod layout;
mod lower;
mod plan;
mod product;
mod step;
mod tile;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;

use self::dataflow::ArrayId;
use self::plan::{BufferId, Home, Plan};
use self::step::Step;
use self::tile::Scratch;
use crate::array::{Data, Literal, Tensor, Type};
use crate::error::{Result, list};
use crate::graph::Graph;
use crate::ids::{Id, IdVec};
use crate::simd::Level;

/// A graph compiled for this processor.
///
/// Any number of threads may run it at once. It keeps its working memory between runs, one set for
/// each run that has been in progress at the same time. It prints as a listing of its loops.
pub struct Tape {
    input_types: Vec<Type>,
    outputs: Vec<Output>,
    steps: Vec<Step>,
    plan: Plan,
    idle: Mutex<Vec<Workspace>>,
}

struct Output {
    array: ArrayId,
    ty: Type,
    /// An earlier output with the same elements.
    same_as: Option<usize>,
}

struct Workspace {
    buffers: IdVec<BufferId, Data>,
    scratch: Scratch,
}

impl Graph {
    /// Compiles the graph: folds its constants, fuses its elementwise work, and plans its memory.
    ///
    /// Results keep IEEE semantics, except that a product may fuse with a sum, a reduction may be
    /// reordered, and math functions are accurate to 4 ulp.
    pub fn compile(&self) -> Result<Tape> {
        Tape::new(self, Level::new()).map_err(|error| error.within("compile"))
    }
}

impl Tape {
    fn new(graph: &Graph, level: Level) -> Result<Self> {
        let graph = graph.flatten();
        let flow = lower::lower(&graph)?;
        let steps = step::steps(&flow, &fuse::groups(&flow), level);
        let mut first = flow.arrays.table(None);
        let outputs = flow.outputs.iter().zip(graph.output_types()).enumerate();
        let outputs =
            outputs.map(|(index, (&array, ty))| Output { array, ty, same_as: first[array].replace(index) });
        let (outputs, plan) = (outputs.collect(), Plan::new(&flow, &steps));
        Ok(Self { input_types: graph.input_types(), outputs, steps, plan, idle: Mutex::default() })
    }

    /// The types of the inputs.
    pub fn input_types(&self) -> Vec<Type> {
        self.input_types.clone()
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|output| output.ty.clone()).collect()
    }

    /// Computes the outputs from tensors of exactly the types that were traced.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let run = || {
            Tensor::check_all(inputs, &self.input_types)?;
            let idle = self.idle().pop();
            let mut workspace = idle.map_or_else(|| self.workspace(), Ok)?;
            // A failed run may have taken buffers out of its workspace, which is dropped.
            let outputs = self.run_in(&mut workspace, inputs)?;
            self.idle().push(workspace);
            Ok(outputs)
        };
        run().map_err(|error: crate::Error| error.within("run"))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Workspace>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn workspace(&self) -> Result<Workspace> {
        let buffers = self.plan.buffers.values();
        let buffers =
            buffers.map(
                |buffer| if buffer.output.is_some() { Ok(Data::default()) } else { Data::zeros(&buffer.ty) },
            );
        Ok(Workspace { buffers: buffers.collect::<Result<_>>()?, scratch: Scratch::default() })
    }

    fn run_in(
        &self,
        Workspace { buffers, scratch }: &mut Workspace,
        inputs: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        let plan = &self.plan;
        for (id, buffer) in plan.buffers.iter() {
            if let Some(allocate) = buffer.output {
                buffers[id] = allocate(&buffer.ty)?;
            }
        }
        for (step, clears) in self.steps.iter().zip(&plan.clears) {
            clears.iter().for_each(|&(buffer, len)| buffers[buffer].fill(len, Literal::ZERO));
            let targets = step.writes.iter().map(|&array| plan.buffer(array));
            let mut writes: SmallVec<[Data; 4]> =
                targets.clone().map(|id| std::mem::take(&mut buffers[id])).collect();
            let reads = step.reads.iter().map(|&array| match &plan.homes[array] {
                Home::Input(index) => inputs[*index].data(),
                Home::Constant(tensor) => tensor.data(),
                Home::Buffer(_) | Home::Nowhere => &buffers[plan.buffer(array)],
            });
            step.run(&reads.collect::<SmallVec<[_; 8]>>(), &mut writes, scratch)?;
            targets.zip(writes).for_each(|(id, data)| buffers[id] = data);
        }

        let mut results: Vec<Tensor> = Vec::with_capacity(self.outputs.len());
        for Output { array, ty, same_as } in &self.outputs {
            results.push(match (same_as, &plan.homes[*array]) {
                (Some(earlier), _) => results[*earlier].reshaped(ty),
                (_, Home::Input(index)) => inputs[*index].reshaped(ty),
                (_, Home::Constant(tensor)) => tensor.reshaped(ty),
                _ => Tensor::from_data(ty.clone(), std::mem::take(&mut buffers[plan.buffer(*array)])),
            });
        }
        Ok(results)
    }
}

impl fmt::Display for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs =
            self.input_types.iter().enumerate().map(|(index, ty)| format!("{}: {ty}", ArrayId::new(index)));
        writeln!(f, "tape({}) {{", list(inputs))?;
        for (array, home) in self.plan.homes.iter() {
            if let Home::Constant(tensor) = home {
                writeln!(f, "  {array} = constant({tensor:?})")?;
            }
        }
        for step in &self.steps {
            step.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        let kept = self.plan.buffers.values().filter(|buffer| buffer.output.is_none());
        writeln!(f, "  return {}", list(self.outputs.iter().map(|output| output.array)))?;
        write!(f, "}} with buffers [{}]", list(kept.map(|buffer| &buffer.ty)))
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
