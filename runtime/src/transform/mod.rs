//! Transforms: each takes a graph and gives a graph, so they compose in any order.
//!
//! Two passes call the ops' rules: [`forward`] pushes tangents through a graph, and [`transpose`]
//! pulls cotangents back through a linear one. Reverse mode is the first, cut into a primal and a
//! linear part, followed by the second.

mod forward;
mod linearize;
mod memo;
mod reverse;
mod reverse_rule;
mod simplify;
mod strong;
mod transpose;

pub(crate) use reverse_rule::Linearized;

use crate::array::{Literal, Type};
use crate::error::{Result, count};
use crate::graph::{Graph, ValueId};
use crate::trace::with_builder;

/// Checks the inputs that a transform is asked to differentiate by.
fn check_wrt(graph: &Graph, wrt: &[usize]) -> Result<()> {
    ensure!(!wrt.is_empty(), "`wrt` is empty: list the inputs to differentiate by");
    let types = graph.input_types();
    let mut seen = vec![false; types.len()];
    for &input in wrt {
        ensure!(
            input < types.len(),
            "`wrt` names input {input}, but the graph has {}",
            count(types.len(), "input")
        );
        ensure!(!std::mem::replace(&mut seen[input], true), "`wrt` names input {input} twice");
        let ty = &types[input];
        ensure!(ty.dtype().is_differentiable(), "`wrt` names input {input}, but {ty} has no derivative");
    }
    Ok(())
}

/// Adds inputs to the graph being built.
fn declare(types: impl IntoIterator<Item = Type>) -> Vec<ValueId> {
    with_builder(|builder| types.into_iter().map(|ty| builder.input(ty)).collect())
}

/// Turns a symbolic zero into an array, for an output.
fn materialize(tangent: Option<ValueId>, ty: &Type) -> ValueId {
    tangent.unwrap_or_else(|| with_builder(|builder| builder.splat(Literal::ZERO, ty.clone())))
}

fn type_of(value: ValueId) -> Type {
    with_builder(|builder| builder.nodes.ty(value).clone())
}
