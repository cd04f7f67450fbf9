//! The runtime side of `#[primitive]`. A declaration expands to a type that holds the op's parameters, and one static
//! [`Rule`].
//!
//! The macro only describes an op, and the runtime acts on the description. `rule` is that description, with the mask
//! from `residuals`, the kernel's argument types from `kernel` and `prepare`, and the test inputs from `samples` and
//! `rng`. `op` pairs a rule with parameter values, which `param` and `shared` compare and hash. `operands` matches a
//! call's operands to the declared inputs, `signature` infers their element types, and `roles` finds the ops that the
//! engine itself emits.

mod kernel;
mod op;
mod operands;
mod param;
mod prepare;
mod residuals;
mod rng;
mod roles;
mod rule;
mod samples;
mod shared;
mod signature;

use std::fmt::Debug;
use std::hash::Hash;

pub use kernel::{ArrayArgs, In, Inputs, KernelResult, Out, Printable, Results, ScalarArgs};
pub(crate) use kernel::{Storage, Unread};
use op::Erase;
pub use op::Op;
pub(crate) use operands::Packing;
pub use param::{ByBits, ByEq, FloatParam, Param, Params, ShapeMap, debug, map_shape};
pub use prepare::Preparation;
pub use residuals::ResidualSpec;
pub use rng::Rng;
pub(crate) use roles::Operator;
pub use roles::{FromParams, NoOps, OpSet, RoleOp, Roles};
pub(crate) use rule::RuleBlock;
pub use rule::{Adjoint, Declaration, Form, Jvp, Kernel, Rule, Slot, SlotType, TangentUse, Transpose};
pub use samples::{Distribution, Drawn, IntoDistribution, Listed, Make, Sampled, Samples, default_params};
pub use shared::Shared;
pub(crate) use signature::{Given, Signature};

/// Seals [`Primitive`].
pub trait Declared {}

/// An op declared with `#[primitive]`, together with the values of its parameters.
///
/// Only the macro implements this trait.
pub trait Primitive: Declared + Clone + Debug + Eq + Hash + Erase + 'static {
    /// The inputs and outputs that the op's derivative reads.
    const RESIDUALS: ResidualSpec;
    /// The op's entry in a rule table.
    const RULE: &'static Rule;
}
