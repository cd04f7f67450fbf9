//! Bounded caches that evict the least recently used entry.

use std::hash::Hash;
use std::num::NonZero;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::prelude::*;

/// An LRU cache that threads can share.
pub(crate) struct Cache<K, V>(Mutex<LruCache<K, V, FxBuildHasher>>);

/// An LRU cache with room for at least one entry. It allocates only as it fills.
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

    /// Looks up `key`, or inserts the result of `make`. That runs unlocked: it may use the cache, and two threads may
    /// race.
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
