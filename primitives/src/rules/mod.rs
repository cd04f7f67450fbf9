//! The standard ops, by family. Each is declared as an outside author would declare it, except that `compare` uses one
//! private helper.

mod activations;
mod arithmetic;
mod arranging;
mod batching;
mod buffers;
mod complex;
mod contraction;
mod convolution;
mod dynamic;
mod einsum;
mod elements;
mod exponential;
#[cfg(feature = "fft")]
mod fourier;
mod indexing;
mod integers;
mod lengths;
#[cfg(feature = "linalg")]
mod linalg;
mod lines;
mod logic;
mod networks;
mod normalization;
mod ordering;
mod placement;
mod pooling;
mod positions;
mod product;
mod random;
mod reductions;
mod scans;
mod special;
mod statistics;
mod strong;
mod total;
mod triangles;
mod trigonometric;
mod variance;
mod views;
mod windows;

pub use activations::*;
pub use arithmetic::*;
pub use arranging::*;
pub use buffers::*;
pub use contraction::*;
pub use convolution::*;
pub use dynamic::*;
pub use einsum::*;
pub use elements::*;
pub use exponential::*;
#[cfg(feature = "fft")]
pub use fourier::*;
pub use indexing::*;
pub use integers::*;
pub use lengths::*;
#[cfg(feature = "linalg")]
pub use linalg::*;
pub use logic::*;
pub use networks::*;
pub use normalization::*;
pub use ordering::*;
pub use placement::*;
pub use pooling::*;
pub use product::*;
pub use random::*;
pub use reductions::*;
pub use scans::*;
pub use special::*;
pub use statistics::*;
pub use strong::*;
pub use triangles::*;
pub use trigonometric::*;
pub use variance::*;
pub use views::*;
pub use windows::*;
