//! The program that the running lane kernel writes to.

use std::cell::RefCell;

use super::{Builder, Instr, LaneArgs, Program, Reg};
use crate::array::DType;
use crate::error::{Error, Result, guard};

struct Recording {
    builder: Builder,
    error: Option<Error>,
}

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Runs a lane kernel on symbolic inputs of these types. A complex input or output takes two of the
/// program's.
pub(crate) fn record(inputs: &[DType], kernel: impl FnOnce(&mut LaneArgs)) -> Result<Program> {
    let outer = RECORDING.replace(Some(Recording { builder: Builder::default(), error: None }));
    let mut args = LaneArgs::new(inputs);
    let outcome = guard("kernel", || {
        kernel(&mut args);
        Ok(())
    });
    let Recording { builder, error } = RECORDING.replace(outer).expect("it was set above");
    outcome?;
    error.map_or_else(|| Ok(builder.finish(args.into_outputs())), Err)
}

/// Uses the builder of the kernel that is running. Outside a kernel nothing can read the result, so
/// any register will do.
pub(super) fn with_builder<R: Default>(f: impl FnOnce(&mut Builder) -> R) -> R {
    RECORDING.with_borrow_mut(|recording| recording.as_mut().map(|r| f(&mut r.builder)).unwrap_or_default())
}

pub(super) fn emit(instr: Instr, dtype: DType) -> Reg {
    with_builder(|builder| builder.push(instr, dtype))
}

/// Makes the recording fail.
pub(super) fn fail(error: Error) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.error.get_or_insert(error);
        }
    });
}
