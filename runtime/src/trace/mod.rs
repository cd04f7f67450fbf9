//! Tracing: running Rust code on handles, so that each op it calls adds a node to a graph.
//!
//! Users' closures, composites' bodies and derivative rules all run this way. The types of the handles carry the
//! compile-time checks: a [`Var`] is a primal value, a [`Tangent`] is accepted only where an op is linear, and no op
//! accepts an undeclared residual.
//!
//! A call passes through these files in order. `operand`, `operand_list` and `operators` check it at compile time
//! (`rejected` stands in for an op that did not compile), `axes` counts its axes from the start, `arg` erases the operands' types, `apply` promotes them,
//! `saved` adds those that callers do not pass, `instantiate` specialises the op, and the node goes to the innermost
//! graph on the stack in `frame`. The engine adds its own nodes through `append`, and
//! `caller` finds the line to blame.
//!
//! The handles are in `var`, `tangent` and `constant`. Closures take and return them in the containers of `inputs`,
//! `tree`, `containers` and `structure`, and rule blocks receive them through `rule_args` and `batch_args`. `stepwise`
//! traces without a closure, `scope` tracks the derivative levels of eager mode, and `polymorphism` notes which blocks read extents.

mod append;
mod apply;
mod arg;
mod axes;
mod batch_args;
mod caller;
mod constant;
mod containers;
mod frame;
mod inputs;
mod instantiate;
mod operand;
mod operand_list;
pub(crate) mod operators;
mod polymorphism;
mod rejected;
mod rule_args;
mod saved;
pub(crate) mod scope;
mod stepwise;
pub(crate) mod structure;
mod tangent;
pub(crate) mod tree;
mod var;

use std::panic::Location;

use self::structure::Structure;
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;
pub(crate) use append::{
    broadcast, convert, declare, graph_for, graph_of, move_axis, place_axes, push_region, reshape, roles,
    type_of, zeros,
};
pub(crate) use apply::{Applied, Callee, Target, apply, apply_linear, apply_to_values, apply_with};
pub use arg::Arg;
pub(crate) use arg::{Args, Computed};
pub use axes::{Axes, Axis, AxisCounter, call_with_axes};
pub use batch_args::{BatchArgs, Batched};
pub(crate) use caller::called_from;
pub use constant::Constant;
pub(crate) use frame::{
    build, build_nested, deferring, draft, expanding, guess, refuse, run_block, run_closure, untraced,
    with_builder,
};
pub use inputs::TraceInputs;
pub(crate) use operand::call_target;
pub use operand::{
    Accepts, Fixed, Join, Linear, Linearity, Mode, OneLinear, Operand, Operands, Shaped, Sole, call,
};
pub use operand_list::Many;
pub(crate) use polymorphism::{enter_block, is_polymorphic};
pub use rejected::Rejected;
pub(crate) use rule_args::run_rule_block;
pub use rule_args::{
    InputNotInResiduals, LinearInSave, LinearInTranspose, OutputInTranspose, OutputNotInResiduals, RuleArgs,
    Tangents, Unreadable,
};
pub(crate) use saved::reuse_saved;
pub use stepwise::GraphBuilder;
pub use tangent::Tangent;
pub use tree::{Leaf, Tree, Vars};
pub use var::Var;

/// Records the ops that `function` applies to inputs of these types, with the operators of set `S`.
///
/// The inputs are an array or a `Vec` of types, and the closure gets an array or a `Vec` of [`Var`]s to match. It
/// returns a value, or a tuple, array or `Vec` of values, optionally in a `Result`. Ops do not fail on the spot: the
/// first error is kept with its caller's file and line, and returned from here.
#[track_caller]
pub fn trace<S: OpSet, I: TraceInputs, O: Tree>(
    inputs: I,
    function: impl FnOnce(I::Vars) -> O,
) -> Result<Graph> {
    trace_for::<S, I, O>(Location::caller(), inputs, function)
}

/// Like [`trace`], but reports an error that has no location at `caller`.
pub(crate) fn trace_for<S: OpSet, I: TraceInputs, O: Tree>(
    caller: &'static Location<'static>,
    inputs: I,
    function: impl FnOnce(I::Vars) -> O,
) -> Result<Graph> {
    instantiate::forget_programs();
    let graph = build(S::roles(), || {
        let vars = inputs::declare_inputs(inputs)?;
        called_from(caller, || outputs_of(|| function(vars)))
    });
    graph.map_err(|error| error.or_at(caller))
}

/// The values that a closure returns, or the first error of an op in the innermost graph.
fn outputs_of<O: Tree>(closure: impl FnOnce() -> O) -> Result<Vec<ValueId>> {
    let outputs = run_closure(|| closure().into_vars())?.leaves().into_iter().enumerate();
    let value = |(position, output): (usize, Var)| {
        output.value().map_err(|error| error.within(format_args!("output {position} of the trace")))
    };
    outputs.map(value).collect()
}
