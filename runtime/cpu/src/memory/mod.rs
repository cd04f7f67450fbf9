//! The memory of a run. [`span`] accesses arrays through raw pointers, [`scratch`] holds reusable working memory, and
//! [`pack`](mod@pack) assigns offsets by live range.

mod array_id;
mod pack;
mod scratch;
mod span;

pub(crate) use self::array_id::ArrayId;
pub(crate) use self::pack::{Packing, pack};
pub(crate) use self::scratch::{Buffer, Literals, Scratch, WorkingBytes};
pub(crate) use self::span::{LINE, Span, complete};
