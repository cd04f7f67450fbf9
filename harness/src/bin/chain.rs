//! Times each stage on a long chain of scalar steps, on a stack of 2 MiB.

use std::time::Instant;

use clap::Parser;
use primula::prelude::*;

/// Times each stage on the unrolled chain `y = x·sin y + 0.1`.
#[derive(Parser)]
#[command(name = "chain")]
struct Options {
    /// The length of the chain
    #[arg(default_value = "1000000")]
    steps: usize,
}

fn timed<T>(stage: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    println!("{stage:>13} {:6.2} s", start.elapsed().as_secs_f64());
    result
}

fn stages(steps: usize) -> Result<()> {
    let graph = timed("trace", || trace([Type::f64([])], |[x]| (0..steps).fold(x, |y, _| x * sin(y) + 0.1)))?;
    let gradient = timed("differentiate", || graph.value_and_grad(&[0]))?;
    let tape = timed("compile", || gradient.compile())?;
    let outputs = timed("run", || tape.run(&[&Tensor::scalar(0.5)]))?;
    let bytes = timed("print", || gradient.to_string().len());
    timed("drop", || drop((graph, gradient, tape)));
    println!("the value and the slope are {outputs:?}, and the listing has {bytes} bytes");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let Options { steps } = Options::parse();
    let worker =
        std::thread::Builder::new().stack_size(2 << 20).spawn(move || timed("in all", || stages(steps)))?;
    Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
}
