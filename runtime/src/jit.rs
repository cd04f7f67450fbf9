//! A function that compiles itself for each signature with which it is called.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::array::{Tensor, Type};
use crate::cache::Cache;
use crate::error::Result;
use crate::graph::Graph;
use crate::record::Function;
use crate::structure::Structure;
use crate::tape::CompileOptions;
use crate::trace::{Tree, tree};

const CAPACITY: usize = 32;

/// Empty until the first caller has traced it. Others with that signature wait, and the rest go on.
type Entry = Arc<OnceLock<Result<Arc<Function>>>>;

type Source = dyn Fn(&[Type]) -> Result<Graph> + Send + Sync;

/// A function that is traced and compiled once for each list of input types.
///
/// It keeps the tapes of the 32 lists that were used last, and any number of threads may run it.
pub struct Jit {
    source: Box<Source>,
    options: CompileOptions,
    functions: Cache<Vec<Type>, Entry>,
    /// As far as it is known without tracing.
    pub(crate) output_count: usize,
}

impl Jit {
    /// Takes a function that builds the graph for inputs of some types.
    pub fn new(source: impl Fn(&[Type]) -> Result<Graph> + Send + Sync + 'static) -> Self {
        Self {
            source: Box::new(source),
            options: CompileOptions::new(),
            functions: Cache::new(CAPACITY),
            output_count: 1,
        }
    }

    /// Says what the traced closure returns.
    #[doc(hidden)]
    #[must_use]
    pub fn returning<O: Tree>(self) -> Self {
        Self { output_count: tree::failed::<O::Vars>().leaves().len().max(1), ..self }
    }

    /// Starts again with room for this many tapes, or for one if that is 0.
    #[must_use]
    pub fn with_capacity(self, capacity: usize) -> Self {
        Self { functions: Cache::new(capacity), ..self }
    }

    /// Compiles with these options from now on.
    #[must_use]
    pub fn with_options(self, options: CompileOptions) -> Self {
        self.functions.entries().clear();
        Self { options, ..self }
    }

    /// Computes the outputs, after compiling for the types of these tensors unless that has been done.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.function(&Vec::from_iter(inputs.iter().map(|input| input.ty())))?.tape()?.run(inputs)
    }

    pub(crate) fn function(&self, types: &[Type]) -> Result<Arc<Function>> {
        let entry = self.functions.entries().get_or_insert_ref(types, Entry::default).clone();
        let trace = || Ok(Arc::new(Function::new((self.source)(types)?, None, self.options.clone())));
        entry.get_or_init(trace).clone()
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let functions = self.functions.entries();
        let signatures = Vec::from_iter(functions.iter().map(|(types, _)| types));
        f.debug_struct("Jit").field("signatures", &signatures).finish_non_exhaustive()
    }
}
