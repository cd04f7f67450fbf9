//! The memory of a run. [`span`] accesses arrays through raw pointers, [`scratch`] holds reusable working memory, and
//! [`pack`](mod@pack) assigns offsets by live range.

mod pack;
mod scratch;
mod span;

pub(crate) use self::pack::pack;
pub(crate) use self::scratch::{Buffer, Literals, Scratch, WorkingBytes};
pub(crate) use self::span::{LINE, Span, complete, is_among};

primula_ir::define_id! {
    /// A row-major array, in all stages of compilation. It takes memory only if fusion leaves a step that writes it.
    ArrayId, "a"
}
