//! Hamiltonian Monte Carlo on the eight schools of Rubin (1981). Four chains and their summary are one compiled function.

use primula::prelude::*;

/// The estimated effect of coaching in each school, and its standard error.
const EFFECTS: [f64; 8] = [28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0];
const ERRORS: [f64; 8] = [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0];
const STEP: f64 = 0.25;

/// The mean effect and the spread between schools. A position has them in units of 5, the spread by its logarithm, and
/// then each school's standardized offset.
fn hyperparameters(position: Var) -> (Var, Var) {
    (5 * position.at(0), 5 * position.at(1).exp())
}

/// Minus the log posterior. The mean is normal, the spread is half Cauchy, and each has a scale of 5.
fn potential(position: Var) -> Var {
    let ((mean, spread), offsets) = (hyperparameters(position), position.at(2..));
    let misfits = (mean + spread * offsets - Tensor::from(EFFECTS)) / Tensor::from(ERRORS);
    let priors = position.at(0).powi(2) / 2 + (spread / 5).powi(2).ln_1p() - position.at(1);
    priors + (offsets.powi(2) + misfits.powi(2)).sum() / 2
}

/// Follows a trajectory by the leapfrog method, and accepts its end by Metropolis's rule.
fn transition(position: Var, key: Var) -> (Var, Var) {
    let keys = random_split(key, 2);
    let start = (position, random_normal(keys.at(0), DType::F64, position.shape()));
    let end = for_range(0, 8, start, |_, (position, momentum)| {
        let halfway = position + STEP / 2.0 * momentum;
        let momentum = momentum - STEP * grad(halfway, potential);
        (halfway + STEP / 2.0 * momentum, momentum)
    });
    let energy = |(position, momentum): (Var, Var)| potential(position) + momentum.powi(2).sum() / 2;
    let is_accepted = random_bernoulli(keys.at(1), (energy(start) - energy(end)).exp(), []);
    (select(is_accepted, end.0, position), is_accepted)
}

/// The draws of the mean and the spread after a warm-up, and whether each was a move.
fn chain(key: Var) -> [Var; 3] {
    let (_, draws) = scan(Tensor::from([0.0; 10]), random_split(key, 2200), |position, key| {
        let (position, is_accepted) = transition(position, key);
        let (mean, spread) = hyperparameters(position);
        (position, [mean, spread, is_accepted.convert(DType::F64)])
    });
    draws.map(|draws| draws.at(200..))
}

fn main() -> Result<()> {
    let sampler = compile(Type::u32([2]), |key| {
        vmap(random_split(key, 4), 0, chain).map(|draws| (draws.mean(), draws.std([0, 1], 1)))
    })?;
    let [mean, spread, (accepted, _)] = sampler.run(random_key(0))?;
    println!("mean effect {:.1} ± {:.1}", mean.0, mean.1);
    println!("spread      {:.1} ± {:.1}", spread.0, spread.1);
    println!("accepted    {accepted:.2}");
    Ok(())
}
