//! Distributes the chunks of a step over the threads of the caller's pool, which [`crew`] recruits.
//!
//! A step is cut into chunks when it is compiled, whatever the number of threads, so that its results
//! do not depend on that number.

mod crew;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use primula_ir::Run;
use primula_ir::prelude::*;

use self::crew::with_help;
use crate::memory::{Buffer, Scratch};

/// The working memory of one thread.
#[derive(Default)]
pub(crate) struct Worker {
    /// The rows that pass between the loops of a nest, or a routine's totals.
    pub rows: Buffer,
    pub scratch: Scratch,
    /// The runs of the block that a matrix product is packing.
    pub runs: Vec<Run>,
    /// The memory for the residuals of a `while_loop` that is not in use.
    pub stacks: Vec<Vec<u64>>,
    pub procedure: Option<Box<ProcedureMemory>>,
}

/// What a thread needs to run whole steps of a loop beside other threads.
#[derive(Default)]
pub(crate) struct ProcedureMemory {
    pub arena: Buffer,
    pub shared: Buffer,
    pub workers: Workers,
}

/// One worker for each thread that has taken part.
#[derive(Default)]
pub(crate) struct Workers {
    /// The caller's.
    own: Worker,
    helpers: Vec<Worker>,
    /// Whether an outer loop already keeps every thread busy.
    pub is_alone: bool,
    /// Whether the latest product with a large factor in place took its tiles in reverse.
    pub is_returning: bool,
}

type RunChunk<'a> = &'a (dyn Fn(usize, &mut Worker) -> Result<()> + Sync);

impl Workers {
    pub fn own(&mut self) -> &mut Worker {
        &mut self.own
    }

    /// How many threads may share a step. Asking starts the global pool.
    pub fn threads(&self) -> usize {
        if self.is_alone { 1 } else { rayon::current_num_threads() }
    }

    /// Runs every chunk, or returns the error of the lowest-numbered chunk that fails.
    pub fn for_each_chunk(
        &mut self,
        chunks: usize,
        run: impl Fn(usize, &mut Worker) -> Result<()> + Sync,
    ) -> Result<()> {
        // A single chunk does not query the thread count, since that would start the global pool.
        let threads = if chunks > 1 { self.threads().min(chunks) } else { 1 };
        if threads == 1 {
            return (0..chunks).try_for_each(|chunk| run(chunk, self.own()));
        }
        self.share(chunks, threads, &run)
    }

    fn share(&mut self, chunks: usize, threads: usize, run: RunChunk<'_>) -> Result<()> {
        self.helpers.resize_with(self.helpers.len().max(threads - 1), Worker::default);
        // Each thread starts on its own range, so that it reads sequentially and mostly finds the previous step's
        // results in its own cache. Then it steals chunks from the other ranges.
        let start = |thread: usize| thread * chunks / threads;
        let nexts =
            SmallVec::<[_; 16]>::from_iter((0..threads).map(|thread| AtomicUsize::new(start(thread))));
        let (first_failed, outcome) = (AtomicUsize::new(chunks), Mutex::new(Ok(())));
        let work = |thread: usize, worker: &mut Worker| {
            for range in (thread..threads).chain(0..thread) {
                let claimed = std::iter::repeat_with(|| nexts[range].fetch_add(1, Relaxed))
                    .take_while(|&chunk| chunk < start(range + 1).min(first_failed.load(Relaxed)));
                for chunk in claimed {
                    if let Err(error) = run(chunk, worker) {
                        let mut outcome = outcome.lock().unwrap_or_else(PoisonError::into_inner);
                        if chunk < first_failed.fetch_min(chunk, Relaxed) {
                            *outcome = Err(error);
                        }
                    }
                }
            }
        };
        let slots = Mutex::new((1..threads).zip(&mut self.helpers));
        let help = || {
            let slot = slots.lock().unwrap_or_else(PoisonError::into_inner).next();
            if let Some((thread, helper)) = slot {
                work(thread, helper);
            }
        };
        with_help(threads - 1, &help, || work(0, &mut self.own));
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` on each part, in no fixed order, on this thread and on those of its rayon pool that are free.
///
/// This is how an array kernel uses several cores. With rayon's own iterators, a thread that waits may run any other job of
/// its pool, which would then see the open trace and the `no_grad` of the kernel's caller. Cut the parts without regard
/// to the number of threads, and the results will not depend on it.
///
/// ```
/// use primula::prelude::*;
///
/// /// Reverses each row of a matrix.
/// #[primitive]
/// fn mirror<T: Scalar>(x: In<T>, y: Out<T>) {
///     shape!({
///         ensure!(x.rank() == 2, "it takes a matrix");
///         x.clone()
///     });
///     transpose!(|ct| mirror(ct));
///     let width = x.shape()[1].max(1);
///     primula::in_parallel(x.chunks(width).zip(y.chunks_mut(width)), |(x, y)| {
///         y.copy_from_slice(x);
///         y.reverse();
///     });
/// }
///
/// primula::check_op::<Mirror>()?;
/// # Ok::<(), primula::Error>(())
/// ```
pub fn in_parallel<I: IntoIterator<IntoIter: Send>>(parts: I, work: impl Fn(I::Item) + Sync) {
    let parts = parts.into_iter();
    let most = parts.size_hint().1.unwrap_or(usize::MAX);
    let parts = Mutex::new(parts.fuse());
    let next = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_threads(most, &|| std::iter::from_fn(next).for_each(&work));
}

/// Runs a job on this thread, and on others that are free, up to `most` in all.
fn on_threads(most: usize, job: &(dyn Fn() + Sync)) {
    match if most > 1 { rayon::current_num_threads().min(most) } else { 1 } {
        1 => job(),
        threads => with_help(threads - 1, job, job),
    }
}
