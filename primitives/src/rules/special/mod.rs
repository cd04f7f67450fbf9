//! Special functions. `fits` has their polynomials, and `docs/accuracy.md` their measured errors.

mod bessel;
mod error_functions;
mod fits;
mod gamma;
mod incomplete_gamma;
mod polynomial;

pub use bessel::*;
pub use error_functions::*;
pub use gamma::*;
pub use incomplete_gamma::*;
