//! `cond`, `scan` and `vmap` on eager values. Each runs its closure as plain Rust would, so derivatives see the ops in it.

use std::panic::Location;

use itertools::Itertools;

use super::{Eager, handle};
use crate::closures::{batch_size, check_is_predicate, common_length};
use crate::declare::{Op, OpSet};
use crate::prelude::*;
use crate::trace::structure::{Outline, label, refilled};
use crate::trace::{Arg, Callee, Computed, Target, Vars};

/// The most arrays that one op joins, so that a long stack compiles few signatures.
const MOST_JOINED: usize = 16;

pub(super) fn cond<S: OpSet, O>(
    predicate: &Eager<S>,
    if_true: impl FnOnce() -> Result<O>,
    if_false: impl FnOnce() -> Result<O>,
) -> Result<O> {
    let predicate = predicate.tensor()?;
    check_is_predicate("the predicate", predicate.type_ref())?;
    if predicate.item()? { if_true() } else { if_false() }
}

#[track_caller]
pub(super) fn scan<S: OpSet, C: Vars<Eager<S>>, X: Vars<Eager<S>>, Y: Vars<Eager<S>>>(
    init: &C,
    xs: &X,
    mut step: impl FnMut(C, X) -> Result<(C, Y)>,
) -> Result<(C, Y)> {
    let (length, outline, ops) =
        (common_length(xs, &types(xs)?)?, Outline::of(init), Arranger(Location::caller()));
    let mut carry = init.clone();
    let ys = each(xs, &vec![Some(0); xs.leaves().len()], length, |x| {
        loop {
            let (next, y) = step(carry.clone(), x.clone())?;
            outline.check(&next).map_err(|error| error.within("the next carry"))?;
            let next = conformed(&ops, &next, &carry)?;
            let mut pairs = carry.leaves().into_iter().zip(next.leaves());
            // A real literal of another precision does no harm, if a later step shows the types of the results.
            let is_alike = |old: DType, new: DType| {
                old == new || length > 1 && [old.kind(), new.kind()] == [Kind::Real; 2]
            };
            if pairs.all(|(old, new)| is_alike(old.dtype(), new.dtype()) || new.handle.check().is_err()) {
                carry = if length == 0 { carry.clone() } else { next };
                return Ok(y);
            }
            // The step ran on a literal of another type, so it may have divided integers. It runs again, as it is traced again.
            carry = carry.zip_leaves(&next, |old, new| ops.adapted(old.clone(), new))?;
        }
    })?;
    Ok((carry, ys))
}

#[track_caller]
pub(super) fn vmap<S: OpSet, X: Vars<Eager<S>>, O: Vars<Eager<S>>>(
    inputs: &X,
    axes: &[Option<usize>],
    f: impl FnOnce(X) -> Result<O> + Clone,
) -> Result<O> {
    each(inputs, axes, batch_size(inputs, &types(inputs)?, axes)?, |example| f.clone()(example))
}

/// The next carry, with each literal in the type of the carry before it. Only a carry that was a literal may change its type.
fn conformed<S: OpSet, C: Vars<Eager<S>>>(ops: &Arranger, next: &C, before: &C) -> Result<C> {
    let leaves = next.leaves().into_iter().zip(before.leaves()).enumerate().map(|(position, (leaf, old))| {
        let leaf = ops.adapted(leaf, &old);
        let (ty, next_type) = (ops.adapted(old, &leaf).ty(), leaf.ty());
        ensure!(
            ty == next_type || leaf.handle.check().is_err(),
            "carry {} changes its type: it starts as {ty}, but a step gives {next_type}",
            label(before, position)
        );
        Ok(leaf)
    });
    Ok(refilled(next, leaves.collect::<Result<_>>()?))
}

fn types<S: OpSet>(values: &impl Vars<Eager<S>>) -> Result<Vec<Type>> {
    values.leaves().iter().map(|leaf| leaf.handle.check().map(|()| leaf.ty())).collect()
}

/// Applies `f` to each of `count` slices, and stacks its results. With no slice, it runs once on zeros to find their types.
#[track_caller]
fn each<S: OpSet, X: Vars<Eager<S>>, O: Vars<Eager<S>>>(
    inputs: &X,
    axes: &[Option<usize>],
    count: usize,
    mut f: impl FnMut(X) -> Result<O>,
) -> Result<O> {
    let ops = Arranger(Location::caller());
    let slices = inputs.leaves().into_iter().zip(axes).map(|(leaf, axis)| match *axis {
        Some(axis) if count == 0 && leaf.requires_grad() => {
            Ok(vec![ops.apply(S::roles().sum((vec![axis],)), &[leaf])])
        }
        Some(axis) if count == 0 => {
            Ok(vec![Tensor::zeros(leaf.ty().with_shape(without(&leaf.shape(), axis)))?.into()])
        }
        Some(axis) => Ok(ops.unstack(&leaf, axis)),
        None => Ok(vec![leaf; count.max(1)]),
    });
    let slices = slices.collect::<Result<Vec<_>>>()?;
    let results = (0..count.max(1))
        .map(|index| f(refilled(inputs, slices.iter().map(|all| all[index].clone()).collect())));
    let results = results.collect::<Result<Vec<_>>>()?;
    if count == 0 {
        return results[0].try_map_leaves(|leaf| ops.stack_of_none(leaf));
    }
    let (outline, mut columns) = (Outline::of(&results[0]), vec![Vec::new(); results[0].leaves().len()]);
    for result in &results {
        outline.check(result).map_err(|error| error.within("its results change"))?;
        types(result)?;
        columns.iter_mut().zip(result.leaves()).for_each(|(column, leaf)| column.push(leaf));
    }
    Ok(refilled(&results[0], columns.iter().map(|column| ops.stack(column)).collect::<Result<_>>()?))
}

