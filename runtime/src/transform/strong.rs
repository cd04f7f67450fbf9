//! Propagates strong zeros (a zero tangent times NaN or infinity is zero) to higher derivatives and to batches.
//!
//! A rule guards the products of its own tangents. But if the call being transformed belongs to an earlier derivative,
//! some of its operands are tangents too, and the rule treats them as ordinary values. For example, the derivative of
//! `t·c` has the term `t·dc`, which must be zero wherever `t` is.

use super::memo::record;
use super::scattered;
use super::tangents::Tangents;
use crate::prelude::*;
use crate::trace::with_builder;

/// Emits the nodes of `rule`, guarding the arguments that `is_tangent` marks as tangents of an earlier derivative.
pub(super) fn inherit(
    arguments: &[Option<ValueId>],
    is_tangent: impl Fn(usize) -> bool,
    rule: impl FnOnce(&[Option<ValueId>]) -> Result<Tangents>,
) -> Result<Tangents> {
    let present = (0..).zip(arguments).filter_map(|(at, &argument)| Some((argument?, is_tangent(at))));
    if !present.clone().any(|(_, is_tangent)| is_tangent) {
        return rule(arguments);
    }
    let (inputs, marks): (Vec<_>, Vec<_>) = present.unzip();
    // The rule may depend on an operand being a constant zero.
    let splats =
        with_builder(|builder| Vec::from_iter(inputs.iter().map(|&input| builder.nodes.splat(input))));
    let (graph, is_present) = record(arguments, &splats, rule)?;
    let results = with_builder(|builder| builder.inline_linear(&graph, &inputs, &marks));
    Ok(scattered(results, &is_present).collect())
}
