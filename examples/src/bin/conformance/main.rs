//! Runs conformance cases against the standard ops. `docs/conformance.md` gives their format.

mod batched;
mod case;
mod check;
mod eager;
mod program;
mod tensor;
mod way;

use std::fs;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use clap::Parser;

use crate::case::Case;
use crate::check::Mode;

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

fn main() -> io::Result<ExitCode> {
    let options = Options::parse();
    panic::set_hook(Box::new(|info| {
        *PANIC.lock().unwrap_or_else(PoisonError::into_inner) = Some(info.to_string())
    }));

    let (mut out, mut passed, mut failed) = (io::stdout().lock(), 0, 0);
    let mut report = |place: String, faults: Vec<String>| {
        *if faults.is_empty() { &mut passed } else { &mut failed } += 1;
        faults.iter().try_for_each(|fault| writeln!(out, "FAILED {place}: {fault}"))
    };
    for file in &options.files {
        match fs::read_to_string(file) {
            Err(error) => report(file.display().to_string(), vec![error.to_string()])?,
            Ok(text) if text.trim().is_empty() => {
                report(file.display().to_string(), vec!["there are no cases".into()])?
            }
            Ok(text) => {
                let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
                for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
                    report(format!("{}:{number}", file.display()), faults(line, options.via))?;
                }
            }
        }
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn faults(line: &str, mode: Mode) -> Vec<String> {
    let case: Case = match serde_json::from_str(line) {
        Ok(case) => case,
        Err(error) => {
            return vec![format!("malformed case: {}", error.to_string().replace("line 1 column", "column"))];
        }
    };
    let mut faults = panic::catch_unwind(AssertUnwindSafe(|| check::check(&case, mode))).unwrap_or_default();
    faults.extend(PANIC.lock().unwrap_or_else(PoisonError::into_inner).take());
    faults.into_iter().map(|fault| format!("{}: {fault}", case.name)).collect()
}
