//! Asking for strong zeros in a part of a program, traced or eager.

use std::cell::Cell;

use super::frame;

thread_local! {
    static IS_IN_SCOPE: Cell<bool> = const { Cell::new(false) };
}

/// Whether a closure of [`with_strong_zeros`] is running on this thread.
#[inline]
pub(crate) fn are_zeros_strong() -> bool {
    IS_IN_SCOPE.get()
}

/// Runs a closure whose ops have the derivatives of [`Graph::with_strong_zeros`](crate::Graph::with_strong_zeros).
///
/// That holds in every derivative of those ops, taken in the closure or later, and for a function that the closure compiles.
/// A traced derivative around the closure may have strong zeros in its other ops too. An op that was called before is as it
/// was, so put this around the loss, and not around `backward` or `Graph::grad`.
///
/// ```
/// # use primula::prelude::*;
/// let slope = compile(Type::f64([]), |x| with_strong_zeros(|| grad(x, |x| x.gt(0).select(x.sqrt(), 0))))?;
/// assert_eq!(slope.run(Tensor::scalar(-1.0))?, 0.0.into());
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn with_strong_zeros<T>(body: impl FnOnce() -> T) -> T {
    if frame::is_in_an_op() {
        frame::refuse("an op's body or rule would ignore `with_strong_zeros`; put it around the op's call");
    }
    frame::strengthen_zeros();
    let _restore = scopeguard::guard(IS_IN_SCOPE.replace(true), |before| IS_IN_SCOPE.set(before));
    body()
}
