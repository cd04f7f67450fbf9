//! Derivative levels, which decide which derivatives record the eager ops of this thread, and `no_grad`.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::{refuse, untraced};

/// Identifies a derivative. `backward` has level 0, and a closure's derivative has a higher level than all that enclose
/// it.
pub(crate) type Level = u64;

fn new_level() -> Level {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The level of one derivative, with a flag that is set when its closure returns.
#[derive(Clone)]
pub(crate) struct DerivativeLevel {
    pub level: Level,
    has_ended: Option<Arc<AtomicBool>>,
}

impl DerivativeLevel {
    /// The tier of `backward`, which never ends.
    pub const LEAVES: Self = Self { level: 0, has_ended: None };

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// Owns the tier of a closure's derivative, and ends it when dropped.
pub(crate) struct OpenDerivative(pub DerivativeLevel);

impl OpenDerivative {
    pub fn new() -> Self {
        Self(DerivativeLevel { level: new_level(), has_ended: Some(Arc::default()) })
    }
}

impl Drop for OpenDerivative {
    fn drop(&mut self) {
        if let Some(flag) = &self.0.has_ended {
            flag.store(true, Ordering::Relaxed);
        }
    }
}

thread_local! {
    static FLOOR: Cell<Level> = const { Cell::new(0) };
}

/// The lowest level that records this thread's ops. `no_grad` raises it.
#[inline]
pub(crate) fn floor() -> Level {
    FLOOR.get()
}

/// Runs an author's kernel with this thread's `no_grad` and traces suspended. If the kernel waits for rayon, the thread
/// steals other jobs meanwhile, and those jobs must not inherit either.
pub(crate) fn unscoped<T>(kernel: impl FnOnce() -> T) -> T {
    let _restore = scopeguard::guard(FLOOR.replace(0), |before| FLOOR.set(before));
    untraced(kernel)
}

/// Runs a closure in which the eager ops of this thread record nothing.
///
/// Their results are constants to `backward`, and to every enclosing `grad` or `jvp`. A derivative that starts inside
/// the closure still works. Calling `no_grad` inside a trace is an error; `stop_gradient` works in both modes.
///
/// It covers only this thread, so put it inside the closure of a parallel iterator, and not around it.
///
/// ```
/// # use primula::prelude::*;
/// let x = Eager::leaf(2.0);
/// assert!(!no_grad(|| &x * 3).requires_grad());
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    refuse("`no_grad` is for eager ops, and a trace would ignore it; use `stop_gradient`");
    let _restore = scopeguard::guard(FLOOR.replace(new_level()), |before| FLOOR.set(before));
    body()
}
