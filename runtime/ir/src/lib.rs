//! Primula's intermediate representations. Users depend on `primula`, which re-exports what they need.
//!
//! Each folder builds on those before it:
//!
//! 1. `array` has element types, shapes and tensors.
//! 2. `lane` has lane programs, the straight-line code that computes one element.
//! 3. `ssa` has the arena of nodes and the regions, which the front end's `Graph` uses too.
//! 4. `module` has [`Module`], the closed IR that every back end reads, and `layout` the strided views of its arrays.
//! 5. `passes` has the rewrites and analyses of a module that back ends share.
//! 6. `loops` lowers a module to scalar loops, for the source emitters and the bytecode interpreter.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "most items are public only to the engine's other crates")]

#[macro_use]
mod error;

mod array;
mod ids;
mod interner;
mod lane;
mod layout;
pub mod loops;
mod module;
mod passes;
pub mod picture;
pub mod prelude;
mod sorting;
pub mod ssa;

pub use num_complex::Complex;

pub use crate::array::{
    AnyScalar, DType, Data, FieldScalar, IntegerScalar, Kind, OrderedScalar, RealScalar, Scalar, Shape,
    Stored, Tensor, Type, out_of_memory,
};
pub use crate::error::{Error, ErrorKind, Result, catch_panic, if_supported};
pub use crate::interner::Interner;
pub use crate::lane::coefficients::{Coefficients, DOUBLE, SINGLE};
pub use crate::lane::{
    Binary, Compare, Evaluator, Instr, MATH_COST, Math, Program, ProgramBuilder, Reg, ScalarCall,
    Speculation, Table, Unary, compute,
};
pub use crate::layout::{Axis, Layout, Run};
pub use crate::module::{
    AxisMap, Body, Call, Class, Contraction, Def, Export, IndexMap, Indexing, Kernel, Module, Node, Nodes,
    Placement, Reduction, Region, Sliding, call_text,
};
pub use crate::passes::{Footprint, accumulate_in_place, readers_first};
pub use crate::ssa::{BLOCK, Chain, Control, Feed, Label, Operation, Site, Values, marked};
