//! Lane kernels, and the programs that they record.
//!
//! A lane kernel is run once with a symbolic element, [`Lane`], and leaves a [`Program`] of micro-ops on bools,
//! integers and reals; a complex number is a pair of reals. The reference interpreter evaluates that program an element
//! at a time. The tape splices the programs of neighbouring ops into one, and runs it in SIMD loops.
//!
//! Kernels are written against `traits`, whose operator bounds come from `implied`. `symbolic` implements those traits
//! with the formulas of `real` and `complex`, and emits micro-ops through `record`.
//!
//! `program` defines the IR, `types` checks it and `eval` gives its semantics. `builder` constructs programs, with the
//! identities of `rewrite`. `guard` inserts the guards for strong zeros, and `speculate` derives the fast path without
//! them. `coefficients` holds the generated polynomials of the math functions.

mod builder;
pub mod coefficients;
mod complex;
mod eval;
mod guard;
pub mod implied;
mod program;
mod real;
mod record;
mod rewrite;
mod speculate;
mod symbolic;
mod traits;
mod types;

pub use builder::ProgramBuilder;
pub use eval::{Evaluator, compute};
pub use program::{Binary, Compare, Instr, MATH_COST, Math, Program, Reg, ScalarCall, Unary};
pub use record::record;
pub use speculate::Speculation;
pub use symbolic::{Lane, LaneArgs, Mask, precedes};
pub use traits::{Bits, Comparable, Element, Field, Integer, Number, Ordered, Real};
