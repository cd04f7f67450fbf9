//! The id of an array, which all stages of compilation share.

use primula_ir::define_id;

define_id! {
    /// A row-major array. It takes memory only if fusion leaves a step that writes it.
    ArrayId, "a"
}
