//! Hard ops, declared as an outside author would: through the public API alone.
//!
//! Each brings its own test, which checks it to second order. Apart from them, [`targets`] runs emitted code.

#![forbid(unsafe_code)]

mod elementwise;
mod fourier;
mod linalg;
mod sorting;
mod sparse;
pub mod targets;

pub use elementwise::*;
pub use fourier::*;
pub use linalg::*;
pub use sorting::*;
pub use sparse::*;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../CHANGELOG.md")]
struct Changelog;

#[cfg(doctest)]
#[doc = include_str!("../../docs/conventions.md")]
struct Conventions;

#[cfg(doctest)]
#[doc = include_str!("../../docs/transforms.md")]
struct Transforms;

#[cfg(doctest)]
#[doc = include_str!("../../docs/eager.md")]
struct Eagerly;

#[cfg(doctest)]
#[doc = include_str!("../../docs/foreign.md")]
struct Foreign;

#[cfg(doctest)]
#[doc = include_str!("../../docs/emitting.md")]
struct Emitting;

#[cfg(doctest)]
#[doc = include_str!("../../docs/using.md")]
struct Using;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;
