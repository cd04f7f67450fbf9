//! A function that compiles itself for each signature with which it is called.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use primula_cpu::{CompileOptions, Profile, Workspaces};

use super::compiled::{blank, trace_structure};
use super::value::{Callable, Value};
use crate::compile::{Cache, Function, Limits, Once};
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};
use crate::trace::{Tree, Var, Vars, tree};

const LIMITS: Limits = Limits::bytes(256 << 20);

/// What a signature that fails to trace counts for.
const FAILURE_BYTES: usize = 4 << 10;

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
/// It keeps tapes of up to about 256 MiB in all, and they share one working memory. Any number of threads may run it. Clones share
/// the tapes.
pub struct Jit<I, O> {
    trace: Arc<TraceFn<I, O>>,
    cache: Arc<Specializations<O>>,
}

struct Specializations<O> {
    options: CompileOptions,
    entries: Cache<JitKey, Entry<O>>,
    workspaces: Arc<Workspaces>,
    compilations: AtomicUsize,
    /// The addresses of the latest graph's constants. The next one is not charged for them, since the closure must hold them.
    constants: Mutex<FxHashSet<usize>>,
}

impl<O> Specializations<O> {
    fn new(options: &CompileOptions, limits: Limits) -> Arc<Self> {
        let (workspaces, compilations, constants) = Default::default();
        Arc::new(Self {
            options: options.clone(),
            entries: Cache::new(limits),
            workspaces,
            compilations,
            constants,
        })
    }

    fn bytes(&self, graph: &Graph) -> usize {
        let (mut before, mut own) =
            (self.constants.lock().unwrap_or_else(PoisonError::into_inner), FxHashSet::default());
        let bytes = graph.cached_bytes(&mut |constant| {
            let address = std::ptr::from_ref(constant.data()).addr();
            own.insert(address) && !before.contains(&address)
        });
        *before = own;
        bytes
    }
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
    Jit { trace: Arc::new(trace), cache: Specializations::new(&CompileOptions::new(), LIMITS) }
}

impl<I, O: Structure<Tensor, With<Tensor> = O>> Jit<I, O> {
    /// Replaces the cache by an empty one with room for this many tapes, and for at least one.
    #[must_use]
    pub fn with_cache_size(self, tapes: usize) -> Self {
        Self {
            cache: Specializations::new(&self.cache.options, Limits { entries: tapes, ..self.limits() }),
            ..self
        }
    }

    /// Replaces the cache by an empty one whose graphs and tapes take about this many bytes. It has room for at least one.
    #[must_use]
    pub fn with_cache_bytes(self, bytes: usize) -> Self {
        Self { cache: Specializations::new(&self.cache.options, Limits { bytes, ..self.limits() }), ..self }
    }

    /// Replaces the cache by an empty one, and uses these options for later compilations.
    #[must_use]
    pub fn with_options(self, options: &CompileOptions) -> Self {
        Self { cache: Specializations::new(options, self.limits()), ..self }
    }

    /// How often the closure has been traced for this cache. If that keeps growing, the signatures do not fit it.
    pub fn compilations(&self) -> usize {
        self.cache.compilations.load(Ordering::Relaxed)
    }

    /// Computes the outputs, after compiling for the types of these tensors unless that has been done. Any part of the
    /// inputs may be a reference. One that is not lends its memory, as in [`Compiled::run`](crate::Compiled::run).
    pub fn run(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<O> {
        let tensors = inputs.leaves();
        let entry = self.entry(&inputs, tensors.iter().map(Tensor::ty).collect());
        let Specialization { function, outputs } = entry.get();
        drop(inputs);
        let results = function.as_ref().map_err(Clone::clone)?.run(tensors)?;
        Ok(refilled(outputs.as_ref().expect("the closure has returned"), results))
    }

    /// Runs the function for about a fifth of a second, and times each step of the tape for these inputs.
    pub fn profile(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<Profile> {
        let tensors = inputs.leaves();
        let entry = self.entry(&inputs, tensors.iter().map(Tensor::ty).collect());
        entry
            .get()
            .function
            .as_ref()
            .map_err(Clone::clone)?
            .standalone_tape()?
            .profile(&Vec::from_iter(&tensors))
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
        if let Err(error) = values.iter().try_for_each(V::__check) {
            return tree::filled(&V::call(&values, Callable::Failed(&error))[0]);
        }
        let entry = self.entry(&inputs, values.iter().map(V::ty).collect());
        let Specialization { function, outputs } = entry.get();
        let results = V::call(&values, function.as_ref().map_or_else(Callable::Failed, Callable::Function));
        match (function, outputs) {
            (Ok(_), Some(outputs)) => refilled(outputs, results),
            (Err(_), Some(outputs)) => outputs.map_leaves(|_| results[0].clone()),
            (_, None) => tree::filled(&results[0]),
        }
    }

    fn limits(&self) -> Limits {
        self.cache.entries.entries().limits
    }

    /// The filled entry for a signature.
    fn entry<L>(&self, inputs: &impl Structure<L, With<Tensor> = I>, types: Vec<Type>) -> Entry<O> {
        let (key, cache) = (JitKey { outline: Outline::of(inputs), types }, &*self.cache);
        let mut entries = cache.entries.entries();
        let (entry, _evicted) =
            entries.get(&key).map(|entry| (entry.clone(), Vec::new())).unwrap_or_else(|| {
                let empty = Entry::default();
                (empty.clone(), entries.insert(key.clone(), empty, 0))
            });
        drop(entries);
        entry.get_or_init(|| {
            cache.compilations.fetch_add(1, Ordering::Relaxed);
            let (graph, outputs) = (self.trace)(&blank(inputs), key.types.clone());
            let bytes = graph.as_ref().map_or(FAILURE_BYTES, |graph| cache.bytes(graph));
            let _evicted = cache.entries.entries().insert(key, entry.clone(), bytes);
            Specialization {
                function: graph.map(|graph| Function::of_user(graph, &cache.options, &cache.workspaces)),
                outputs,
            }
        });
        entry
    }
}

impl<I, O> Clone for Jit<I, O> {
    fn clone(&self) -> Self {
        Self { trace: self.trace.clone(), cache: self.cache.clone() }
    }
}

impl<I, O> fmt::Debug for Jit<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.cache.entries.entries();
        let signatures = Vec::from_iter(entries.keys().map(|signature| &signature.types));
        f.debug_struct("Jit").field("signatures", &signatures).finish_non_exhaustive()
    }
}
