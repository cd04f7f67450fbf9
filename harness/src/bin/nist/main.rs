//! Fits NIST's nonlinear regression problems, and compares the parameters with the certified ones.
//!
//! Everything comes from the files: the model, the starting points, the data and the answers. Primula
//! gives the residuals and their Jacobian, and the `levenberg-marquardt` crate drives.

mod dataset;
mod fit;
mod model;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::dataset::Dataset;
use crate::fit::Regression;

const PASSING_DIGITS: f64 = 6.0;
const CERTIFIED_DIGITS: f64 = 11.0;

/// Fits each NIST StRD nonlinear regression file from both of its starting points.
#[derive(Parser)]
#[command(name = "nist")]
struct Options {
    /// A folder of `.dat` files, or one such file
    path: PathBuf,
    /// Exit with an error if more fits than this miss 6 digits
    #[arg(long, value_name = "N")]
    max_failures: Option<usize>,
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(options: &Options) -> Result<()> {
    let mut out = io::stdout().lock();
    let (mut passed, mut failed) = (0, 0);
    for file in files(&options.path).with_context(|| options.path.display().to_string())? {
        let name = file.file_stem().unwrap_or_default().display();
        for (start, digits) in (1..).zip(fit_file(&file).with_context(|| file.display().to_string())?) {
            let (count, verdict) =
                if digits >= PASSING_DIGITS { (&mut passed, "ok") } else { (&mut failed, "FAILED") };
            *count += 1;
            writeln!(out, "{name:<10} start {start}  {digits:4.1} digits  {verdict}")?;
        }
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    ensure!(
        options.max_failures.is_none_or(|most| failed <= most),
        "more fits failed than `--max-failures` allows"
    );
    Ok(())
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dat")));
    files.sort();
    ensure!(!files.is_empty(), "this folder has no `.dat` files");
    Ok(files)
}

/// The digits of agreement from each starting point.
fn fit_file(file: &Path) -> Result<[f64; 2]> {
    let dataset = Dataset::parse(&fs::read_to_string(file)?)?;
    let regression = Regression::new(&dataset)?;
    let digits_from = |start: usize| {
        let fitted =
            regression.fit(dataset.parameters.iter().map(|parameter| parameter.starts[start]).collect())?;
        let digits = fitted
            .iter()
            .zip(&dataset.parameters)
            .map(|(fitted, parameter)| digits(*fitted, parameter.certified));
        anyhow::Ok(digits.fold(CERTIFIED_DIGITS, f64::min))
    };
    Ok([digits_from(0)?, digits_from(1)?])
}

/// Minus the logarithm of the relative error, or of the absolute error for a certified value of 0.
fn digits(fitted: f64, certified: f64) -> f64 {
    let error = (fitted - certified).abs() / if certified == 0.0 { 1.0 } else { certified.abs() };
    if error < 1.0 { -error.log10() } else { 0.0 }
}
