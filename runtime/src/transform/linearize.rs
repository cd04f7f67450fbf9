//! Partial evaluation of a JVP: splits it into a linear part, which depends on the tangents, and a primal part.

use super::forward::{Rules, jvp};
use super::regions::unzip;
use crate::graph::Graph;
use crate::prelude::*;

impl Graph {
    /// Splits the derivative by the inputs at `wrt` into a primal graph and a linear one.
    ///
    /// The primal graph takes this graph's inputs, and gives its outputs, then the residuals. The
    /// linear graph takes those residuals, then a tangent for each of `wrt`, and gives the tangent of
    /// each output. Run the first once at a point, and the second for any number of directions.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let cube = trace([Type::f64([])], |[x]| x * x * x)?;
    /// let (primal, linear) = cube.linearize(&[0])?;
    /// let residuals = primal.compile()?.run(&[&2.0.into()])?.split_off(1);
    /// let direction = Tensor::scalar(0.5);
    /// assert_eq!(linear.compile()?.run(&Vec::from_iter(residuals.iter().chain([&direction])))?, [6.0.into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn linearize(&self, wrt: &[usize]) -> Result<(Graph, Graph)> {
        linearize(self, wrt, &vec![true; self.outputs.len()]).map_err(|error| error.within("linearize"))
    }
}

/// Only the `wanted` outputs get a tangent.
pub(super) fn linearize(graph: &Graph, wrt: &[usize], wanted: &[bool]) -> Result<(Graph, Graph)> {
    // Hoist loop invariants first, so that they are differentiated once and not in every step.
    let graph = &if graph.has_regions() { graph.rebatched(wrt)?.simplify() } else { graph.clone() };
    let is_linear = [vec![false; graph.input_count], vec![true; wrt.len()]].concat();
    let both = unzip(&jvp(graph, wrt, wanted, Rules::Deferred)?, &is_linear, None)?;
    let inputs: Vec<ValueId> = both.inputs().collect();
    let (primals, tangents) = inputs.split_at(graph.input_count);
    let (outputs, output_tangents) = both.outputs.split_at(graph.outputs.len());

    let linear = both.downstream(is_linear, |_| false);
    let linear_nodes = both.steps().filter(|node| node.results().any(|result| linear[result]));
    let read = linear_nodes.flat_map(|node| &node.operands).chain(output_tangents).copied();
    // A splat is free to rematerialize, so it is never a residual.
    let mut residuals: Vec<_> = read.filter(|&v| !linear[v] && both.nodes.splat(v).is_none()).collect();
    sort_by_number(&mut residuals, |value| value.index());
    residuals.dedup();

    let primal = both.cut_with_effects(primals, &[outputs, &residuals].concat());
    Ok((primal, both.cut(&[&residuals, tangents].concat(), output_tangents)))
}
