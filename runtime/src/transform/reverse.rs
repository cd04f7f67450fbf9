//! Reverse mode: linearize, then transpose.

use super::linearize::linearize;
use super::transpose::transpose;
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{build, declare, with_builder};

impl Graph {
    /// The vector-Jacobian product by the inputs at the positions `wrt`.
    ///
    /// The result takes this graph's inputs, then a cotangent for each output. The cotangent of an integer or a bool is
    /// ignored. It gives this graph's outputs, then a cotangent for each of `wrt`.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let scaled = trace([Type::f64([2]), Type::f64([])], |[x, k]| k * x)?.vjp(&[1])?.compile()?;
    /// let out = scaled.run(&[&[1.0, 2.0].into(), &3.0.into(), &[10.0, 100.0].into()])?;
    /// assert_eq!(out, [[3.0, 6.0].into(), 210.0.into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn vjp(&self, wrt: &[usize]) -> Result<Graph> {
        reverse(self, wrt, self.outputs.len(), || declare(self.output_types()))
            .map_err(|error| error.within("vjp"))
    }

    /// The gradient of a real scalar by each of the inputs at the positions `wrt`.
    ///
    /// The result takes this graph's inputs.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let slopes = trace([Type::f64([]), Type::f64([])], |[x, y]| x * x * y)?.grad(&[0, 1])?.compile()?;
    /// assert_eq!(slopes.run(&[&3.0.into(), &5.0.into()])?, [30.0.into(), 9.0.into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn grad(&self, wrt: &[usize]) -> Result<Graph> {
        let both = value_and_grad(self, wrt).map_err(|error| error.within("grad"))?;
        Ok(both.with_outputs(&both.outputs[1..]))
    }

    /// Like [`grad`](Self::grad), with the value as the first output.
    pub fn value_and_grad(&self, wrt: &[usize]) -> Result<Graph> {
        value_and_grad(self, wrt).map_err(|error| error.within("value_and_grad"))
    }

    /// Like [`value_and_grad`](Self::value_and_grad), for a graph whose first output is the loss. The result gives all
    /// this graph's outputs, and then the gradients.
    pub fn value_and_grad_with_aux(&self, wrt: &[usize]) -> Result<Graph> {
        with_aux(self, wrt).map_err(|error| error.within("value_and_grad_with_aux"))
    }
}

fn value_and_grad(graph: &Graph, wrt: &[usize]) -> Result<Graph> {
    Type::check_is_loss(&graph.output_types())?;
    with_aux(graph, wrt)
}

pub(crate) fn with_aux(graph: &Graph, wrt: &[usize]) -> Result<Graph> {
    let loss = Vec::from_iter(graph.output_types().into_iter().take(1));
    Type::check_is_loss(&loss)?;
    reverse(graph, wrt, 1, || vec![with_builder(|builder| builder.splat(Literal::ONE, loss[0].clone()))])
}

/// Builds a graph of the outputs, then the cotangents of `wrt`. `seeds` emits the first `seeded` outputs' cotangents.
fn reverse(
    graph: &Graph,
    wrt: &[usize],
    seeded: usize,
    seeds: impl FnOnce() -> Vec<ValueId>,
) -> Result<Graph> {
    let (primal, linear) =
        linearize(graph, wrt, &Vec::from_iter((0..graph.outputs.len()).map(|at| at < seeded)))?;
    let tangents: Vec<_> = (linear.input_count - wrt.len()..linear.input_count).collect();
    let adjoint = transpose(&linear, &tangents)?;
    build(graph.roles, || {
        let (inputs, seeds) = (declare(graph.input_types()), seeds());
        with_builder(|builder| {
            let results = primal.inline_tidily(builder, &inputs);
            let (outputs, residuals) = results.split_at(graph.outputs.len());
            Ok([outputs, &adjoint.inline_tidily(builder, &[residuals, &seeds].concat())].concat())
        })
    })
}
