//! A function that compiles itself for each signature with which it is called.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use primula_cpu::{CompileOptions, Profile};

use super::compiled::{blank, trace_structure};
use super::value::{Callable, Value};
use crate::compile::{Cache, Function, Once};
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};
use crate::trace::{Tree, Var, Vars, tree};

const CAPACITY: usize = 32;

/// The outcome of tracing the closure for one signature.
struct Specialization<O> {
    function: Result<Arc<Function>>,
    /// The structure of the outputs, if the closure returned.
    outputs: Option<O>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct JitKey {
    outline: Outline,
    types: Vec<Type>,
}

/// Empty until the first caller has traced the closure. Only callers with the same signature wait for that.
type Entry<O> = Arc<Once<Specialization<O>>>;

/// Traces the closure, given the structure of the inputs and their types.
type TraceFn<I, O> = dyn Fn(&I, Vec<Type>) -> (Result<Graph>, Option<O>) + Send + Sync;

/// A function from one [`Structure`] of tensors to another, which is traced and compiled once for each signature: the
/// structure of the inputs with their types and settings. It comes from `jit`.
///
/// It keeps the tapes of the 32 signatures that were used last, and any number of threads may run it.
pub struct Jit<I, O> {
    trace: Box<TraceFn<I, O>>,
    options: CompileOptions,
    instances: Cache<JitKey, Entry<O>>,
}

/// Makes a [`Jit`] of a closure, with the operators of set `S`.
#[track_caller]
pub fn jit<S: OpSet, X, Y, I, O>(function: impl Fn(X) -> Y + Send + Sync + 'static) -> Jit<I, O>
where
    X: Structure<Var, With<Tensor> = I>,
    I: Structure<Tensor, With<Var> = X>,
    Y: Tree<Vars: Structure<Var, With<Tensor> = O>>,
{
    let caller = Location::caller();
    let trace = move |like: &I, types| trace_structure::<S, _, _, _, _>(like, types, &function, caller);
    Jit { trace: Box::new(trace), options: CompileOptions::new(), instances: Cache::new(CAPACITY) }
}

impl<I, O: Structure<Tensor, With<Tensor> = O>> Jit<I, O> {
    /// Replaces the cache by an empty one with room for this many tapes, and for at least one.
    #[must_use]
    pub fn with_cache_size(self, tapes: usize) -> Self {
        Self { instances: Cache::new(tapes), ..self }
    }

    /// Clears the cache, and uses these options for later compilations.
    #[must_use]
    pub fn with_options(self, options: &CompileOptions) -> Self {
        self.instances.entries().clear();
        Self { options: options.clone(), ..self }
    }

    /// Computes the outputs, after compiling for the types of these tensors unless that has been done. Any part of the
    /// inputs may be a reference.
    pub fn run(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<O> {
        let tensors = inputs.leaves();
        let (entry, types) = self.entry(&inputs, tensors.iter().map(Tensor::ty).collect());
        let Specialization { function, outputs } = entry.get_or_init(|| self.instantiate(&inputs, types));
        let results =
            function.as_ref().map_err(Clone::clone)?.standalone_tape()?.run(&Vec::from_iter(&tensors))?;
        Ok(refilled(outputs.as_ref().expect("the closure has returned"), results))
    }

    /// Runs the function for about a fifth of a second, and times each step of the tape for these inputs.
    pub fn profile(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<Profile> {
        let tensors = inputs.leaves();
        let (entry, types) = self.entry(&inputs, tensors.iter().map(Tensor::ty).collect());
        let Specialization { function, .. } = entry.get_or_init(|| self.instantiate(&inputs, types));
        function.as_ref().map_err(Clone::clone)?.standalone_tape()?.profile(&Vec::from_iter(&tensors))
    }

    /// Applies the function to traced or eager values, as [`Graph::call`] does a graph. Errors propagate like an op's.
    #[must_use]
    #[track_caller]
    pub fn call<V: Value>(&self, inputs: impl Tree<V, Vars: Structure<V, With<Tensor> = I>>) -> O::With<V>
    where
        O::With<V>: Vars<V>,
    {
        let inputs = inputs.into_vars();
        let values = inputs.leaves();
        let (entry, types) = self.entry(&inputs, values.iter().map(V::ty).collect());
        let Specialization { function, outputs } = entry.get_or_init(|| self.instantiate(&inputs, types));
        let results = V::call(&values, function.as_ref().map_or_else(Callable::Failed, Callable::Function));
        match (function, outputs) {
            (Ok(_), Some(outputs)) => refilled(outputs, results),
            (Err(_), Some(outputs)) => outputs.map_leaves(|_| results[0].clone()),
            (_, None) => tree::filled(&results[0]),
        }
    }

    /// Finds or inserts the cache entry for a signature. Returns `types` as well, which saves the caller a clone.
    fn entry<L>(&self, inputs: &impl Structure<L>, types: Vec<Type>) -> (Entry<O>, Vec<Type>) {
        let key = JitKey { outline: Outline::of(inputs), types };
        let entry = self.instances.entries().get_or_insert_ref(&key, Entry::default).clone();
        (entry, key.types)
    }

    fn instantiate<L>(
        &self,
        inputs: &impl Structure<L, With<Tensor> = I>,
        types: Vec<Type>,
    ) -> Specialization<O> {
        let (graph, outputs) = (self.trace)(&blank(inputs), types);
        let function = graph.map(|graph| Function::of_user(graph, &self.options));
        Specialization { function, outputs }
    }
}

impl<I, O> fmt::Debug for Jit<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instances = self.instances.entries();
        let signatures = Vec::from_iter(instances.iter().map(|(signature, _)| &signature.types));
        f.debug_struct("Jit").field("signatures", &signatures).finish_non_exhaustive()
    }
}
