//! The hygiene cases, in the 2021 edition, with Primula renamed in the manifest.

#![forbid(unsafe_code)]

pub use flower as reexported;

#[path = "../hygiene/cases.rs"]
pub mod cases;
