//! The name of an array, which every stage of a tape shares.

use primula_ir::define_id;

define_id! {
    /// A row-major array. It takes memory only if fusion leaves a step that writes it.
    ArrayId, "a"
}
