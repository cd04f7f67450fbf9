//! The settings of eager mode on this thread.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells derivatives apart. That of `backward` is 0, and a closure's is above that of every one around it.
pub(super) type Level = u64;

pub(super) fn new_level() -> Level {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// The derivatives below this level see no op.
    pub floor: Level,
    pub has_strong_zeros: bool,
}

thread_local! {
    static SCOPE: Cell<Scope> = const { Cell::new(Scope { floor: 0, has_strong_zeros: false }) };
}

impl Scope {
    #[inline]
    pub fn current() -> Self {
        SCOPE.get()
    }

    fn run<T>(self, body: impl FnOnce() -> T) -> T {
        /// Also when `body` unwinds.
        struct Restore(Scope);

        impl Drop for Restore {
            fn drop(&mut self) {
                SCOPE.set(self.0);
            }
        }

        let _restore = Restore(SCOPE.replace(self));
        body()
    }
}

/// Runs a closure in which the eager ops of this thread record nothing.
///
/// Their results are constants to `backward`, and to every `grad` or `jvp` around. One that starts inside still works.
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    Scope { floor: new_level(), ..Scope::current() }.run(body)
}

/// Runs a closure in which the eager ops of this thread have the derivatives of
/// [`Graph::with_strong_zeros`](crate::Graph::with_strong_zeros), also in a later backward pass.
pub fn with_strong_zeros<T>(body: impl FnOnce() -> T) -> T {
    Scope { has_strong_zeros: true, ..Scope::current() }.run(body)
}
