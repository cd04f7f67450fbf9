//! Runs conformance cases against the standard ops. `docs/conformance.md` gives their format.

mod batched;
mod case;
mod check;
mod eager;
mod emitted;
mod program;
mod tensor;
mod way;
#[cfg(feature = "wgsl")]
mod wgsl;
#[cfg(feature = "xla")]
mod xla;

use std::fs;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use clap::Parser;

use crate::case::Case;
use crate::check::{Checker, Mode, Verdict};

/// Checks the value and derivatives of each case, and prints the failures.
#[derive(Parser)]
#[command(name = "conformance")]
struct Options {
    /// How graphs are evaluated
    #[arg(long, value_name = "MODE", default_value = "tape")]
    via: Mode,
    /// Files with one case per line, in JSON
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

/// The latest panic. The hook sees even one that Primula turns into an error, which must still fail.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    panic::set_hook(Box::new(|info| {
        *PANIC.lock().unwrap_or_else(PoisonError::into_inner) = Some(info.to_string())
    }));
    let cases = Vec::from_iter(options.files.iter().flat_map(|file| read(file)));
    let checker = check::checker(options.via, cases.iter().filter_map(|(_, case)| case.as_ref().ok()))?;
    latest_panic();

    let (mut out, mut passed, mut failed, mut skipped) = (io::stdout().lock(), 0, 0, 0);
    for (place, case) in cases {
        let (place, verdict) = match case {
            Ok(case) => (format!("{place}: {}", case.name), judge(&case, &checker)),
            Err(fault) => (place, Verdict::Failed(fault)),
        };
        match verdict {
            Verdict::Passed => passed += 1,
            Verdict::Skipped(reason) => {
                skipped += 1;
                writeln!(out, "SKIPPED {place}: {reason}")?;
            }
            failure => {
                failed += 1;
                failure.faults().iter().try_for_each(|fault| writeln!(out, "FAILED {place}: {fault}"))?;
            }
        }
    }
    let may_skip = matches!(options.via, Mode::Rust | Mode::Wgsl | Mode::Xla);
    let skips = if may_skip { format!(", {skipped} skipped") } else { String::new() };
    writeln!(out, "{passed} passed, {failed} failed{skips}")?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Each case of a file with its place, or else what is wrong there.
fn read(file: &Path) -> Vec<(String, Result<Case, String>)> {
    let text = match fs::read_to_string(file) {
        Ok(text) if !text.trim().is_empty() => text,
        Ok(_) => return vec![(file.display().to_string(), Err("there are no cases".into()))],
        Err(error) => return vec![(file.display().to_string(), Err(error.to_string()))],
    };
    let lines =
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
    let describe = |error: serde_json::Error| {
        format!("malformed case: {}", error.to_string().replace("line 1 column", "column"))
    };
    lines
        .map(|(number, line)| {
            (format!("{}:{number}", file.display()), serde_json::from_str(line).map_err(describe))
        })
        .collect()
}

fn latest_panic() -> Option<String> {
    PANIC.lock().unwrap_or_else(PoisonError::into_inner).take()
}

fn judge(case: &Case, checker: &Checker) -> Verdict {
    let verdict = panic::catch_unwind(AssertUnwindSafe(|| checker(case))).unwrap_or(Verdict::Passed);
    latest_panic().map_or(verdict, Verdict::Failed)
}
