//! The kernels behind Primula's features `linalg` and `fft`. This crate has no stable API; depend on `primula`.
//!
//! faer and rustfft are generic, and slow to compile. Here they are instantiated once for each element type, behind
//! functions that are not generic, in a crate that builds in parallel with the engine.

#![forbid(unsafe_code)]

#[cfg(feature = "fft")]
pub mod fft;
#[cfg(feature = "linalg")]
pub mod linalg;
