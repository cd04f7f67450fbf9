//! Passes strong zeros on to higher derivatives, and to batches.
//!
//! A rule guards the products of its own tangents. But if the call that it transforms is part of an earlier derivative,
//! some operands of that call are tangents too, which the rule takes for ordinary values. The derivative of `t·c` has the
//! term `t·dc`, and that must be zero wherever `t` is.

use super::memo::record;
use super::scattered;
use super::tangents::Tangents;
use crate::prelude::*;
use crate::trace::with_builder;

/// Adds what `rule` adds for these arguments, of which those that `is_tangent` picks are tangents of an earlier derivative.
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
