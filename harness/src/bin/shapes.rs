//! Times eager ops on shapes that they have not met, against the same calls once they have.

use std::time::Instant;

use primula::prelude::*;

/// Each op takes an `f32` matrix with one of these numbers of rows, and a square one. Its earlier calls are on more rows, so that
/// the allocator already has the memory for the result.
const ROWS: std::ops::Range<usize> = 200..500;
const COLUMNS: usize = 32;

type Op = (&'static str, fn(&Eager, &Eager) -> Eager);

const OPS: [Op; 15] = [
    ("exp", |x, _| x.exp()),
    ("bias", |x, w| x + w.at(0)),
    ("sum", |x, _| x.sum()),
    ("sum of rows", |x, _| reduce_sum(x, [1])),
    ("matmul", |x, w| x.matmul(w)),
    ("mean", |x, _| x.mean()),
    ("softmax", |x, _| x.softmax(1)),
    ("layer_norm", |x, _| layer_norm(x, 1, 1e-5)),
    ("concatenate", |x, w| concatenate([x, w], 0)),
    ("attention of one query", |x, w| attention(w.at(..1), x, x, true)),
    ("pad", |x, _| pad(x, [1, 1], [1, 1], [0, 0])),
    ("causal attention", |x, _| attention(x, x, x, true)),
    ("cumsum", |x, _| x.cumsum(0)),
    ("gradient of tanh and sum", |x, _| grad(x, |x| x.tanh().sum())),
    ("gradient of softmax and sum", |x, _| grad(x, |x| x.softmax(1).sum())),
];

fn matrix(rows: usize) -> Result<Eager> {
    Tensor::from_fn([rows, COLUMNS], |at| ((at[0] + at[1]) as f32).sin()).map(Eager::from)
}

/// In microseconds, the mean time of a call on a known shape, and the median and the mean of what a first call takes beyond that.
fn times((_, op): Op) -> Result<[f64; 3]> {
    let (w, mut known, mut extra) = (matrix(COLUMNS)?, Vec::new(), Vec::new());
    for rows in ROWS.rev() {
        let x = matrix(rows)?;
        let time = || {
            let start = Instant::now();
            let result = op(&x, &w);
            let elapsed = start.elapsed();
            result.tensor().map(|_| elapsed.as_secs_f64() * 1e6)
        };
        let [first, _, third] = [time()?, time()?, time()?];
        known.push(third);
        extra.push(first - third);
    }
    extra.sort_by(f64::total_cmp);
    let mean = |times: &[f64]| times.iter().sum::<f64>() / times.len() as f64;
    Ok([mean(&known), extra[extra.len() / 2], mean(&extra)])
}

fn main() -> anyhow::Result<()> {
    // The first op of a process also sets up the assembler.
    matrix(COLUMNS)?.sin().tensor()?;
    for op in OPS {
        // Each thread has its own caches, so no op gains from an earlier one.
        let times = std::thread::spawn(move || times(op)).join();
        let [known, median, mean] = times.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        println!("{}: {known:.1} µs when known, and {median:.0} more when new (mean {mean:.0})", op.0);
    }
    Ok(())
}
