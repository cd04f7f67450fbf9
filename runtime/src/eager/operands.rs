//! Makes an [`Eager`] a [`Value`]: an operand of ops, and the argument of graphs and derivatives.

use std::ops;
use std::panic::Location;

use num_complex::Complex;

use super::handle::{self, Handle};
use super::{Eager, control, transforms};
use crate::closures::{Callable, Engine, Value, ValueOperators, folds};
use crate::compile::signatures;
use crate::declare::{OpSet, Operator};
use crate::prelude::*;
use crate::trace::operators::*;
use crate::trace::structure::leaf;
use crate::trace::{
    Arg, Args, Callee, Computed, Constant, Fixed, Join, Leaf, Mode, Operand, Operands, Shaped, Tree, Var,
    Vars, tree,
};

impl<S: OpSet> Operand for Eager<S> {
    type Mode = Self;
    type Linearity = Fixed;

    #[inline]
    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        args.push(Arg::Eager(&self.handle));
    }
}

impl<S: OpSet> Shaped for Eager<S> {}

impl<S: OpSet> Mode for Eager<S> {
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        handle::apply(S::roles(), callee, args).map(Self::wrap)
    }
}

impl<S: OpSet> Join<Self> for Eager<S> {
    type Joined = Self;
}

impl<S: OpSet> Join<Constant> for Eager<S> {
    type Joined = Self;
}

impl<S> Join<Var> for Eager<S> {
    type Joined = Var;
}

impl<S> Join<Eager<S>> for Var {
    type Joined = Self;
}

operators!([S,] Eager<S>; ['a, S,] &'a Eager<S>;);
assignments!([S] Eager<S>);

impl<S: OpSet> Leaf for Eager<S> {
    fn from_error(error: Error) -> Self {
        Self::wrap(Handle::new(Err(error)))
    }
}

leaf!([S] Eager<S>);

impl<S: OpSet> Tree<Self> for Eager<S> {
    type Vars = Self;

    fn __try_into_vars(self) -> Result<Self> {
        Ok(self)
    }
}

impl<S: OpSet> Vars<Self> for Eager<S> {
    fn __filled(_: usize, leaf: &Self) -> Option<Self> {
        Some(leaf.clone())
    }
}

impl<S: OpSet> ValueOperators<Self> for Eager<S> {}
impl<S: OpSet> ValueOperators<Eager<S>> for &Eager<S> {}

folds!([S: OpSet] Eager<S>);

impl<S: OpSet> Value for Eager<S> {
    fn ty(&self) -> Type {
        self.ty()
    }

    fn lift(constant: impl Operand<Mode = Constant, Linearity = Fixed>) -> Self {
        Self::of(&constant)
    }
}

impl<S: OpSet> Eager<S> {
    #[track_caller]
    fn blamed(name: &str, error: Error) -> Self {
        Self::from_error(error.once_within(name).or_at(Location::caller()))
    }
}

impl<S: OpSet> Engine for Eager<S> {
    fn call(inputs: &[Self], callee: Callable<'_>) -> Vec<Self> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.handle.clone()));
        let function = match callee {
            Callable::Graph(graph) => signatures::graph(graph),
            Callable::Function(function) => Ok(function.clone()),
            Callable::Failed(error) => Err(error.clone()),
        };
        match function {
            Ok(function) => {
                handle::call(S::roles(), &function, &inputs).into_iter().map(Self::wrap).collect()
            }
            Err(error) => {
                let error = inputs.iter().try_for_each(Handle::check).err().unwrap_or(error);
                vec![Self::blamed("call", error); callee.output_count()]
            }
        }
    }

    fn __check(&self) -> Result<()> {
        self.handle.check()
    }

    fn __known(&self) -> Option<Result<Tensor>> {
        Some(self.tensor())
    }

    fn __cond<O: Vars<Self>>(
        predicate: Self,
        if_true: impl FnOnce() -> Result<O>,
        if_false: impl FnOnce() -> Result<O>,
    ) -> O {
        match control::cond(&predicate, if_true, if_false) {
            Ok(results) => results,
            Err(error) => failed_like(None, &Self::blamed("cond", error)),
        }
    }

    fn __scan<C: Vars<Self>, X: Vars<Self>, Y: Vars<Self>>(
        init: C,
        xs: X,
        step: impl FnMut(C, X) -> Result<(C, Y)>,
    ) -> (C, Y) {
        match control::scan(&init, &xs, step) {
            Ok(results) => results,
            Err(error) => {
                let failed = Self::blamed("scan", error);
                (failed_like(Some(init), &failed), failed_like(None, &failed))
            }
        }
    }

    fn __vmap<X: Vars<Self>, O: Vars<Self>>(
        inputs: X,
        axes: &[Option<usize>],
        f: impl FnOnce(X) -> Result<O> + Clone,
    ) -> O {
        match control::vmap(&inputs, axes, f) {
            Ok(results) => results,
            Err(error) => failed_like(None, &Self::blamed("vmap", error)),
        }
    }

    fn jvp<X: Vars<Self>, O: Vars<Self>>(x: X, tangent: X, f: impl FnOnce(X) -> Result<O>) -> (O, O) {
        let mut seen = None;
        match transforms::jvp(&x, &tangent, |x| f(x).inspect(|results| seen = Some(results.clone()))) {
            Ok(both) => both,
            Err(error) => {
                let results = failed_like(seen, &Self::blamed("jvp", error));
                (results.clone(), results)
            }
        }
    }

    fn vjp<X: Vars<Self>, O: Vars<Self>>(
        name: &str,
        x: X,
        cotangent: Option<O>,
        f: impl FnOnce(X) -> Result<O>,
    ) -> (O, X) {
        let mut seen = None;
        let observed = |x| f(x).inspect(|results| seen = Some(results.clone()));
        match transforms::vjp(&x, cotangent.as_ref(), observed) {
            Ok(both) => both,
            Err(error) => {
                let failed = Self::blamed(name, error);
                (failed_like(seen.or(cotangent), &failed), tree::overwritten(&x, &failed))
            }
        }
    }
}

/// Results whose leaves all hold an error, in the structure of `like` if that is known.
fn failed_like<V: Clone, T: Vars<V>>(like: Option<T>, failed: &V) -> T {
    like.map_or_else(|| tree::filled(failed), |like| tree::overwritten(&like, failed))
}
