//! Merges a sum over a batch of scatters into one scatter.
//!
//! The gradient of a table that all examples share is such a sum. Each of its terms is as large as the table, and mostly zeros.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Indexing, Module, Node, Reduction, Values};

use super::builder::Builder;

pub(super) fn indexing(node: &Node) -> Option<&Indexing> {
    if let Body::Array(Class::Scatter(indexing)) = node.body()? { Some(indexing) } else { None }
}

/// Replaces a sum over the first axis of a chain of scatters into zeros, which nothing else reads. `values` are those of the builder.
pub(super) fn sum_over_batch(
    builder: &mut Builder,
    module: &Module,
    node: &Node,
    values: &IdVec<ValueId, ValueId>,
    uses: &IdVec<ValueId, u32>,
) -> Option<Values> {
    matches!(node.body()?, Body::Array(Class::Reduce(Reduction::Sum, axes)) if axes[..] == [0])
        .then_some(())?;
    let (mut base, mut chain) = (node.operands[0], Vec::new());
    while !module.nodes.splat(base).is_some_and(Literal::is_zero) {
        let scatter = module.nodes.owner(base);
        let mut indexing = indexing(scatter).filter(|indexing| uses[base] == 1 && indexing.axis > 0)?.clone();
        // Where each example has indices of its own, its axis is like any other axis of the indices.
        let batch = indexing.array.0.remove(0).axis?;
        indexing.indices.0.iter().any(|own| own.axis == Some(batch)).then_some(())?;
        chain.push((scatter, Indexing { axis: indexing.axis - 1, ..indexing }));
        base = scatter.operands[0];
    }
    let mut total = builder.splat(Literal::ZERO, node.def.results[0].clone());
    for (scatter, indexing) in chain.into_iter().rev() {
        let operands = smallvec![total, values[scatter.operands[1]], values[scatter.operands[2]]];
        total = builder.call_like(
            scatter,
            Body::Array(Class::Scatter(indexing)),
            operands,
            node.def.results.clone(),
        )[0];
    }
    Some(smallvec![total])
}
