//! Profiles a tape: what each step fused, and how much time and memory it takes.

use std::fmt;
use std::panic::Location;
use std::time::{Duration, Instant};

use itertools::Itertools;
use primula_ir::Label;
use primula_ir::prelude::*;

use super::Tape;
use super::listing::{describe, names};
use crate::run::Step;

/// A profile runs the tape at least three times, and then until it has used this time or made `MOST_RUNS` runs.
const TIME_BUDGET: Duration = Duration::from_millis(200);
const MOST_RUNS: usize = 1000;
const MOST_SHOWN: usize = 50;

/// The measured steps of a tape. It prints as a table of the fifty slowest steps, in execution order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The steps, in execution order.
    pub steps: Vec<StepProfile>,
    /// As [`Tape::peak_memory`] gives it.
    pub peak_memory: usize,
}

/// One step of a tape. Whatever it computes between its reads and its writes stays in registers or the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepProfile {
    /// The median time over the runs.
    pub time: Duration,
    /// The size of the arrays that the step reads. An array counts in full even if only a part is read.
    pub bytes_read: usize,
    /// The size of the arrays that the step writes, counted in the same way.
    pub bytes_written: usize,
    /// The working memory that the step needs on one thread.
    pub working_bytes: usize,
    /// The names of the ops that the step runs. A composite appears as the ops of its body, and a move of elements as
    /// `copy` or `fill`. A view does not appear.
    pub ops: Vec<&'static str>,
    /// The calls in your code that those ops come from, directly or through a derivative.
    pub locations: Vec<&'static Location<'static>>,
    /// What kind of step it is, with a line for each of its loops, or for each step of a `scan` or the like.
    /// The wording may change.
    pub description: String,
}

impl Tape {
    /// Runs the tape for about a fifth of a second, and times each step.
    ///
    /// ```
    /// # use primula::{Result, Tape, Tensor};
    /// fn explain(tape: &Tape, inputs: &[&Tensor]) -> Result<()> {
    ///     println!("{}", tape.profile(inputs)?);
    ///     Ok(())
    /// }
    /// ```
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Profile> {
        let (start, mut times) = (Instant::now(), vec![Vec::new(); self.main.steps.len()]);
        for _ in (0..MOST_RUNS).take_while(|&runs| runs < 3 || start.elapsed() < TIME_BUDGET) {
            let mut samples = times.iter_mut();
            let outputs = self.run_around(inputs, |_, run| {
                let start = Instant::now();
                run()?;
                samples.next().expect("each step has a list of samples").push(start.elapsed());
                Ok(())
            });
            outputs.map_err(|error| error.within("profile"))?;
        }
        let steps = self.main.steps.iter().zip(times).map(|(step, mut samples)| {
            samples.sort_by_cached_key(nanoseconds);
            StepProfile {
                time: samples[samples.len() / 2],
                bytes_read: step.traffic[0],
                bytes_written: step.traffic[1],
                working_bytes: step.working_bytes.total(),
                ops: names(&labels(step)),
                locations: locations(step),
                description: describe(step),
            }
        });
        Ok(Profile { steps: steps.collect(), peak_memory: self.peak_memory() })
    }
}

fn locations(step: &Step) -> Vec<&'static Location<'static>> {
    let mut locations = Vec::from_iter(labels(step).iter().filter_map(|label| Some(label.site.call()?.1)));
    locations.sort_unstable();
    locations.dedup();
    locations
}

fn labels(step: &Step) -> Vec<Label> {
    step.ops.iter().copied().chain(step.inner_steps().flat_map(labels)).collect()
}

/// A sort key. It is a `usize`, so that the crate's small sorts share one instantiation.
fn nanoseconds(time: &Duration) -> usize {
    time.as_nanos().try_into().unwrap_or(usize::MAX)
}

/// Formats a size in a binary unit, with about three significant digits.
fn size(bytes: usize) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let amount = bytes as f64 / f64::from(1 << (10 * power));
    let decimals = usize::from(power > 0 && amount < 100.0);
    format!("{amount:.decimals$} {}", ["B", "KiB", "MiB", "GiB"][power as usize])
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.steps.iter().map(|step| step.time).sum();
        writeln!(f, "{:>9} {:>6} {:>9} {:>9} {:>9}  step", "time", "share", "reads", "writes", "working")?;
        let mut times = Vec::from_iter(self.steps.iter().map(|step| step.time));
        times.sort_by_cached_key(nanoseconds);
        let least = times[times.len().saturating_sub(MOST_SHOWN)..].first().copied().unwrap_or_default();
        for step in self.steps.iter().filter(|step| step.time >= least).take(MOST_SHOWN) {
            let share = 100.0 * step.time.div_duration_f64(total.max(Duration::from_nanos(1)));
            let [reads, writes, working] =
                [step.bytes_read, step.bytes_written, step.working_bytes].map(size);
            let files = step.locations.chunk_by(|a, b| a.file() == b.file());
            let files = files.map(|calls| {
                let lines = calls.iter().map(|call| call.line()).dedup();
                format!("\n  at {}:{}", calls[0].file(), lines.format(", "))
            });
            let description =
                (step.description.clone() + &String::from_iter(files)).replace('\n', &format!("\n{:48}", ""));
            let time = step.time;
            writeln!(f, "{time:>9.1?} {share:>5.1}% {reads:>9} {writes:>9} {working:>9}  {description}")?;
        }
        if let hidden @ 1.. = self.steps.len().saturating_sub(MOST_SHOWN) {
            let time: Duration = times[..hidden].iter().sum();
            writeln!(f, "{time:>9.1?} in {} left out", count(hidden, "quicker step"))?;
        }
        let steps = count(self.steps.len(), "step");
        write!(f, "{total:>9.1?} in {steps}, with a peak memory of {}", size(self.peak_memory))
    }
}
