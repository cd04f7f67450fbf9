//! The thread-local stack of graphs under construction. Each op is added to the innermost frame.

use std::cell::RefCell;
use std::mem::replace;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use primula_ir::{Site, catch_panic};

use super::constant::InlinedConstants;
use super::var::STALE;
use super::{Var, roles};
use crate::declare::Roles;
use crate::graph::{Builder, Graph};
use crate::prelude::*;

/// The limit on nested frames. Tracing a composite pushes a frame, so this stops a recursive composite before the stack
/// overflows.
const MAX_DEPTH: usize = 64;

struct Frame {
    /// Unique in the process, and never 0.
    id: u64,
    builder: Builder,
    constants: InlinedConstants,
    error: Option<Error>,
    /// `Some` if this frame may capture values of the enclosing frame.
    captures: Option<Captures>,
    /// `Some` while nested closures are traced as a [`draft`], and true once any of them has called [`guess`].
    draft: Option<bool>,
}

/// The values captured from the enclosing frame. They become the last inputs of this frame.
#[derive(Default)]
struct Captures {
    outer: Vec<ValueId>,
    inner: FxHashMap<ValueId, ValueId>,
}

impl Frame {
    /// Maps a value of the enclosing frame into this one, or returns `None` if this frame may not capture. A splat is
    /// copied instead of becoming an input.
    fn capture(&mut self, outer: &Builder, value: ValueId) -> Option<ValueId> {
        let (captures, ty) = (self.captures.as_mut()?, outer.nodes.ty(value));
        Some(*captures.inner.entry(value).or_insert_with(|| match outer.nodes.splat(value) {
            Some(literal) => self.builder.splat(literal, ty.clone()),
            None => {
                captures.outer.push(value);
                self.builder.input(ty.clone())
            }
        }))
    }
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

// A closure inside a generic function is compiled again for each caller. So the generic functions here only call their
// argument, and leave the frames to functions that are not generic.

/// Builds the graph whose outputs `body` returns.
pub(crate) fn build(roles: &'static Roles, body: impl FnOnce() -> Result<Vec<ValueId>>) -> Result<Graph> {
    OpenFrame::new(roles)?.graph(body())
}

/// Like [`build`], but `body` may capture values of the current frame. Also returns the captured values.
pub(crate) fn build_nested(body: impl FnOnce() -> Result<Vec<ValueId>>) -> Result<(Graph, Vec<ValueId>)> {
    OpenFrame::nested()?.closure(body())
}

/// A guard that keeps the frame with this id on the stack.
pub(super) struct OpenFrame(u64);

impl OpenFrame {
    pub fn new(roles: &'static Roles) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        ensure!(
            FRAMES.with_borrow(Vec::len) < MAX_DEPTH,
            ErrorKind::TooLarge => "traces and composites are nested more than {MAX_DEPTH} deep"
        );
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (builder, constants) = (Builder::new(roles), InlinedConstants::default());
        let frame = Frame { id, builder, constants, error: None, captures: None, draft: None };
        FRAMES.with_borrow_mut(|frames| frames.push(frame));
        Ok(Self(id))
    }

    fn nested() -> Result<Self> {
        let frame = Self::new(roles())?;
        with_frame(|frame| frame.captures = Some(Captures::default()));
        Ok(frame)
    }

    fn closure(self, outputs: Result<Vec<ValueId>>) -> Result<(Graph, Vec<ValueId>)> {
        Ok(self.finish(&outputs?))
    }

    fn graph(self, outputs: Result<Vec<ValueId>>) -> Result<Graph> {
        Ok(self.closure(outputs)?.0)
    }

    pub fn check_is_innermost(&self) -> Result<()> {
        ensure!(
            FRAMES.with_borrow(|frames| frames.last().is_some_and(|frame| frame.id == self.0)),
            "this builder is not the latest trace on its thread: finish any that began after it, and finish it inside any \
             closure in which it began"
        );
        Ok(())
    }

    /// Records an error in this frame, unless it already has one.
    pub fn fail(&self, error: Error) {
        with_frame_by_id(self.0, |frame| _ = frame.error.get_or_insert(error));
    }

