//! Constant folding.

use primula_ir::{Class, Evaluator, Operation};

use crate::graph::{Body, Builder, Call, Def, Node, Values};
use crate::prelude::*;
use crate::transform::interpret;

/// Larger constants are left to the tape, where they fuse and take no memory between runs.
const LARGEST_FOLDED: usize = 1024;

/// Folds an elementwise op or a view whose operands are all splats into a splat, at any size.
pub(super) fn fold_splats(
    builder: &mut Builder,
    call: &Call,
    types: &[Type],
    operands: &[ValueId],
) -> Option<Values> {
    let splats = operands.iter().map(|&operand| builder.nodes.splat(operand));
    let splats = splats.clone().all(|splat| splat.is_some()).then(|| Vec::from_iter(splats.flatten()))?;
    match &call.body {
        Body::Elementwise(program) => {
            let inputs: Vec<_> = splats.into_iter().flat_map(Literal::parts).collect();
            let mut evaluator = Evaluator::new(program);
            let mut parts = evaluator.run(&inputs).ok()?;
            let splat = |ty: &Type| builder.splat(Literal::from_parts(ty.dtype(), &mut parts), ty.clone());
            Some(types.iter().map(splat).collect())
        }
        Body::Array { class: Some(Class::View(_) | Class::Sliding(_) | Class::Reshape), .. } => {
            Some(smallvec![builder.splat(splats[0], types[0].clone())])
        }
        _ => None,
    }
}

/// Whether a value is a constant that is small enough to fold.
pub(super) fn is_foldable(builder: &Builder, value: ValueId) -> bool {
    matches!(builder.nodes.owner(value).def.operation, Operation::Splat(_) | Operation::Constant(_))
        && builder.nodes.ty(value).size() <= LARGEST_FOLDED
}

/// Evaluates a small op on constants. An op that fails stays in the graph, and fails when the tape runs.
pub(super) fn fold(builder: &mut Builder, node: &Node, operands: &[ValueId]) -> Option<Values> {
    node.call().filter(|_| !node.def.meta.has_effect)?;
    if node.def.results.iter().any(|ty| ty.size() > LARGEST_FOLDED)
        || !operands.iter().all(|&operand| is_foldable(builder, operand))
    {
        return None;
    }
    let constants = operands.iter().map(|&operand| &builder.nodes.owner(operand).def);
    let tensors: Vec<Tensor> =
        constants.map(|def| interpret::evaluate(def, &[]).ok()?.pop()).collect::<Option<_>>()?;
    let results = interpret::evaluate(&node.def, &tensors.iter().collect::<Vec<_>>()).ok()?;
    Some(results.into_iter().map(|tensor| builder.push(&Def::constant(tensor), Values::new())[0]).collect())
}
