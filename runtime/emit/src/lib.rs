//! Primula's source back ends, which print a `Module` as Rust, WGSL or StableHLO. Users depend on `primula`, which re-exports what
//! they need.
//!
//! The caller's `interface` is checked against the module and the target's `keywords`, which gives a `signature`. The
//! module is lowered to a `Schedule`, with the caller's formulas for the micro-ops that the target lacks. `naming` picks the
//! registers that get a `let`, and the `printer` writes the statements and each `expression` in the dialect of `rust`
//! or `wgsl`. `shader` wraps WGSL in a function, a block or a kernel. The result is a `source`.
//!
//! `stablehlo` is a language of array ops, so it reads the module's nodes and needs no schedule.

#![forbid(unsafe_code)]

mod expression;
mod interface;
mod keywords;
mod naming;
mod printer;
mod rust;
mod shader;
mod signature;
mod source;
mod stablehlo;
mod wgsl;

pub use self::interface::Interface;
pub use self::rust::to_rust;
pub use self::shader::{WgslForm, to_wgsl};
pub use self::source::Source;
pub use self::stablehlo::{Failures, Port, Split, StableHlo, tensor_type, to_stablehlo};
