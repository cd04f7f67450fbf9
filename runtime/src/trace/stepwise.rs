//! A trace that is open for as long as an object lives, and not for the call of a closure.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use super::frame::OpenFrame;
use super::{TraceInputs, Tree, Var, outputs_of};
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;

/// Builds a graph step by step, with the operators of the set `S`.
///
/// From [`new`](Self::new) until it is finished or dropped, the ops on this thread go to its graph. Builders and traces
/// nest, and only the latest can be used.
pub struct GraphBuilder<S> {
    frame: Result<OpenFrame>,
    set: PhantomData<*const S>,
}

impl<S: OpSet> GraphBuilder<S> {
    /// Starts a graph that has no inputs yet.
    pub fn new() -> Self {
        Self { frame: OpenFrame::new(S::roles()), set: PhantomData }
    }

    /// Adds the next input. An error goes where an op's would.
    #[track_caller]
    pub fn input(&mut self, ty: Type) -> Var {
        let caller = Location::caller();
        let Ok(frame) = &self.frame else { return Var::failed() };
        match frame.check_is_innermost().and_then(|()| [ty].declare()) {
            Ok([input]) => input,
            Err(error) => {
                frame.fail(error.or_at(caller));
                Var::failed()
            }
        }
    }

    /// The graph that gives these outputs, or the first error of an op since it was started.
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
