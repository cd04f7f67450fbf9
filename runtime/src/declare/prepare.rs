//! The state and the scratch memory that a `prepare!` block gives an array kernel.

use std::any::Any;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use super::Op;
use crate::prelude::*;

/// Each scratch slice is padded to whole cache lines.
pub(super) const SCRATCH_ALIGNMENT: usize = 64;

/// The result of a `prepare!` block.
#[derive(Default)]
pub struct Preparation {
    pub(super) states: Vec<Box<dyn Any + Send + Sync>>,
    /// The bytes of each scratch slice.
    pub(super) scratch: Vec<usize>,
    /// The bytes of all of them, with padding.
    pub(crate) scratch_bytes: usize,
    key: Option<Key>,
}

/// An op, the types of its operands, and its type arguments.
type Key = (Op, Vec<Type>, Vec<DType>);

/// The preparations that some graph or tape still holds.
static LIVE: LazyLock<Mutex<FxHashMap<Key, Weak<Preparation>>>> = LazyLock::new(Mutex::default);

fn live() -> MutexGuard<'static, FxHashMap<Key, Weak<Preparation>>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Preparation {
    /// Adds the value of the next `#[prepared]` argument.
    pub fn state<T: Send + Sync + 'static>(&mut self, state: T) {
        self.states.push(Box::new(state));
    }

    /// Reserves the next `#[scratch]` argument.
    pub fn scratch<T>(&mut self, length: usize) -> Result<()> {
        let bytes = length.saturating_mul(size_of::<T>());
        let total = self.scratch_bytes.saturating_add(bytes);
        ensure!(total < isize::MAX as usize / 2, ErrorKind::TooLarge => "a scratch slice of {length} elements is too large");
        self.scratch.push(bytes);
        self.scratch_bytes = total.next_multiple_of(SCRATCH_ALIGNMENT);
        Ok(())
    }

    /// Shares the preparation for a signature if one is alive, and else runs `prepare`.
    pub(crate) fn shared(key: Key, prepare: impl FnOnce() -> Result<Self>) -> Result<Arc<Self>> {
        if let Some(known) = live().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let mut made = prepare()?;
        made.key = Some(key.clone());
        let made = Arc::new(made);
        live().insert(key, Arc::downgrade(&made));
        Ok(made)
    }
}

impl Drop for Preparation {
    fn drop(&mut self) {
        let Some(key) = &self.key else { return };
        let mut live = live();
        // Another thread may have prepared the same signature since.
        let is_dead = live.get(key).is_some_and(|entry| entry.strong_count() == 0);
        // The entry holds an op's parameters, whose own drop must not run under the lock.
        let _entry = is_dead.then(|| live.remove_entry(key));
        drop(live);
    }
}
