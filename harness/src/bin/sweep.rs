//! Looks for cliffs in speed. It times the gradients of a few programs at each extent from 1 to 70 and around the powers
//! of two, and prints each place where one more element makes a program much faster.

use std::time::{Duration, Instant};

use primula::prelude::*;

/// A fall in time by more than this factor is a cliff.
const STEEPEST: f64 = 1.3;

/// A name, the shapes of the two inputs at an extent, and the loss.
type Program = (&'static str, fn(usize) -> [Vec<usize>; 2], fn(Var, Var) -> Var);

const PROGRAMS: [Program; 6] = [
    (
        "vector recurrence",
        |n| [vec![n], vec![100, n]],
        |w, xs| scan(w, xs, |h, x| ((h * w + x).tanh(), ())).0.sum(),
    ),
    (
        "dense recurrence",
        |n| [vec![n, n], vec![50, n]],
        |w, xs| scan(xs.at(0), xs, |h, x| ((h.matmul(w) + x).tanh(), ())).0.sum(),
    ),
    (
        "matrix recurrence",
        |n| [vec![n, n], vec![n, n]],
        |a, b| scan(b, 0..20, |p, _| (a.matmul(p) / a.shape()[0] as f64 + b, ())).0.sum(),
    ),
    (
        "batch of products",
        |n| [vec![if n < 100 { 512 } else { 2 }, n, n], vec![]],
        |a, b| (a.matmul(a) * b).sin().sum(),
    ),
    ("softmax of rows", |n| [vec![1024, n], vec![n]], |x, w| (x.softmax(1) * w).sum()),
    ("dense layer", |n| [vec![512, 64], vec![64, n]], |x, w| x.matmul(w).tanh().sum()),
];

/// The least times of two neighbouring extents, which are measured in turn so that both meet the same noise.
fn times((_, shapes, loss): Program, extents: [usize; 2]) -> Result<[f64; 2]> {
    let filled =
        |shape: Vec<usize>| Tensor::from_fn(shape, |at| (at.iter().sum::<usize>() as f64).sin() / 9.0);
    let mut runs = Vec::new();
    for [a, b] in extents.map(shapes) {
        let inputs = [filled(a)?, filled(b)?];
        runs.push((compile(&inputs, |x| grad(x, |[a, b]| loss(a, b)))?, inputs));
    }
    let (start, mut least) = (Instant::now(), [f64::INFINITY; 2]);
    while start.elapsed() < Duration::from_millis(20) {
        for ((function, inputs), least) in runs.iter().zip(&mut least) {
            let start = Instant::now();
            function.run(inputs)?;
            *least = least.min(start.elapsed().as_secs_f64());
        }
    }
    Ok(least)
}

fn main() -> Result<()> {
    for program in PROGRAMS {
        let mut cliffs = Vec::new();
        for n in (1..70).chain([127, 128, 255, 256]) {
            let [shorter, longer] = times(program, [n, n + 1])?;
            if shorter > STEEPEST * longer {
                cliffs.push(format!("{:.2}× from {n} to {}", shorter / longer, n + 1));
            }
        }
        println!("{}: {}", program.0, if cliffs.is_empty() { "no cliff".into() } else { cliffs.join(", ") });
    }
    Ok(())
}
