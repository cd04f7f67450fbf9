//! Lane programs: the straight-line code that computes one element.
//!
//! A [`Program`] is a list of micro-ops on bools, integers and reals; a complex number is a pair of reals. The front
//! end records one from each lane kernel. The reference interpreter evaluates it an element at a time, and the tape
//! splices the programs of neighbouring ops into one, which it runs in SIMD loops.
//!
//! `program` defines the IR, `types` checks it and `eval` gives its semantics. `builder` constructs programs, with the
//! identities of `rewrite`. `guard` inserts the guards for strong zeros, and `speculate` derives the fast path without
//! them. `table` has the constant arrays that a program indexes, and `coefficients` the generated polynomials of the
//! math functions.

mod builder;
pub mod coefficients;
mod eval;
mod guard;
mod program;
mod rewrite;
mod speculate;
mod table;
mod types;
mod vanish;

pub use builder::ProgramBuilder;
pub use eval::{Evaluator, compute};
pub use program::{Binary, Compare, Instr, MATH_COST, Math, Program, Reg, ScalarCall, Unary};
pub use speculate::Speculation;
pub use table::Table;
