//! The engine's error type, its macros, and helpers for messages.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::sync::Arc;

/// A `Result` whose error is Primula's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why tracing, a transform, compiling or running failed.
///
/// The message names the op and its operands, and its wording may change, so match on [`kind`](Self::kind). `Debug`
/// prints the same text as `Display`, so an error returned from `main` is readable.
#[derive(Clone)]
pub struct Error(Arc<Report>);

#[derive(Clone)]
struct Report {
    kind: ErrorKind,
    /// The operations in progress at the failure, innermost first.
    contexts: Vec<String>,
    message: String,
    location: Option<&'static Location<'static>>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// The failing step within a block of a loop's steps, and the length of a block, until that loop has named the step.
    block: Option<(usize, usize)>,
}

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A type, a shape, a parameter or another argument does not fit. This is the kind of [`Error::new`].
    InvalidArgument,
    /// An index that was computed at run time lies outside its array.
    IndexOutOfRange,
    /// A `bounded_while_loop` reached its bound while its condition still held.
    IterationLimit,
    /// An array kernel returned an error of its own, which [`source`](std::error::Error::source) gives.
    Kernel,
    /// A kernel or a rule panicked.
    Panic,
    /// A transform needs a derivative that does not exist, as where a rule is `unsupported`.
    NoDerivative,
    /// The op set or the foreign runtime lacks an op that is needed.
    MissingOp,
    /// The target language or the file format has no such element type.
    UnsupportedType,
    /// A kernel of ordinary Rust cannot be emitted as source code or as StableHLO.
    OpaqueKernel,
    /// A size or a depth of nesting is past a documented limit.
    TooLarge,
    /// An allocation failed.
    OutOfMemory,
    /// Inside `find_nans`, a result or a gradient has a NaN.
    NotANumber,
    /// A check found that a derivative disagrees with the kernel's own, or with finite differences.
    WrongDerivative,
    /// A check found that reverse mode disagrees with forward mode.
    WrongTranspose,
    /// A file cannot be read or written, or is not in the format that it should have.
    File,
    /// XLA's plugin is missing or unfit, or XLA refused a module or failed to run it.
    Xla,
    /// Primula broke one of its own invariants, which is a bug in Primula.
    Internal,
}

impl Error {
    /// An error with this message, for use in a kernel or a block. The engine adds the op's name and operands.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::formatted(format_args!("{message}"))
    }

    #[cold]
    fn formatted(message: fmt::Arguments<'_>) -> Self {
        let (kind, message) = (ErrorKind::InvalidArgument, message.to_string());
        Self(Arc::new(Report {
            kind,
            contexts: Vec::new(),
            message,
            location: None,
            source: None,
            block: None,
        }))
    }

    /// Wraps another error, with the same message, and keeps it as the [`source`](std::error::Error::source).
    pub fn from_source(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        match source.into().downcast::<Self>() {
            Ok(own) => *own,
            Err(other) => Self::new(&other).changed(|report| report.source = Some(other.into())),
        }
    }

    /// The same error in another category.
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        self.changed(|report| report.kind = kind)
    }

    /// The category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The call in the user's code that failed, if it is known.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }

    fn changed(mut self, change: impl FnOnce(&mut Report)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    #[cold]
    fn push_context(self, context: fmt::Arguments<'_>) -> Self {
        // A composite that calls itself would repeat its name at every level.
        let context = context.to_string();
        let repeats = self.0.contexts.iter().filter(|other| **other == context).count();
        self.changed(|report| report.contexts.extend((repeats < 4).then_some(context)))
    }
}

#[easy_ext::ext(ErrorExt)]
#[doc(hidden)]
pub impl Error {
    /// Sets the location.
    fn at(self, location: &'static Location<'static>) -> Self {
        self.changed(|report| report.location = Some(location))
    }

    /// Sets the location, unless the error has one.
    fn or_at(self, location: &'static Location<'static>) -> Self {
        if self.location().is_some() { self } else { self.at(location) }
    }

    fn unlocated(self) -> Self {
        self.changed(|report| report.location = None)
    }

    /// Appends a labelled line of detail.
    fn with(self, label: &str, detail: impl fmt::Display) -> Self {
        self.changed(|report| report.message += &format!("\n{label:>7}: {detail}"))
    }

    /// Adds a context, which is printed in front of the message.
    fn within(self, context: impl fmt::Display) -> Self {
        self.push_context(format_args!("{context}"))
    }

    fn in_block(self, step: usize, length: usize) -> Self {
        self.changed(|report| report.block = Some((step, length)))
    }

    fn out_of_block(self) -> Self {
        self.changed(|report| report.block = None)
    }

    /// Adds the `name` of a loop's step. If the error arose in a block, `step` is the number of that block.
    fn at_step(self, step: usize, name: impl FnOnce(usize) -> String) -> Self {
        let step = self.0.block.map_or(step, |(within, length)| step * length + within);
        self.out_of_block().within(name(step))
    }

    /// Like `within`, but does nothing if `context` is already the outermost one.
    fn once_within(self, context: &str) -> Self {
        if self.0.contexts.last().is_some_and(|last| last == context) { self } else { self.within(context) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.contexts.iter().rev().try_for_each(|context| write!(f, "{context}: "))?;
        f.write_str(&self.0.message)?;
        self.location().map_or(Ok(()), |location| write!(f, " (at {location})"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

// The boxed source is never mutated, so a panic cannot leave it inconsistent.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

/// Returns early with an [`Error`] made from a format string. An [`ErrorKind`] and `=>` may come first.
#[macro_export]
macro_rules! bail {
    ($kind:path => $($format:tt)+) => {
        return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($format)+)).with_kind($kind))
    };
    ($($format:tt)+) => {
        return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($format)+)))
    };
}

/// Returns early with an [`Error`] unless a condition holds. The other arguments are those of [`bail!`].
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($format)+),
        }
    };
}

/// Turns the `NoDerivative` error of a transform, as from a rule that is `unsupported`, into `None`.
pub fn if_supported<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NoDerivative => Ok(None),
        other => other.map(Some),
    }
}

/// Runs an op author's code, and turns a panic into an error. `what` names the code, such as "kernel".
pub fn catch_panic<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(code));
    outcome
        .unwrap_or_else(|panic| bail!(ErrorKind::Panic => "its {what} panicked: {}", panic_message(&*panic)))
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Prints items with commas between them.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    // This is called with hundreds of iterator types, and `Itertools::format` is slow to compile.
    fn append(text: &mut Option<String>, item: &dyn fmt::Display) {
        match text {
            Some(text) => _ = fmt::Write::write_fmt(text, format_args!(", {item}")),
            None => *text = Some(item.to_string()),
        }
    }
    let mut text = None;
    for item in items {
        append(&mut text, &item);
    }
    text.unwrap_or_default()
}

/// Prints "1 input" or "2 inputs".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
