//! Graph transforms. Each maps a graph to a graph, so they compose in any order.
//!
//! Two passes call the ops' derivative rules: [`forward`] pushes tangents through a graph, and [`transpose`] pulls
//! cotangents back through a linear graph. [`reverse`] mode is the forward pass, cut by [`linearize`] into a primal and
//! a linear part, followed by the transpose. [`pullback`] stages reverse mode for eager calls. [`batch`] calls the ops'
//! batching rules, a [`jacobian`] is a batch of derivatives, and [`sparsity`] shrinks that batch. Each pass handles
//! loops and branches through [`regions`]. [`simplify`] rewrites a graph, and [`interpret`] evaluates one.
//! [`flat_reads`] merges two reads of a table into one, and [`micro_ops`] gives an op's test a derivative that uses no rule.

mod batch;
mod drawing;
mod flat_reads;
pub(crate) mod forward;
pub(crate) mod interpret;
pub(crate) mod jacobian;
mod linearize;
mod memo;
mod micro_ops;
mod pullback;
mod regions;
mod reverse;
mod reverse_rule;
mod simplify;
pub(crate) mod sparsity;
mod strong;
mod tangents;
mod transpose;

pub(crate) use pullback::{PrunedDerivative, Stages, where_possible};
pub(crate) use regions::{RegionMap, as_scans};
pub(crate) use reverse::with_aux;
pub use simplify::SimplifyOptions;

use crate::graph::Graph;
use crate::prelude::*;

/// Expands `items` to one entry per flag: the next item where the flag is set, and `None` elsewhere.
fn scattered<T>(items: impl IntoIterator<Item = T>, flags: &[bool]) -> impl Iterator<Item = Option<T>> {
    let mut items = items.into_iter();
    flags.iter().map(move |&flag| flag.then(|| items.next()).flatten())
}

/// Checks the inputs that a transform is asked to differentiate by.
fn check_wrt(graph: &Graph, wrt: &[usize]) -> Result<()> {
    ensure!(!wrt.is_empty(), "`wrt` is empty: list the inputs to differentiate by");
    let types = graph.input_types();
    let mut seen = vec![false; types.len()];
    for &input in wrt {
        let Some(ty) = types.get(input) else {
            bail!("`wrt` names input {input}, but the graph has {}", count(types.len(), "input"))
        };
        ensure!(!std::mem::replace(&mut seen[input], true), "`wrt` names input {input} twice");
        ensure!(ty.dtype().is_differentiable(), "`wrt` names input {input}, but {ty} has no derivative");
    }
    Ok(())
}
