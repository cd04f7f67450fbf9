//! Checks a `transpose!` on its own, since an op that also has a `jvp!` may never reach it.

use primula_ir::if_supported;

use super::Rng;
use super::derivative::directions;
use super::numbers::{
    Precision, add_scaled, differentiable_part, elements, inner, largest, locate, products_agree, run, show,
    show_all,
};
use super::sample::Case;
use crate::prelude::*;

/// Checks that the op is linear in the operands of `group` with the others fixed, and that its `transpose!` is the
/// adjoint.
pub fn check(case: &Case, group: &[usize], point: &[Tensor], rng: &mut Rng) -> Result<()> {
    let graph = differentiable_part(&case.graph);
    if graph.outputs.is_empty() || group.iter().any(|&operand| !point[operand].dtype().is_differentiable()) {
        return Ok(());
    }
    let names = list(group.iter().map(|&operand| format!("`{}`", case.operand_name(operand))));
    let tolerance = Precision::of(&graph).tolerance;
    let apply = |operands: &[Tensor]| {
        let mut point = point.to_vec();
        group.iter().zip(operands).for_each(|(&operand, tensor)| point[operand] = tensor.clone());
        run(&graph, &[&point])
    };

    const FACTOR: f64 = -1.7;
    let u = Vec::from_iter(group.iter().map(|&operand| point[operand].clone()));
    let v = directions(&Vec::from_iter(u.iter().map(Tensor::ty)), rng)?;
    let mixed = apply(&u.iter().zip(&v).map(|(u, v)| add_scaled(u, FACTOR, v)).collect::<Result<Vec<_>>>()?)?;
    let (whole, of_u, of_v) = (elements(&mixed), elements(&apply(&u)?), elements(&apply(&v)?));
    let allowed = tolerance * (largest(&of_u) + largest(&of_v));
    for (at, parts) in of_u.iter().zip(&of_v).map(|(u, v)| u + FACTOR * v).enumerate() {
        if (whole[at] - parts).norm() > allowed || !whole[at].is_finite() {
            let (whole, parts, place) = (show(whole[at]), show(parts), locate(&mixed, at));
            let numbers = format!("f(u − 1.7·v) is {whole}, but f(u) − 1.7·f(v) is {parts}, in {place}");
            let message = format!("it has a `transpose!`, but is not linear in {names}: {numbers}");
            return Err(Error::new(message).with("v", show_all(&v)));
        }
    }

    let Some(adjoint) = if_supported(graph.linear_transpose(group))? else { return Ok(()) };
    let others = (0..point.len()).filter(|operand| !group.contains(operand));
    let fixed = Vec::from_iter(others.map(|operand| point[operand].clone()));
    let cotangents = directions(&graph.output_types(), rng)?;
    let pulled = elements(&run(&adjoint, &[&fixed, &cotangents])?);
    let (reverse, forward) = (inner(&pulled, &elements(&v)), inner(&elements(&cotangents), &of_v));
    if products_agree(reverse, forward, tolerance) {
        return Ok(());
    }
    let numbers = format!("it gives {:?} for ⟨ct, f(v)⟩, but the kernel gives {:?}", reverse.0, forward.0);
    let error = Error::new(format!("the `transpose!` for {names} is not the adjoint: {numbers}"));
    Err(error.with("v", show_all(&v)).with("ct", show_all(&cotangents)))
}
