//! Work in two parts, which may run side by side. The parts do not depend on the number of threads, and so nor do the results.

/// Runs two jobs, on two threads if it can.
pub type Threads = fn([&mut (dyn FnMut() + Send); 2]);

/// The fewest multiply-adds that repay waking a thread.
pub const SHARED_WORK: usize = 1 << 20;

/// Runs `job` on both parts. `work` estimates the multiply-adds in all.
pub fn both<P: Send>(threads: Threads, work: usize, parts: [P; 2], job: impl Fn(P) + Sync) {
    let job = &job;
    let [mut first, mut second] =
        parts.map(Some).map(|mut part| move || part.take().into_iter().for_each(job));
    (if work < SHARED_WORK { alone } else { threads })([&mut first, &mut second]);
}

/// Runs the jobs in turn.
pub fn alone(jobs: [&mut (dyn FnMut() + Send); 2]) {
    jobs.into_iter().for_each(|job| job());
}