    /// Pops this frame, which must be the innermost, and returns its graph and the values that it captured.
    pub fn finish(self, outputs: &[ValueId]) -> (Graph, Vec<ValueId>) {
        let frame = FRAMES.with_borrow_mut(Vec::pop).expect("its frame is open");
        std::mem::forget(self);
        (frame.builder.finish(outputs), frame.captures.unwrap_or_default().outer)
    }
}

impl Drop for OpenFrame {
    fn drop(&mut self) {
        let remove = |frames: &mut Vec<Frame>| {
            let index = frames.iter().rposition(|frame| frame.id == self.0)?;
            for inner in frames[index + 1..].iter_mut().take_while(|inner| inner.captures.is_some()) {
                inner.error.get_or_insert_with(|| Error::new("the builder around this closure was dropped"));
            }
            Some(frames.remove(index))
        };
        drop(FRAMES.try_with(|frames| remove(&mut frames.borrow_mut())));
    }
}

/// Runs user code, and takes the first error that an op recorded in the current frame. Closes any builder that the code
/// leaves open.
fn run_and_take_error<T>(code: impl FnOnce() -> T) -> (T, Option<Error>) {
    let id = innermost();
    (code(), take_error(id))
}

fn innermost() -> u64 {
    with_frame(|frame| frame.id)
}

fn take_error(id: u64) -> Option<Error> {
    FRAMES.with_borrow_mut(|frames| {
        let index = frames.iter().rposition(|frame| frame.id == id)?;
        frames.truncate(index + 1);
        frames[index].error.take()
    })
}

fn with_frame<R>(f: impl FnOnce(&mut Frame) -> R) -> R {
    FRAMES.with_borrow_mut(|frames| f(frames.last_mut().expect("the caller is inside `build`")))
}

fn with_frame_by_id<R>(id: u64, f: impl FnOnce(&mut Frame) -> R) -> Option<R> {
    FRAMES.with_borrow_mut(|frames| frames.iter_mut().rfind(|frame| frame.id == id).map(f))
}

/// Uses the innermost builder. `f` must not trace.
pub(crate) fn with_builder<R>(f: impl FnOnce(&mut Builder) -> R) -> R {
    with_frame(|frame| f(&mut frame.builder))
}

/// Runs the expansion of a rule or a composite with the source site pinned. Every node added gets the current site,
/// marked as a derivative if `is_derivative`.
pub(crate) fn expanding<T>(is_derivative: bool, expand: impl FnOnce() -> T) -> T {
    fn pin(is_derivative: bool) -> (Site, bool) {
        with_builder(|builder| {
            let site = if is_derivative { builder.site.derivative() } else { builder.site };
            (replace(&mut builder.site, site), replace(&mut builder.is_pinned, true))
        })
    }
    fn restore(before: (Site, bool)) {
        with_builder(|builder| (builder.site, builder.is_pinned) = before);
    }
    let before = pin(is_derivative);
    let outcome = expand();
    restore(before);
    outcome
}

pub(super) fn with_constants<R>(f: impl FnOnce(&mut Builder, &mut InlinedConstants) -> R) -> R {
    with_frame(|frame| f(&mut frame.builder, &mut frame.constants))
}

/// Runs a user's closure, and returns the first error of an op in it.
///
/// After an error, values have no shape, so code that indexes a shape may panic. The error is the cause, so it is
/// returned instead of the panic. A panic with no earlier error is the user's own, and is resumed.
pub(crate) fn run_closure<T>(closure: impl FnOnce() -> T) -> Result<T> {
    let (outcome, error) = run_and_take_error(|| catch_unwind(AssertUnwindSafe(closure)));
    match error {
        Some(error) => Err(error),
        None => Ok(outcome.unwrap_or_else(|payload| resume_unwind(payload))),
    }
}

/// Runs an author's block. An error recorded by an op in the block takes precedence over the block's own error or
/// panic.
pub(crate) fn run_block<T>(what: &str, block: impl FnOnce() -> Result<T>) -> Result<T> {
    let (outcome, error) = run_and_take_error(|| catch_panic(what, block));
    error.map_or(outcome, |error| Err(error.within(format_args!("in its {what}"))))
}

