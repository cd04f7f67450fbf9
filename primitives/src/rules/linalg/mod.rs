//! Linear algebra on real and complex matrices. They are the last two axes, and any other axes are a batch.
//!
//! The kernels for one matrix are in `primula-kernels`. `batches` runs them, and `matrices` is the notation of the rules.

mod batches;
mod determinants;
mod exported;
mod factorizations;
mod functions;
mod gaps;
mod matrices;
mod solvers;
mod spectra;
mod system;

pub use determinants::*;
pub use factorizations::*;
pub use functions::*;
pub use gaps::{GuardCurvature, GuardTies, guard_curvature, guard_ties};
pub use solvers::*;
pub use spectra::*;
