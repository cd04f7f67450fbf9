//! The public API of a tape. [`workspace`] runs it, [`profile`] times it, and [`listing`] and [`drawing`] show it.

mod drawing;
mod listing;
mod profile;
mod workspace;

use primula_ir::Module;
use primula_ir::prelude::*;

pub use self::profile::{Profile, StepProfile};
use self::workspace::Pool;
pub use self::workspace::TapeExt;
use crate::backend::simd::{Level, has_fma};
use crate::backend::x86::{Assembly, Executable};
use crate::backend::{Target, product};
use crate::lower::{Caller, Rounded};
use crate::options::{CompileOptions, Usage};
use crate::rewrite::Rewriter;
use crate::run::Procedure;

/// The most working memory that a frugal tape keeps.
const FRUGAL_BYTES: usize = 32 << 10;

/// A graph compiled for this processor.
///
/// Any number of threads may run a tape at once. It keeps its working memory between runs, one set for each concurrent
/// run. It prints as a listing of its loops.
///
/// A large step is shared among the threads of the caller's `rayon` pool, and gives the same bits
/// however many there are.
///
/// ```
/// # use primula::prelude::*;
/// let tape = trace([Type::f32([2])], |[x]| (x + 1, x.sum()))?.compile()?;
/// assert_eq!(tape.run(&[&[1.0_f32, 2.0].into()])?, [[2.0_f32, 3.0].into(), 3.0_f32.into()]);
/// # Ok::<(), primula::Error>(())
/// ```
pub struct Tape {
    main: Procedure,
    executable: Executable,
    pool: Pool,
    keeps_memory: bool,
    check: Option<Box<Check>>,
}

/// Sees the inputs and the outputs of each `run` and `run_into`, and may turn the run into an error.
type Check = dyn Fn(&[&Tensor], &[Tensor]) -> Result<()> + Send + Sync;

/// Compiles a module for this processor.
pub fn compile(module: &Module, options: &CompileOptions, usage: Usage) -> Result<Tape> {
    let (thresholds, level) = (options.thresholds, Level::new());
    let mut target =
        Target { level, thresholds, assembly: Assembly::new(level).filter(|_| !options.is_portable) };
    let mut rewriter = Rewriter {
        thresholds,
        has_fma: has_fma(level),
        panel_bytes: product::widths(level)[1],
        recomputes: false,
    };
    let is_wrapped = thresholds.is_all_scalar && !module.outputs.is_empty();
    let whole = if is_wrapped { module.wrapped() } else { rewriter.module(module, false) };
    let inputs =
        (!usage.is_reproducible && !rewriter.recomputes).then(|| vec![Rounded::No; module.input_count]);
    let caller = Caller { inputs: inputs.as_deref(), ..Caller::default() };
    let main = Procedure::new(&whole, &caller, &mut target)?;
    let Ok(executable) = target.assembly.map_or_else(|| Ok(Executable::default()), Assembly::finish) else {
        // The system refuses executable memory.
        return compile(module, &options.clone().portable(true), usage);
    };
    let tape = Tape { main, executable, pool: Pool::default(), keeps_memory: true, check: None };
    Ok(Tape { keeps_memory: !usage.is_frugal || tape.working_memory() <= FRUGAL_BYTES, ..tape })
}

impl Tape {
    /// The types of the inputs.
    pub fn input_types(&self) -> Vec<Type> {
        self.main.input_types.clone()
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> Vec<Type> {
        self.main.outputs.iter().map(|(_, ty)| ty.clone()).collect()
    }

    /// The most bytes that a run on one thread holds: its outputs, and the working memory that the tape
    /// keeps between runs. Authors' kernels may allocate more for themselves.
    pub fn peak_memory(&self) -> usize {
        self.main.outputs.iter().map(|(_, ty)| ty.bytes()).fold(self.working_memory(), usize::saturating_add)
    }

    fn working_memory(&self) -> usize {
        self.main.working_bytes().total().saturating_add(self.main.arena_bytes)
    }
}
