//! The arrays and the working memory of a run.

mod array_id;
mod pack;
mod scratch;
mod span;

pub(crate) use self::array_id::ArrayId;
pub(crate) use self::pack::{Packing, pack};
pub(crate) use self::scratch::{Buffer, Literals, Scratch, WorkingBytes};
pub(crate) use self::span::{LINE, Span, complete};
