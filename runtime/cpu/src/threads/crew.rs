//! Lends a job to the threads of the caller's rayon pool, without running any of the pool's other jobs on this thread.
//!
//! A rayon worker that waits for a scope runs whatever job it finds. That job would see this thread's open trace and
//! its `no_grad`, and could need a lock that the caller holds. So the caller never waits for a helper to start. It does
//! the work itself, and then blocks only for the helpers that have already begun.

#![expect(unsafe_code, reason = "rayon has no scope that ends before all of its jobs have run")]

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

type Job<'a> = &'a (dyn Fn() + Sync);

/// The state that one thread shares with its helpers, reused from call to call.
#[derive(Default)]
struct Crew {
    /// A helper holds a read lock for as long as it uses the job.
    job: RwLock<Option<Job<'static>>>,
    /// How many helpers wait in the pool's queue. They count towards later calls, so a busy pool's queue stays bounded.
    queued: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

thread_local! {
    static CREW: Cell<Option<Arc<Crew>>> = const { Cell::new(None) };
}

/// Runs `own` on this thread, while about `helpers` other threads may run `job`. Possibly none of them does.
pub(crate) fn with_help(helpers: usize, job: Job<'_>, own: impl FnOnce()) {
    let crew = CREW.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let offer = |job| *crew.job.write().unwrap_or_else(PoisonError::into_inner) = job;
    {
        // SAFETY: this only extends a lifetime. The guard below withdraws the job before this block ends, even in a
        // panic, and its write lock waits until no helper uses the job.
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
