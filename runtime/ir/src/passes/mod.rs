//! The passes and analyses on a `Module` that every back end shares.
//!
//! `accumulate` turns sums of sparse gradients into updates. `order` schedules updates so that they can run in place,
//! and `updates` traces updated arrays through branches, loops and checkpoints.

mod accumulate;
mod order;
mod updates;

pub use self::accumulate::accumulate_in_place;
pub use self::order::{Footprint, readers_first};
pub use self::updates::indexed_values;

/// An array of at most this many elements is cheaper to compute anew, in a fused loop, than to update in memory.
const SHORT: usize = 64;
