//! Primula's engine. Most users depend on `primula`, which adds the standard ops and re-exports this.
//!
//! Data moves one way:
//!
//! 1. [`trace`] runs a closure on [`Var`]s, and records a [`Graph`].
//! 2. Transforms give other graphs. [`Graph::jvp`] calls each op's forward rule, and reverse mode is
//!    [`Graph::linearize`] followed by [`Graph::linear_transpose`]. [`Graph::vmap`] batches.
//! 3. [`Graph::compile`] simplifies a graph, fuses its elementwise work into lane programs, and plans
//!    its buffers.
//! 4. [`Tape::run`] executes those programs, as machine code or in portable SIMD loops.
//!    [`Graph::interpret`] is the slow yardstick.
//!
//! An [`Eager`] value takes those steps for each op as it is called, and a [`foreign`] runtime replaces the last two.
//!
//! The engine names no op. A set says which of its ops plays each role that the engine needs, so two
//! declarations are enough to differentiate `x * x`:
//!
//! ```
//! use primula_macros::{primitive, primitive_set};
//! use primula_runtime::{Real, Tensor, Type, trace};
//!
//! #[primitive(crate = primula_runtime, set = Ring)]
//! fn add<T: Real>(a: T, b: T) -> T {
//!     transpose!((a, b), |ct| (ct, ct));
//!     a + b
//! }
//!
//! #[primitive(crate = primula_runtime, set = Ring, residuals = inputs)]
//! fn mul<T: Real>(a: T, b: T) -> T {
//!     transpose!(a, |ct| ct * b);
//!     transpose!(b, |ct| a * ct);
//!     a * b
//! }
//!
//! primitive_set! {
//!     #[primitive(crate = primula_runtime)]
//!     enum Ring { #[role(add)] Add, #[role(mul)] Mul }
//! }
//!
//! let square = trace::<Ring, _, _>([Type::f64([])], |[x]| x * x)?;
//! let slope = square.grad(&[0])?.compile()?.run(&[&Tensor::scalar(3.0)])?;
//! assert_eq!(slope[0].item::<f64>()?, 6.0);
//! # Ok::<(), primula_runtime::Error>(())
//! ```

#![deny(unsafe_code)]

#[macro_use]
mod error;
#[macro_use]
mod tuples;

mod array;
mod back_ends;
mod cache;
mod check;
mod compiled;
mod eager;
mod emit;
mod flatten;
pub mod foreign;
mod graph;
mod ids;
mod implied;
mod interner;
mod jit;
mod lane;
mod layout;
mod module;
mod nested;
mod once;
mod operators;
mod pairwise;
mod passes;
mod picture;
mod prelude;
mod primitive;
mod record;
mod reference;
mod schedule;
mod simd;
mod sparse;
mod ssa;
mod structure;
mod tape;
mod trace;
mod transform;
mod value;

pub use num_complex::Complex;

pub use crate::array::{
    AnyScalar, DType, FieldScalar, IntegerScalar, Kind, OrderedScalar, RealScalar, Scalar, Shape, Tensor,
    Type,
};
pub use crate::check::{check_graph, check_op};
pub use crate::compiled::{Compiled, Parameters, Typed, compile};
pub use crate::eager::{Eager, no_grad};
pub use crate::emit::{Interface, Source};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::graph::Graph;
pub use crate::jit::{Jit, jit};
pub use crate::lane::{Bits, Comparable, Element, Field, Integer, Lane, Mask, Number, Ordered, Real};
pub use crate::nested::{
    BatchAxes, bounded_while_loop, checkpoint, cond, hessian, jacfwd, jacrev, scan, vmap, while_loop,
};
pub use crate::picture::Picture;
pub use crate::primitive::{Form, In, OpSet, Out, Primitive, ResidualSpec, Rng, Rule, Shared};
pub use crate::record::BackwardOptions;
pub use crate::sparse::{SparseDerivative, Sparsity};
pub use crate::structure::Structure;
pub use crate::tape::{CompileOptions, Profile, StepProfile, Tape};

pub use crate::trace::{
    Constant, GraphBuilder, Operand, Operands, Tangent, TraceInputs, Tree, Var, Vars, trace,
};
pub use crate::transform::SimplifyOptions;
pub use crate::value::{Value, grad, jvp, value_and_grad, value_and_grad_with_aux, vjp};

/// What generated code and the standard set's `lower!` blocks use. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use primula_macros::primitive;

    pub use crate::flatten::flatten;
    pub use crate::implied::{Arithmetic, Assignments, Implies};
    pub use crate::lane::{LaneArgs, precedes};
    pub use crate::primitive::{
        Adjoint, ArrayArgs, ByBits, ByEq, Class, Contraction, Declaration, Declared, Drawn, FloatParam,
        FromParams, IndexMap, Indexing, Inputs, IntoSource, Jvp, Kernel, KernelResult, Listed,
        NoOps as DefaultSet, Op, Param, Params, Placement, Printable, Reduction, Results, RoleOp, Roles,
        Samples, ScalarArgs, Slot, SlotType, Source, Transpose, debug, default_params,
    };
    pub use crate::structure::Path;
    pub use crate::trace::{
        Accepts, BatchArgs, Batched, Fixed, InputNotInResiduals, Linear, LinearInTranspose, Many, OneLinear,
        OutputInTranspose, OutputNotInResiduals, Rejected, RuleArgs, Sole, Tangents, call,
    };
}
