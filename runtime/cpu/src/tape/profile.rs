//! Profiles a tape: what each step fused, and how much time and memory it takes.

use std::fmt;
use std::panic::Location;
use std::time::{Duration, Instant};

use itertools::Itertools;
use primula_ir::Label;
use primula_ir::prelude::*;

use super::Tape;
use super::listing::{describe, names};
use crate::run::{Action, Step, Timings};

/// A profile runs the tape at least three times, and then until it has used this time or made `MOST_RUNS` runs.
const TIME_BUDGET: Duration = Duration::from_millis(200);
const MOST_RUNS: usize = 1000;
const MOST_SHOWN: usize = 50;

/// The measured steps of a tape. It prints as a table of the slowest steps in execution order, with the steps of a loop or
/// a branch below it, and then the totals by kind.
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
    /// The median time over the runs of the tape. For a step inside a loop, it is the total over the loop's turns.
    pub time: Duration,
    /// How often the step runs in one run of the tape.
    pub runs: usize,
    /// A word or two for the kind of work, such as `loops` or `gemm`. The wording may change.
    pub kind: &'static str,
    /// The steps inside a loop, a branch or a checkpoint. Their times are a part of this step's.
    pub steps: Vec<StepProfile>,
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
            let outputs = self.run_around(inputs, None, |_, run| {
                let start = Instant::now();
                run()?;
                samples.next().expect("each step has a list of samples").push(start.elapsed());
                Ok(())
            });
            outputs.map_err(|error| error.within("profile"))?;
        }
        // Reading the clock slows a small step, so the inner steps get a run of their own.
        let mut timings = Timings::default();
        if self.main.steps.iter().any(|step| step.inner_steps().next().is_some()) {
            self.run_around(inputs, Some(&mut timings), |_, run| run())
                .map_err(|error| error.within("profile"))?;
        }
        let clock = (0..100).map(|_| Instant::now().elapsed()).min().unwrap_or_default();
        timings
            .values_mut()
            .for_each(|(time, runs)| *time = time.saturating_sub(clock.mul_f64(*runs as f64)));
        let steps = self.main.steps.iter().zip(times).map(|(step, mut samples)| {
            sort_by_number(&mut samples, nanoseconds);
            StepProfile::new(step, samples[samples.len() / 2], 1, &timings)
        });
        Ok(Profile { steps: steps.collect(), peak_memory: self.peak_memory() })
    }
}

impl StepProfile {
    fn new(step: &Step, time: Duration, runs: usize, timings: &Timings) -> Self {
        let timing = |step: &Step| timings.get(&std::ptr::from_ref(step)).copied().unwrap_or_default();
        let measured: Duration = step.inner_steps().map(|inner| timing(inner).0).sum();
        let scale = time.div_duration_f64(measured.max(time).max(Duration::from_nanos(1)));
        let steps = step
            .inner_steps()
            .map(|inner| Self::new(inner, timing(inner).0.mul_f64(scale), timing(inner).1, timings));
        Self {
            time,
            runs,
            kind: match &step.action {
                Action::Nest(_) => "loops",
                Action::Scalars(_) => "scalars",
                Action::Routine(routine) => routine.name(),
                Action::Control(_) | Action::Sweeps(_) => "control",
                Action::ScalarRegion(_) => "scalar control",
            },
            steps: steps.collect(),
            bytes_read: step.traffic[0],
            bytes_written: step.traffic[1],
            working_bytes: step.working_bytes.total(),
            ops: names(&labels(step)),
            locations: locations(step),
            description: describe(step),
        }
    }
}

impl Profile {
    /// The total time of each [kind](StepProfile::kind) of step, the longest first. A loop or a branch counts only the time
    /// that its own steps leave.
    pub fn kinds(&self) -> Vec<(&'static str, Duration)> {
        let mut kinds = Vec::<(&str, Duration)>::new();
        for (_, step) in self.all_steps() {
            let own = step.time.saturating_sub(step.steps.iter().map(|inner| inner.time).sum());
            match kinds.iter_mut().find(|(kind, _)| *kind == step.kind) {
                Some((_, total)) => *total += own,
                None => kinds.push((step.kind, own)),
            }
        }
        sort_by_number(&mut kinds, |(_, time)| usize::MAX - nanoseconds(time));
        kinds
    }

    /// Each step with its depth, followed by the steps inside it.
    fn all_steps(&self) -> impl Iterator<Item = (usize, &StepProfile)> {
        let mut pending = Vec::from_iter(self.steps.iter().rev().map(|step| (0, step)));
        std::iter::from_fn(move || {
            let (depth, step) = pending.pop()?;
            pending.extend(step.steps.iter().rev().map(|inner| (depth + 1, inner)));
            Some((depth, step))
        })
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
        let share = |time: Duration| 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
        let mut times = Vec::from_iter(self.all_steps().map(|(_, step)| step.time));
        sort_by_number(&mut times, nanoseconds);
        let hidden = times.len().saturating_sub(MOST_SHOWN);
        for (depth, step) in self.all_steps().filter(|(_, step)| step.time >= times[hidden]).take(MOST_SHOWN)
        {
            let [reads, writes, working] =
                [step.bytes_read, step.bytes_written, step.working_bytes].map(size);
            let files = step.locations.chunk_by(|a, b| a.file() == b.file()).map(|calls| {
                let lines = calls.iter().map(|call| call.line()).dedup();
                format!("  at {}:{}", calls[0].file(), lines.format(", "))
            });
            // The steps inside a region have rows of their own.
            let lines = step.description.lines().map(String::from).chain(files);
            let lines = Vec::from_iter(lines.take(if step.steps.is_empty() { usize::MAX } else { 1 }));
            let (time, indent) = (step.time, "  ".repeat(depth));
            let description = lines.join(&format!("\n{:48}{indent}", ""));
            writeln!(
                f,
                "{time:>9.1?} {:>5.1}% {reads:>9} {writes:>9} {working:>9}  {indent}{description}",
                share(time)
            )?;
        }
        if hidden > 0 {
            writeln!(f, "{:9} {} left out", "", count(hidden, "quicker step"))?;
        }
        for (kind, time) in self.kinds() {
            writeln!(f, "{time:>9.1?} {:>5.1}% in {kind}", share(time))?;
        }
        let steps = count(self.steps.len(), "step");
        write!(f, "{total:>9.1?} in {steps}, with a peak memory of {}", size(self.peak_memory))
    }
}
