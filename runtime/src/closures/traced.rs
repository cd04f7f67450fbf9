//! Makes a [`Var`] a [`Value`]: calls of graphs, and derivatives of closures, inside a trace.

use super::value::{Callable, Engine, Value, ValueOperators, folds};
use super::{ClosureAt, attempt, defer, failed_like, fitted, inline, record_at, types};
use crate::prelude::*;
use crate::trace::structure::Outline;
use crate::trace::{Arg, Constant, Fixed, Operand, Var, Vars, tree};
use crate::transform::with_aux;

impl ValueOperators<Var> for Var {}
impl ValueOperators<Var> for &Var {}

folds!([] Var);

impl Value for Var {
    fn ty(&self) -> Type {
        Var::ty(self)
    }

    // Unlike the default methods, these two do not count as reading the extents.
    fn dtype(&self) -> DType {
        Var::dtype(self)
    }

    fn rank(&self) -> usize {
        Var::rank(self)
    }

    fn lift(constant: impl Operand<Mode = Constant, Linearity = Fixed>) -> Self {
        tree::joined(&Arg::of(&constant))
    }
}

impl Engine for Var {
    fn call(inputs: &[Self], callee: Callable<'_>) -> Vec<Self> {
        let failed = || vec![Var::failed(); callee.output_count()];
        attempt("call", failed, || {
            let graph = match callee {
                Callable::Graph(graph) => graph,
                Callable::Function(function) => function.graph()?,
                Callable::Failed(error) => return Err(error.clone()),
            };
            let inputs = fitted("input", &inputs.to_vec(), &graph.input_types())?;
            Ok(inline(graph, &[&inputs]).map(Var::new).collect())
        })
    }

    fn __check(&self) -> Result<()> {
        self.value().map(drop)
    }

    fn __known(&self) -> Option<Result<Tensor>> {
        None
    }

    fn __cond<O: Vars>(
        predicate: Self,
        if_true: impl FnOnce() -> Result<O>,
        if_false: impl FnOnce() -> Result<O>,
    ) -> O {
        super::control::traced_cond(predicate, if_true, if_false)
    }

    fn __scan<C: Vars, X: Vars, Y: Vars>(init: C, xs: X, step: impl FnMut(C, X) -> Result<(C, Y)>) -> (C, Y) {
        super::control::traced_scan(&init, &xs, step)
    }

    fn __vmap<X: Vars, O: Vars>(
        inputs: X,
        axes: &[Option<usize>],
        f: impl FnOnce(X) -> Result<O> + Clone,
    ) -> O {
        super::transforms::traced_vmap(&inputs, axes, f)
    }

    fn jvp<X: Vars, O: Vars>(x: X, tangent: X, f: impl FnOnce(X) -> Result<O>) -> (O, O) {
        defer(tree::failed, || {
            let ClosureAt { graph, inputs, wrt, outputs } = record_at("jvp", &x, f)?;
            let tangents = fitted_to(&x, "tangent", &tangent, &types(&inputs[..wrt.len()]))
                .map_err(|error| error.within("jvp"))?;
            let mut results = inline(&graph.jvp(&wrt)?, &[&inputs, &tangents]);
            Ok(tree::refilled(&(outputs.clone(), outputs), &mut results))
        })
    }

    fn vjp<X: Vars, O: Vars>(
        name: &str,
        x: X,
        cotangent: Option<O>,
        f: impl FnOnce(X) -> Result<O>,
    ) -> (O, X) {
        let failed = || (cotangent.as_ref().map_or_else(tree::failed, failed_like), failed_like(&x));
        defer(failed, || {
            let ClosureAt { graph, inputs, wrt, outputs } = record_at(name, &x, f)?;
            let fit = |seeds| fitted_to(&outputs, "cotangent", seeds, &graph.output_types());
            let seeds = cotangent.as_ref().map(fit);
            let both = match &seeds {
                Some(_) => graph.vjp(&wrt)?,
                None => with_aux(&graph, &wrt).map_err(|error| error.within(name))?,
            };
            let seeds = seeds.transpose().map_err(|error| error.within(name))?.unwrap_or_default();
            Ok(tree::refilled(&(outputs, x.clone()), &mut inline(&both, &[&inputs, &seeds])))
        })
    }
}

/// The leaves of a tangent or cotangent, checked against the structure of `like` and against `types`.
fn fitted_to<T: Vars>(like: &T, noun: &str, given: &T, types: &[Type]) -> Result<Vec<ValueId>> {
    Outline::of(like).check(given).map_err(|error| error.within(format_args!("the {noun}")))?;
    fitted(noun, given, types)
}
