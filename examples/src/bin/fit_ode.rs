//! Finds the four rates of a predator and prey model from counts of both, by differentiating through a solver.

use nalgebra::{DMatrix, DVector};
use primula::Error;
use primula::prelude::*;

const COUNTS: usize = 40;
const STEPS_PER_COUNT: usize = 25;
const STEP: f64 = 0.005;

/// Lotka and Volterra's equations.
fn growth([prey, predators]: [Var; 2], rates: [Var; 4]) -> [Var; 2] {
    [prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])]
}

/// The logarithms of both populations at each count, by the midpoint method.
fn simulate(rates: Var) -> Var {
    let rates = [0, 1, 2, 3].map(|index| rates.at(index));
    let moved = |state: [Var; 2], time: f64, slope: [Var; 2]| [0, 1].map(|at| state[at] + time * slope[at]);
    let (_, counts) = scan([4.0, 2.0], 0..COUNTS, |state, _| {
        let (state, ()) = scan(state, 0..STEPS_PER_COUNT, |state, _| {
            let middle = moved(state, STEP / 2.0, growth(state, rates));
            (moved(state, STEP, growth(middle, rates)), ())
        });
        (state, state)
    });
    log(concatenate(counts, 0))
}

fn main() -> Result<()> {
    let truth = Tensor::from([1.1, 0.4, 0.3, 0.9]);
    let observed = compile(&truth, simulate)?.run(&truth)?;
    let linearized = compile(&truth, |rates| (simulate(rates) - &observed, jacfwd(rates, simulate)))?;

    // Gauss and Newton's method.
    let mut rates = DVector::from(vec![1.0, 0.5, 0.4, 1.0]);
    for round in 0..7 {
        let (misfit, jacobian) = linearized.run(Tensor::from(rates.clone()))?;
        let (misfit, jacobian) = (DVector::<f64>::try_from(misfit)?, DMatrix::<f64>::try_from(jacobian)?);
        println!("round {round}: misfit {:.1e} at {:.6?}", misfit.norm(), rates.as_slice());
        rates -= jacobian.svd(true, true).solve(&misfit, 1e-12).map_err(Error::new)?;
    }
    Ok(())
}
