//! Records a lane kernel into a thread-local program builder.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Instr, LaneArgs, Program, ProgramBuilder, Reg};
use crate::error::catch_panic;
use crate::prelude::*;

struct Recording {
    /// Unique in the process, and never 0.
    id: u64,
    builder: ProgramBuilder,
    error: Option<Error>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// The registers of one element, tagged with the id of their recording. The default handle belongs to no recording.
#[derive(Clone, Copy, Default)]
pub struct Handle {
    recording: u64,
    /// A register in each half, low half first. The second is used only by complex types. With no more than two
    /// scalar fields, a handle is passed in the processor's registers, which keeps the code of kernels small.
    parts: u64,
}

impl Handle {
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
        if RECORDING.with_borrow(|recording| recording.as_ref().is_some_and(|own| own.id != self.recording)) {
            fail(
                "its kernel uses a lane value that was made outside this call of it; keep plain numbers there",
            );
        }
        Reg::new(self.part(part).parts as usize)
    }
}

/// Runs a lane kernel on symbolic inputs of these types. A complex input or output becomes two inputs or outputs of the
/// program.
pub fn record(inputs: &[DType], kernel: impl FnOnce(&mut LaneArgs)) -> Result<Program> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let outer = RECORDING.replace(Some(Recording { id, builder: ProgramBuilder::default(), error: None }));
    let mut args = LaneArgs::new(inputs);
    let outcome = catch_panic("kernel", || {
        kernel(&mut args);
        Ok(())
    });
    let Recording { builder, error, .. } = RECORDING.replace(outer).expect("it was set above");
    outcome?;
    error.map_or_else(|| Ok(builder.finish(args.outputs)), Err)
}

/// Type-checks a micro-op and appends it to the current recording, unless that recording has already failed.
pub(super) fn emit(instr: Instr, dtype: DType) -> Handle {
    RECORDING.with_borrow_mut(|recording| {
        let Some(Recording { id, builder, error: error @ None }) = recording else {
            return Handle::default();
        };
        *error = builder.program.check_at(builder.program.instrs.next_id(), instr, dtype).err();
        if error.is_some() {
            return Handle::default();
        }
        Handle { recording: *id, parts: builder.push(instr, dtype).index() as u64 }
    })
}

/// Fails the current recording. Only the first error is kept.
pub(super) fn fail(message: &str) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.error.get_or_insert_with(|| Error::new(message));
        }
    });
}
