//! What nearly every file of the engine uses.
//!
//! The `Ext` traits hold the engine-only methods of public types. `primula` does not re-export them.

pub use rustc_hash::{FxHashMap, FxHashSet};
pub use smallvec::{SmallVec, smallvec};

pub use crate::array::{
    DType, DTypeExt as _, Kind, KindExt as _, Literal, Shape, ShapeExt as _, Tensor, TensorExt as _, Type,
    TypeExt as _,
};
pub use crate::error::{Error, ErrorExt as _, ErrorKind, Result, count, list};
pub use crate::ids::{Id, IdVec};
pub use crate::sorting::{argsort, sort_by_number};
pub use crate::ssa::{FeedExt as _, Ssa, ValueId};
pub use crate::{bail, ensure};
