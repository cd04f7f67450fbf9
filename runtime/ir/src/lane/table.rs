//! The constant tables that lane programs index.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::prelude::*;

/// A vector that lives as long as the process, so that machine code can hold its address. It is compared by address.
#[derive(Clone, Copy)]
pub struct Table(&'static Tensor);

impl Table {
    /// The most entries, which keeps every byte offset within 32 bits.
    pub const LONGEST: usize = 1 << 24;

    /// Keeps a vector for ever, so the caller must make each table only once.
    pub fn leak(entries: Tensor) -> Result<Self> {
        let length = entries.shape().size();
        ensure!(length > 0, "a table must have an entry");
        ensure!(length <= Self::LONGEST, ErrorKind::TooLarge => "a table has at most {} entries", Self::LONGEST);
        Ok(Self(Box::leak(Box::new(entries))))
    }

    pub fn entries(self) -> &'static Tensor {
        self.0
    }

    /// The largest index.
    pub fn last(self) -> i32 {
        self.0.shape().size() as i32 - 1
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.ty())
    }
}
