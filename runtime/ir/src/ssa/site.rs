//! Source locations of nodes, for errors and profiles.

use std::panic::Location;
use std::sync::{LazyLock, PoisonError, RwLock};

use crate::prelude::*;

/// The call in the user's code from which a node comes, either directly or through a derivative.
///
/// It is an index into a table of the whole process, so that a node does not grow. That table has one entry for each
/// pair of an op and a line in the program's source. The lowest bit marks a derivative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(u32);

#[derive(Default)]
struct Sites {
    calls: Vec<(&'static str, &'static Location<'static>)>,
    by_address: FxHashMap<[usize; 3], Site>,
}

static SITES: LazyLock<RwLock<Sites>> = LazyLock::new(RwLock::default);

impl Site {
    pub const UNKNOWN: Self = Self(0);

    pub fn new(op: &'static str, location: &'static Location<'static>) -> Self {
        let key = [op.as_ptr().addr(), op.len(), std::ptr::from_ref(location).addr()];
        let known = SITES.read().unwrap_or_else(PoisonError::into_inner).by_address.get(&key).copied();
        known.unwrap_or_else(|| {
            let Sites { calls, by_address } = &mut *SITES.write().unwrap_or_else(PoisonError::into_inner);
            *by_address.entry(key).or_insert_with(|| {
                calls.push((op, location));
                Self(2 * calls.len() as u32)
            })
        })
    }

    /// The site of a node that differentiates this call.
    pub fn derivative(self) -> Self {
        Self(self.0 | 1)
    }

    /// The name of the op that was called, and where.
    pub fn call(self) -> Option<(&'static str, &'static Location<'static>)> {
        let index = (self.0 as usize / 2).checked_sub(1)?;
        Some(SITES.read().unwrap_or_else(PoisonError::into_inner).calls[index])
    }

    /// Gives an error this location, unless it has one.
    #[cold]
    pub fn blame(self, error: Error) -> Error {
        match self.call().filter(|_| error.location().is_none()) {
            Some((op, location)) if self == self.derivative() => {
                error.within(format_args!("in the derivative of `{op}`")).at(location)
            }
            Some((_, location)) => error.at(location),
            None => error,
        }
    }
}

/// What lowered code remembers of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// The node's own op, which in a composite or a derivative is not the one that the user called.
    pub op: &'static str,
    pub site: Site,
    /// Whether running it can give an error.
    pub can_fail: bool,
}
