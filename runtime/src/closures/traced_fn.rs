//! A closure that has been traced, as an op that takes a function sees it.

use std::fmt;

use super::packed::{TracedLeaf, TreeOperand};
use super::{Closure, adapted, attempt, failed_like, fitted, inline, record, types};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, label};
use crate::trace::{Arg, Tangent, Tree, Var, Vars, graph_of, tree, type_of, zeros};
use crate::transform::forward::{Rules, jvp};

/// A traced closure from the structure `A` to the structure `R`, with the outer values that it has captured.
///
/// It is how a composite takes a function: callers pass a closure, and the op's body and rules get this. To the rules,
/// the function is a list of its captured values, and its tangent is a list of theirs.
///
/// Its methods fail like an op, and it is valid in the trace that made it, like a [`Var`].
#[derive(Clone)]
pub struct TracedFn<A, R> {
    /// Takes the leaves of the argument, and then the captured values.
    pub(super) graph: Graph,
    pub(super) captured: Vec<Var>,
    /// Only the structures of these two count.
    pub(super) argument: A,
    pub(super) result: R,
}

impl<A: Vars, R: Vars> TracedFn<A, R> {
    /// Traces a closure for arguments of the types of `like`. An error in the closure leaves the trace around it intact.
    pub fn new<O: Tree<Vars = R>>(like: impl Tree<Vars = A>, closure: impl FnOnce(A) -> O) -> Result<Self> {
        let argument = like.into_vars().map_leaves(|leaf| leaf.weak_if(false));
        let Closure { graph, captured, outputs } =
            record(&argument, types(&tree::values(&argument)?), closure)?;
        let result = outputs.map_leaves(|leaf| leaf.weak_if(false));
        Ok(Self { graph, captured: captured.into_iter().map(Var::new).collect(), argument, result })
    }

    /// The function's result.
    #[must_use]
    #[track_caller]
    pub fn call(&self, x: impl Tree<Vars = A>) -> R {
        let x = x.into_vars();
        attempt(
            "call",
            || failed_like(&self.result),
            || Ok(tree::refilled(&self.result, &mut inline(&self.graph, &[&self.inputs(&x)?]))),
        )
    }

    /// The real and complex values that the closure has captured, in the order of their tangents.
    pub fn captures(&self) -> Vec<Var> {
        self.captured.iter().copied().filter(|var| var.dtype().is_differentiable()).collect()
    }

    /// The derivative of the result at `x`, along a change `dx` of the argument. It is made of tangents if `dx` is.
    #[must_use]
    #[track_caller]
    pub fn jvp<D: TreeOperand<Vars = A, Leaf: TracedLeaf>>(
        &self,
        x: impl Tree<Vars = A>,
        dx: D,
    ) -> <R as Structure<Var>>::With<D::Leaf> {
        let tangents = dx.__split().1.into_iter().map(|leaf| match leaf {
            Arg::Var(var) => var.into_tangent(),
            other => other.tangent().unwrap_or(Tangent::ZERO),
        });
        self.push_forward::<D::Leaf>(&x.into_vars(), (0..self.arity()).collect(), &Vec::from_iter(tangents))
    }

    /// The derivative of the result at `x`, along the function's own tangent, which has one for each of its
    /// [`captures`](Self::captures).
    #[must_use]
    #[track_caller]
    pub fn jvp_captures(
        &self,
        x: impl Tree<Vars = A>,
        df: &[Tangent],
    ) -> <R as Structure<Var>>::With<Tangent> {
        self.push_forward::<Tangent>(&x.into_vars(), self.differentiable_from(self.arity()), df)
    }

