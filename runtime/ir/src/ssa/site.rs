//! Source locations of nodes, for errors and profiles.

use std::panic::Location;
use std::sync::{LazyLock, PoisonError, RwLock};

use crate::prelude::*;

/// The call in the user's code from which a node comes, either directly or through a derivative.
///
/// A site is an index into a process-wide table, which keeps nodes small. The table has one entry for each pair of an
/// op and a source location. The lowest bit marks a derivative, and the next a `vmap`.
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
                Self(4 * calls.len() as u32)
            })
        })
    }

    /// The site of a node that differentiates this call.
    pub fn derivative(self) -> Self {
        Self(self.0 | 1)
    }

    /// The site of the call itself.
    pub fn primal(self) -> Self {
        Self(self.0 & !1)
    }

    /// The site of a node that makes this call for each example of a batch.
    pub fn batched(self) -> Self {
        Self(self.0 | 2)
    }

    pub fn is_derivative(self) -> bool {
        self == self.derivative()
    }

    pub fn is_same_call(self, other: Self) -> bool {
        self.0 / 4 == other.0 / 4
    }

    /// Names the part of the call that the node computes, such as "the derivative of `sqrt`".
    pub fn subject(self, op: &str) -> String {
        let prefix = if self.is_derivative() { "the derivative of " } else { "" };
        format!("{prefix}`{op}`{}", if self == self.batched() { " under `vmap`" } else { "" })
    }

    /// The name of the op that was called, and where.
    pub fn call(self) -> Option<(&'static str, &'static Location<'static>)> {
        let index = (self.0 as usize / 4).checked_sub(1)?;
        Some(SITES.read().unwrap_or_else(PoisonError::into_inner).calls[index])
    }

    /// Attaches this location to an error that has none yet.
    #[cold]
    pub fn blame(self, error: Error) -> Error {
        match self.call().filter(|_| error.location().is_none()) {
            Some((op, location)) if self.is_derivative() || self == self.batched() => {
                error.within(format_args!("in {}", self.subject(op))).at(location)
            }
            Some((_, location)) => error.at(location),
            None => error,
        }
    }
}

/// The origin of a piece of lowered code: the op and the site of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// The node's own op. Inside a composite or a derivative, this differs from the op that the user called.
    pub op: &'static str,
    pub site: Site,
    /// Whether the node can fail at run time.
    pub can_fail: bool,
}
