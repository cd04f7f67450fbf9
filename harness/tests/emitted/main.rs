//! Runs emitted code: Rust always, and WGSL with the feature `wgsl`.

mod floats;
mod integers;
mod random;
mod refusals;
mod rust;
mod support;
#[cfg(feature = "wgsl")]
mod wgsl;
