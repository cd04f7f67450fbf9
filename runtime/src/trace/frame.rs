//! The graphs under construction on this thread. Ops go to the innermost.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use super::Var;
use super::constant::Joined;
use crate::array::Type;
use crate::error::{Error, Result, guard};
use crate::graph::{Builder, Graph, ValueId};
use crate::primitive::Roles;

/// Tracing a composite nests a frame, so this stops one that calls itself before the stack ends.
const DEEPEST: usize = 64;

struct Frame {
    /// Unique in the process, and never 0.
    id: u64,
    builder: Builder,
    constants: Joined,
    error: Option<Error>,
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// Builds the graph whose outputs `body` returns.
pub(crate) fn build(roles: &'static Roles, body: impl FnOnce() -> Result<Vec<ValueId>>) -> Result<Graph> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);

    /// Removes the frame, also when `body` unwinds.
    struct Pop(usize);

    impl Drop for Pop {
        fn drop(&mut self) {
            drop(FRAMES.with_borrow_mut(|frames| frames.split_off(self.0)));
        }
    }

    let depth = FRAMES.with_borrow(Vec::len);
    ensure!(depth < DEEPEST, "traces and composites are nested more than {DEEPEST} deep");
    let frame = Frame {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        builder: Builder::new(roles),
        constants: Joined::default(),
        error: None,
    };
    FRAMES.with_borrow_mut(|frames| frames.push(frame));
    let _pop = Pop(depth);
    let outputs = body()?;
    Ok(with_frame(|frame| std::mem::replace(&mut frame.builder, Builder::new(roles))).finish(&outputs))
}

fn with_frame<R>(f: impl FnOnce(&mut Frame) -> R) -> R {
    FRAMES.with_borrow_mut(|frames| f(frames.last_mut().expect("the caller is inside `build`")))
}

/// Uses the innermost builder. `f` must not trace.
pub(crate) fn with_builder<R>(f: impl FnOnce(&mut Builder) -> R) -> R {
    with_frame(|frame| f(&mut frame.builder))
}

pub(super) fn with_constants<R>(f: impl FnOnce(&mut Builder, &mut Joined) -> R) -> R {
    with_frame(|frame| f(&mut frame.builder, &mut frame.constants))
}

/// Runs a user's closure, and returns the first error of an op in it.
///
/// After an error, values have no shape, so code that indexes one may panic. The error is the cause,
/// and is returned instead. Any other panic is the user's own, and goes on.
pub(super) fn run_closure(closure: impl FnOnce() -> Result<()>) -> Result<()> {
    let outcome = catch_unwind(AssertUnwindSafe(closure));
    match with_frame(|frame| frame.error.take()) {
        Some(error) => Err(error),
        None => outcome.unwrap_or_else(|payload| resume_unwind(payload)),
    }
}

/// Runs an author's block. The first error of an op in it comes before its own error or panic.
pub(crate) fn run_block<T>(what: &str, block: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = guard(what, block);
    with_frame(|frame| frame.error.take())
        .map_or(outcome, |error| Err(error.within(format_args!("in its {what}"))))
}

/// Makes a call that cannot return its error: the innermost frame keeps it, if it is the first.
///
/// Gives `None` after any error, and outside a trace, where the operands can only be stale.
pub(super) fn deferring<T>(call: impl FnOnce() -> Result<T>) -> Option<T> {
    let healthy = FRAMES.with_borrow(|frames| frames.last().is_some_and(|frame| frame.error.is_none()));
    healthy.then(call)?.map_err(|error| with_frame(|frame| frame.error = Some(error))).ok()
}

impl Var {
    /// The handle of a value in the innermost frame.
    pub(crate) fn new(value: ValueId) -> Self {
        Self::from_parts(with_frame(|frame| frame.id), value)
    }

    /// The value in the innermost frame.
    pub(crate) fn value(self) -> Result<ValueId> {
        let (trace, value) = self.parts();
        ensure!(
            trace == with_frame(|frame| frame.id),
            "this `Var` belongs to another trace; pass the value in as an input"
        );
        Ok(value)
    }

    /// The type, as long as the value's trace is open.
    pub(super) fn known_type(self) -> Option<Type> {
        let (trace, value) = self.parts();
        FRAMES.with_borrow(|frames| {
            frames.iter().rfind(|frame| frame.id == trace).map(|frame| frame.builder.nodes.ty(value).clone())
        })
    }
}
