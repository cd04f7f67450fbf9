//! The passes and analyses on a `Module` that every back end shares. Each sees through branches, loops and checkpoints.

mod accumulate;
mod order;
mod updates;

pub use self::accumulate::accumulate_in_place;
pub use self::order::{Footprint, readers_first};
pub use self::updates::indexed_values;
