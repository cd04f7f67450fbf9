//! Primula's CPU back end, which compiles a `Module` to a [`Tape`]. Users reach it through the `primula` crate.
//!
//! The folders are the stages, in this order:
//!
//! 1. `lower` turns nodes into tasks over strided views.
//! 2. `fuse` groups the tasks into loops, each of which is one lane program.
//! 3. `nest` tiles loops that share rows into cache blocks, and into chunks for threads.
//! 4. `plan` drives those stages, assigns memory and verifies the result.
//! 5. `run` executes the steps, and `backend` supplies the code of each loop.
//!
//! `tape` is the public API on top of these stages. `memory` and `threads` serve all of them.

#![deny(unsafe_code)]

mod backend;
mod fuse;
mod lower;
mod memory;
mod nest;
mod options;
mod plan;
mod run;
mod tape;
#[cfg(test)]
mod tests;
mod threads;

pub use crate::options::{CompileOptions, Usage};
pub use crate::tape::{Profile, StepProfile, Tape, TapeExt, compile};
