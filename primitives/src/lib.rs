//! Declare a differentiable op once: its kernel and its derivative, in a few lines. Forward mode,
//! reverse mode, higher derivatives and a SIMD loop that fuses with its neighbours all follow.
//!
//! ```
//! use primula::prelude::*;
//!
//! /// ln(cosh x), without overflow.
//! #[primitive(residuals = input(0))]
//! pub fn log_cosh<T: Real>(x: T) -> T {
//!     jvp!(|dx| dx * tanh(x));
//!     let a = x.abs();
//!     a + (-2.0 * a).exp().ln_1p() - std::f64::consts::LN_2
//! }
//!
//! let loss = trace([Type::f64([3]), Type::f64([])], |[x, k]| sum(log_cosh(k * x - 1.0)))?;
//! let tape = loss.value_and_grad(&[0, 1])?.compile()?;
//!
//! let x = Tensor::new([3], vec![0.5, -1.0, 2.0])?;
//! let out = tape.run(&[&x, &Tensor::scalar(1.5)])?;
//! let dx: &[f64] = out[1].as_slice()?;
//! assert!((dx[2] - 1.5 * 2_f64.tanh()).abs() < 1e-15);
//! # Ok::<(), primula::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | declare an op | [`primitive`] |
//! | declare one that takes a closure, or wrap a solver | [`TracedFn`], [`custom_root`] and [`custom_linear_solve`] |
//! | make a view or a reduction fuse | [`lower`] |
//! | test its rules | [`check_op`] and [`check_graph`] |
//! | compile a function of tensors, or of structs of them | [`compile`], [`Tree`](derive@Tree) and [`Structure`] |
//! | write it | the standard [`ops`], their [`Methods`], and [`Traceable`] |
//! | record it as a graph | [`trace`] or [`GraphBuilder`] |
//! | differentiate it | [`Graph`] |
//! | batch it, or find its Jacobian | [`Graph::vmap`], [`Graph::jacfwd`] and [`Graph::sparse_jacobian`] |
//! | differentiate or batch a part of it | [`grad`], [`jvp()`] and [`vmap`] |
//! | branch and loop | [`cond`], [`scan`], [`while_loop`], [`for_range`] and [`checkpoint`] |
//! | run it | [`Tape`] and [`Tensor`], or [`jit`] |
//! | turn it into Rust or WGSL source | [`Graph::to_rust`], [`Graph::to_wgsl`] and [`Interface`] |
//! | run it on XLA, on a GPU or on several machines | `xla`, [`Graph::to_stablehlo`] and [`mod@stablehlo`] |
//! | run each op at once, and call `backward` | [`Eager`] |
//! | use the rules with your own tensors | [`foreign`] |
//! | look at a value, or find where a NaN came from | [`debug_print`], [`debug_gradient`] and [`find_nans`] |
//! | draw it | [`Picture`] |
//! | list ops and their rules | [`PrimitiveOpKind`] and [`primitive_set!`] |
//!
//! The features `linalg` and `fft` add the ops of linear algebra and the Fourier transforms.
//! The features `ndarray` and `nalgebra` add conversions of a [`Tensor`], `approx` its comparisons, and `argmin`, `safetensors` and `xla` a module each.

#![forbid(unsafe_code)]

// Generated code names this crate as its users do.
extern crate self as primula;

#[cfg(feature = "argmin")]
pub mod argmin;
mod implicit;
mod methods;
pub mod optim;
mod parameters;
mod range;
mod rules;
mod set;
mod subscripts;
#[cfg(feature = "xla")]
pub mod xla;

/// Makes a struct or an enum a [`Tree`](trait@Tree) and a [`Structure`], so that it goes wherever a tuple of values does.
///
/// The type is `Clone`, and has a type parameter for its leaves. Each field is a leaf, or a structure of them. Further type parameters
/// stand for whole structures, as in `struct Residual<T, Layer> { gain: T, inner: Layer }`. An enum's variant is fixed while tracing, as a
/// setting is.
///
/// ```
/// # use primula::prelude::*;
/// #[derive(Clone, Tree)]
/// struct Line<T> {
///     slope: T,
///     offset: T,
/// }
///
/// let line = Line { slope: Tensor::scalar(2.0), offset: Tensor::scalar(1.0) };
/// let slopes = compile(&line, |line| grad(line, |line| (line.slope * 3 + line.offset).powi(2)))?;
/// let gradient: Line<Tensor> = slopes.run(&line)?;
/// assert_eq!(gradient.slope.item::<f64>()?, 42.0);
/// # Ok::<(), primula::Error>(())
/// ```
///
/// Mark any other field `#[tree(setting)]`, as for a number of heads or a choice of activation. It is plain data while
/// tracing, and has no gradient. [`jit`] compiles again when it changes, and a [`Compiled`] then gives an error. Its type is
/// `Clone + Debug + Default + PartialEq + Send + Sync`, and `==` says whether it has changed.
///
/// If the crate has another name than `primula`, add `#[tree(crate = name)]`.
pub use primula_macros::Tree;
#[doc = include_str!("primitive.md")]
pub use primula_macros::primitive;
#[doc = include_str!("primitive_set.md")]
pub use primula_macros::primitive_set;
pub use primula_runtime::{
    AnyScalar, Axes, Axis, BackwardOptions, BatchAxes, Bits, Comparable, CompileOptions, Compiled, Complex,
    Constant, DType, Element, Error, ErrorKind, Field, FieldScalar, Form, Graph, In, Integer, IntegerScalar,
    Interface, Jit, Kind, Lane, Mask, Number, OpSet, Operand, Operands, Ordered, OrderedScalar, Out, Picture,
    Primitive, Profile, Real, RealScalar, ResidualSpec, Result, Rng, Rule, Scalar, Shape, Shared,
    SimplifyOptions, Source, SparseDerivative, Sparsity, Split, StepProfile, Structure, Tangent, Tape,
    Tensor, TraceInputs, Traceable, TracedFn, Tree, TreeOperand, Type, Typed, Value, Var, Vars, bail,
    bounded_while_loop, check_graph, check_op, checkpoint, cond, debug_gradient, debug_print, ensure,
    find_nans, foreign, grad, hessian, in_parallel, jacfwd, jacrev, jvp, lower, no_grad, scan, stablehlo,
    value_and_grad, value_and_grad_with_aux, vjp, vmap, while_loop,
};

