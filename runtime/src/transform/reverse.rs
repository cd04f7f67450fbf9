//! Reverse mode: linearize, then transpose.

use super::declare;
use super::linearize::linearize;
use super::transpose::transpose;
use crate::array::{Literal, Type};
use crate::error::Result;
use crate::graph::{Graph, ValueId};
use crate::trace::{build, with_builder};

impl Graph {
    /// The vector-Jacobian product by the inputs at the positions `wrt`.
    ///
    /// The result takes this graph's inputs, then a cotangent for each output; that of an integer or
    /// a bool is ignored. It gives this graph's outputs, then a cotangent for each of `wrt`.
    pub fn vjp(&self, wrt: &[usize]) -> Result<Graph> {
        reverse(self, wrt, || declare(self.output_types())).map_err(|error| error.within("vjp"))
    }

    /// The gradient of a real scalar by each of the inputs at the positions `wrt`.
    ///
    /// The result takes this graph's inputs.
    pub fn grad(&self, wrt: &[usize]) -> Result<Graph> {
        let both = value_and_grad(self, wrt).map_err(|error| error.within("grad"))?;
        Ok(both.with_outputs(&both.outputs[1..]))
    }

    /// Like [`grad`](Self::grad), with the value as the first output.
    pub fn value_and_grad(&self, wrt: &[usize]) -> Result<Graph> {
        value_and_grad(self, wrt).map_err(|error| error.within("value_and_grad"))
    }
}

pub(crate) fn value_and_grad(graph: &Graph, wrt: &[usize]) -> Result<Graph> {
    let outputs = graph.output_types();
    Type::check_is_loss(&outputs)?;
    reverse(graph, wrt, || vec![with_builder(|builder| builder.splat(Literal::ONE, outputs[0].clone()))])
}

/// The outputs, then the cotangents of `wrt` for the output cotangents that `seeds` adds.
fn reverse(graph: &Graph, wrt: &[usize], seeds: impl FnOnce() -> Vec<ValueId>) -> Result<Graph> {
    let (primal, linear) = linearize(graph, wrt)?;
    let tangents: Vec<_> = (linear.input_count - wrt.len()..linear.input_count).collect();
    let adjoint = transpose(&linear, &tangents)?;
    let both = build(graph.roles, || {
        let (inputs, seeds) = (declare(graph.input_types()), seeds());
        with_builder(|builder| {
            let results = primal.inline_tidily(builder, &inputs);
            let (outputs, residuals) = results.split_at(graph.outputs.len());
            Ok([outputs, &adjoint.inline_tidily(builder, &[residuals, &seeds].concat())].concat())
        })
    })?;
    Ok(Graph { strong_zeros: graph.strong_zeros, ..both })
}
