//! Records a lane kernel, as micro-ops in a thread-local builder or as ops in the innermost graph.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use primula_ir::{Instr, Program, ProgramBuilder, Reg, catch_panic};

use super::Element;
use crate::prelude::*;

const FOREIGN: &str =
    "its kernel uses a lane value that was made outside this call of it; keep plain numbers there";

struct Recording {
    /// Unique in the process, and never 0.
    id: u64,
    /// `None` if the kernel is recorded as ops.
    builder: Option<ProgramBuilder>,
    error: Option<Error>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// One element, tagged with the id of its recording. The default handle belongs to no recording.
#[derive(Clone, Copy, Default)]
pub struct Handle {
    recording: u64,
    /// A value of the graph, or else a register in each half, low half first. The second is used only by complex types.
    /// With no more than two scalar fields, a handle is passed in the processor's registers, which keeps the code of
    /// kernels small.
    parts: u64,
}

impl Handle {
    /// The handle of a value or a register of the current recording.
    pub(super) fn new(id: impl Id) -> Self {
        Self { recording: current_id().unwrap_or(0), parts: id.index() as u64 }
    }

    /// A complex element. If its parts are from different recordings, it belongs to none.
    pub(super) fn from_parts(re: Self, im: Self) -> Self {
        let recording = if re.recording == im.recording { re.recording } else { 0 };
        Self { recording, parts: re.parts | im.parts << 32 }
    }

    pub(super) fn part(self, part: usize) -> Self {
        Self { parts: u64::from((self.parts >> (32 * part)) as u32), ..self }
    }

    /// A part's register. A handle from another recording fails the current one, so a foreign register is never read.
    #[inline(never)]
    pub(super) fn reg(self, part: usize) -> Reg {
        if current_id() != Some(self.recording) {
            fail(Error::new(FOREIGN));
        }
        Reg::new(self.part(part).parts as usize)
    }

    /// The value in the graph of a kernel that is recorded as ops.
    pub(super) fn value(self) -> Result<ValueId> {
        ensure!(current_id() == Some(self.recording), "{FOREIGN}");
        Ok(ValueId::new(self.parts as usize))
    }
}

/// Carries a lane kernel's inputs and outputs between generated code and the recorder.
pub struct LaneArgs {
    inputs: Vec<Handle>,
    outputs: Vec<(Handle, DType)>,
}

impl LaneArgs {
    /// An input, of the type that the kernel's signature gives it.
    #[inline(never)]
    pub fn input<T: Element>(&self, index: usize) -> T {
        T::from_handle(self.inputs[index])
    }

    /// Appends an output.
    #[inline(never)]
    pub fn output<T: Element>(&mut self, value: T) {
        self.outputs.push((value.handle(), T::DTYPE));
    }
}

/// Records a kernel on inputs of these types as micro-ops. A complex input or output becomes two of the program's.
pub(crate) fn record(inputs: &[DType], kernel: &dyn Fn(&mut LaneArgs)) -> Result<Program> {
    let (outputs, builder) = recording(Some(ProgramBuilder::default()), || {
        let mut next = 0..;
        let mut input = |_| Instr::Input(next.next().unwrap_or_default());
        let inputs = inputs.iter().map(|&dtype| Handle::from_fn(dtype, &mut input));
        let outputs = run(inputs.collect(), kernel).into_iter();
        Ok(outputs.flat_map(|(output, dtype)| (0..dtype.parts()).map(move |part| output.reg(part))).collect())
    })?;
    Ok(builder.unwrap_or_default().finish(outputs))
}

/// Records a kernel on values of the innermost graph, as the ops that play the roles of its methods.
pub(crate) fn record_ops(inputs: &[ValueId], kernel: &dyn Fn(&mut LaneArgs)) -> Result<Vec<ValueId>> {
    let (outputs, _) = recording(None, || {
        let outputs = run(inputs.iter().copied().map(Handle::new).collect(), kernel);
        outputs.into_iter().map(|(output, _)| output.value()).collect()
    })?;
    Ok(outputs)
}

fn run(inputs: Vec<Handle>, kernel: &dyn Fn(&mut LaneArgs)) -> Vec<(Handle, DType)> {
    let mut args = LaneArgs { inputs, outputs: Vec::new() };
    kernel(&mut args);
    args.outputs
}

fn recording<T>(
    builder: Option<ProgramBuilder>,
    code: impl FnOnce() -> Result<T>,
) -> Result<(T, Option<ProgramBuilder>)> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let outer = RECORDING.replace(Some(Recording {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        builder,
        error: None,
    }));
    let outcome = catch_panic("kernel", code);
    let Recording { builder, error, .. } = RECORDING.replace(outer).expect("it was set above");
    Ok((error.map_or(outcome, Err)?, builder))
}

fn current_id() -> Option<u64> {
    RECORDING.with_borrow(|recording| recording.as_ref().map(|recording| recording.id))
}

/// Whether the current kernel is being recorded as ops.
pub(super) fn records_ops() -> bool {
    RECORDING.with_borrow(|recording| matches!(recording, Some(Recording { builder: None, .. })))
}

/// Runs a step of the current recording, which keeps the step's error. After an error, steps give a default instead.
pub(super) fn step<T: Default>(step: impl FnOnce() -> Result<T>) -> T {
    let is_healthy =
        RECORDING.with_borrow(|recording| matches!(recording, Some(Recording { error: None, .. })));
    is_healthy.then(step).and_then(|outcome| outcome.map_err(fail).ok()).unwrap_or_default()
}

/// Uses the builder of a kernel that is being recorded as micro-ops. Only a [`step`] may call this.
pub(super) fn with_program<T>(f: impl FnOnce(&mut ProgramBuilder) -> T) -> T {
    RECORDING.with_borrow_mut(|recording| {
        f(recording
            .as_mut()
            .and_then(|recording| recording.builder.as_mut())
            .expect("micro-ops are recorded"))
    })
}

/// Type-checks a micro-op and appends it to the current recording.
pub(super) fn emit(instr: Instr, dtype: DType) -> Handle {
    step(|| with_program(|builder| builder.push_checked(instr, dtype)).map(Handle::new))
}

/// Fails the current recording. Only the first error is kept.
pub(super) fn fail(error: Error) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.error.get_or_insert(error);
        }
    });
}
