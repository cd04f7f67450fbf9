//! Hard ops, declared as an outside author would: through the public API alone.
//!
//! Each brings its own test, which checks it to second order. Apart from them, [`targets`] runs emitted code.

#![forbid(unsafe_code)]

mod dawson;
mod elementwise;
mod fixed_point;
mod ode;
mod sparse;
mod stepping;
pub mod targets;

pub use dawson::*;
pub use elementwise::*;
pub use fixed_point::*;
pub use ode::*;
pub use sparse::*;
pub use stepping::*;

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

#[cfg(doctest)]
#[doc = include_str!("../../docs/debugging.md")]
struct Debugging;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Library;

#[cfg(all(doctest, feature = "xla"))]
#[doc = include_str!("../../docs/xla.md")]
struct Xla;
