//! The standard ops, by family. Each is declared as an outside author would declare it, except that `compare` uses one
//! private helper.

mod activations;
mod arithmetic;
mod batching;
mod buffers;
mod contraction;
mod einsum;
mod elements;
mod exponential;
mod indexing;
mod integers;
mod logic;
mod normalization;
mod placement;
mod positions;
mod product;
mod reductions;
mod special;
mod strong;
mod total;
mod triangles;
mod trigonometric;
mod views;
mod windows;

pub use activations::*;
pub use arithmetic::*;
pub use buffers::*;
pub use contraction::*;
pub use einsum::*;
pub use elements::*;
pub use exponential::*;
pub use indexing::*;
pub use integers::*;
pub use logic::*;
pub use normalization::*;
pub use placement::*;
pub use product::*;
pub use reductions::*;
pub use special::*;
pub use strong::*;
pub use triangles::*;
pub use trigonometric::*;
pub use views::*;
pub use windows::*;
