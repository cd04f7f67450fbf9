//! A bounded map that forgets what was used longest ago.

use std::hash::Hash;
use std::num::NonZero;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::prelude::*;

/// One that threads share.
pub(crate) struct Cache<K, V>(Mutex<LruCache<K, V, FxBuildHasher>>);

/// With room for at least one entry. It takes memory only as it fills.
pub(crate) fn bounded<K: Hash + Eq, V>(capacity: usize) -> LruCache<K, V, FxBuildHasher> {
    let mut entries = LruCache::unbounded_with_hasher(FxBuildHasher);
    entries.resize(NonZero::new(capacity).unwrap_or(NonZero::<usize>::MIN));
    entries
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(bounded(capacity)))
    }

    pub fn entries(&self) -> MutexGuard<'_, LruCache<K, V, FxBuildHasher>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `make` may use the cache, and two threads may both run it.
    #[inline]
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(found) = self.entries().get(&key) {
            return Ok(found.clone());
        }
        let made = make()?;
        let _evicted = self.entries().push(key, made.clone());
        Ok(made)
    }
}
