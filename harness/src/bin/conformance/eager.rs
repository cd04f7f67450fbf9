//! Runs a case one op at a time.

use primula::prelude::*;
use primula::{BackwardOptions, Error};

use crate::case::{Case, Stop};
use crate::program;
use crate::way::Way;

pub struct Eagerly;

/// The result, with these values for the inputs at `wrt`.
fn run(case: &Case, inputs: &[Tensor], wrt: &[usize], varied: &[Eager]) -> Result<Eager, Stop> {
    let mut values = constants(inputs);
    wrt.iter().zip(varied).for_each(|(&input, value)| values[input] = value.clone());
    program::run(&case.program, values)
}

/// Likewise, for a program that is known to be well formed.
fn rerun(case: &Case, inputs: &[Tensor], wrt: &[usize], varied: &[Eager]) -> Result<Eager> {
    run(case, inputs, wrt, varied).map_err(|stop| match stop {
        Stop::Refused(error) => error,
        Stop::Malformed(cause) | Stop::Inexpressible(cause) | Stop::Broken(cause) => Error::new(cause),
    })
}

fn constants(tensors: &[Tensor]) -> Vec<Eager> {
    tensors.iter().map(Eager::from).collect()
}

fn chosen(inputs: &[Tensor], wrt: &[usize]) -> Result<Vec<Tensor>> {
    let is_valid = |(at, input): (usize, &usize)| *input < inputs.len() && !wrt[..at].contains(input);
    ensure!(wrt.iter().enumerate().all(is_valid), "`wrt` must name distinct inputs");
    Ok(wrt.iter().map(|&input| inputs[input].clone()).collect())
}

impl Way for Eagerly {
    fn value(&self, case: &Case, inputs: &[Tensor]) -> Result<Tensor, Stop> {
        Ok(run(case, inputs, &[], &[])?.tensor()?)
    }

    fn jvp(
        &self,
        case: &Case,
        inputs: &[Tensor],
        wrt: &[usize],
        tangents: &[Tensor],
    ) -> Result<Tensor, Stop> {
        let at = constants(&chosen(inputs, wrt)?);
        Ok(jvp(at, constants(tangents), |x| rerun(case, inputs, wrt, &x)).1.tensor()?)
    }

    fn vjp(&self, case: &Case, inputs: &[Tensor], wrt: &[usize], seed: &Tensor) -> Result<Vec<Tensor>, Stop> {
        let leaves = Vec::from_iter(chosen(inputs, wrt)?.into_iter().map(Eager::leaf));
        leaves.iter().try_for_each(Eager::reset_grad)?;
        let result = run(case, inputs, wrt, &leaves)?;
        result.tensor()?;
        if result.requires_grad() {
            result.backward_with(BackwardOptions::new().seed(seed.clone()))?;
        }
        // A case has zeros for an input that the result does not come from.
        Ok(leaves
            .iter()
            .map(|leaf| leaf.grad().or_else(|_| Tensor::zeros(leaf.ty())))
            .collect::<Result<_>>()?)
    }

    fn hvp(
        &self,
        case: &Case,
        inputs: &[Tensor],
        wrt: &[usize],
        seed: &Tensor,
        tangents: &[Tensor],
    ) -> Result<Vec<Tensor>, Stop> {
        let pullback = |x: Vec<Eager>| vjp(x, Eager::from(seed), |x| rerun(case, inputs, wrt, &x)).1;
        let (_, products) = jvp(constants(&chosen(inputs, wrt)?), constants(tangents), pullback);
        Ok(products.iter().map(Eager::tensor).collect::<Result<_>>()?)
    }
}
