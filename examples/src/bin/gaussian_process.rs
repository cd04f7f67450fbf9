//! Fits a Gaussian process to noisy samples of a curve by its marginal likelihood, and predicts between them.

use anyhow::Context;
use argmin::core::{Executor, State};
use argmin::solver::linesearch::MoreThuenteLineSearch;
use argmin::solver::quasinewton::LBFGS;
use primula::argmin::Objective;
use primula::prelude::*;

const SAMPLES: usize = 60;

/// The logarithms of the kernel's height and length, and of the standard deviation of the noise.
#[derive(Clone, Tree)]
struct Scales<T> {
    height: T,
    length: T,
    noise: T,
}

fn covariance(scales: &Scales<Var>, a: Var, b: Var) -> Var {
    (2 * scales.height - ((a.expand_dims(1) - b) / scales.length.exp()).powi(2) / 2).exp()
}

/// The Cholesky factor of the covariance of the observations.
fn factor(scales: &Scales<Var>, x: Var) -> Var {
    cholesky(covariance(scales, x, x) + (2 * scales.noise).exp() * eye(DType::F64, SAMPLES))
}

/// Minus the logarithm of the marginal likelihood per sample, without its constant.
fn surprise(scales: Scales<Var>, x: Var, y: Var) -> Var {
    let l = factor(&scales, x);
    (triangular_solve(l, y, true, false).powi(2) / 2 + extract_diag(l, 0, 1).ln()).mean()
}

/// The mean and the standard deviation of the curve at some new points.
fn predict(scales: Scales<Var>, x: Var, y: Var, new: Var) -> (Var, Var) {
    let whitened = |b| triangular_solve(factor(&scales, x), b, true, false);
    let weights = whitened(covariance(&scales, x, new));
    (whitened(y).matmul(weights), ((2 * scales.height).exp() - weights.powi(2).reduce_sum([0])).sqrt())
}

fn main() -> anyhow::Result<()> {
    let keys = random_split(Eager::from(random_key(1)), 2);
    let x = 10 * random_uniform(keys.at(0), DType::F64, [SAMPLES]);
    let y = x.sin() + 0.1 * random_normal(keys.at(1), DType::F64, [SAMPLES]);
    let (x, y) = (x.tensor()?, y.tensor()?);

    let start: Scales<Tensor> = Scales { height: 0.0.into(), length: 0.0.into(), noise: (-1.0).into() };
    let objective = Objective::new(&start, |scales| surprise(scales, Var::lift(&x), Var::lift(&y)))?;
    let run = Executor::new(objective.clone(), LBFGS::new(MoreThuenteLineSearch::new(), 10))
        .configure(|state| state.param(objective.start()).max_iters(50))
        .run()?;
    let best = objective.unflatten(run.state().get_best_param().context("the solver took no step")?)?;
    println!("noise {:.2}", best.noise.item::<f64>()?.exp());

    let new = Tensor::from([2.0, 5.0, 8.0, 14.0]);
    let inputs = (&best, &x, &y, &new);
    let (mean, deviation) = compile(inputs, |(scales, x, y, new)| predict(scales, x, y, new))?.run(inputs)?;
    println!("at    {new:.1}\ntruth {:.1}\nmean  {mean:.1}\n±     {deviation:.1}", Eager::from(&new).sin());
    Ok(())
}
