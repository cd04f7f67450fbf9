//! The line to blame for an op that is passed as a function, as in `grad(x, tanh)`.
//!
//! Rust then reports a line of its own standard library as the op's caller. The call that was given the op stands in.

use std::cell::Cell;
use std::panic::Location;

type Line = &'static Location<'static>;

thread_local! {
    static ENCLOSING: Cell<Option<Line>> = const { Cell::new(None) };
}

/// Runs a function that takes a closure, on behalf of this line.
pub(crate) fn called_from<T>(caller: Line, function: impl FnOnce() -> T) -> T {
    let _restore = Restore::entering(caller);
    function()
}

struct Restore(Option<Line>);

impl Restore {
    fn entering(caller: Line) -> Self {
        Self(ENCLOSING.replace(Some(in_users_code(caller))))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        ENCLOSING.set(self.0);
    }
}

#[inline]
pub(super) fn in_users_code(caller: Line) -> Line {
    let is_shim = caller.file().ends_with("function.rs") && caller.file().contains("library");
    if is_shim { ENCLOSING.get().unwrap_or(caller) } else { caller }
}
