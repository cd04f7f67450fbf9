//! The settings of eager mode on this thread.

use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::error::Error;
use crate::trace::{deferring, set_strong_scope, strengthen_zeros};

/// Tells derivatives apart. That of `backward` is 0, and a closure's is above that of every one around it.
pub(super) type Level = u64;

fn new_level() -> Level {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One derivative.
#[derive(Clone)]
pub(super) struct Tier {
    pub level: Level,
    has_ended: Option<Arc<AtomicBool>>,
}

impl Tier {
    /// That of `backward`, which never ends.
    pub const LEAVES: Self = Self { level: 0, has_ended: None };

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// The derivative of a closure, which ends when this is dropped.
pub(super) struct OpenTier(pub Tier);

impl OpenTier {
    pub fn new() -> Self {
        Self(Tier { level: new_level(), has_ended: Some(Arc::default()) })
    }
}

impl Drop for OpenTier {
    fn drop(&mut self) {
        self.0.has_ended.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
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
/// Inside a trace it is an error; `stop_gradient` works in both modes.
///
/// ```
/// # use primula::prelude::*;
/// let x = Eager::leaf(2.0);
/// assert!(!no_grad(|| &x * 3).requires_grad());
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    refuse_in_a_trace("`no_grad` is for eager ops, and a trace would ignore it; use `stop_gradient`");
    Scope { floor: new_level(), ..Scope::current() }.run(body)
}

/// Runs a closure whose ops have the derivatives of [`Graph::with_strong_zeros`](crate::Graph::with_strong_zeros).
///
/// Eagerly, that also holds in a later backward pass. In a trace, it holds for each derivative within the closure, and for
/// the whole of any that is taken around it.
///
/// ```
/// # use primula::{prelude::*, with_strong_zeros};
/// let slope = compile(Type::f64([]), |x| with_strong_zeros(|| grad(x, |x| x.gt(0).select(x.sqrt(), 0))))?;
/// assert_eq!(slope.run(Tensor::scalar(-1.0))?, 0.0.into());
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn with_strong_zeros<T>(body: impl FnOnce() -> T) -> T {
    let before = set_strong_scope(true);
    match before {
        Some(_) => strengthen_zeros(),
        None => refuse_in_a_trace(
            "an op's body or rule would ignore `with_strong_zeros`; put it around the op's call",
        ),
    }
    let result = Scope { has_strong_zeros: true, ..Scope::current() }.run(body);
    before.map(set_strong_scope);
    result
}

#[track_caller]
fn refuse_in_a_trace(message: &str) {
    let caller = Location::caller();
    deferring::<()>(|| Err(Error::new(message).at(caller)));
}
