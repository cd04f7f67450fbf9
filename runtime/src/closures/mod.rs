//! Functions that take a closure inside a trace: control flow, and transforms of a part of the trace.
//!
//! The closure is traced into a graph of its own. An outer value that it uses is captured: it becomes one
//! more input of that graph. So an inner derivative sees it as a constant, and an outer one does not.

mod carry;
mod compiled;
mod control;
mod jit_cache;
mod traced;
mod transforms;
mod value;

use std::panic::Location;

pub use self::compiled::{Compiled, Parameters, Typed, compile};
pub use self::control::{bounded_while_loop, checkpoint, cond, scan, while_loop};
pub use self::jit_cache::{Jit, jit};
pub use self::transforms::{BatchAxes, hessian, jacfwd, jacrev, vmap};
pub(crate) use self::value::{Callable, Engine, ValueOperators, folds};
pub use self::value::{Value, grad, jvp, value_and_grad, value_and_grad_with_aux, vjp};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{check_is_differentiable, label};
use crate::trace::{
    Tree, Var, Vars, build_nested, convert, declare, deferring, run_closure, tree, type_of, with_builder,
};

/// A closure that has been traced.
struct Closure<O> {
    /// Takes the leaves of the closure's argument, and then the captured values.
    graph: Graph,
    captured: Vec<ValueId>,
    /// What it returned. Only the structure still means anything.
    outputs: O,
}

/// Traces a closure on a structure like `like`, whose leaves have these types.
fn record<I: Vars, O: Tree>(like: &I, types: Vec<Type>, f: impl FnOnce(I) -> O) -> Result<Closure<O::Vars>> {
    let mut outputs = tree::failed();
    let (graph, captured) = build_nested(|| {
        let inputs = tree::refilled(like, &mut declare(types).into_iter());
        outputs = run_closure(|| f(inputs).into_vars())?;
        tree::values(&outputs)
    })?;
    Ok(Closure { graph, captured, outputs })
}

/// A closure that is traced at some values.
struct ClosureAt<O> {
    graph: Graph,
    /// Those values, and then the captured ones.
    inputs: Vec<ValueId>,
    wrt: Vec<usize>,
    outputs: O,
}

/// Traces the closure of the derivative with this name.
fn record_at<I: Vars, O: Tree>(name: &str, at: &I, f: impl FnOnce(I) -> O) -> Result<ClosureAt<O::Vars>> {
    let values = tree::values(at)?;
    check_is_differentiable(at, &types(&values)).map_err(|error| error.within(name))?;
    let Closure { graph, captured, outputs } = record(at, types(&values), f)?;
    Ok(ClosureAt { graph, wrt: (0..values.len()).collect(), inputs: [values, captured].concat(), outputs })
}

fn types(values: &[ValueId]) -> Vec<Type> {
    values.iter().copied().map(type_of).collect()
}

/// Makes a call that cannot return its error. The trace keeps that, and the call gives `failed`.
#[track_caller]
fn defer<R>(failed: impl FnOnce() -> R, call: impl FnOnce() -> Result<R>) -> R {
    let caller = Location::caller();
    deferring(|| call().map_err(|error| error.or_at(caller))).unwrap_or_else(failed)
}

/// Likewise, and puts a name before the error.
#[track_caller]
fn attempt<R>(name: &'static str, failed: impl FnOnce() -> R, call: impl FnOnce() -> Result<R>) -> R {
    let caller = Location::caller();
    defer(failed, || {
        with_builder(|builder| builder.locate(name, caller));
        call().map_err(|error| error.within(name))
    })
}

/// The same structure, with the result of a failed op at each leaf.
fn failed_like<T: Vars>(like: &T) -> T {
    tree::overwritten(like, &Var::failed())
}

/// The value of a `Var`. If literals alone set its type, and this one can hold it, it takes that.
fn adapted(var: Var, dtype: DType) -> Result<ValueId> {
    let value = var.value()?;
    if var.is_weak && var.dtype().kind() <= dtype.kind() { convert(value, dtype) } else { Ok(value) }
}

/// The leaves of a structure, which must have these types.
fn fitted(noun: &str, given: &impl Vars, expected: &[Type]) -> Result<Vec<ValueId>> {
    let leaves = given.leaves();
    Type::check_count(noun, leaves.len(), expected)?;
    let values = leaves.into_iter().zip(expected).enumerate().map(|(position, (var, ty))| {
        let value = adapted(var, ty.dtype())?;
        ty.check_is(noun, label(given, position), &type_of(value)).map(|()| value)
    });
    values.collect()
}

fn inline(graph: &Graph, inputs: &[&[ValueId]]) -> std::vec::IntoIter<ValueId> {
    with_builder(|builder| builder.inline(graph, &inputs.concat())).into_iter()
}
