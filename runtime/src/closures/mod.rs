//! Functions that take a closure. [`compiled`] and [`jit_cache`] compile one. Inside a trace, [`control`] makes one a
//! region, with the loop types from [`carry`], and [`transforms`] batches one or takes its Jacobian. [`value`] has the
//! derivatives that work on both traced and eager values, and [`traced`] implements them for traces. An
//! author's op takes a closure through [`packed`], and sees it as a [`traced_fn`].
//!
//! A closure inside a trace gets a graph of its own. Each outer value that it uses is captured as an extra input of
//! that graph. So an inner derivative treats a captured value as a constant, and an outer derivative does not.

mod carry;
mod compiled;
mod control;
mod jit_cache;
mod packed;
mod traced;
mod traced_fn;
mod transforms;
mod value;

use std::panic::Location;

pub use self::compiled::{Compiled, Typed, compile};
#[cfg(feature = "xla")]
pub(crate) use self::compiled::{HasType, trace_structure};
pub use self::control::{
    bounded_while_loop, checkpoint, cond, counted_loop, first_counter, known_steps, scan, while_loop,
};
pub(crate) use self::control::{check_is_predicate, common_length};
pub use self::jit_cache::{Jit, jit};
pub use self::packed::{Packer, TracedLeaf, TreeOperand};
pub use self::traced_fn::TracedFn;
pub(crate) use self::transforms::batch_size;
pub use self::transforms::{BatchAxes, hessian, jacfwd, jacrev, vmap};
pub(crate) use self::value::{Callable, Engine, ValueOperators, folds};
pub use self::value::{Value, grad, jvp, value_and_grad, value_and_grad_with_aux, vjp};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{check_is_differentiable, label};
use crate::trace::{
    Tree, Var, Vars, build_nested, called_from, convert, declare, deferring, run_closure, tree, type_of,
    with_builder,
};

/// A closure that has been traced.
struct Closure<O> {
    /// Takes the leaves of the closure's argument, and then the captured values.
    graph: Graph,
    captured: Vec<ValueId>,
    /// The closure's return value. Only its structure is meaningful: the leaves belong to the finished inner trace.
    outputs: O,
}

/// Traces a closure on a structure like `like`, whose leaves have these types.
fn record<I: Vars, O: Tree>(like: &I, types: Vec<Type>, f: impl FnOnce(I) -> O) -> Result<Closure<O::Vars>> {
    let mut outputs = None;
    let (graph, captured) = build_nested(|| {
        let inputs = tree::refilled(like, &mut declare(types).into_iter());
        tree::values(outputs.insert(run_closure(|| f(inputs).into_vars())?))
    })?;
    let graph = graph.with_flat_reads().with_masked_updates();
    Ok(Closure { graph, captured, outputs: outputs.unwrap_or_else(tree::failed) })
}

/// A closure traced at the point where it is to be differentiated.
struct ClosureAt<O> {
    graph: Graph,
    /// The leaves of that point, and then the captured values.
    inputs: Vec<ValueId>,
    wrt: Vec<usize>,
    outputs: O,
}

/// Traces a closure for differentiation at `at`. `name` is the derivative's name in error messages.
fn record_at<I: Vars, O: Tree>(name: &str, at: &I, f: impl FnOnce(I) -> O) -> Result<ClosureAt<O::Vars>> {
    let values = tree::values(at)?;
    check_is_differentiable(at, &types(&values)).map_err(|error| error.within(name))?;
    let Closure { graph, captured, outputs } = record(at, types(&values), f)?;
    Ok(ClosureAt { graph, wrt: (0..values.len()).collect(), inputs: [values, captured].concat(), outputs })
}

fn types(values: &[ValueId]) -> Vec<Type> {
    values.iter().copied().map(type_of).collect()
}

/// Runs `call` for an API that cannot return a `Result`. An error is stored in the trace, and `failed()` is returned.
#[track_caller]
fn defer<R>(failed: impl FnOnce() -> R, call: impl FnOnce() -> Result<R>) -> R {
    let caller = Location::caller();
    deferring(|| called_from(caller, call).map_err(|error| error.or_at(caller))).unwrap_or_else(failed)
}

/// Like [`defer`], but also prefixes the error with `name`, and gives new nodes the caller's source location.
#[track_caller]
fn attempt<R>(name: &'static str, failed: impl FnOnce() -> R, call: impl FnOnce() -> Result<R>) -> R {
    fn locate(name: &'static str, caller: &'static Location<'static>) {
        with_builder(|builder| builder.locate(name, caller));
    }
    let caller = Location::caller();
    defer(failed, || {
        locate(name, caller);
        call().map_err(|error| error.within(name))
    })
}

/// The same structure, with the result of a failed op at each leaf.
fn failed_like<T: Vars>(like: &T) -> T {
    tree::overwritten(like, &Var::failed())
}

/// The value of `var`, converted to `dtype` if `var` is weakly typed and `dtype` is of the same or a higher kind.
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
