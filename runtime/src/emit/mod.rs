//! Prints a graph as source code.
//!
//! The caller's [`interface`] is checked into a [`signature`], and the graph becomes a [`schedule`](crate::schedule), with [`formulas`] for what the target
//! lacks. [`naming`] picks the registers that get a name, and the [`printer`] writes the statements, in the words of
//! [`rust`] or [`wgsl`]. A [`shader`] has one of three frames around those.

mod expression;
mod formulas;
mod interface;
mod keywords;
mod naming;
mod printer;
mod rust;
mod shader;
mod signature;
mod source;
mod wgsl;

pub use self::interface::Interface;
pub(crate) use self::rust::to_rust;
pub(crate) use self::shader::{WgslForm, to_wgsl};
pub use self::source::Source;
