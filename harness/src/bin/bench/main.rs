//! Times the value and gradient of each workload, and prints one line of JSON for each.
//! `docs/performance.md` gives the method.

mod inputs;
mod limits;
mod losses;
mod process;
mod programs;
mod workloads;

use std::hint::black_box;
use std::io::{self, Write};
use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use primula::CompileOptions;
use primula::prelude::{Complex, DType, Tape, Tensor, Type, trace};
use serde::Serialize;

use crate::workloads::Name;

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
    /// Run one op at a time, and call `backward`
    #[arg(long, conflicts_with_all = ["portable", "profile"])]
    eager: bool,
    /// Multiply the arithmetic of each workload by this
    #[arg(long, default_value = "1")]
    scale: NonZero<usize>,
    /// Also time the loops that were fused by hand, in turns with the tape
    #[arg(long)]
    limits: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    compile_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_bytes: Option<usize>,
    median_s: f64,
    /// That of a loop fused by hand, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_s: Option<f64>,
    value: f64,
    grad_norm: f64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    process::prepare(options.threads.get())?;
    rayon::ThreadPoolBuilder::new().num_threads(options.threads.get()).use_current_thread().build_global()?;
    // Starting the library is no part of any first call.
    trace([Type::f64([])], |[x]| x * x)?.grad(&[0])?.compile()?.run(&[&Tensor::scalar(1.0)])?;

    let all = Name::value_variants().iter().copied().filter(|name| !options.eager || name.is_eager());
    for name in if options.names.is_empty() { all.collect() } else { options.names.clone() } {
        writeln!(io::stdout(), "{}", serde_json::to_string(&measure(name, &options)?)?)?;
    }
    Ok(())
}

fn measure(workload: Name, options: &Options) -> Result<Report> {
    let program = workload.build(options.scale.get())?;
    let (inputs, parameters) = (Vec::from_iter(&program.inputs), program.parameters);

    let start = Instant::now();
    let compile = || program.graph()?.compile_with(&CompileOptions::new().portable(options.portable));
    let tape = (!options.eager).then(compile).transpose()?;
    let compile_s = tape.as_ref().map(|_| start.elapsed().as_secs_f64());
    let run: &dyn Fn() -> primula::Result<Vec<Tensor>> = match &tape {
        Some(tape) => &|| tape.run(&inputs),
        None => &program.eager()?,
    };
    let outputs = run()?;
    let first_call_s = start.elapsed().as_secs_f64();

    let (value, grad_norm) = (
        outputs[0].convert(DType::F64)?.as_slice::<f64>()?.iter().sum(),
        norm(&outputs[outputs.len() - parameters..])?,
    );
    drop(outputs);
    let ours: Call<'_> = &|| run().map(black_box).map(drop);
    let (median_s, limit_s) = match limits::limit(workload).filter(|_| options.limits) {
        None => (medians([ours])?[0], None),
        Some(limit) => {
            let (their_value, gradient) = limit(&inputs)?;
            for (ours, theirs) in [(value, their_value), (grad_norm, norm(&[gradient])?)] {
                ensure!(
                    (ours - theirs).abs() <= 1e-5 * theirs.abs(),
                    "the tape gives {ours}, but the limit {theirs}"
                );
            }
            let [ours, theirs] = medians([ours, &|| limit(&inputs).map(black_box).map(drop)])?;
            (ours, Some(theirs))
        }
    };
    if let Some(tape) = tape.as_ref().filter(|_| options.profile) {
        writeln!(io::stderr(), "{}", tape.profile(&inputs)?)?;
    }
    Ok(Report {
        workload,
        peer: "primula",
        threads: options.threads.get(),
        first_call_s,
        compile_s,
        peak_bytes: tape.as_ref().map(Tape::peak_memory),
        median_s,
        limit_s,
        value,
        grad_norm,
    })
}

fn norm(gradients: &[Tensor]) -> Result<f64> {
    let mut squares = 0.0;
    for gradient in gradients {
        squares += gradient
            .convert(DType::C64)?
            .as_slice::<Complex<f64>>()?
            .iter()
            .map(Complex::norm_sqr)
            .sum::<f64>();
    }
    Ok(squares.sqrt())
}

type Call<'a> = &'a dyn Fn() -> primula::Result<()>;

/// For each of some calls, which take turns, the median over batches of the seconds that it takes.
fn medians<const N: usize>(calls: [Call<'_>; N]) -> Result<[f64; N]> {
    let (start, mut rounds) = (Instant::now(), 0_u32);
    while rounds < 3 || start.elapsed() < Duration::from_millis(100) {
        calls.iter().try_for_each(|call| call())?;
        rounds += 1;
    }
    let batch = (1e-3 * f64::from(rounds * N as u32) / start.elapsed().as_secs_f64()).ceil();

    let (start, mut samples) = (Instant::now(), [const { Vec::new() }; N]);
    while samples[0].len() < 5 || start.elapsed() < Duration::from_millis(500) * N as u32 {
        for (call, samples) in calls.iter().zip(&mut samples) {
            let sample = Instant::now();
            (0..batch as u32).try_for_each(|_| call())?;
            samples.push(sample.elapsed().as_secs_f64() / batch);
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
    }))
}