#[cfg(feature = "safetensors")]
pub use primula_runtime::safetensors;

pub use crate::implicit::{custom_linear_solve, custom_root, linear_map};
pub use crate::methods::Methods;
pub use crate::parameters::Parameters;
pub use crate::range::for_range;
pub use crate::rules::Comparison;
pub use crate::rules::with_length;
pub use crate::set::{PrimitiveOpKind, ops, prelude};
pub use crate::subscripts::Subscripts;

/// A tensor on which ops run at once.
///
/// One that comes from a [`leaf`](Eager::leaf) remembers how, so that [`backward`](Eager::backward) can find the
/// gradients. Rust's own `if` and `while` may depend on its elements:
///
/// ```
/// # use primula::prelude::*;
/// let x = Eager::leaf(vec![0.5, 1.0]);
/// let mut y = sum(&x * &x);
/// while y.item::<f64>()? < 8.0 {
///     y *= 2;
/// }
/// y.backward()?;
/// assert_eq!(x.grad()?.as_slice::<f64>()?, [8.0, 16.0]);
/// # Ok::<(), primula::Error>(())
/// ```
///
/// An op that fails gives a value that holds the error. Later ops pass it on, and reading the value returns it.
pub type Eager = primula_runtime::Eager<PrimitiveOpKind>;

/// Records the ops that `function` applies to inputs of these types.
///
/// The inputs are an array or a `Vec` of types, and the closure gets the same of [`Var`]s. It returns
/// a value, or a tuple, array or `Vec` of them, perhaps in a `Result`.
///
/// Ops do not fail on the spot, so they need no `?`. The first error is kept with its caller's file
/// and line, and returned from here:
///
/// ```
/// # use primula::prelude::*;
/// let error = trace([Type::f32([2]), Type::f32([3])], |[a, b]| sum(a * b)).unwrap_err();
/// assert!(error.to_string().starts_with("mul(f32[2], f32[3]): shapes [2] and [3] do not broadcast"));
/// ```
#[track_caller]
pub fn trace<I: TraceInputs, O: Tree>(inputs: I, function: impl FnOnce(I::Vars) -> O) -> Result<Graph> {
    primula_runtime::trace::<PrimitiveOpKind, I, O>(inputs, function)
}

/// Traces a closure on a [`Structure`] of values, and compiles it into a function of such structures.
///
/// The leaves of `inputs` are [`Type`]s, or tensors of which only the types count.
///
/// ```
/// # use primula::prelude::*;
/// let (w, x) = (Tensor::from([1.0, 2.0]), Tensor::from([3.0, 4.0]));
/// let step = compile((&w, &x), |(w, x)| value_and_grad(w, |w| (w * x).sum()))?;
/// let (loss, slope) = step.run((&w, &x))?;
/// assert_eq!((loss.item::<f64>()?, slope), (11.0, x));
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn compile<L: Typed, I: Structure<L>, O: Tree<Vars: Structure<Var, With<Tensor> = R>>, R>(
    inputs: I,
    function: impl FnOnce(I::With<Var>) -> O,
) -> Result<Compiled<I::With<Tensor>, R>> {
    primula_runtime::compile::<PrimitiveOpKind, L, I, O, R>(inputs, function)
}

/// Builds a graph step by step, where a closure would be in the way, as in a parser.
///
/// ```
/// # use primula::prelude::*;
/// let mut builder = primula::GraphBuilder::new();
/// let mut total = builder.input(Type::f64([]));
/// for _ in 0..2 {
///     total += builder.input(Type::f64([])).sin();
/// }
/// assert_eq!(builder.finish(total)?.grad(&[1])?.input_types().len(), 3);
/// # Ok::<(), primula::Error>(())
/// ```
///
/// From `new` until `finish`, the ops on this thread go to its graph. Builders and traces nest, and only the latest can
/// be used.
pub type GraphBuilder = primula_runtime::GraphBuilder<PrimitiveOpKind>;

/// Like [`compile`], but traces and compiles again for each signature that it meets.
///
/// The closure states the type of its argument, which is a [`Var`] or a structure of them.
///
/// ```
/// # use primula::prelude::*;
/// let slope = jit(|(x, k): (Var, Var)| grad(x, |x| (k * x * x).sum()));
/// for n in [2, 5, 2] {
///     assert_eq!(slope.run((Tensor::from(vec![1.5; n]), Tensor::scalar(2.0)))?, vec![6.0; n].into());
/// }
/// # Ok::<(), primula::Error>(())
/// ```
#[track_caller]
pub fn jit<X, Y, I, O>(function: impl Fn(X) -> Y + Send + Sync + 'static) -> Jit<I, O>
where
    X: Structure<Var, With<Tensor> = I>,
    I: Structure<Tensor, With<Var> = X>,
    Y: Tree<Vars: Structure<Var, With<Tensor> = O>>,
{
    primula_runtime::jit::<PrimitiveOpKind, X, Y, I, O>(function)
}

/// What generated code uses. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use primula_runtime::__private::*;

    pub use crate::{Methods, PrimitiveOpKind as DefaultSet};
}
