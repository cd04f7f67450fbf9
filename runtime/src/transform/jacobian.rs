//! Dense Jacobians and Hessians, computed as a batch of JVPs or VJPs whose seeds are the rows of the identity.

use itertools::Itertools;

use super::batch::{Batch, Batched, map};
use super::check_wrt;
use crate::declare::Operator;
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{apply_to_values, build, convert, declare, move_axis, reshape, roles, with_builder};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AdMode {
    Forward,
    Reverse,
}

impl Graph {
    /// The Jacobian by the real inputs at `wrt`, in forward mode, which suits few inputs.
    ///
    /// The result takes this graph's inputs. For each output in turn, it gives a block for each of `wrt`, whose
    /// axes are those of the output and then those of the input.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let jacobian = trace([Type::f64([2])], |[x]| x * x.at(0))?.jacfwd(&[0])?.compile()?;
    /// assert_eq!(jacobian.run(&[&[2.0, 3.0].into()])?, [[[4.0, 0.0], [3.0, 2.0]].into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn jacfwd(&self, wrt: &[usize]) -> Result<Graph> {
        jacobian(self, wrt, AdMode::Forward).map_err(|error| error.within("jacfwd"))
    }

    /// The same blocks as [`jacfwd`](Self::jacfwd) gives, in reverse mode, which suits few outputs. Here it is
    /// the outputs that must be real, and each row is the [`grad`](Self::grad) of one of their elements.
    pub fn jacrev(&self, wrt: &[usize]) -> Result<Graph> {
        jacobian(self, wrt, AdMode::Reverse).map_err(|error| error.within("jacrev"))
    }

    /// The Hessian of a real scalar: the [`jacfwd`](Self::jacfwd) of its [`grad`](Self::grad).
    pub fn hessian(&self, wrt: &[usize]) -> Result<Graph> {
        let hessian = self.grad(wrt).and_then(|gradient| jacobian(&gradient, wrt, AdMode::Forward));
        hessian.map_err(|error| error.within("hessian"))
    }

    /// The product of the Hessian of a real scalar with a vector, at a few times the cost of the gradient.
    ///
    /// The result takes this graph's inputs, then a tangent for each of `wrt`, and gives one array for each.
    pub fn hvp(&self, wrt: &[usize]) -> Result<Graph> {
        let product = self.grad(wrt).and_then(|gradient| AdMode::Forward.derive(&gradient, wrt));
        product.map_err(|error| error.within("hvp"))
    }
}

impl AdMode {
    /// The JVP or the VJP, without the graph's own outputs.
    pub fn derive(self, graph: &Graph, wrt: &[usize]) -> Result<Graph> {
        let both = if self == Self::Forward { graph.jvp(wrt)? } else { graph.vjp(wrt)? };
        Ok(both.with_outputs(&both.outputs[graph.outputs.len()..]))
    }
}

fn jacobian(graph: &Graph, wrt: &[usize], mode: AdMode) -> Result<Graph> {
    check_matrix(graph, wrt, &[mode])?;
    let (types, outputs, derived) = (graph.input_types(), graph.output_types(), mode.derive(graph, wrt)?);
    let seeds = derived.input_types().split_off(types.len());
    let starts = starts(&seeds);
    build(graph.roles, || {
        let primals = declare(types.clone());
        let labels = seeds.iter().zip(&starts).map(|(ty, &start)| {
            let offsets = apply_to_values(roles().iota((DType::I64, [ty.size()].into(), 0))?, &[])?;
            let start = with_builder(|builder| builder.splat(Literal::Integer(start as i64), Type::i64([])));
            apply_to_values(Operator::Add, &[offsets, start])
        });
        let labels = labels.collect::<Result<Vec<_>>>()?;
        let products = products(&derived, &primals, &labels, starts[seeds.len()])?;
        let block = |(output, input): (usize, usize)| {
            let (row, column) = (&outputs[output], &types[wrt[input]]);
            let (product, seed, width, seed_axis) = match mode {
                AdMode::Forward => (output, input, row.size(), 1),
                AdMode::Reverse => (input, output, column.size(), 0),
            };
            let rows = roles().slice((vec![starts[seed], 0], vec![starts[seed + 1], width], vec![1, 1]))?;
            let block = move_axis(apply_to_values(rows, &[products[product]])?, 0, seed_axis)?;
            reshape(block, [&row.shape()[..], column.shape()].concat())
        };
        (0..outputs.len()).cartesian_product(0..wrt.len()).map(block).collect()
    })
}

/// Checks that the derivative is a single matrix, and that each of `modes` can compute it.
pub(crate) fn check_matrix(graph: &Graph, wrt: &[usize], modes: &[AdMode]) -> Result<()> {
    const HINT: &str = "so its derivative is no single number; split it with `real` and `imag`";
    check_wrt(graph, wrt)?;
    let types = graph.input_types();
    let suits = |ty: &Type, mode| ty.dtype().kind() == Kind::Real || !modes.contains(&mode);
    for &input in wrt {
        ensure!(suits(&types[input], AdMode::Forward), "input {input} is {}, {HINT}", types[input]);
    }
    for (output, ty) in graph.output_types().iter().enumerate() {
        ensure!(
            ty.dtype().is_differentiable(),
            "output {output} is {ty}, which has no derivative; drop it with `select_outputs`"
        );
        ensure!(suits(ty, AdMode::Reverse), "output {output} is {ty}, {HINT}");
    }
    Ok(())
}

/// The offset of each array if all were flattened and concatenated, followed by the total number of elements.
pub(crate) fn starts(types: &[Type]) -> Vec<usize> {
    let ends = types.iter().scan(0_usize, |end, ty| {
        *end = end.saturating_add(ty.size());
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// Runs a JVP or a VJP on `count` seeds at once, and gives each of its outputs as a matrix with a row per seed.
///
/// `labels` holds an `i64` for each element of each tangent. Seed `k` is 1 where the label is `k`, and 0 elsewhere.
pub(crate) fn products(
    derived: &Graph,
    primals: &[ValueId],
    labels: &[ValueId],
    count: usize,
) -> Result<Vec<ValueId>> {
    let numbers = apply_to_values(roles().iota((DType::I64, [count, 1].into(), 0))?, &[])?;
    let seeds = labels.iter().zip(derived.input_types().split_off(primals.len())).map(|(&labels, ty)| {
        let differs = convert(apply_to_values(Operator::Sub, &[numbers, labels])?, DType::Bool)?;
        let seed = convert(apply_to_values(Operator::Not, &[differs])?, ty.dtype())?;
        reshape(seed, ty.stacked(count).shape()).map(Batched::mapped)
    });
    let inputs = primals.iter().map(|&primal| Ok(Batched::shared(primal))).chain(seeds);
    let products = map(derived, &inputs.collect::<Result<Vec<_>>>()?, Batch::of(count))?;
    let products = products.into_iter().zip(derived.output_types());
    products.map(|(product, ty)| reshape(product, [count, ty.size()])).collect()
}
