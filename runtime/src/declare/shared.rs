//! A wrapper that makes a large value cheap to use as an op's parameter.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

/// A `#[param]` that is compared and hashed by address, so the engine never copies or reads its contents.
///
/// It suits a large table, or any type that is not `Eq + Hash`. Two calls are merged only if their parameters are
/// clones of one `Shared`.
///
/// ```
/// # use primula_runtime::Shared;
/// let table = Shared::new(vec![0.5; 1000]);
/// assert_eq!(table.len(), 1000);
/// assert!(table == table.clone() && table != Shared::new(vec![0.5; 1000]));
/// ```
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    /// Moves a value into a new shared allocation.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Shared(..)")
    }
}
