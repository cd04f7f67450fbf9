//! Tracing without a closure: the trace stays open for the lifetime of a [`GraphBuilder`].

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use super::frame::OpenFrame;
use super::inputs::declare_inputs;
use super::{Tree, Var, outputs_of};
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;

/// Builds a graph step by step, with the operators of the set `S`.
///
/// From [`new`](Self::new) until the builder is finished or dropped, ops on this thread are added to its graph.
/// Builders and traces nest, and only the innermost can be used.
pub struct GraphBuilder<S> {
    frame: Result<OpenFrame>,
    set: PhantomData<*const S>,
}

impl<S: OpSet> GraphBuilder<S> {
    /// Starts a graph that has no inputs yet.
    pub fn new() -> Self {
        super::instantiate::forget_programs();
        Self { frame: OpenFrame::new(S::roles()), set: PhantomData }
    }

    /// Adds the next input. Any error is deferred to [`finish`](Self::finish), like that of an op.
    #[track_caller]
    pub fn input(&mut self, ty: Type) -> Var {
        let caller = Location::caller();
        let Ok(frame) = &self.frame else { return Var::failed() };
        match frame.check_is_innermost().and_then(|()| declare_inputs([ty])) {
            Ok([input]) => input,
            Err(error) => {
                frame.fail(error.or_at(caller));
                Var::failed()
            }
        }
    }

    /// Returns the graph with these outputs, or the first error of an op since the builder was created.
    #[track_caller]
    pub fn finish(self, outputs: impl Tree) -> Result<Graph> {
        let graph = self.frame.and_then(|frame| {
            frame.check_is_innermost()?;
            let outputs = outputs_of(|| outputs)?;
            Ok(frame.finish(&outputs).0)
        });
        let caller = Location::caller();
        graph.map_err(|error| error.or_at(caller))
    }
}

impl<S: OpSet> Default for GraphBuilder<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> fmt::Debug for GraphBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphBuilder").finish_non_exhaustive()
    }
}
