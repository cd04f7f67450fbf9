//! Jacobians and batching of a closure, inside a trace.

use std::panic::Location;

use super::{Closure, ClosureAt, Value, defer, inline, record, record_at, types};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{Structure, label};
use crate::trace::{Tree, Var, Vars, move_axis, tree};

/// The Jacobian of a closure at one array, as [`Graph::jacfwd`] gives it.
#[must_use]
#[track_caller]
pub fn jacfwd<O: Tree<Vars = Var>>(x: impl Tree<Vars = Var>, f: impl FnOnce(Var) -> O) -> Var {
    matrix("jacfwd", Graph::jacfwd, x.into_vars(), f)
}

/// The Jacobian of a closure at one array, as [`Graph::jacrev`] gives it.
#[must_use]
#[track_caller]
pub fn jacrev<O: Tree<Vars = Var>>(x: impl Tree<Vars = Var>, f: impl FnOnce(Var) -> O) -> Var {
    matrix("jacrev", Graph::jacrev, x.into_vars(), f)
}

/// The Hessian of a closure at one array, as [`Graph::hessian`] gives it.
#[must_use]
#[track_caller]
pub fn hessian<O: Tree<Vars = Var>>(x: impl Tree<Vars = Var>, f: impl FnOnce(Var) -> O) -> Var {
    matrix("hessian", Graph::hessian, x.into_vars(), f)
}

#[track_caller]
fn matrix<O: Tree<Vars = Var>>(
    name: &str,
    derive: fn(&Graph, &[usize]) -> Result<Graph>,
    x: Var,
    f: impl FnOnce(Var) -> O,
) -> Var {
    defer(Var::failed, || {
        let ClosureAt { graph, inputs, wrt, outputs } = record_at(name, &x, f)?;
        Ok(tree::refilled(&outputs, &mut inline(&derive(&graph, &wrt)?, &[&inputs])))
    })
}

/// The axes of a [`vmap`]: one number for all the leaves, or a list with an entry for each. The one number may be negative, and
/// then counts from the end of each leaf. An entry of `None` marks a leaf that the examples share.
pub trait BatchAxes: EachLeaf {}

impl<T: EachLeaf> BatchAxes for T {}

pub trait EachLeaf {
    fn for_leaves<V: Value>(self, leaves: &[V]) -> Result<Vec<Option<usize>>>;
}

impl EachLeaf for usize {
    fn for_leaves<V: Value>(self, leaves: &[V]) -> Result<Vec<Option<usize>>> {
        Ok(vec![Some(self); leaves.len()])
    }
}

impl EachLeaf for i32 {
    fn for_leaves<V: Value>(self, leaves: &[V]) -> Result<Vec<Option<usize>>> {
        let counted = |leaf: &V| {
            leaf.__check()?;
            let axis = if self < 0 { leaf.rank() } else { 0 }.checked_add_signed(self as isize);
            ensure!(axis.is_some(), "vmap: an input is {}, which has no axis {self}", leaf.ty());
            Ok(axis)
        };
        leaves.iter().map(counted).collect()
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<$($generics)*> EachLeaf for $List {
            fn for_leaves<V: Value>(self, _: &[V]) -> Result<Vec<Option<usize>>> {
                Ok(self[..].to_vec())
            }
        }
    )*};
}

lists! {
    [] &[Option<usize>], [] Vec<Option<usize>>, [] &Vec<Option<usize>>,
    [const N: usize] [Option<usize>; N], [const N: usize] &[Option<usize>; N]
}

/// Applies a closure to each example of a batch, with no loop, and stacks its results along a new first axis.
///
/// `axes` says which axis of each leaf of `inputs` runs over the examples. All the examples share the outer values that
/// the closure uses.
///
/// With eager inputs, a clone of the closure runs for each example in turn.
///
/// ```
/// # use primula::prelude::*;
/// let columns = Tensor::from([[1, 2], [3, 4]]);
/// let products = compile(&columns, |m| vmap(m, 1, |column| column.at(0) * column.at(1)))?;
/// assert_eq!(products.run(&columns)?, [3, 8].into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn vmap<V: Value, X: Tree<V>, O: Tree<V>>(
    inputs: X,
    axes: impl BatchAxes,
    f: impl FnOnce(X::Vars) -> O + Clone,
) -> O::Vars {
    let inputs = inputs.into_vars();
    match axes.for_leaves(&inputs.leaves()) {
        Ok(axes) => V::__vmap(inputs, &axes, |example| f(example).__try_into_vars()),
        Err(error) => tree::filled(&V::from_error(error.or_at(Location::caller()))),
    }
}

#[track_caller]
pub(super) fn traced_vmap<X: Vars, O: Vars>(
    like: &X,
    axes: &[Option<usize>],
    f: impl FnOnce(X) -> Result<O>,
) -> O {
    defer(tree::failed, || {
        let (size, values) = batch_first(like, axes).map_err(|error| error.within("vmap"))?;
        let example = |(ty, axis): (Type, &Option<_>)| if axis.is_some() { ty.unstacked() } else { ty };
        let examples = types(&values).into_iter().zip(axes).map(example);
        let Closure { graph, captured, outputs } = record(like, examples.collect(), f)?;
        let axes =
            Vec::from_iter(axes.iter().map(|axis| axis.and(Some(0))).chain(captured.iter().map(|_| None)));
        Ok(tree::refilled(&outputs, &mut inline(&graph.vmap(size, &axes)?, &[&values, &captured])))
    })
}

/// The batch size, and the leaves with their batch axes moved first.
fn batch_first(inputs: &impl Vars, axes: &[Option<usize>]) -> Result<(usize, Vec<ValueId>)> {
    let values = tree::values(inputs)?;
    let size = batch_size(inputs, &types(&values), axes)?;
    let moved = values
        .into_iter()
        .zip(axes)
        .map(|(value, axis)| axis.map_or(Ok(value), |axis| move_axis(value, axis, 0)));
    Ok((size, moved.collect::<Result<_>>()?))
}

/// The number of examples, on which the leaves of these types must agree.
pub(crate) fn batch_size<V>(inputs: &impl Vars<V>, types: &[Type], axes: &[Option<usize>]) -> Result<usize> {
    let given = axes.len();
    ensure!(given == types.len(), "`axes` has length {given}, for {}", count(types.len(), "input"));
    let mut first = None;
    for (position, (ty, axis)) in types.iter().zip(axes).enumerate() {
        let Some(axis) = *axis else { continue };
        let which = label(inputs, position);
        ensure!(axis < ty.rank(), "input {which} is {ty}, which has no axis {axis}");
        let (other, size) = *first.get_or_insert((position, ty.shape()[axis]));
        ensure!(
            ty.shape()[axis] == size,
            "the batch sizes differ: input {} has {size} examples, but input {which}, {ty}, has {} along axis {axis}",
            label(inputs, other),
            ty.shape()[axis]
        );
    }
    let Some((_, size)) = first else { bail!("no input is mapped, so the batch size is unknown") };
    Ok(size)
}
