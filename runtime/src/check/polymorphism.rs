//! Checks the declaration `shape_polymorphic`: what eager mode takes from a model must be what a trace would give.

use std::ops::Range;

use super::cases::{Case, Subject};
use crate::compile::signatures::{self, OperandKey};
use crate::compile::{Flags, Function};
use crate::declare::{Make, Op};
use crate::prelude::*;
use crate::trace::Target;

/// Two doublings of the extents that may vary.
const EXTENTS: Range<usize> = 33..128;

/// Replaces each extent of the case, other than 1, by each of [`EXTENTS`]. Equal extents stay equal.
pub fn check(subject: &Subject, case: &Case) -> Result<()> {
    let Make::Op(make) = &subject.samples.make else { return Ok(()) };
    // Each shape is tried twice. A shape that the op refuses can only meet a model once another shape has made one.
    for step in 0..2 * EXTENTS.len() {
        // Different extents step through the range with different strides, so that a test of `m < n` goes both ways.
        let extent = |own: usize| EXTENTS.start + (step << (own % 8)) % EXTENTS.len();
        let mut stretched = |shape: &Shape| Some(shape.mapped(|own| if own > 1 { extent(own) } else { own }));
        let types =
            case.graph.input_types().into_iter().map(|ty| Some(ty.with_shape(stretched(ty.shape())?)));
        if let Some((types, op)) =
            types.collect::<Option<Vec<_>>>().zip(make(&case.choices).with_shapes(&mut stretched))
        {
            ensure!(
                follows_models(&op, &types),
                "it is declared `shape_polymorphic`, but it treats {} unlike other shapes\n\
                 help: remove the declaration, and the op is traced for each shape",
                op.call(&types)
            );
        }
    }
    Ok(())
}

/// Whether the call and its derivatives agree with their models, where they have any.
fn follows_models(op: &Op, types: &[Type]) -> bool {
    let (roles, operands) = ((op.rule().0.roles)(), types.iter().map(OperandKey::Typed));
    let Ok(instance) = signatures::op(roles, &Target::Op(op.clone()), operands) else { return true };
    let Ok(traced) = instance.call.function() else { return false };
    let is_active = Flags::from_iter(types.iter().map(|ty| ty.dtype().is_differentiable()));
    let jvp = |function: &Function| Some(function.jvp(is_active.clone()).ok()?.function.clone());
    let reverse = |function: &Function| {
        let reverse = function.reverse(&is_active).ok()?;
        let pullback = reverse.pullback(reverse.is_tracked.iter().copied()).ok()?.function.clone();
        Some((reverse.kept.clone(), pullback))
    };
    let function = &instance.function;
    function.agrees_with(&traced)
        && jvp(function).is_none_or(|own| jvp(&traced).is_some_and(|other| own.agrees_with(&other)))
        // Pullbacks that take different values cannot be compared.
        && reverse(function).is_none_or(|(kept, own)| {
            reverse(&traced).is_some_and(|(others, other)| kept != others || own.agrees_with(&other))
        })
}
