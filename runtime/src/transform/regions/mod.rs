//! What each transform does to a region: it transforms the graphs, and wires them up again.

mod batch;
mod forward;
mod prune;
mod transpose;
mod unzip;

pub(crate) use self::batch::RegionMap;
pub(super) use self::batch::batch;
pub(super) use self::forward::push_forward;
pub(super) use self::transpose::pull_back;
pub(super) use self::unzip::unzip;