fn without(shape: &Shape, axis: usize) -> Shape {
    [&shape[..axis], &shape[axis + 1..]].concat().into()
}

/// Calls the ops that play roles, on behalf of a line of the user's.
struct Arranger(&'static Location<'static>);

impl Arranger {
    fn apply<S: OpSet>(&self, op: Result<Op>, operands: &[Eager<S>]) -> Eager<S> {
        let args = Vec::from_iter(operands.iter().map(|operand| Arg::Eager(&operand.handle)));
        let call =
            |op| handle::apply(S::roles(), &Callee { target: Target::Op(op), location: Some(self.0) }, &args);
        let [result] = op.map_or_else(|error| [handle::Handle::new(Err(error))], call);
        Eager::wrap(result)
    }

    /// It halves the axis again and again. The gradient of each slice would otherwise take a pass over the whole array.
    fn unstack<S: OpSet>(&self, x: &Eager<S>, axis: usize) -> Vec<Eager<S>> {
        let (shape, x) = (x.shape(), std::slice::from_ref(x));
        if shape[axis] == 1 {
            return vec![self.apply(S::roles().reshape((without(&shape, axis),)), x)];
        }
        let halves = [0, shape[axis] / 2, shape[axis]].into_iter().tuple_windows().map(|(first, end)| {
            let (mut start, mut stop) = (vec![0; shape.rank()], shape.to_vec());
            (start[axis], stop[axis]) = (first, end);
            self.apply(S::roles().slice((start, stop, vec![1; shape.rank()])), x)
        });
        halves
            .flat_map(|half| {
                if half.handle.check().is_ok() { self.unstack(&half, axis) } else { vec![half; shape[axis]] }
            })
            .collect()
    }

    /// Converts a literal to the element type of `like`, if that can hold it.
    fn adapted<S: OpSet>(&self, x: Eager<S>, like: &Eager<S>) -> Eager<S> {
        let (own, dtype) = (x.dtype(), like.dtype());
        if !x.handle.is_weak || like.handle.check().is_err() || own.kind() > dtype.kind() {
            return x;
        }
        let converted = if own == dtype { x } else { self.apply(S::roles().convert((dtype,)), &[x]) };
        Eager::wrap(handle::Handle { is_weak: like.handle.is_weak, ..converted.handle })
    }

    /// An empty stack of rows like this one. It keeps the row's history, and any error that its made-up zeros did not cause.
    fn stack_of_none<S: OpSet>(&self, row: &Eager<S>) -> Result<Eager<S>> {
        let ty = row.ty().stacked(0);
        match row.handle.check() {
            Err(error) if !matches!(error.kind(), ErrorKind::IndexOutOfRange | ErrorKind::Kernel) => {
                Err(error)
            }
            Ok(()) if row.requires_grad() => Ok(self.apply(
                S::roles().broadcast((ty.shape().clone(), (1..ty.rank()).collect())),
                std::slice::from_ref(row),
            )),
            _ => Tensor::zeros(ty).map(Eager::from),
        }
    }

    /// A row that is a literal takes the type of the others.
    fn stack<S: OpSet>(&self, rows: &[Eager<S>]) -> Result<Eager<S>> {
        let like =
            rows.iter().max_by_key(|row| (!row.handle.is_weak, row.dtype().kind())).unwrap_or(&rows[0]);
        let rows = Vec::from_iter(rows.iter().map(|row| self.adapted(row.clone(), like)));
        if let Some((first, other)) = rows.iter().map(Eager::ty).tuple_windows().find(|(a, b)| a != b) {
            bail!("one slice gives {first} and another {other}, so they cannot be stacked");
        }
        let lifted = |row: &Eager<S>| {
            self.apply(S::roles().reshape((row.ty().stacked(1).shape().clone(),)), std::slice::from_ref(row))
        };
        let mut parts = Vec::from_iter(rows.iter().map(lifted));
        while parts.len() > 1 {
            parts = parts
                .chunks(MOST_JOINED)
                .map(|parts| self.apply(S::roles().concatenate((0,)), parts))
                .collect();
        }
        Ok(parts.remove(0))
    }
}
