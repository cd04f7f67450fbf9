//! Prints a picture for Graphviz: `cargo run --bin pictures -- derivative | dot -Tsvg`.

use clap::{Parser, ValueEnum};
use primula::prelude::*;
use primula_examples::log_cosh;

#[derive(Clone, ValueEnum)]
enum Subject {
    /// A loss, cut into its primal and its linear part
    Derivative,
    /// The tape of a layer's gradient
    Tape,
}

#[derive(Parser)]
#[command(name = "pictures")]
struct Options {
    subject: Subject,
}

fn main() -> Result<()> {
    let picture = match Options::parse().subject {
        Subject::Derivative => trace([Type::f64([100]), Type::f64([])], |[x, k]| log_cosh(k * x - 1).sum())?
            .linearized_picture(&[1])?
            .inputs(["x", "k", "dk"])?
            .outputs(["loss", "dloss"])?,
        Subject::Tape => {
            trace([Type::f32([64, 64]), Type::f32([64, 64])], |[w, x]| log_cosh(x.matmul(w) - 1).sum())?
                .value_and_grad(&[0])?
                .compile()?
                .picture()
                .inputs(["w", "x"])?
                .outputs(["loss", "gradient"])?
        }
    };
    print!("{picture}");
    Ok(())
}
