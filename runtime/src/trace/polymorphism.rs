//! Finds out whether a trace would have gone the same way for other extents.
//!
//! A block learns its extents only from the types of its values. So an op that never asks for those treats all extents alike. One that
//! does ask may do anything with them, unless it is declared `shape_polymorphic`.

use std::cell::Cell;

use crate::declare::Op;

thread_local! {
    /// Whether the innermost block that is running belongs to an op with no such declaration.
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    /// How often such an op has learned an extent.
    static READS: Cell<u64> = const { Cell::new(0) };
}

/// Runs `trace`, and also returns whether no op in it can have singled out an extent.
pub(crate) fn is_polymorphic<T>(trace: impl FnOnce() -> T) -> (T, bool) {
    let before = READS.get();
    (trace(), READS.get() == before)
}

/// Until the result is dropped, [`note_read`] is charged to this op.
#[must_use]
pub(crate) fn enter_block(op: &Op) -> impl Drop + use<> {
    scopeguard::guard(IS_WATCHED.replace(op.rule().0.shape_polymorphism.is_none()), |outer| {
        IS_WATCHED.set(outer)
    })
}

/// Notes that the running block has been given some extents.
#[inline]
pub(super) fn note_read() {
    READS.set(READS.get() + u64::from(IS_WATCHED.get()));
}
