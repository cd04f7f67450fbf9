//! Primula's source back ends, which print a `Module` as Rust or WGSL. Users depend on `primula`, which re-exports what they need.
//!
//! The caller's `interface` is checked into a `signature`, and the graph becomes a schedule, with `formulas` for what the target
//! lacks. `naming` picks the registers that get a name, and the `printer` writes the statements, in the words of
//! `rust` or `wgsl`. A `shader` has one of three frames around those.

#![forbid(unsafe_code)]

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
pub use self::rust::to_rust;
pub use self::shader::{WgslForm, to_wgsl};
pub use self::source::Source;
