//! The one error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;

use itertools::Itertools;

/// A `Result` whose error is Primula's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why tracing, a transform, compiling or running failed.
///
/// The message names the op and its operands. `Debug` prints the same text as `Display`, so an
/// error returned from `main` is readable.
#[derive(Clone)]
pub struct Error {
    message: Arc<str>,
    location: Option<&'static Location<'static>>,
    cause: Cause,
}

/// What the engine and the checks of a rule need to tell apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Panic,
    /// A transform met a rule that is `unsupported`.
    Unsupported,
    /// The set has no op for something that the engine needs.
    MissingRole,

    /// A derivative and finite differences disagree.
    Slope,
    Other,
}

impl Error {
    /// An error with this cause, for use in a kernel or a block. The engine adds the op's name and
    /// operands.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string().into(), location: None, cause: Cause::Other }
    }

    /// The call that failed, for an error raised while tracing.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.location
    }

    pub(crate) fn cause(&self) -> Cause {
        self.cause
    }

    pub(crate) fn because(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, ..Self::new(message) }
    }

    pub(crate) fn at(self, location: &'static Location<'static>) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Gives it a location, unless it has one.
    pub(crate) fn or_at(self, location: &'static Location<'static>) -> Self {
        Self { location: self.location.or(Some(location)), ..self }
    }

    /// Adds a line of detail.
    pub(crate) fn with(self, label: &str, detail: impl fmt::Display) -> Self {
        Self { message: format!("{}\n{label:>7}: {detail}", self.message).into(), ..self }
    }

    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        // A composite that calls itself would say the same thing at every level.
        let context = format!("{context}: ");
        if self.message.matches(&context).count() >= 4 {
            self
        } else {
            Self { message: (context + &self.message).into(), ..self }
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.location.map_or(Ok(()), |location| write!(f, " (at {location})"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Returns early with an [`Error`] made from a format string.
#[macro_export]
macro_rules! bail {
    ($($format:tt)+) => {
        return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($format)+)))
    };
}

/// Returns early with an [`Error`] made from a format string, unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($format)+),
        }
    };
}

/// The result of a transform, unless it needs a rule that is `unsupported`.
pub(crate) fn if_supported<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.cause() == Cause::Unsupported { Ok(None) } else { Err(error) })
}

/// Runs an author's code, and turns a panic in it into an error.
pub(crate) fn guard<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| {
        Err(Error::because(Cause::Panic, format!("its {what} panicked: {}", panic_message(&*payload))))
    })
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Prints items with commas between them.
pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().format(", ").to_string()
}

/// Prints "1 input" or "2 inputs".
pub(crate) fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
