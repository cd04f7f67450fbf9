//! Caches that are bounded by their entries' bytes and by their number.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::prelude::*;

/// In a full cache, one new entry in this many counts as just used, and the others are the next to go.
///
/// Plain LRU would miss every time in a loop over slightly more keys than fit. With this bimodal insertion, the misses grow gradually.
const PROMOTED: u32 = 4;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub entries: usize,
    pub bytes: usize,
}

impl Limits {
    pub const fn entries(entries: usize) -> Self {
        Self { entries, bytes: usize::MAX }
    }

    pub const fn bytes(bytes: usize) -> Self {
        Self { entries: usize::MAX, bytes }
    }
}

/// A cache for one thread. It always has room for one entry, and allocates only as it fills.
pub(crate) struct Entries<K, V> {
    /// Each value with its bytes.
    by_age: LruCache<K, (V, usize), FxBuildHasher>,
    bytes: usize,
    pub limits: Limits,
    rng: fastrand::Rng,
}

impl<K: Hash + Eq + Clone, V> Entries<K, V> {
    pub fn new(limits: Limits) -> Self {
        Self {
            by_age: LruCache::unbounded_with_hasher(FxBuildHasher),
            bytes: 0,
            limits,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    #[inline]
    pub fn get(&mut self, key: &K) -> Option<&V> {
        self.by_age.get(key).map(|(value, _)| value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.by_age.iter().map(|(key, _)| key)
    }

    /// Returns the entries that it has removed, which the caller drops once it has released the cache.
    pub fn remove_if(&mut self, is_stale: impl Fn(&V) -> bool) -> Vec<V> {
        let stale = self.by_age.iter().filter(|(_, (value, _))| is_stale(value)).map(|(key, _)| key.clone());
        let removed = Vec::from_iter(stale).into_iter().filter_map(|key| self.by_age.pop(&key));
        removed.inspect(|(_, bytes)| self.bytes -= bytes).map(|(value, _)| value).collect()
    }

    /// Adds or replaces an entry. Returns those that have made room, which the caller drops once it has released the cache.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) -> Vec<V> {
        // An entry that is replaced keeps its turn, if it is the next to go.
        let is_next =
            self.by_age.len() > 1 && self.by_age.peek_lru().is_some_and(|(oldest, _)| *oldest == key);
        let mut removed = Vec::from_iter(self.by_age.pop(&key));
        self.bytes = self.bytes + bytes - removed.first().map_or(0, |(_, bytes)| *bytes);
        let mut is_full = false;
        while (self.bytes > self.limits.bytes || self.by_age.len() >= self.limits.entries)
            && let Some((_, oldest)) = self.by_age.pop_lru()
        {
            (self.bytes, is_full) = (self.bytes - oldest.1, true);
            removed.push(oldest);
        }
        self.by_age.push(key.clone(), (value, bytes));
        if is_next || is_full && self.rng.u32(..PROMOTED) > 0 {
            self.by_age.demote(&key);
        }
        removed.into_iter().map(|(value, _)| value).collect()
    }
}

/// A cache that threads can share.
pub(crate) struct Cache<K, V> {
    limits: Limits,
    /// Most of a function's caches are never used.
    entries: OnceLock<Box<Mutex<Entries<K, V>>>>,
}

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, entries: OnceLock::new() }
    }

    pub fn entries(&self) -> MutexGuard<'_, Entries<K, V>> {
        let entries = self.entries.get_or_init(|| Box::new(Mutex::new(Entries::new(self.limits))));
        entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks up `key`, or inserts the result of `make`. That runs unlocked: it may use the cache, and two threads may race.
    #[inline]
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        self.get_or_weigh(key, || Ok((make()?, 0)))
    }

    /// Like [`get_or_make`](Self::get_or_make), but `make` also gives the bytes of its value.
    #[inline]
    pub fn get_or_weigh(&self, key: K, make: impl FnOnce() -> Result<(V, usize)>) -> Result<V> {
        if let Some(found) = self.entries().get(&key) {
            return Ok(found.clone());
        }
        let (made, bytes) = make()?;
        let _evicted = self.entries().insert(key, made.clone(), bytes);
        Ok(made)
    }
}
