//! Tracing: running Rust code on handles, so that each op it calls adds a node to a graph.
//!
//! Users' closures, composites' bodies and derivative rules all run this way. The types of the
//! handles carry the compile-time checks: a [`Var`] is a value, a [`Tangent`] goes only where an op
//! is linear, and an undeclared residual goes nowhere.

mod apply;
mod arg;
mod constant;
mod frame;
mod instantiate;
mod operand;
mod operand_list;
mod operators;
mod outputs;
mod rejected;
mod rule_args;
mod tangent;
mod var;

pub(crate) use apply::{Callee, apply, apply_to_values, broadcast, convert};
pub use arg::Arg;
pub use constant::Constant;
pub(crate) use frame::{build, run_block, with_builder};
pub use operand::{Accepts, Fixed, Linear, OneLinear, Operand, Operands, Sole, call};
pub use operand_list::Many;
pub use outputs::{TraceInputs, TraceOutputs};
pub use rejected::Rejected;
pub use rule_args::{
    InputNotInResiduals, LinearInTranspose, OutputInTranspose, OutputNotInResiduals, RuleArgs, Tangents,
};
pub use tangent::Tangent;
pub use var::{Value, Var};

use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::primitive::OpSet;

/// Records the ops that `function` applies to inputs of these types, with the operators of set `S`.
///
/// The inputs are an array or a `Vec` of types, and the closure gets the same of [`Var`]s. It returns
/// a value, or a tuple, array or `Vec` of them, perhaps in a `Result`. Ops do not fail on the spot:
/// the first error is kept with its caller's file and line, and returned from here.
#[track_caller]
pub fn trace<S: OpSet, I: TraceInputs, O: TraceOutputs>(
    inputs: I,
    function: impl FnOnce(I::Vars) -> O,
) -> Result<Graph> {
    let caller = std::panic::Location::caller();
    let here = |error: Error| if error.location().is_some() { error } else { error.at(caller) };
    let graph = build(S::roles(), || {
        let vars = inputs.declare()?;
        let mut outputs = Vec::new();
        frame::run_closure(|| function(vars).collect(&mut outputs))?;
        let values = outputs.iter().enumerate().map(|(position, output)| {
            output.to_value().map_err(|error| error.within(format_args!("output {position} of the trace")))
        });
        values.collect()
    });
    graph.map_err(here)
}
