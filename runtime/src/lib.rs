//! The front end of Primula's engine: tracing, graphs, transforms and eager mode. Most users depend on `primula`, which
//! adds the standard ops and re-exports this crate.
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
//! An [`Eager`] value takes these steps for each op as it is called. A [`foreign`] runtime replaces the last two.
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

#![forbid(unsafe_code)]

#[macro_use]
mod tuples;

mod autograd;
mod check;
mod closures;
mod compile;
mod debug;
mod declare;
mod eager;
pub mod foreign;
mod graph;
mod lane;
mod misuse;
mod prelude;
#[cfg(feature = "safetensors")]
pub mod safetensors;
pub mod stablehlo;
mod trace;
mod transform;
#[cfg(feature = "xla")]
pub mod xla;

pub use primula_cpu::{CompileOptions, Profile, StepProfile, Tape, in_parallel};
pub use primula_emit::{Interface, Source, Split};
pub use primula_ir::picture::Picture;
pub use primula_ir::{
    AnyScalar, Complex, DType, Error, ErrorKind, FieldScalar, IntegerScalar, Kind, OrderedScalar, RealScalar,
    Result, Scalar, Shape, Tensor, Type, bail, ensure,
};

pub use crate::autograd::BackwardOptions;
pub use crate::check::{check_graph, check_op};
pub use crate::closures::{
    BatchAxes, Compiled, Jit, TracedFn, TreeOperand, Typed, Value, bounded_while_loop, checkpoint, compile,
    cond, grad, hessian, jacfwd, jacrev, jit, jvp, scan, value_and_grad, value_and_grad_with_aux, vjp, vmap,
    while_loop,
};
pub use crate::debug::{debug_gradient, debug_print, find_nans};
pub use crate::declare::{Form, In, OpSet, Out, Primitive, ResidualSpec, Rng, Rule, Shared};
pub use crate::eager::Eager;
pub use crate::graph::Graph;
pub use crate::lane::{
    Bits, Comparable, Element, Field, Integer, Lane, Mask, Number, Ordered, Real, Traceable,
};
pub use crate::trace::scope::no_grad;
pub use crate::trace::structure::Structure;
pub use crate::trace::{
    Axes, Axis, Constant, GraphBuilder, Operand, Operands, Tangent, TraceInputs, Tree, Var, Vars, trace,
};
pub use crate::transform::SimplifyOptions;
pub use crate::transform::sparsity::{SparseDerivative, Sparsity};

/// What an array op's `lower!` block can say that the op is, so that it fuses and emits like a standard one.
///
/// A back end runs the [`Class`](lower::Class) in place of the kernel. A class that would read or write out of bounds
/// is an error when the op is traced, and the op's test holds the class to the kernel. A release may add classes.
///
/// ```
/// use primula::lower::{Class, IndexMap};
/// use primula::prelude::*;
///
/// /// Every other element of a vector.
/// #[primitive]
/// fn evens<T: Scalar>(x: In<T>, y: Out<T>) {
///     shape!({
///         ensure!(x.rank() == 1 && x.shape()[0] % 2 == 1, "it takes a vector of odd length");
///         x.with_shape([x.shape()[0].div_ceil(2)])
///     });
///     lower!(Class::View(IndexMap::strided([(0, 2)])));
///     transpose!(|ct| pad(ct, [0], [0], [1]));
///     y.iter_mut().zip(x.iter().step_by(2)).for_each(|(y, &x)| *y = x);
/// }
///
/// primula::check_op::<Evens>()?;
/// assert!(trace([Type::f32([5])], |[x]| evens(x).sum())?.to_rust("total").is_ok());
/// # Ok::<(), primula::Error>(())
/// ```
pub mod lower {
    pub use primula_ir::{AxisMap, Class, Contraction, IndexMap, Indexing, Placement, Reduction, Sliding};
}

/// Items for generated code. None of them is stable.
#[doc(hidden)]
pub mod __private {
    pub use primula_macros::primitive;

    /// The rules of an op import this. `primula` replaces it by the standard ops' methods.
    pub trait Methods {}

    #[cfg(feature = "mutants")]
    pub use crate::check::mutants;
    pub use crate::closures::{Packer, TracedLeaf, counted_loop, first_counter, known_steps};
    pub use crate::compile::flatten;
    pub use crate::declare::{
        Adjoint, ArrayArgs, ByBits, ByEq, Declaration, Declared, Distribution, Drawn, FloatParam, FromParams,
        Inputs, IntoDistribution, Jvp, Kernel, KernelResult, Listed, Make, NoOps as DefaultSet, Op, Param,
        Params, Preparation, Printable, Results, RoleOp, Roles, Sampled, Samples, ScalarArgs, Slot, SlotType,
        TangentUse, Transpose, debug, default_params, map_shape,
    };
    pub use crate::lane::{LaneArgs, precedes};
    pub use crate::trace::structure::{Path, Setting};
    pub use crate::trace::{
        Accepts, AxisCounter, BatchArgs, Batched, Fixed, InputNotInResiduals, Linear, LinearInSave,
        LinearInTranspose, Many, OneLinear, OutputInTranspose, OutputNotInResiduals, Rejected, RuleArgs,
        Shaped, Sole, Tangents, call, call_with_axes,
    };
}
