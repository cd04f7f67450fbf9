//! Checks a `transpose!` on its own, since an op that also has a `jvp!` may never reach it.

use itertools::Itertools;
use primula_ir::if_supported;

use super::cases::{Case, Subject};
use super::numbers::{
    Precision, add_scaled, differentiable_part, directions, elements, inner, largest, locate, products_agree,
    run, show, show_all,
};
use super::points::{Point, Purpose};
use super::verdict::slope_error;
use crate::declare::Rng;
use crate::graph::Graph;
use crate::prelude::*;

/// Some inputs of a call, in which a `transpose!` says that it is linear.
pub struct LinearGroup {
    graph: Graph,
    group: Vec<usize>,
    names: String,
    adjoint: Option<Graph>,
    tolerance: f64,
}

impl LinearGroup {
    pub fn all(subject: &Subject, case: &Case, accuracy: f64) -> Result<Vec<Self>> {
        let (graph, types, mut all) =
            (differentiable_part(&case.graph), case.graph.input_types(), Vec::new());
        let sampled = Vec::from_iter(subject.sampled(case));
        for transpose in subject.rule.0.transposes.iter().filter(|_| !graph.outputs.is_empty()) {
            let is_linear = |input: usize| transpose.inputs.contains(&input);
            let operands =
                Vec::from_iter(sampled.iter().positions(|sampled| sampled.input.is_some_and(is_linear)));
            for group in operands.chunks(if transpose.each { 1 } else { usize::MAX }) {
                if group.iter().all(|&operand| types[operand].dtype().is_differentiable()) {
                    all.push(Self {
                        graph: graph.clone(),
                        group: group.to_vec(),
                        names: list(group.iter().map(|&operand| format!("`{}`", sampled[operand].name))),
                        adjoint: if_supported(graph.linear_transpose(group))?,
                        tolerance: Precision::of(&graph).tolerance + slope_error(accuracy),
                    });
                }
            }
        }
        Ok(all)
    }

    /// Checks that the op is linear in the group with the other inputs fixed, and that its `transpose!` is the adjoint.
    pub fn check(&self, Point { inputs, purpose }: &Point, rng: &mut Rng) -> Result<()> {
        let Self { graph, group, names, adjoint, tolerance } = self;
        let apply = |operands: &[Tensor]| {
            let mut point = inputs.clone();
            group.iter().zip(operands).for_each(|(&operand, tensor)| point[operand] = tensor.clone());
            run(graph, &[&point])
        };

        const FACTOR: f64 = -1.7;
        let u = Vec::from_iter(group.iter().map(|&operand| inputs[operand].clone()));
        let v = directions(&Vec::from_iter(u.iter().map(Tensor::ty)), rng)?;
        let mixed =
            apply(&u.iter().zip(&v).map(|(u, v)| add_scaled(u, FACTOR, v)).collect::<Result<Vec<_>>>()?)?;
        let (whole, of_u, of_v) = (elements(&mixed), elements(&apply(&u)?), elements(&apply(&v)?));
        if *purpose != Purpose::Ordinary && !whole.iter().all(|x| x.is_finite()) {
            return Ok(());
        }
        let allowed = tolerance * (largest(&of_u) + largest(&of_v));
        for (at, parts) in of_u.iter().zip(&of_v).map(|(u, v)| u + FACTOR * v).enumerate() {
            if (whole[at] - parts).norm() > allowed || !whole[at].is_finite() {
                let (whole, parts, place) = (show(whole[at]), show(parts), locate(&mixed, at));
                let numbers = format!("f(u − 1.7·v) is {whole}, but f(u) − 1.7·f(v) is {parts}, in {place}");
                let message = format!("it has a `transpose!`, but is not linear in {names}: {numbers}");
                return Err(Error::new(message).with("v", show_all(&v)));
            }
        }

        let Some(adjoint) = adjoint else { return Ok(()) };
        let others = (0..inputs.len()).filter(|operand| !group.contains(operand));
        let fixed = Vec::from_iter(others.map(|operand| inputs[operand].clone()));
        let cotangents = directions(&graph.output_types(), rng)?;
        let pulled = elements(&run(adjoint, &[&fixed, &cotangents])?);
        let (reverse, forward) = (inner(&pulled, &elements(&v)), inner(&elements(&cotangents), &of_v));
        if products_agree(reverse, forward, *tolerance, 0.0) {
            return Ok(());
        }
        let numbers =
            format!("it gives {:?} for ⟨ct, f(v)⟩, but the kernel gives {:?}", reverse.0, forward.0);
        let error = Error::new(format!("the `transpose!` for {names} is not the adjoint: {numbers}"));
        Err(error
            .with_kind(ErrorKind::WrongTranspose)
            .with("v", show_all(&v))
            .with("ct", show_all(&cotangents)))
    }
}
