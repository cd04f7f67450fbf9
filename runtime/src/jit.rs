//! A function that compiles itself for each signature with which it is called.

use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lru::LruCache;

use crate::array::{Tensor, Type};
use crate::error::Result;
use crate::graph::Graph;
use crate::tape::{CompileOptions, Tape};

const CAPACITY: NonZero<usize> = NonZero::new(32).unwrap();

/// Empty until the first caller has compiled it. Others with that signature wait, and the rest go on.
type Entry = Arc<OnceLock<Result<Tape>>>;

type Source = dyn Fn(&[Type]) -> Result<Graph> + Send + Sync;

/// A function that is traced and compiled once for each list of input types.
///
/// It keeps the tapes of the 32 lists that were used last, and any number of threads may run it.
pub struct Jit {
    source: Box<Source>,
    options: CompileOptions,
    tapes: Mutex<LruCache<Vec<Type>, Entry>>,
}

impl Jit {
    /// Takes a function that builds the graph for inputs of some types.
    pub fn new(source: impl Fn(&[Type]) -> Result<Graph> + Send + Sync + 'static) -> Self {
        Self {
            source: Box::new(source),
            options: CompileOptions::new(),
            tapes: Mutex::new(LruCache::new(CAPACITY)),
        }
    }

    /// Starts again with room for this many tapes, or for one if that is 0.
    #[must_use]
    pub fn with_capacity(self, capacity: usize) -> Self {
        let mut tapes = LruCache::unbounded();
        tapes.resize(NonZero::new(capacity).unwrap_or(NonZero::<usize>::MIN));
        Self { tapes: Mutex::new(tapes), ..self }
    }

    /// Compiles with these options from now on.
    #[must_use]
    pub fn with_options(mut self, options: CompileOptions) -> Self {
        self.tapes.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
        Self { options, ..self }
    }

    /// Computes the outputs, after compiling for the types of these tensors unless that has been done.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let types = Vec::from_iter(inputs.iter().map(|input| input.ty()));
        let tapes = self.tapes.lock();
        let entry =
            tapes.unwrap_or_else(PoisonError::into_inner).get_or_insert_ref(&types, Entry::default).clone();
        let tape = entry.get_or_init(|| (self.source)(&types)?.compile_with(&self.options));
        tape.as_ref().map_err(Clone::clone)?.run(inputs)
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tapes = self.tapes.lock().unwrap_or_else(PoisonError::into_inner);
        let signatures = Vec::from_iter(tapes.iter().map(|(types, _)| types));
        f.debug_struct("Jit").field("signatures", &signatures).finish_non_exhaustive()
    }
}
