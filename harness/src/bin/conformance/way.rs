//! What a mode computes for a case, and how those that trace it do so.

use std::slice::from_ref;

use primula::prelude::{Graph, Tensor};

use crate::case::{Case, Stop};
use crate::program;

pub trait Way {
    fn value(&self, case: &Case, inputs: &[Tensor]) -> Result<Tensor, Stop>;
    fn jvp(&self, case: &Case, inputs: &[Tensor], wrt: &[usize], tangents: &[Tensor])
    -> Result<Tensor, Stop>;
    fn vjp(&self, case: &Case, inputs: &[Tensor], wrt: &[usize], seed: &Tensor) -> Result<Vec<Tensor>, Stop>;
    /// The derivative of the VJP along the tangents.
    fn hvp(
        &self,
        case: &Case,
        inputs: &[Tensor],
        wrt: &[usize],
        seed: &Tensor,
        tangents: &[Tensor],
    ) -> Result<Vec<Tensor>, Stop>;
}

/// Runs each graph with this function.
pub struct Traced<F>(pub F);

impl<E: Into<Stop>, F: Fn(&Graph, &[&Tensor]) -> Result<Vec<Tensor>, E>> Traced<F> {
    fn run(&self, graph: &Graph, inputs: &[&[Tensor]]) -> Result<Vec<Tensor>, Stop> {
        self.0(graph, &Vec::from_iter(inputs.iter().copied().flatten())).map_err(Into::into)
    }
}

fn graph(case: &Case, inputs: &[Tensor]) -> Result<Graph, Stop> {
    program::graph(&case.program, inputs.iter().map(Tensor::ty).collect())
}

impl<E: Into<Stop>, F: Fn(&Graph, &[&Tensor]) -> Result<Vec<Tensor>, E>> Way for Traced<F> {
    fn value(&self, case: &Case, inputs: &[Tensor]) -> Result<Tensor, Stop> {
        Ok(self.run(&graph(case, inputs)?, &[inputs])?.remove(0))
    }

    fn jvp(
        &self,
        case: &Case,
        inputs: &[Tensor],
        wrt: &[usize],
        tangents: &[Tensor],
    ) -> Result<Tensor, Stop> {
        Ok(self.run(&graph(case, inputs)?.jvp(wrt)?, &[inputs, tangents])?.remove(1))
    }

    fn vjp(&self, case: &Case, inputs: &[Tensor], wrt: &[usize], seed: &Tensor) -> Result<Vec<Tensor>, Stop> {
        Ok(self.run(&graph(case, inputs)?.vjp(wrt)?, &[inputs, from_ref(seed)])?.split_off(1))
    }

    fn hvp(
        &self,
        case: &Case,
        inputs: &[Tensor],
        wrt: &[usize],
        seed: &Tensor,
        tangents: &[Tensor],
    ) -> Result<Vec<Tensor>, Stop> {
        let second = graph(case, inputs)?.vjp(wrt)?.jvp(wrt)?;
        Ok(self.run(&second, &[inputs, from_ref(seed), tangents])?.split_off(wrt.len() + 2))
    }
}
