//! Infers the types of a loop's carries. A carry that starts as a literal takes the type that the step gives it.
//!
//! Inference needs one trace of the step to learn the type, and another with that type. Nested loops would double the
//! traces at each level. So a trace that may be repeated is a *draft*, in which an inner loop guesses its result types
//! after a single trace.

use super::{Closure, adapted, inline, record, types};
use crate::graph::{Fixpoints, Graph, Need};
use crate::prelude::*;
use crate::trace::structure::{Outline, label, refilled};
use crate::trace::{Var, Vars, convert, draft, graph_of, guess, tree, type_of};

/// Traces a step whose graph takes a structure like `others`, and then the carry. Also returns the promoted `init`.
pub(super) fn record_loop<C: Vars, X: Vars, Y: Vars>(
    init: &C,
    others: &X,
    other_types: &[Type],
    mut step: impl FnMut(C, X) -> (C, Y),
) -> Result<(C, Closure<(C, Y)>)> {
    let mut start = init.clone();
    let has_literals = |carry: &C| carry.leaves().iter().any(|leaf| leaf.is_weak);
    let mut is_draft = has_literals(&start);
    loop {
        let mut attempt = || {
            let inputs = [other_types, &types(&tree::values(&start)?)].concat();
            let body = record(&(others.clone(), start.clone()), inputs, |(x, carry)| {
                let (next, y) = step(carry.clone(), x);
                (conformed(&next, &carry), y)
            })?;
            Ok((promoted_carry(&start, &body)?, body))
        };
        let (outcome, has_guessed): (Result<_>, _) =
            if std::mem::take(&mut is_draft) { draft(attempt) } else { (attempt(), false) };
        match outcome {
            Ok((None, body)) if !has_guessed => return Ok((start, body)),
            Ok((Some(next), body)) if guess() => {
                let next = predicted_carry(&start, next, other_types.len(), &body.graph)?;
                return Ok((next.clone(), retyped_body(&start, &next, other_types.len(), body)?));
            }
            Ok((Some(next), _)) => (is_draft, start) = (has_literals(&next), next),
            Err(error) if !has_guessed => return Err(error),
            Ok((None, _)) | Err(_) => {}
        }
    }
}

/// The initial carry converted to the types that the step returns, or `None` if it already has those types.
fn promoted_carry<C: Vars, Y>(start: &C, body: &Closure<(C, Y)>) -> Result<Option<C>> {
    let ends = body.outputs.0.leaves().into_iter().zip(body.graph.output_types());
    let (mut leaves, mut is_changed) = (Vec::new(), false);
    for (position, (first, (next, next_type))) in start.leaves().into_iter().zip(ends).enumerate() {
        let (ty, value) = (type_of(first.value()?), adapted(first, next_type.dtype())?);
        ensure!(
            type_of(value) == next_type,
            "carry {} changes its type: it starts as {ty}, but a step gives {next_type}",
            label(start, position)
        );
        is_changed |= ty != next_type || first.is_weak && !next.is_weak;
        leaves.push(Var::new(value).weak_if(first.is_weak && next.is_weak));
    }
    Ok(is_changed.then(|| refilled(start, leaves)))
}

/// Predicts what further traces would infer: a weak carry takes the type of a promoted carry that it is computed from.
///
/// The carries are the inputs of the step from `first` on.
fn predicted_carry<C: Vars>(before: &C, after: C, first: usize, step: &Graph) -> Result<C> {
    let (before, mut leaves) = (before.leaves(), after.leaves());
    let sources = (0..leaves.len()).map(|carry| {
        let wanted =
            Vec::from_iter((0..step.outputs.len()).map(|output| output == carry && leaves[carry].is_weak));
        let is_read = step.needed(Need::Tangents, &wanted, &mut Fixpoints::default());
        let is_source = |&other: &usize| {
            before[other].is_weak
                && before[other].dtype() == before[carry].dtype()
                && is_read[ValueId::new(first + other)]
        };
        Vec::from_iter((0..before.len()).filter(is_source))
    });
    let sources = Vec::from_iter(sources);
    let lead = |leaves: &[Var], carry: usize| {
        let typed = sources[carry].iter().map(|&other| leaves[other]).filter(|leaf| !leaf.is_weak);
        let widest = typed.map(|leaf| leaf.dtype()).max_by_key(|dtype| (dtype.kind(), dtype.size()))?;
        leaves[carry].is_weak.then_some((carry, widest))
    };
    while let Some((carry, dtype)) = (0..leaves.len()).find_map(|carry| lead(&leaves, carry)) {
        leaves[carry] = Var::new(adapted(leaves[carry], dtype)?);
    }
    Ok(refilled(&after, leaves))
}

/// Adapts `body`, which was traced for a carry like `before`, to take and return a carry like `after`.
///
/// The step's other results may owe their element type to a literal in `before`. Such a result is marked weak, so that
/// no enclosing loop commits to its type.
fn retyped_body<C: Vars, Y: Vars>(
    before: &C,
    after: &C,
    first: usize,
    body: Closure<(C, Y)>,
) -> Result<Closure<(C, Y)>> {
    let changed =
        before.leaves().into_iter().zip(after.leaves()).filter(|(old, new)| old.dtype() != new.dtype());
    let outdated: Vec<DType> = changed.map(|(old, _)| old.dtype()).collect();
    let carried = types(&tree::values(after)?);
    let (mut inputs, mut results) = (body.graph.input_types(), body.graph.output_types());
    inputs[first..][..carried.len()].clone_from_slice(&carried);
    results[..carried.len()].clone_from_slice(&carried);
    let converted = |values: &[ValueId], types: &[Type]| {
        values.iter().zip(types).map(|(&value, ty)| convert(value, ty.dtype())).collect::<Result<Vec<_>>>()
    };
    let graph = graph_of(inputs, |inputs| {
        let outputs = inline(&body.graph, &[&converted(inputs, &body.graph.input_types())?]);
        converted(outputs.as_slice(), &results)
    })?;
    let mut others = results[carried.len()..].iter().map(|ty| outdated.contains(&ty.dtype()));
    let others = body.outputs.1.map_leaves(|leaf| leaf.weak_if((others.next() == Some(true)) | leaf.is_weak));
    Ok(Closure { graph, captured: body.captured, outputs: (body.outputs.0, others) })
}

/// Checks the next carry's structure, and converts each weak leaf to the type of the same leaf in `before`.
pub(super) fn conformed<C: Vars>(next: &C, before: &C) -> Result<C> {
    Outline::of(before).check(next).map_err(|error| error.within("the carry after a step"))?;
    let values =
        next.leaves().into_iter().zip(before.leaves()).map(|(next, before)| adapted(next, before.dtype()));
    Ok(tree::refilled(next, &mut values.collect::<Result<Vec<_>>>()?.into_iter()))
}
