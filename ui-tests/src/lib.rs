//! The hygiene cases, in the 2024 edition. The declarations that must not compile are in `tests/`.

#![forbid(unsafe_code)]

pub use primula as reexported;

#[path = "../hygiene/cases.rs"]
pub mod cases;

#[path = "../hygiene/attributes.rs"]
pub mod attributes;
