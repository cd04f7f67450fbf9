//! Derivatives of a closure on eager values. Each derivative wraps the closure's argument in a layer of its own.

use std::panic::Location;

use super::Eager;
use super::array::{Array, Dispatcher, GradSlot, Link, Mark};
use super::handle::{Handle, fitted};
use crate::autograd::pull_back;
use crate::declare::OpSet;
use crate::prelude::*;
use crate::trace::scope::OpenDerivative;
use crate::trace::structure::{Outline, check_is_differentiable, label};
use crate::trace::{Computed, Vars};

/// A closure that has run.
struct Run<O> {
    dispatcher: Dispatcher,
    tier: OpenDerivative,
    /// The leaves of the closure's argument and of its results, including their layers at this tier.
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    results: O,
}

fn handles<S: OpSet>(values: &impl Vars<Eager<S>>) -> Vec<Handle> {
    values.leaves().into_iter().map(|leaf| leaf.handle).collect()
}

fn arrays<S: OpSet>(values: &impl Vars<Eager<S>>) -> Result<Vec<Array>> {
    handles(values).iter().map(|handle| Ok(handle.array()?.into_owned())).collect()
}

fn types(arrays: &[Array]) -> Vec<Type> {
    arrays.iter().map(|array| array.ty().clone()).collect()
}

/// The same structure with new leaves. Each new leaf is weakly typed if the leaf that it replaces is.
fn refilled<S: OpSet, T: Vars<Eager<S>>>(like: &T, arrays: impl IntoIterator<Item = Array>) -> T {
    let mut arrays = arrays.into_iter();
    like.map_leaves(|Eager { handle, .. }| {
        let array = arrays.next().expect("there is one for each leaf");
        Eager::wrap(Handle { is_weak: handle.is_weak, ..Handle::new(Ok(array)) })
    })
}

/// The arrays of a tangent or cotangent, checked against the structure of `like` and against `types`.
fn fitted_to<S: OpSet, T: Vars<Eager<S>>>(
    dispatcher: &mut Dispatcher,
    like: &T,
    noun: &str,
    given: &T,
    types: &[Type],
) -> Result<Vec<Array>> {
    let handles = handles(given);
    handles.iter().try_for_each(Handle::check)?;
    Outline::of(like).check(given).map_err(|error| error.within(format_args!("the {noun}")))?;
    fitted(dispatcher, noun, |position| label(given, position), &handles, types)
}

fn zeros(like: &Array) -> Result<Array> {
    Tensor::zeros(like.ty()).map(Array::Plain)
}

#[track_caller]
fn run<S: OpSet, X: Vars<Eager<S>>, O: Vars<Eager<S>>>(
    x: &X,
    marks: impl FnOnce(&mut Dispatcher, &[Type]) -> Result<Vec<Mark>>,
    f: impl FnOnce(X) -> Result<O>,
) -> Result<Run<O>> {
    let (mut dispatcher, tier) =
        (Dispatcher::new(S::roles(), Some(Location::caller())), OpenDerivative::new());
    let inputs = arrays(x)?;
    check_is_differentiable(x, &types(&inputs))?;
    let marks = marks(&mut dispatcher, &types(&inputs))?;
    let inputs =
        Vec::from_iter(inputs.into_iter().zip(marks).map(|(input, mark)| input.under(&tier.0, Some(mark))));
    let results = f(refilled(x, inputs.iter().cloned()))?;
    Ok(Run { dispatcher, tier, inputs, outputs: arrays(&results)?, results })
}

impl<O> Run<O> {
    fn values<S: OpSet>(&self) -> O
    where
        O: Vars<Eager<S>>,
    {
        refilled(&self.results, self.outputs.iter().map(|output| output.split(self.tier.0.level).0.clone()))
    }
}

#[track_caller]
pub(super) fn jvp<S: OpSet, X: Vars<Eager<S>>, O: Vars<Eager<S>>>(
    x: &X,
    tangent: &X,
    f: impl FnOnce(X) -> Result<O>,
) -> Result<(O, O)> {
    let marks = |dispatcher: &mut Dispatcher, types: &[Type]| {
        Ok(fitted_to(dispatcher, x, "tangent", tangent, types)?.into_iter().map(Mark::Tangent).collect())
    };
    let run = run(x, marks, f)?;
    let tangents = run.outputs.iter().map(|output| {
        output
            .split(run.tier.0.level)
            .1
            .map_or(Ok(None), Mark::tangent)?
            .cloned()
            .map_or_else(|| zeros(output), Ok)
    });
    Ok((run.values(), refilled(&run.results, tangents.collect::<Result<Vec<_>>>()?)))
}

/// With no cotangent, the closure's first result is a loss, and the others are not differentiated.
#[track_caller]
pub(super) fn vjp<S: OpSet, X: Vars<Eager<S>>, O: Vars<Eager<S>>>(
    x: &X,
    cotangent: Option<&O>,
    f: impl FnOnce(X) -> Result<O>,
) -> Result<(O, X)> {
    let leaf = |ty: &Type| Link::leaf(GradSlot::default(), ty.clone()).map(Mark::History);
    let mut run = run(x, |_, types| types.iter().map(leaf).collect(), f)?;
    let (level, outputs) = (run.tier.0.level, types(&run.outputs));
    let link = |array: &Array| array.split(level).1.and_then(Mark::link).cloned();
    let seeds = match cotangent {
        Some(cotangent) => fitted_to(&mut run.dispatcher, &run.results, "cotangent", cotangent, &outputs)?,
        None => {
            Type::check_is_loss(&outputs[..1])?;
            vec![Array::Plain(Tensor::splat(&outputs[0], Literal::ONE)?)]
        }
    };

    #[expect(clippy::mutable_key_type, reason = "a link is hashed by its address")]
    let mut totals = FxHashMap::default();
    for (link, seed) in run.outputs.iter().zip(seeds).filter_map(|(output, seed)| Some((link(output)?, seed)))
    {
        let total = run.dispatcher.add(totals.get(&link), seed)?;
        totals.insert(link, total);
    }
    pull_back(&mut run.dispatcher, totals, false)?;
    let gradients = run.inputs.iter().map(|input| {
        link(input).and_then(|link| link.slot()?.lock().take()).map_or_else(|| zeros(input), Ok)
    });
    Ok((run.values(), refilled(x, gradients.collect::<Result<Vec<_>>>()?)))
}
