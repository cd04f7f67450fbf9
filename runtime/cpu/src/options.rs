//! Compile options, and the size thresholds at which the compiler changes strategy.

use std::sync::Arc;

use primula_ir::Layout;

use crate::tape::Workspaces;

/// Options for `Graph::compile_with`. The defaults are those of `Graph::compile`.
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    pub(crate) is_portable: bool,
    pub(crate) thresholds: Thresholds,
}

impl CompileOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to emit no machine code, and run SIMD loops that were compiled with the library.
    ///
    /// That happens anyway without AVX2 and FMA, and where the system refuses executable memory.
    #[must_use]
    pub fn portable(self, is_portable: bool) -> Self {
        Self { is_portable, ..self }
    }

    /// Treats small arrays as large ones, so that quick tests reach pieces, blocks and threads.
    #[doc(hidden)]
    #[must_use]
    pub fn __miniature(self) -> Self {
        Self {
            thresholds: Thresholds {
                unrolled: 1,
                large: 2,
                block_bytes: 64,
                strip_bytes: 16,
                banded_bytes: 1,
                lent_bytes: 1,
                speculated: 0,
                chunk_work: 64,
                terms_per_total: 1,
                ops_per_step: 0.0,
                ..self.thresholds
            },
            ..self
        }
    }

    /// Runs the whole graph as scalar code, so that quick tests cover the schedules that the emitters print.
    #[doc(hidden)]
    #[must_use]
    pub fn __scheduled(self) -> Self {
        Self { thresholds: Thresholds { is_all_scalar: true, ..self.thresholds }, ..self }
    }
}

/// What the front end knows of how a tape will be used.
#[derive(Clone, Default)]
pub struct Usage {
    /// The working memory that the tape shares with the others of a cache.
    pub workspaces: Option<Arc<Workspaces>>,
    /// Whether a run may own inputs, which then lend their memory to the outputs.
    pub lends: bool,
    /// For each of the first inputs, where its elements lie if that is not row-major order. Its least offset must be 0.
    pub layouts: Vec<Option<Layout>>,
    /// Other code recomputes the tape's values and must get the same bits, so products are not contracted to FMAs.
    pub is_reproducible: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// An array of at most this many elements is unrolled into scalars.
    pub unrolled: usize,
    /// From this many elements on, an extra pass over memory costs more than an extra loop.
    pub large: usize,
    /// The size of a cache block: how much of each array a nest processes before it moves to the next rows.
    pub block_bytes: usize,
    /// The size of a strip of a large product, which its readers take while it is in the cache.
    pub strip_bytes: usize,
    /// The smallest matrix that meets a vector in bands. Its rows must have a 1,024th of that.
    pub banded_bytes: usize,
    /// The smallest input that lends its memory. Pairing it with an output takes about as long as allocating that.
    pub lent_bytes: usize,
    /// The most work, in additions, at which running both arms of a branch beats branching.
    pub speculated: usize,
    /// The least work, in additions of one element, that is handed to another thread.
    pub chunk_work: usize,
    /// The fewest terms that a chunk must add to each of its private accumulators.
    pub terms_per_total: usize,
    /// How many ops of bytecode take as long as one small step of a procedure.
    pub ops_per_step: f64,
    /// The farthest apart that the copies of a broadcast may lie, in elements, for their axis to be unrolled.
    pub unrolled_stride: usize,
    /// Whether the whole graph is scalar code, whatever that costs.
    pub is_all_scalar: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            unrolled: 16,
            large: 2048,
            block_bytes: 64 << 10,
            strip_bytes: 512 << 10,
            banded_bytes: 1 << 20,
            lent_bytes: 1 << 10,
            speculated: 256,
            chunk_work: 1 << 19,
            terms_per_total: 64,
            ops_per_step: 12.0,
            unrolled_stride: usize::MAX,
            is_all_scalar: false,
        }
    }
}
