//! Trains one small model, which has an op of its own, on the tape, on one XLA device, on two, and in two processes.

use std::f64::consts::LN_2;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use clap::Parser;
use primula::prelude::*;
use primula::xla::{Client, ClientOptions};
use primula::{Interface, Split, safetensors};

const STEPS: usize = 40;
const BATCH: usize = 32;
const WORDS: usize = 10;

/// Trains on the PJRT plugin that PRIMULA_PJRT_PLUGIN names, and prints the losses.
#[derive(Parser)]
struct Options {
    /// A Python that has jax and safetensors, for the run in two processes
    #[arg(long)]
    python: Option<PathBuf>,
}

/// ln(cosh x), a loss that is quadratic near zero and linear far from it.
#[primitive(residuals = input(0))]
fn log_cosh<T: Real>(x: T) -> T {
    jvp!(|dx| dx * tanh(x));
    let a = x.abs();
    a + (-2.0 * a).exp().ln_1p() - LN_2
}

#[derive(Clone, Tree)]
struct Model<T> {
    embedding: T,
    readout: T,
}

#[derive(Clone, Tree)]
struct Batch<T> {
    words: T,
    scores: T,
}

/// Under these names, the launcher passes the model from each step to the next.
#[derive(Clone, Tree)]
struct Before<T> {
    model: Model<T>,
    batch: Batch<T>,
}

#[derive(Clone, Tree)]
struct After<T> {
    model: Model<T>,
    loss: T,
}

fn step(Before { model, batch }: Before<Var>) -> Result<After<Var>> {
    let (loss, slopes) = value_and_grad(&model, |model| {
        let features = model.embedding.take(batch.words, 0).reduce_sum([1]).tanh();
        log_cosh(features.matmul(model.readout) - batch.scores).mean()
    });
    Ok(After { model: model.zip_leaves(&slopes, |weight, slope| weight - 0.5 * slope)?, loss })
}

/// Phrases of three words, each of which adds its own amount to the score. There is a batch for each step.
fn data() -> Result<Batch<Tensor>> {
    let word =
        |step: usize, row: usize, place: usize| ((step * BATCH + row + 7).pow(2) >> (3 * place)) % WORDS;
    let score =
        |at: &[usize]| (0..3).map(|place| 0.3 * (word(at[0], at[1], place) as f32).cos()).sum::<f32>();
    Ok(Batch {
        words: Tensor::from_fn([STEPS, BATCH, 3], |at| word(at[0], at[1], at[2]) as i32)?,
        scores: Tensor::from_fn([STEPS, BATCH], score)?,
    })
}

fn on_the_tape(mut model: Model<Tensor>, batches: &[Batch<Tensor>]) -> Result<Vec<f32>> {
    let update = compile(Before { model: model.clone(), batch: batches[0].clone() }, step)?;
    let mut losses = Vec::new();
    for batch in batches {
        let after = update.run(Before { model, batch: batch.clone() })?;
        model = after.model;
        losses.push(after.loss.item()?);
    }
    Ok(losses)
}

/// The model stays on the devices, and each gets a part of every batch.
fn on_xla(devices: usize, model: Model<Tensor>, batches: &[Batch<Tensor>]) -> Result<Vec<f32>> {
    let client = Client::with_options(&ClientOptions::new().devices(devices))?;
    let like = Before { model: model.clone(), batch: batches[0].clone() };
    let update = client.compile_split(like, &Split::new().input("batch", 0), step)?;
    let (mut model, mut losses) = (client.upload(model)?, Vec::new());
    for batch in batches {
        let after = update.run(Before { model, batch: client.upload_split(batch, 0)? })?;
        model = after.model;
        losses.push(after.loss.tensor()?.item()?);
    }
    Ok(losses)
}

/// On a cluster, each of these processes would be on a machine of its own, with that machine's address.
fn in_two_processes(python: &Path, all: Before<Tensor>, first: &Batch<Tensor>) -> anyhow::Result<Vec<f32>> {
    let like = Before { model: all.model.clone(), batch: first.clone() };
    let after = After { model: all.model.map_leaves(Tensor::ty), loss: Type::f32([STEPS]) };
    let interface =
        Interface::new("step").inputs(safetensors::names(&like)).outputs(safetensors::names(&after));
    let module =
        compile(like, step)?.graph().to_stablehlo(interface.split(2, &Split::new().input("batch", 0)))?;

    let folder = tempfile::tempdir()?;
    let [step, inputs, outputs] =
        ["step.mlir", "before.safetensors", "after.safetensors"].map(|name| folder.path().join(name));
    std::fs::write(&step, module)?;
    safetensors::save(&inputs, all)?;
    let coordinator = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let options = format!("--steps {STEPS} --coordinator {coordinator} --address 127.0.0.1 --processes 2");
    let launch = |process: &str| {
        Command::new(python)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/launch.py"))
            .args([&step, Path::new("--inputs"), &inputs, Path::new("--outputs"), &outputs])
            .args(options.split(' ').chain(["--process", process]))
            .env("JAX_PLATFORMS", "cpu")
            .stdout(std::io::stderr())
            .spawn()
    };
    let processes = ["0", "1"].map(launch).map(|process| process?.wait());
    for status in processes {
        anyhow::ensure!(
            status.with_context(|| format!("cannot run {}", python.display()))?.success(),
            "the launcher failed"
        );
    }
    Ok(safetensors::load(outputs, after)?.loss.into_vec()?)
}

fn main() -> anyhow::Result<()> {
    let (options, data) = (Options::parse(), data()?);
    let batch = |step: usize| data.try_map_leaves(|all| Eager::from(all).at(step).tensor());
    let batches = (0..STEPS).map(batch).collect::<Result<Vec<_>>>()?;
    let model = Model {
        embedding: Tensor::from_fn([WORDS, 16], |at| 0.3 * ((at[0] * 16 + at[1]).pow(2) as f32).sin())?,
        readout: Tensor::from(vec![0.0_f32; 16]),
    };

    let expected = on_the_tape(model.clone(), &batches)?;
    let report = |place: &str, losses: &[f32]| {
        println!("{place:>13}: the loss falls from {:.5} to {:.5}", losses[0], losses[STEPS - 1]);
        let agrees = losses.iter().zip(&expected).all(|(own, expected)| (own - expected).abs() <= 1e-6);
        anyhow::ensure!(agrees, "the losses differ from those on the tape: {losses:?}");
        Ok(())
    };
    report("tape", &expected)?;
    report("one device", &on_xla(1, model.clone(), &batches)?)?;
    report("two devices", &on_xla(2, model.clone(), &batches)?)?;
    if let Some(python) = options.python {
        report("two processes", &in_two_processes(&python, Before { model, batch: data }, &batches[0])?)?;
    }
    Ok(())
}
