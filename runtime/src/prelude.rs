//! Imports that nearly every file of the front end needs.

pub(crate) use primula_ir::prelude::*;

pub(crate) use crate::graph::{DefExt as _, RegionExt as _, RegionFlow as _};
