//! The executable form of a tape, and the code that runs it.
//!
//! A [`procedure`] is a list of [`step`]s, and a [`control`] step calls the procedures of a region, so the three are
//! mutually recursive. [`long_sum`] compensates the sums that a loop carries.

mod control;
mod long_sum;
mod procedure;
mod step;
mod sweeps;

pub(crate) use self::control::{Driver, RegionOperand, RegionResult};
pub(crate) use self::long_sum::LongSum;
pub(crate) use self::procedure::{Bindings, Home, Homes, Procedure, Resources, RunStep, Timings};
pub(crate) use self::step::{Action, Step, distinct};
pub(crate) use self::sweeps::Sweeps;
