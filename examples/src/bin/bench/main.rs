//! Times the value and gradient of each workload, and prints one line of JSON for each.
//! `docs/performance.md` gives the method.

mod inputs;
mod losses;
mod process;
mod workloads;

use std::hint::black_box;
use std::io::{self, Write};
use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use primula::CompileOptions;
use primula::prelude::{Complex, DType, Tensor, Type, trace};
use serde::Serialize;

use crate::workloads::{Name, Workload};

/// Times the value and gradient of each workload.
#[derive(Parser)]
#[command(name = "bench")]
struct Options {
    /// How many cores to pin the process to, with a thread for each
    #[arg(long, default_value = "1")]
    threads: NonZero<usize>,
    /// Emit no machine code
    #[arg(long)]
    portable: bool,
    /// Multiply the arithmetic of each workload by this
    #[arg(long, default_value = "1")]
    scale: NonZero<usize>,
    /// Also print each tape's profile, to standard error
    #[arg(long)]
    profile: bool,
    /// The workloads to run; all of them by default
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
}

#[derive(Serialize)]
struct Report {
    workload: Name,
    peer: &'static str,
    threads: usize,
    first_call_s: f64,
    /// The part of the first call that traces, differentiates and compiles.
    compile_s: f64,
    peak_bytes: usize,
    median_s: f64,
    value: f64,
    grad_norm: f64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    process::prepare(options.threads.get())?;
    rayon::ThreadPoolBuilder::new().num_threads(options.threads.get()).use_current_thread().build_global()?;
    // Starting the library is no part of any first call.
    trace([Type::f64([])], |[x]| x * x)?.grad(&[0])?.compile()?.run(&[&Tensor::scalar(1.0)])?;

    let names = if options.names.is_empty() { clap::ValueEnum::value_variants() } else { &options.names[..] };
    for &name in names {
        writeln!(io::stdout(), "{}", serde_json::to_string(&measure(name, &options)?)?)?;
    }
    Ok(())
}

fn measure(workload: Name, options: &Options) -> Result<Report> {
    let Workload { inputs, parameters, loss, direction } = workload.build(options.scale.get())?;
    let (types, wrt) = (Vec::from_iter(inputs.iter().map(Tensor::ty)), Vec::from_iter(0..parameters));
    let inputs = Vec::from_iter(inputs.iter().chain(&direction));

    let start = Instant::now();
    let graph = trace(types, |vars| loss(&vars))?.value_and_grad(&wrt)?;
    let graph = if direction.is_some() { graph.jvp(&wrt)?.select_outputs(&[0, 3])? } else { graph };
    let tape = graph.compile_with(&CompileOptions::new().portable(options.portable))?;
    let compile_s = start.elapsed().as_secs_f64();
    let outputs = tape.run(&inputs)?;
    let first_call_s = start.elapsed().as_secs_f64();

    let mut squares = 0.0;
    for gradient in &outputs[outputs.len() - parameters..] {
        squares +=
            gradient.cast(DType::C64)?.as_slice::<Complex<f64>>()?.iter().map(Complex::norm_sqr).sum::<f64>();
    }
    let value = outputs[0].cast(DType::F64)?.item()?;
    let median_s = median(|| tape.run(&inputs).map(black_box).map(drop))?;
    if options.profile {
        if std::env::var("LIST").is_ok() {
            eprintln!("{tape}");
        }
        writeln!(io::stderr(), "{}", tape.profile(&inputs)?)?;
    }
    Ok(Report {
        workload,
        peer: "primula",
        threads: options.threads.get(),
        first_call_s,
        compile_s,
        peak_bytes: tape.peak_memory(),
        median_s,
        value,
        grad_norm: squares.sqrt(),
    })
}

/// The median over batches of the seconds per call.
fn median(call: impl Fn() -> primula::Result<()>) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0_u32);
    while calls < 3 || start.elapsed() < Duration::from_millis(100) {
        call()?;
        calls += 1;
    }
    let batch = (1e-3 * f64::from(calls) / start.elapsed().as_secs_f64()).ceil();

    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 5 || start.elapsed() < Duration::from_millis(500) {
        let sample = Instant::now();
        (0..batch as u32).try_for_each(|_| call())?;
        samples.push(sample.elapsed().as_secs_f64() / batch);
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2]))
}
