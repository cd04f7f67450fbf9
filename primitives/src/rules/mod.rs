//! The standard ops, by family. Each is declared as an outside author would declare it, except that an
//! array op may state in `lower!` which class of the tape it belongs to.

mod activations;
mod arithmetic;
mod contraction;
mod elements;
mod exponential;
mod logic;
mod placement;
mod positions;
mod reductions;
mod special;
mod trigonometric;
mod views;

pub use activations::*;
pub use arithmetic::*;
pub use contraction::*;
pub use elements::*;
pub use exponential::*;
pub use logic::*;
pub use placement::*;
pub use reductions::*;
pub use special::*;
pub use trigonometric::*;
pub use views::*;
