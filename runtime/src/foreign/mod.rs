//! Primula's rules and transforms, for a crate that has its own tensors and its own device.
//!
//! Implement [`Runtime`], and [`Graph::evaluate`] runs any graph on it. Add [`GradientSlots`], and a [`Recorder`]
//! gives its tensors a backward pass. To translate a graph instead, read its [`Node`]s.

// `reading` is the public view of a graph, and `evaluate` interprets that view. `strong` expands guarded calls for
// both, and `recorder` connects a runtime to `autograd`.

mod evaluate;
mod reading;
mod recorder;
mod strong;

pub use self::reading::{Call, Node, Operation};
pub use self::recorder::{Recorded, Recorder};
use crate::graph::Graph;
use crate::prelude::*;
pub use primula_ir::Feed;

/// Owns tensors, and runs ops on them.
pub trait Runtime {
    /// A handle on an array. A clone should be cheap, and must not see what is later written to the original.
    type Tensor: Clone;

    /// The element type and shape.
    fn type_of(&self, tensor: &Self::Tensor) -> Type;

    /// Copies a constant from the host to the runtime.
    fn upload(&mut self, tensor: &Tensor) -> Result<Self::Tensor>;

    /// Gives the results of an op, or `None` if the runtime lacks it.
    ///
    /// A composite that the runtime lacks is replaced by its body. Any other missing op is an error that names the op.
    fn execute(&mut self, call: Call<'_>, operands: &[&Self::Tensor]) -> Result<Option<Vec<Self::Tensor>>>;

    /// Reads a `bool[]`. Only `cond` and `while_loop` require this method, but it also saves two extra products in the
    /// derivative of a matrix product.
    fn is_true(&mut self, _predicate: &Self::Tensor) -> Result<bool> {
        bail!(ErrorKind::MissingOp => "the runtime cannot branch, since it does not implement `is_true`")
    }

    /// Creates an array of type `ty` filled with `scalar`. By default it is built on the host and uploaded.
    fn fill(&mut self, scalar: &Tensor, ty: &Type) -> Result<Self::Tensor> {
        self.upload(&Tensor::splat(ty, scalar.data().get(0))?)
    }

    /// Runs a graph for a [`Recorder`]. By default that is one op at a time; a runtime that fuses can compile it.
    fn run(&mut self, graph: &Graph, inputs: &[&Self::Tensor]) -> Result<Vec<Self::Tensor>> {
        evaluate::evaluate(graph, self, inputs)
    }
}

/// A runtime that keeps gradients.
pub trait GradientSlots: Runtime {
    /// Says where the gradient of a leaf goes: a shared cell, say, or the key of a table.
    type Slot;

    /// Adds a gradient to a slot. A backward pass calls this once for each leaf that it reaches, after all its other
    /// work.
    fn accumulate(&mut self, slot: &Self::Slot, gradient: Self::Tensor) -> Result<()>;
}