/// Runs a call whose caller cannot return an error. The innermost frame records the first such error.
///
/// Returns `None` if the call fails. Skips the call and returns `None` if the frame has already failed, or outside a
/// trace, where the operands can only be stale.
pub(crate) fn deferring<T>(call: impl FnOnce() -> Result<T>) -> Option<T> {
    fn is_healthy() -> bool {
        FRAMES.with_borrow(|frames| frames.last().is_some_and(|frame| frame.error.is_none()))
    }
    fn keep(error: Error) {
        FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| _ = frame.error.get_or_insert(error)));
    }
    is_healthy().then(call)?.map_err(keep).ok()
}

/// Applies `f` to the guess flag of the draft that encloses the innermost frame, if there is one.
fn with_draft<R>(f: impl FnOnce(&mut bool) -> R) -> Option<R> {
    FRAMES.with_borrow_mut(|frames| {
        let outermost = frames.iter().rposition(|frame| frame.captures.is_none())?;
        frames[outermost..].iter_mut().find_map(|frame| frame.draft.as_mut()).map(f)
    })
}

/// Traces speculatively: nested closures may [`guess`] at types. Also returns whether any did, in which case the traced
/// graph must be discarded.
///
/// Inside another draft, guesses are charged to the outer draft.
pub(crate) fn draft<T>(trace: impl FnOnce() -> T) -> (T, bool) {
    fn begin() -> Option<u64> {
        with_draft(|_| ()).is_none().then(|| {
            with_frame(|frame| {
                frame.draft = Some(false);
                frame.id
            })
        })
    }
    fn end(id: u64) -> bool {
        with_frame_by_id(id, |frame| frame.draft.take()) == Some(Some(true))
    }
    let Some(id) = begin() else { return (trace(), false) };
    let _on_panic = scopeguard::guard_on_unwind(id, |id| _ = end(id));
    (trace(), end(id))
}

/// Returns whether a [`draft`] is in progress, and if so marks it as containing a guess.
pub(crate) fn guess() -> bool {
    with_draft(|has_guessed| *has_guessed = true).is_some()
}

/// Runs code with this thread's frames hidden, as if no trace were open.
pub(crate) fn untraced<T>(code: impl FnOnce() -> T) -> T {
    let take = |frames: &RefCell<Vec<Frame>>| {
        let mut open = frames.try_borrow_mut().ok()?;
        (!open.is_empty()).then(|| std::mem::take(&mut *open))
    };
    let _restore =
        FRAMES.try_with(take).ok().flatten().map(|open| scopeguard::guard(open, |open| FRAMES.set(open)));
    code()
}

/// Fails the innermost trace, if there is one.
#[track_caller]
pub(crate) fn refuse(message: &str) {
    let caller = Location::caller();
    deferring::<()>(|| Err(Error::new(message).at(caller)));
}

impl Var {
    /// The handle of a value in the innermost frame.
    pub(crate) fn new(value: ValueId) -> Self {
        Self::from_parts(innermost(), value)
    }

    /// Resolves the handle in the innermost frame. A value of an outer frame is captured through every frame in
    /// between, and is an error if one of them may not capture.
    #[inline]
    pub(crate) fn value(self) -> Result<ValueId> {
        let (trace, value) = self.parts();
        let captured = FRAMES.with_borrow_mut(|frames| {
            let owner = frames.iter().rposition(|frame| frame.id == trace)?;
            (owner + 1..frames.len()).try_fold(value, |value, inner| {
                let (outer, inner) = frames.split_at_mut(inner);
                inner[0].capture(&outer.last()?.builder, value)
            })
        });
        captured.ok_or_else(|| Error::new(STALE))
    }

    /// The type, as long as the value's trace is open.
    pub(super) fn known_type(self) -> Option<Type> {
        let (trace, value) = self.parts();
        FRAMES.with_borrow(|frames| {
            frames.iter().rfind(|frame| frame.id == trace).map(|frame| frame.builder.nodes.ty(value).clone())
        })
    }
}
