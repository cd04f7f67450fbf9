//! Prints values and gradients from inside a trace.

use primula_ir::AnyScalar;
use primula_macros::primitive;

use crate::closures::Value;
use crate::declare::{In, Op, Out, Primitive};
use crate::prelude::*;
use crate::trace::structure::Structure;
use crate::trace::{Tree, Var};

/// Prints each leaf of `values` to standard error, each time that this line would run in plain Rust.
///
/// In a trace, it prints when the graph runs: at every step of a loop, and only in the branch that is taken. Prints keep
/// their order. They are never merged, hoisted or dropped, not even from a gradient that needs none of the values, and
/// a backward pass does not repeat them.
///
/// Under `vmap`, it prints once for each example. Where only some examples take a branch or a step, each of the others
/// repeats one that does. A graph with a print cannot be emitted as source.
///
/// ```
/// # use primula::prelude::*;
/// let sums = compile(Type::f64([3]), |xs| {
///     scan(0.0, xs, |sum, x| {
///         debug_print("sum", sum);
///         (sum + x, ())
///     })
/// })?;
/// sums.run(Tensor::from([1.0, 2.0, 3.0]))?; // Prints "sum = 0.0", "sum = 1.0" and "sum = 3.0".
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn debug_print<V: Value>(label: &str, values: impl Tree<V>) {
    let values = values.into_vars();
    for (leaf, name) in values.leaves().into_iter().zip(values.leaf_names()) {
        let dot = if name.is_empty() || name.starts_with('[') { "" } else { "." };
        _ = print(&leaf, format!("{label}{dot}{name}"));
    }
}

/// Returns `x`, and prints the gradient by it to standard error when a backward pass gets there.
///
/// Only uses of the result add to that gradient, so write `let x = debug_gradient("x", x);`.
#[must_use]
#[track_caller]
pub fn debug_gradient<V: Value>(label: &str, x: impl Tree<V, Vars = V>) -> V {
    watch(&x.into_vars(), format!("gradient by {label}"))
}

pub(crate) fn is_print(op: &Op) -> bool {
    op.rule() == Print::RULE
}

#[primitive(crate = crate)]
fn print<T: AnyScalar>(x: In<T>, _token: Out<bool>, #[param] label: String) -> Result<()> {
    shape!(Type::bool([0]));
    check!(skip);
    show(&label, &Tensor::new(x.shape(), x.to_vec())?);
    Ok(())
}

fn show(label: &str, tensor: &Tensor) {
    eprintln!("{label} ={}{tensor}", if tensor.rank() > 1 { "\n" } else { " " });
}

#[primitive(crate = crate)]
fn watch(x: Var, #[param] label: String) -> Var {
    jvp!(|dx| dx);
    vjp!(|ct| {
        ct.var.into_iter().for_each(|ct| _ = print(ct, label.clone()));
        ct
    });
    check!(skip);
    x
}
