//! Fits a mixture of Gaussians by maximum likelihood, with `argmin`'s L-BFGS.

use std::f64::consts::TAU;

use anyhow::Context;
use argmin::core::{Executor, State};
use argmin::solver::linesearch::MoreThuenteLineSearch;
use argmin::solver::quasinewton::LBFGS;
use primula::argmin::Objective;
use primula::prelude::*;

/// Each field has a row for each component.
#[derive(Clone, Tree)]
struct Mixture<T> {
    logits: T,
    means: T,
    log_widths: T,
}

fn mean_log_likelihood(mixture: Mixture<Var>, points: Var) -> Var {
    // The axes are those of the point, the component and the coordinate.
    let z = (points.expand_dims(1) - mixture.means) / mixture.log_widths.exp();
    let log_densities = -(z * z / 2 + mixture.log_widths + TAU.ln() / 2.0).reduce_sum([2]);
    (log_densities + mixture.logits.log_softmax(0)).logsumexp(1).mean()
}

/// Points that are spread as a Gaussian's are, along a golden spiral.
fn cloud(count: u32, [x, y]: [f64; 2], [width, height]: [f64; 2]) -> impl Iterator<Item = [f64; 2]> {
    (0..count).map(move |k| {
        let radius = (-2.0 * ((f64::from(k) + 0.5) / f64::from(count)).ln()).sqrt();
        let angle = f64::from(k) * TAU * (1.5 - 1.25_f64.sqrt());
        [x + width * radius * angle.cos(), y + height * radius * angle.sin()]
    })
}

fn main() -> anyhow::Result<()> {
    let points =
        Tensor::from_iter(cloud(600, [-2.0, 1.0], [1.0, 0.5]).chain(cloud(1400, [3.0, 2.0], [1.5, 2.0])));
    // The likelihood has other maxima, so the start is a rough guess at the two clouds.
    let start: Mixture<Tensor> = Mixture {
        logits: [0.0; 2].into(),
        means: [[-3.0, 0.0], [4.0, 3.0]].into(),
        log_widths: [[0.5; 2]; 2].into(),
    };
    let misfit = Objective::new(&start, |mixture| -mean_log_likelihood(mixture, Var::lift(&points)))?;

    let solver = LBFGS::new(MoreThuenteLineSearch::new(), 10);
    let run = Executor::new(misfit.clone(), solver)
        .configure(|state| state.param(misfit.start()).max_iters(200))
        .run()?;
    let best = misfit.unflatten(run.state().get_best_param().context("the solver took no step")?)?;

    println!("after {} steps:", run.state().get_iter());
    println!("weights {:.1}", Eager::from(best.logits).softmax(0));
    println!("means\n{:.1}", best.means);
    println!("widths\n{:.1}", Eager::from(best.log_widths).exp());
    Ok(())
}
