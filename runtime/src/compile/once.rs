//! A lazily initialized cell whose initializer may use rayon.

use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// How long a rayon worker waits for another thread to initialize the value.
const WORKER_TIMEOUT: Duration = Duration::from_secs(1);

/// Like a `OnceLock`, but it cannot deadlock.
///
/// An initializer that runs a user's closure or rule may block in rayon, and its thread may meanwhile steal a job that
/// asks for the same value. The initializer may also wait for a worker that is blocked on this cell. In both cases the
/// value is computed a second time, and the first result to finish is kept.
pub(crate) struct Once<T> {
    value: OnceLock<T>,
    turn: Mutex<Turn>,
    is_free: Condvar,
}

#[derive(Default)]
struct Turn {
    owner: Option<ThreadId>,
    /// Whether another thread has ever waited. Waking nobody still takes a system call.
    is_contended: bool,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), turn: Mutex::default(), is_free: Condvar::new() }
    }
}

impl<T> Once<T> {
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.value.get().unwrap_or_else(|| self.init(make))
    }

    /// The value, which must have been initialized.
    pub fn get(&self) -> &T {
        self.value.get().expect("it has been initialized")
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let own = thread::current().id();
        let lock = || self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let is_taken = |turn: &mut Turn| {
            let is_taken = turn.owner.is_some_and(|owner| owner != own);
            turn.is_contended |= is_taken;
            is_taken
        };
        let timeout = if rayon::current_thread_index().is_some() { WORKER_TIMEOUT } else { Duration::MAX };
        let waited = self.is_free.wait_timeout_while(lock(), timeout, is_taken);
        let (mut turn, _) = waited.unwrap_or_else(PoisonError::into_inner);
        turn.owner.get_or_insert(own);
        drop(turn);
        let _release = scopeguard::guard((), |()| {
            let mut turn = lock();
            turn.owner = None;
            if turn.is_contended {
                self.is_free.notify_all();
            }
        });
        self.value.get().unwrap_or_else(|| {
            let value = make();
            self.value.get_or_init(|| value)
        })
    }
}
