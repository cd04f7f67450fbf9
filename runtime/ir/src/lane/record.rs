//! The program that the running lane kernel writes to.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Instr, LaneArgs, Program, ProgramBuilder, Reg};
use crate::error::guard;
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

/// A register, with the recording that it belongs to. The default belongs to none.
#[derive(Clone, Copy, Default)]
pub(super) struct Handle {
    recording: u64,
    reg: Reg,
}

impl Handle {
    /// The register. If it is another recording's, this one fails, and so never reads it.
    pub fn reg(self) -> Reg {
        if RECORDING.with_borrow(|recording| recording.as_ref().is_some_and(|own| own.id != self.recording)) {
            fail(
                "its kernel uses a lane value that was made outside this call of it; keep plain numbers there",
            );
        }
        self.reg
    }
}

/// Runs a lane kernel on symbolic inputs of these types. A complex input or output takes two of the
/// program's.
pub fn record(inputs: &[DType], kernel: impl FnOnce(&mut LaneArgs)) -> Result<Program> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let outer = RECORDING.replace(Some(Recording { id, builder: ProgramBuilder::default(), error: None }));
    let mut args = LaneArgs::new(inputs);
    let outcome = guard("kernel", || {
        kernel(&mut args);
        Ok(())
    });
    let Recording { builder, error, .. } = RECORDING.replace(outer).expect("it was set above");
    outcome?;
    error.map_or_else(|| Ok(builder.finish(args.into_outputs())), Err)
}

/// Adds a micro-op to the kernel that is running, unless it has failed.
pub(super) fn emit(instr: Instr, dtype: DType) -> Handle {
    RECORDING.with_borrow_mut(|recording| {
        let Some(Recording { id, builder, error: error @ None }) = recording else {
            return Handle::default();
        };
        *error = builder.program().check_instr(instr, dtype).err();
        if error.is_some() {
            return Handle::default();
        }
        Handle { recording: *id, reg: builder.push(instr, dtype) }
    })
}

/// Makes the recording fail.
pub(super) fn fail(message: &str) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.error.get_or_insert_with(|| Error::new(message));
        }
    });
}
