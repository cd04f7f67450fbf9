//! Running now and differentiating later: what eager mode and foreign runtimes share.
//!
//! Whatever is called, be it one op or a whole graph, is a [`Function`], which a [`signatures`] cache finds. A call
//! leaves one node of [`history`], which holds what the derivative reads. [`backward`] walks the nodes from the latest
//! on, and fuses a [`window`] of them at a time. Each derivative is a function too, so an [`Executor`] that records
//! what it runs gives higher orders.

mod backward;
mod history;
mod window;

pub use self::backward::BackwardOptions;
pub(crate) use self::backward::{backward, pull_back};
pub(crate) use self::history::{Link, record};
use crate::compile::Function;
use crate::prelude::*;

/// One item for each result of a call.
pub(crate) type Outputs<T> = SmallVec<[T; 2]>;

/// Owns the arrays, and computes.
pub(crate) trait Executor {
    type Array: Clone;
    /// Where the gradient of a leaf goes.
    type Slot;
    /// Whether a function of many ops runs faster than they do one by one.
    const FUSES: bool;

    fn type_of(&self, array: &Self::Array) -> Type;
    fn array(&mut self, tensor: Tensor) -> Result<Self::Array>;
    /// Hands on each result. Lists of arrays are slow to move.
    fn run(
        &mut self,
        function: &Function,
        operands: &[&Self::Array],
        result: &mut dyn FnMut(Self::Array),
    ) -> Result<()>;
    fn accumulate(&mut self, slot: &Self::Slot, gradient: Self::Array) -> Result<()>;
}
