//! What a compiled tape consists of, and how it runs.
//!
//! A [`procedure`] is a list of [`step`]s, and a [`control`] step calls further procedures. The three recurse as regions do.

mod control;
mod long_sum;
mod procedure;
mod step;

pub(crate) use self::control::{Driver, RegionOperand, RegionResult};
pub(crate) use self::long_sum::LongSum;
pub(crate) use self::procedure::{Bindings, Home, Plan, Procedure, Resources, RunStep};
pub(crate) use self::step::{Action, Step, distinct};
