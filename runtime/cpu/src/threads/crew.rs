//! Gets help from the caller's pool, without running any of its other jobs.
//!
//! A rayon worker that waits for a scope runs whatever job it finds. That job would see this thread's open trace and its
//! `no_grad`, and could need a lock that the caller holds. So the caller never waits for a helper to start. It does the
//! work itself, and then blocks only for the helpers that are in the middle of theirs.

#![expect(unsafe_code, reason = "rayon has no scope that ends before all of its jobs have run")]

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

type Job<'a> = &'a (dyn Fn() + Sync);

/// What one thread shares with its helpers, from call to call.
#[derive(Default)]
struct Crew {
    /// A helper holds a read lock for as long as it uses the task.
    job: RwLock<Option<Job<'static>>>,
    /// The helpers that wait in the pool's queue. They serve a later call, so a busy pool never collects more of them.
    queued: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

thread_local! {
    static CREW: Cell<Option<Arc<Crew>>> = const { Cell::new(None) };
}

/// Runs `own`, while about so many other threads may run `task`. Perhaps none does.
pub(crate) fn with_help(helpers: usize, job: Job<'_>, own: impl FnOnce()) {
    let crew = CREW.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let offer = |job| *crew.job.write().unwrap_or_else(PoisonError::into_inner) = job;
    {
        // SAFETY: this only lengthens a lifetime. The guard below takes the task back before this block ends, also in a panic,
        // and its write lock waits until no helper uses the task.
        offer(Some(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) }));
        let _withdraw = scopeguard::guard((), |()| offer(None));
        for _ in crew.queued.fetch_max(helpers, SeqCst)..helpers {
            let crew = crew.clone();
            rayon::spawn(move || crew.help());
        }
        own();
    }
    if let Some(payload) = crew.panic.lock().unwrap_or_else(PoisonError::into_inner).take() {
        resume_unwind(payload);
    }
    _ = CREW.try_with(|slot| slot.set(Some(crew)));
}

impl Crew {
    fn help(&self) {
        self.queued.fetch_sub(1, SeqCst);
        let Ok(offer) = self.job.try_read() else { return };
        if let Some(Err(payload)) = offer.map(|job| catch_unwind(AssertUnwindSafe(job))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}
