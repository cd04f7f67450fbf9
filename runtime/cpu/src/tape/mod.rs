//! The public API of a tape. [`call`] runs it in a [`workspace`], and [`lending`] lets its outputs take the memory of its inputs.
//! [`profile`] times it, and [`listing`] and [`drawing`] show it. A [`template`] gives the tapes of many shapes.

mod call;
mod drawing;
mod lending;
mod listing;
mod profile;
mod template;
mod workspace;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use primula_ir::Module;
use primula_ir::prelude::*;

pub use self::call::TapeExt;
use self::lending::Lending;
pub use self::profile::{Profile, StepProfile};
pub use self::template::Template;
pub use self::workspace::Workspaces;
use crate::backend::simd::{Level, has_fma};
use crate::backend::x86::Assembly;
use crate::backend::{Target, product};
use crate::lower::{Caller, Dataflow, Rounded};
use crate::options::{CompileOptions, Usage};
use crate::rewrite::Rewriter;
use crate::run::Procedure;

/// A tape keeps up to this much working memory for itself, even if it could share. Sharing takes a moment at each change of tape.
const PRIVATE_BYTES: usize = 4 << 10;

/// A graph compiled for this processor.
///
/// Any number of threads may run a tape at once. It keeps its working memory between runs, one set for each concurrent
/// run. Clones share that and the code. It prints as a listing of its loops.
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
#[derive(Clone)]
pub struct Tape {
    /// Unique in the process, apart from clones.
    id: u64,
    main: Arc<Procedure>,
    workspaces: Arc<Workspaces>,
    lending: OnceLock<Arc<Lending>>,
    least_lent_bytes: usize,
    check: Option<Arc<Check>>,
}

/// Sees the inputs and the outputs of each `run` and `run_into`, and may turn the run into an error.
type Check = dyn Fn(&[&Tensor], &[Tensor]) -> Result<()> + Send + Sync;

/// Compiles a module for this processor.
pub fn compile(module: &Module, options: &CompileOptions, usage: &Usage) -> Result<Tape> {
    let main = assembled(options, |target| {
        let (whole, recomputes) = rewritten(module, target);
        Ok(planned(&whole, recomputes, usage, target)?.0)
    })?;
    Ok(Tape::new(main, options, usage))
}

/// Runs `plan`, and makes the machine code that it has added executable.
fn assembled<T>(options: &CompileOptions, plan: impl Fn(&mut Target) -> Result<T>) -> Result<T> {
    let (thresholds, level) = (options.thresholds, Level::new());
    let mut target =
        Target { level, thresholds, assembly: Assembly::new(level).filter(|_| !options.is_portable) };
    let outcome = plan(&mut target)?;
    match target.assembly.map(Assembly::finish) {
        // The system refuses executable memory.
        Some(Err(_)) => plan(&mut Target { level, thresholds, assembly: None }),
        _ => Ok(outcome),
    }
}

/// The module to lower, and whether it now computes some value in two places.
fn rewritten(module: &Module, &Target { level, thresholds, .. }: &Target) -> (Module, bool) {
    let mut rewriter = Rewriter {
        thresholds,
        has_fma: has_fma(level),
        panel_bytes: product::widths(level)[1],
        recomputes: false,
        is_in_loop: false,
    };
    let is_wrapped = thresholds.is_all_scalar && !module.outputs.is_empty();
    (if is_wrapped { module.wrapped() } else { rewriter.module(module, &[]) }, rewriter.recomputes)
}

fn planned(
    module: &Module,
    recomputes: bool,
    usage: &Usage,
    target: &mut Target,
) -> Result<(Procedure, Dataflow)> {
    let inputs = (!usage.is_reproducible && !recomputes).then(|| vec![Rounded::No; module.input_count]);
    let updates = if usage.lends { module.updated_inputs() } else { Vec::new() };
    let caller = Caller {
        in_place: &updates,
        inputs: inputs.as_deref(),
        layouts: &usage.layouts,
        lends: usage.lends,
        is_loop: false,
    };
    Procedure::with_flow(module, &caller, target)
}

impl Tape {
    fn new(main: Procedure, options: &CompileOptions, usage: &Usage) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let workspaces =
            usage.workspaces.clone().filter(|_| main.working_memory() > PRIVATE_BYTES).unwrap_or_default();
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            main: Arc::new(main),
            workspaces,
            lending: OnceLock::new(),
            least_lent_bytes: options.thresholds.lent_bytes,
            check: None,
        }
    }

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
        self.main
            .outputs
            .iter()
            .map(|(_, ty)| ty.bytes())
            .fold(self.main.working_memory(), usize::saturating_add)
    }
}
