//! Gives this process the conditions in which the peers are timed.

use anyhow::Result;

/// Pins the process to its last `threads` cores, and has `malloc` keep freed memory, so that no call
/// is charged for page faults.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn prepare(threads: usize) -> Result<()> {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::Pid;

    let (allowed, mut chosen) = (sched_getaffinity(Pid::from_raw(0))?, CpuSet::new());
    let cores = Vec::from_iter((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)));
    anyhow::ensure!(threads <= cores.len(), "--threads must be between 1 and {}", cores.len());
    cores.iter().rev().take(threads).try_for_each(|&core| chosen.set(core))?;
    sched_setaffinity(Pid::from_raw(0), &chosen)?;

    for (option, value) in [(libc::M_TRIM_THRESHOLD, i32::MAX), (libc::M_MMAP_MAX, 0), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: `mallopt` takes plain integers, and no other thread is running yet.
        anyhow::ensure!(unsafe { libc::mallopt(option, value) } == 1, "malloc refused option {option}");
    }
    Ok(())
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn prepare(_threads: usize) -> Result<()> {
    eprintln!("note: cores are pinned and malloc is tuned only on Linux with glibc");
    Ok(())
}
