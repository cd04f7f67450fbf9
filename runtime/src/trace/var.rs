//! [`Var`], the handle of a primal value in a trace.

use std::fmt;
use std::marker::PhantomData;

use super::frame;
use super::polymorphism::note_read;
use crate::prelude::*;

pub(super) const STALE: &str =
    "this `Var` belongs to another trace; pass it in as an input, or return it from the closure that made it";

/// A value inside a trace. It has a type but no data, and each op on it adds a node to the graph.
///
/// A `Var` is valid in the trace that made it, and in closures nested in that trace, such as those of `scan` and
/// `grad`. Using it in another trace is an error.
#[derive(Clone, Copy)]
pub struct Var {
    trace: u64,
    value: ValueId,
    /// Whether it is weakly typed: only literals determined its type, as in `select(mask, 1.0, 0.0)`. A weak value
    /// promotes like a literal.
    pub(crate) is_weak: bool,
    not_send: PhantomData<*const ()>,
}

/// Adds the methods that follow from `ty()`, and from `unwatched_type()` if they give no extent.
macro_rules! metadata {
    () => {
        /// The element type.
        #[track_caller]
        pub fn dtype(&self) -> $crate::DType {
            self.unwatched_type().dtype()
        }

        /// The extents.
        #[track_caller]
        pub fn shape(&self) -> $crate::Shape {
            self.ty().shape().clone()
        }

        /// The number of axes.
        #[track_caller]
        pub fn rank(&self) -> usize {
            self.unwatched_type().rank()
        }

        /// A symbolic zero of the same type, for a rule that needs one with a shape.
        #[track_caller]
        pub fn zero_tangent(&self) -> $crate::Tangent {
            $crate::Tangent::zero_of(self.unwatched_type())
        }
    };
}
pub(super) use metadata;

impl Var {
    /// The result of an op that failed. It belongs to no trace.
    pub(crate) fn failed() -> Self {
        Self::from_parts(0, ValueId::new(0))
    }

    pub(super) fn from_parts(trace: u64, value: ValueId) -> Self {
        Self { trace, value, is_weak: false, not_send: PhantomData }
    }

    pub(crate) fn weak_if(self, is_weak: bool) -> Self {
        Self { is_weak, ..self }
    }

    pub(super) fn parts(self) -> (u64, ValueId) {
        (self.trace, self.value)
    }

    /// The element type and shape.
    ///
    /// The result of a failed op has no type, and neither has a value whose trace has ended. For those, this returns
    /// `f64[]` and fails the current trace.
    #[track_caller]
    pub fn ty(&self) -> Type {
        note_read();
        self.unwatched_type()
    }

    /// The type, for a caller that shows no extent to an author's block.
    #[track_caller]
    pub(super) fn unwatched_type(&self) -> Type {
        let Some(ty) = self.known_type() else {
            frame::refuse(STALE);
            return Type::f64([]);
        };
        ty
    }

    metadata!();
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        note_read();
        match self.known_type() {
            Some(ty) => write!(f, "Var({ty})"),
            None => f.write_str(
                "Var(outside any trace; use it inside `compile` or `trace`, or start from an `Eager`)",
            ),
        }
    }
}
