//! Primula's CPU back end, which compiles a `Module` to a [`Tape`]. Users reach it through the `primula` crate.
//!
//! The folders are the stages, in this order:
//!
//! 1. `rewrite` reshapes the module's branches, loops and products to suit a processor.
//! 2. `lower` turns nodes into tasks over strided views.
//! 3. `fuse` groups the tasks into loops, each of which is one lane program.
//! 4. `nest` tiles loops that share rows into cache blocks, and into chunks for threads.
//! 5. `plan` drives the last three, assigns memory and verifies the result.
//! 6. `run` executes the steps, and `backend` supplies the code of each loop.
//!
//! `tape` is the public API on top of these stages. `memory` and `threads` serve all of them, and `resize` adapts a finished
//! plan to other extents.

#![deny(unsafe_code)]

mod backend;
mod fuse;
mod lower;
mod memory;
mod nest;
mod options;
mod plan;
mod resize;
mod rewrite;
mod run;
mod tape;
#[cfg(test)]
mod tests;
mod threads;

pub use crate::options::{CompileOptions, Usage};
pub use crate::resize::Resize;
pub use crate::tape::{Profile, StepProfile, Tape, TapeExt, Template, Workspaces, compile};
pub use crate::threads::in_parallel;
