//! What nearly every file of the engine uses.

pub(crate) use crate::array::{DType, Kind, Literal, Shape, Tensor, Type};
pub(crate) use crate::error::{Error, ErrorKind, Result, count, list};
pub(crate) use crate::graph::{DefExt as _, RegionExt as _, RegionFlow as _};
pub(crate) use crate::ids::{Id, IdVec};
pub(crate) use crate::ssa::{FeedExt as _, Ssa, ValueId};
