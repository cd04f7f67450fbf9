//! The compiled tape.
//!
//! A simplified graph is [`lower`]ed to tasks over strided views. [`fuse`] groups the tasks into loops and
//! [`nest`]s, each group is [`draft`]ed as a [`step`], and a [`plan`] gives memory to the arrays that pass
//! between steps. A loop is one lane program, which runs as [`machine`] code or in [`tile`]s. That much is a
//! [`procedure`], and each graph in a loop or a branch gets its own, which a [`control`] step calls.
//! A loop that mostly moves single elements runs as [`bytecode`] instead. [`verify`] checks the result.
//!
//! `step`, `procedure` and `control` need each other on purpose: they recurse as regions do. So do the passes
//! that build and check them.

mod array_id;
mod backend;
mod body;
mod bytecode;
mod control;
mod crew;
mod dataflow;
mod dispatch;
mod draft;
mod drawing;
mod fuse;
mod in_place;
mod listing;
mod long_sum;
mod lower;
#[cfg_attr(not(target_arch = "x86_64"), path = "machine/absent.rs")]
mod machine;
mod memory;
mod nest;
mod options;
mod pack;
mod plan;
mod procedure;
mod profile;
mod routine;
mod run;
mod scratch;
mod splice;
mod step;
#[cfg(test)]
mod tests;
mod threads;
mod tile;
mod total;
mod verify;
mod words;

use self::backend::Target;
use self::lower::Rounded;
use self::machine::{Assembly, Executable};
pub use self::options::CompileOptions;
pub(crate) use self::options::Usage;
use self::procedure::{Caller, Procedure};
pub use self::profile::{Profile, StepProfile};
use self::run::Pool;
use crate::module::Module;
use crate::prelude::*;
use crate::simd::Level;

/// The most working memory that a frugal tape keeps.
const FRUGAL_BYTES: usize = 32 << 10;

/// A graph compiled for this processor.
///
/// Any number of threads may run it at once. It keeps its working memory between runs, one set for
/// each run that has been in progress at the same time. It prints as a listing of its loops.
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
}

/// Compiles a module for this processor.
pub(crate) fn compile(module: &Module, options: &CompileOptions, usage: Usage) -> Result<Tape> {
    let (thresholds, level) = (options.thresholds, Level::new());
    let mut target =
        Target { level, thresholds, assembly: Assembly::new(level).filter(|_| !options.is_portable) };
    let inputs = (!usage.is_reproducible).then(|| vec![Rounded::No; module.input_count]);
    let whole =
        if thresholds.is_all_bytecode && !module.outputs.is_empty() { &module.wrapped() } else { module };
    let main =
        Procedure::new(whole, &Caller { inputs: inputs.as_deref(), ..Caller::default() }, &mut target)?;
    let Ok(executable) = target.assembly.map_or_else(|| Ok(Executable::default()), Assembly::finish) else {
        // The system refuses executable memory.
        return compile(module, &options.clone().portable(true), usage);
    };
    let tape = Tape { main, executable, pool: Pool::default(), keeps_memory: true };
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
    /// keeps between runs. `gemm` and authors' kernels may allocate more for themselves.
    pub fn peak_memory(&self) -> usize {
        self.main
            .outputs
            .iter()
            .fold(self.working_memory(), |total, (_, ty)| total.saturating_add(ty.bytes()))
    }

    fn working_memory(&self) -> usize {
        self.main.working_bytes().total().saturating_add(self.main.plan.arena_bytes)
    }
}