    /// The cotangents of the argument and of the [`captures`](Self::captures) at `x`, for a cotangent of the result.
    #[must_use]
    #[track_caller]
    pub fn vjp(&self, x: impl Tree<Vars = A>, cotangent: impl Tree<Vars = R>) -> (A, Vec<Var>) {
        let (x, cotangent) = (x.into_vars(), cotangent.into_vars());
        let like = (self.argument.clone(), self.captures());
        attempt(
            "vjp",
            || failed_like(&like),
            || {
                let wrt = [(0..self.arity()).collect(), self.differentiable_from(self.arity())].concat();
                let seeds = fitted("cotangent", &cotangent, &self.graph.output_types())?;
                let results = inline(&self.graph.vjp(&wrt)?, &[&self.inputs(&x)?, &seeds]);
                Ok(tree::refilled(&like, &mut results.skip(seeds.len())))
            },
        )
    }

    /// The adjoint of a function that is linear in its argument. If it is not, the error names the op at fault.
    pub fn adjoint(&self) -> Result<TracedFn<R, A>> {
        let transposed = self.graph.linear_transpose(&Vec::from_iter(0..self.arity()))?;
        let mut types = transposed.input_types();
        types.rotate_left(self.captured.len());
        let graph = graph_of(types, |inputs| {
            let (cotangents, captured) = inputs.split_at(self.graph.outputs.len());
            Ok(inline(&transposed, &[captured, cotangents]).collect())
        })?;
        let Self { captured, argument, result, .. } = self.clone();
        Ok(TracedFn { graph, captured, argument: result, result: argument })
    }

    /// The number of leaves of the argument.
    fn arity(&self) -> usize {
        self.graph.input_count - self.captured.len()
    }

    /// The real and complex inputs of the graph, from `first` on.
    fn differentiable_from(&self, first: usize) -> Vec<usize> {
        let types = self.graph.input_types();
        (first..types.len()).filter(|&input| types[input].dtype().is_differentiable()).collect()
    }

    fn inputs(&self, x: &A) -> Result<Vec<ValueId>> {
        Outline::of(&self.argument).check(x)?;
        Ok([fitted("input", x, &self.graph.input_types()[..self.arity()])?, tree::values(&self.captured)?]
            .concat())
    }

    /// The JVP by these inputs of the graph.
    #[track_caller]
    fn push_forward<L: TracedLeaf>(
        &self,
        x: &A,
        wrt: Vec<usize>,
        tangents: &[Tangent],
    ) -> <R as Structure<Var>>::With<L> {
        let mut results = attempt("jvp", Vec::new, || {
            let (inputs, types) = (self.inputs(x)?, self.graph.input_types());
            ensure!(
                tangents.len() == wrt.len(),
                "expected {}, but got {}",
                count(wrt.len(), "tangent"),
                tangents.len()
            );
            let (mut active, mut given) = (Vec::new(), Vec::new());
            for (position, (input, tangent)) in wrt.into_iter().zip(tangents).enumerate() {
                let ty = &types[input];
                let Some(var) = tangent.var.filter(|_| !tangent.is_zero && ty.dtype().is_differentiable())
                else {
                    continue;
                };
                let value = adapted(var, ty.dtype())?;
                ty.check_is("tangent", label(tangents, position), &type_of(value))?;
                active.push(input);
                given.push(value);
            }
            if active.is_empty() {
                let zero = |ty| Tangent { is_zero: true, ..Tangent::new(zeros(ty)) };
                return Ok(self.graph.output_types().iter().map(zero).collect());
            }
            // The result may yet be transposed, and an op with a `vjp!` must then use it.
            let both = jvp(&self.graph, &active, &vec![true; self.graph.outputs.len()], Rules::Deferred)?;
            let is_linear = both.dependents(both.inputs().map(|input| input.index() >= inputs.len()));
            let results =
                inline(&both, &[&inputs, &given]).zip(&*both.outputs).skip(self.graph.outputs.len());
            Ok(results
                .map(|(value, &output)| Tangent { is_zero: !is_linear[output], ..Tangent::new(value) })
                .collect())
        })
        .into_iter();
        self.result.map_leaves(|_| L::from_tangent(results.next().unwrap_or(Var::failed().into_tangent())))
    }
}

impl<A, R> fmt::Debug for TracedFn<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TracedFn").field(&self.graph).finish()
    }
}
