//! Define-by-run reverse mode, shared by eager mode and foreign runtimes.
//!
//! Every callee, whether one op or a whole graph, is a [`Function`], cached in
//! [`signatures`](crate::compile::signatures). A call records one node of [`history`], which saves the residuals.
//! [`backward`](mod@backward) visits the nodes from latest to earliest, and fuses a [`window`] of them at a time. Each
//! pullback is a function too, so an [`Executor`] that records what it runs supports higher-order derivatives.

mod backward;
mod history;
mod window;

use std::panic::Location;

pub use self::backward::BackwardOptions;
pub(crate) use self::backward::{backward, pull_back};
pub(crate) use self::history::{Link, record};
use crate::compile::Function;
use crate::prelude::*;

/// One item for each result of a call.
pub(crate) type Outputs<T> = SmallVec<[T; 2]>;

/// The runtime that owns the arrays and runs functions on them.
pub(crate) trait Executor {
    type Array: Clone;
    /// Where the gradient of a leaf accumulates.
    type Slot;

    /// Whether to run one function of many ops in place of the same ops one by one.
    fn fuses(&self) -> bool {
        false
    }

    /// Notes the line of the call whose pullback runs next.
    fn locate(&mut self, _location: Option<&'static Location<'static>>) {}

    /// May refuse a gradient, before any is accumulated.
    fn check(&self, _gradient: &Self::Array) -> Result<()> {
        Ok(())
    }

    fn type_of(&self, array: &Self::Array) -> Type;
    fn array(&mut self, tensor: Tensor) -> Result<Self::Array>;
    /// Runs `function`, and passes each result to a callback, because lists of arrays are slow to move.
    fn run(
        &mut self,
        function: &Function,
        operands: &[&Self::Array],
        result: &mut dyn FnMut(Self::Array),
    ) -> Result<()>;
    fn accumulate(&mut self, slot: &Self::Slot, gradient: Self::Array) -> Result<()>;
}
