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
    let rates = [0, 1, 2, 3].map(|index| take(rates, index, 0));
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
    let model = trace([Type::f64([4])], |[rates]| simulate(rates))?;
    let observed = model.compile()?.run(&[&Tensor::from(vec![1.1, 0.4, 0.3, 0.9])])?.remove(0);

    let linearized =
        trace([Type::f64([4])], |[rates]| (simulate(rates) - &observed, jacfwd(rates, simulate)))?;
    let tape = linearized.compile()?;

    // Gauss and Newton's method.
    let mut rates = DVector::from(vec![1.0, 0.5, 0.4, 1.0]);
    for round in 0..7 {
        let outputs = tape.run(&[&rates.as_slice().to_vec().into()])?;
        let misfit = DVector::<f64>::from_column_slice(outputs[0].as_slice()?);
        let jacobian = DMatrix::<f64>::from_row_slice(2 * COUNTS, 4, outputs[1].as_slice()?);
        println!("round {round}: misfit {:.1e} at {:.6?}", misfit.norm(), rates.as_slice());
        rates -= jacobian.svd(true, true).solve(&misfit, 1e-12).map_err(Error::new)?;
    }
    Ok(())
}
