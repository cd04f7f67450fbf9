//! The language of lane kernels.
//!
//! A lane kernel runs on a symbolic element, [`Lane`]. Run once, it leaves a program of micro-ops, which is the op's
//! value. For `jvp!(derive)` and for the op's test it runs again, and leaves a graph of the ops that play its methods'
//! roles, whose rules then give the derivative.
//!
//! Kernels are written against `traits`, whose operator bounds come from `implied`. `symbolic` implements those traits
//! with the formulas of `real` and `complex`, and hands each step to `record`. `call` lets a kernel call other ops,
//! `table` lets it index constants, and `traceable` lets it share helpers with plain and traced code. `formulas` has
//! the kernels that stand in for micro-ops in emitted source.

mod call;
mod complex;
pub(crate) mod formulas;
mod implied;
mod real;
mod record;
mod symbolic;
mod table;
mod traceable;
mod traits;

pub use implied::{Assignments, Bitwise, Implies, Operators};
pub use record::{Handle, LaneArgs};
pub(crate) use record::{record, record_ops};
pub use symbolic::{Lane, Mask, precedes};
pub use traceable::Traceable;
pub use traits::{Bits, Comparable, Element, Field, Integer, Number, Ordered, Real};
