//! If-conversion: a `cond` whose arms are cheap and cannot fail runs both, and selects its results.
//!
//! The step of a loop then stays one piece of straight-line code, where a branch would cut it into three.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Control, Node, Region, Values};

use super::builder::Builder;
use crate::options::Thresholds;

/// The work of a node in additions, or `None` if it may fail, has an effect or may run in place.
fn cost(node: &Node) -> Option<usize> {
    node.region().is_none().then_some(())?;
    let Some(call) = node.call() else { return Some(0) };
    let result = &node.def.results[0];
    match &call.body {
        Body::Map(program) if program.calls.is_empty() => program.cost().checked_mul(result.size()),
        Body::Array(Class::View(_) | Class::Iota(_)) => Some(0),
        // These may copy.
        Body::Array(Class::Reshape | Class::Place(_)) => Some(result.size()),
        Body::Array(Class::Reduce(..)) => Some(call.operands[0].size()),
        Body::Array(Class::Contract(axes)) => axes
            .spread(&call.operands, result)
            .0
            .iter()
            .try_fold(1, |size: usize, &extent| size.checked_mul(extent)),
        _ => None,
    }
}

/// `sums` lists the operands that are running totals of gradients.
pub(super) fn as_selects(
    builder: &mut Builder,
    region: &Region,
    operands: &[ValueId],
    sums: &[usize],
    thresholds: Thresholds,
) -> Option<Values> {
    (region.control == Control::Cond).then_some(())?;
    let types = region.result_types();
    let costs =
        region.graphs.iter().flat_map(Ssa::steps).map(cost).chain(types.iter().map(|ty| Some(ty.size())));
    costs.into_iter().try_fold(thresholds.speculated, |left, cost| left.checked_sub(cost?))?;

    // A gradient that the arms only add to must stay a plain sum, so that its loop still compensates it.
    let (mut inputs, mut totals) = (operands.to_vec(), vec![None; types.len()]);
    for (at, (result, _)) in sums.iter().filter_map(|&at| Some((at, region.accumulates(at)?))) {
        let zeros = builder.splat(Literal::ZERO, region.graphs[0].nodes.ty(ValueId::new(at)).clone());
        totals[result].get_or_insert_with(|| {
            builder.reshape(std::mem::replace(&mut inputs[at], zeros), types[result].shape().clone())
        });
    }
    let [taken, other] = [0, 1].map(|arm| builder.inline(&region.graphs[arm], &inputs));
    let results = taken.into_iter().zip(other).zip(totals).map(|((taken, other), total)| {
        let selected = builder.select(operands[0], taken, other);
        total.map_or(selected, |total| builder.add(total, selected))
    });
    Some(results.collect())
}
