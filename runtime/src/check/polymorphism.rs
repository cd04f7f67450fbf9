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
    let (Some(with_shapes), Make::Op(make)) = (subject.rule.0.shape_polymorphism, &subject.samples.make)
    else {
        return Ok(());
    };
    // The second half meets the models that the first has made, also for shapes that the op refuses.
    for step in 0..2 * EXTENTS.len() {
        // Each extent moves at its own pace, so that each is now the greater and now the less.
        let extent = |own: usize| EXTENTS.start + (step << (own % 8)) % EXTENTS.len();
        let mut stretched = |shape: &Shape| Some(shape.mapped(|own| if own > 1 { extent(own) } else { own }));
        let types =
            case.graph.input_types().into_iter().map(|ty| Some(ty.with_shape(stretched(ty.shape())?)));
        if let Some((types, op)) =
            types.collect::<Option<Vec<_>>>().zip(with_shapes(&make(&case.choices), &mut stretched))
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
    let function = &instance.function;
    let is_active = Flags::from_iter(types.iter().map(|ty| ty.dtype().is_differentiable()));
    let reverse_follows = |function: &Function| {
        let reverse = function.reverse(&is_active).ok()?;
        Some(reverse.pullback(reverse.is_tracked.iter().copied()).ok()?.function.follows_model())
    };
    function.follows_model()
        && function.jvp(is_active.clone()).ok().is_none_or(|forward| forward.function.follows_model())
        && reverse_follows(function) != Some(false)
}
