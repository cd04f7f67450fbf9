//! The [`Value`] trait, which traced and eager values share, and the functions that take either.

use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Neg, Not};
use std::sync::Arc;

use num_complex::Complex;

use crate::compile::Function;
use crate::graph::Graph;
use crate::lane::{Assignments, Bitwise, Implies, Operators};
use crate::prelude::*;
use crate::trace::structure::Structure;
use crate::trace::{Constant, Fixed, Join, Leaf, Mode, Operand, Shaped, Tree, Vars};

/// The operators whose right operand is a `V`, a borrowed one, or a constant, and which give a `V`.
pub trait ValueOperators<V>:
    Sized
    + Operators<V, V>
    + for<'a> Operators<&'a V, V>
    + Operators<f64, V>
    + Operators<i32, V>
    + Operators<Complex<f64>, V>
    + Operators<Constant, V>
    + for<'a> Operators<&'a Constant, V>
    + Operators<Tensor, V>
    + for<'a> Operators<&'a Tensor, V>
    + Neg<Output = V>
    + Not<Output = V>
    + Bitwise<V, V>
    + for<'a> Bitwise<&'a V, V>
    + Bitwise<i32, V>
    + Bitwise<Constant, V>
{
}

/// The operators of a literal `L` on the left of a `V`, beside those between plain numbers.
pub trait LiteralOperators<L, V>: Operators<V, V> + for<'a> Operators<&'a V, V> + Operators<L, L> {}

impl<L: Operators<V, V> + for<'a> Operators<&'a V, V> + Operators<L, L>, V> LiteralOperators<L, V> for L {}

/// A traced or eager array that ops work on. Code that is generic over `V: Value` runs in both modes.
///
/// A `Value` is `Clone` and need not be `Copy`, so every op and operator also takes `&V`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a traced or an eager value",
    note = "to run at once, make one with `Eager::from(tensor)`",
    note = "or do this in the closure of `compile`, where `Var::lift` makes one of a constant"
)]
pub trait Value:
    Clone
    + fmt::Debug
    + 'static
    + Operand<Mode = Self, Linearity = Fixed>
    + Shaped
    + Mode
    + Vars<Self>
    + Leaf
    + Engine
    + Join<Self, Joined = Self>
    + Join<Constant, Joined = Self>
    + ValueOperators<Self>
    + Assignments<Self>
    + for<'a> Assignments<&'a Self>
    + Assignments<f64>
    + Sum
    + for<'a> Sum<&'a Self>
    + Product
    + for<'a> Product<&'a Self>
    + for<'a> Implies<&'a Self, Type: ValueOperators<Self>>
    + Implies<f64, Type: LiteralOperators<f64, Self>>
    + Implies<i32, Type: LiteralOperators<i32, Self>>
{
    /// The element type and shape.
    #[track_caller]
    fn ty(&self) -> Type;

    /// A tensor, a literal or a [`Constant`] as a value, for code that needs a `Self` and not any operand.
    fn lift(constant: impl Operand<Mode = Constant, Linearity = Fixed>) -> Self;

    /// The element type.
    #[track_caller]
    fn dtype(&self) -> DType {
        self.ty().dtype()
    }

    /// The extents.
    #[track_caller]
    fn shape(&self) -> Shape {
        self.ty().shape().clone()
    }

    /// The number of axes.
    #[track_caller]
    fn rank(&self) -> usize {
        self.ty().rank()
    }
}

/// The callee of [`Engine::call`].
#[derive(Clone, Copy)]
pub enum Callable<'a> {
    Graph(&'a Graph),
    Function(&'a Arc<Function>),
    /// A function that failed to trace. An error in an input takes precedence over this error.
    Failed(&'a Error),
}

impl Callable<'_> {
    /// How many results a call gives if it fails.
    pub(crate) fn output_count(self) -> usize {
        match self {
            Self::Graph(graph) => graph.outputs.len(),
            Self::Function(function) => function.prototype().outputs.len(),
            Self::Failed(_) => 1,
        }
    }
}

/// How a kind of value calls a graph, and runs or differentiates a closure.
pub trait Engine: Leaf {
    #[doc(hidden)]
    #[track_caller]
    fn call(inputs: &[Self], callee: Callable<'_>) -> Vec<Self>;

    /// The error of a value that has failed, whose type is only a guess.
    #[doc(hidden)]
    fn __check(&self) -> Result<()>;

    /// The elements, unless they are known only at run time.
    #[doc(hidden)]
    fn __known(&self) -> Option<Result<Tensor>>;

    #[doc(hidden)]
    #[track_caller]
    fn __cond<O: Vars<Self>>(
        predicate: Self,
        if_true: impl FnOnce() -> Result<O>,
        if_false: impl FnOnce() -> Result<O>,
    ) -> O;

    #[doc(hidden)]
    #[track_caller]
    fn __scan<C: Vars<Self>, X: Vars<Self>, Y: Vars<Self>>(
        init: C,
        xs: X,
        step: impl FnMut(C, X) -> Result<(C, Y)>,
    ) -> (C, Y);

    #[doc(hidden)]
    #[track_caller]
    fn __vmap<X: Vars<Self>, O: Vars<Self>>(
        inputs: X,
        axes: &[Option<usize>],
        f: impl FnOnce(X) -> Result<O> + Clone,
    ) -> O;

    #[doc(hidden)]
    #[track_caller]
    fn jvp<X: Vars<Self>, O: Vars<Self>>(x: X, tangent: X, f: impl FnOnce(X) -> Result<O>) -> (O, O);

    /// With no cotangent, the closure's first result is a loss, and the others are not differentiated.
    #[doc(hidden)]
    #[track_caller]
    fn vjp<X: Vars<Self>, O: Vars<Self>>(
        name: &str,
        x: X,
        cotangent: Option<O>,
        f: impl FnOnce(X) -> Result<O>,
    ) -> (O, X);
}

// `Given` is `V` in every call that compiles. The bound rejects plain tensors, which have no trace to join here.

/// The gradient at `x` of a closure that gives a real scalar, in the structure of `x`.
///
/// The leaves of `x` are eager values, or those of a `compile` or a `trace`.
///
/// The closure may use outer values. They are constants to this derivative, but not to an enclosing derivative: that of
/// another closure, of the whole trace, or of `backward`. With eager values, it changes no leaf's gradient.
///
/// ```
/// # use primula::prelude::*;
/// let x = Eager::from(Tensor::from([1.0, 2.0]));
/// assert_eq!(grad(&x, |x| (&x * &x).sum()).tensor()?, [2.0, 4.0].into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn grad<V: Value, X: Tree<V> + Structure<Given>, Given: Value, O: Tree<V, Vars = V>>(
    x: X,
    f: impl FnOnce(X::Vars) -> O,
) -> X::Vars {
    V::vjp("grad", x.into_vars(), None, |x| f(x).__try_into_vars()).1
}

/// The closure's value, and its [`grad`].
#[must_use]
#[track_caller]
pub fn value_and_grad<V: Value, X: Tree<V> + Structure<Given>, Given: Value, O: Tree<V, Vars = V>>(
    x: X,
    f: impl FnOnce(X::Vars) -> O,
) -> (V, X::Vars) {
    V::vjp("value_and_grad", x.into_vars(), None, |x| f(x).__try_into_vars())
}

/// Like [`value_and_grad`], for a closure that gives a loss and other results, such as metrics. The other results are
/// not differentiated.
///
/// ```
/// # use primula::prelude::*;
/// let step = compile(Type::f64([2]), |x| value_and_grad_with_aux(x, |x| ((x * x).sum(), x.gt(0))))?;
/// let ((loss, is_positive), slope) = step.run(Tensor::from([-1.0, 2.0]))?;
/// assert_eq!([loss, is_positive, slope], [5.0.into(), [false, true].into(), [-2.0, 4.0].into()]);
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn value_and_grad_with_aux<
    V: Value,
    X: Tree<V> + Structure<Given>,
    Given: Value,
    A: Vars<V>,
    O: Tree<V, Vars = (V, A)>,
>(
    x: X,
    f: impl FnOnce(X::Vars) -> O,
) -> ((V, A), X::Vars) {
    V::vjp("value_and_grad_with_aux", x.into_vars(), None, |x| f(x).__try_into_vars())
}

/// The closure's results at `x`, and their derivatives along `tangent`.
///
/// Eagerly, each op computes its tangent with its value, and nothing is recorded.
///
/// ```
/// # use primula::prelude::*;
/// let along = compile(Type::f64([]), |x| jvp(x, 0.5, |x| x * x))?;
/// assert_eq!(along.run(Tensor::scalar(3.0))?, (9.0.into(), 3.0.into()));
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn jvp<V: Value, X: Tree<V> + Structure<Given>, Given: Value, O: Tree<V>>(
    x: X,
    tangent: impl Tree<V, Vars = X::Vars>,
    f: impl FnOnce(X::Vars) -> O,
) -> (O::Vars, O::Vars) {
    V::jvp(x.into_vars(), tangent.into_vars(), |x| f(x).__try_into_vars())
}

/// The closure's results at `x`, and the cotangent of `x` for a cotangent of them.
///
/// ```
/// # use primula::prelude::*;
/// let back = compile(Type::f64([]), |x| vjp(x, (1.0, 10.0), |x| (x * x, -x)).1)?;
/// assert_eq!(back.run(Tensor::scalar(3.0))?, (-4.0).into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn vjp<V: Value, X: Tree<V> + Structure<Given>, Given: Value, O: Tree<V>>(
    x: X,
    cotangent: impl Tree<V, Vars = O::Vars>,
    f: impl FnOnce(X::Vars) -> O,
) -> (O::Vars, X::Vars) {
    V::vjp("vjp", x.into_vars(), Some(cotangent.into_vars()), |x| f(x).__try_into_vars())
}

impl Graph {
    /// Applies the graph to traced or eager values, and gives its outputs. Errors propagate like an op's.
    ///
    /// In a trace the graph is inlined, and its ops fuse with the others. Eagerly it runs compiled and is recorded as
    /// one node, which saves the inputs, outputs and costly values, such as matrix products, that the derivative reads.
    #[must_use]
    #[track_caller]
    pub fn call<V: Value>(&self, inputs: impl Tree<V>) -> Vec<V> {
        V::call(&inputs.into_vars().leaves(), Callable::Graph(self))
    }
}

/// Implements `Sum` and `Product` for a kind of value.
macro_rules! folds {
    ([$($generics:tt)*] $Value:ty) => {
        $crate::closures::folds!([$($generics)*] $Value, Sum sum + 0.0);
        $crate::closures::folds!([$($generics)*] $Value, Product product * 1.0);
    };
    ([$($generics:tt)*] $Value:ty, $Trait:ident $method:ident $operator:tt $empty:literal) => {
        impl<$($generics)*> std::iter::$Trait for $Value {
            fn $method<I: Iterator<Item = Self>>(values: I) -> Self {
                values.reduce(|a, b| a $operator b).unwrap_or_else(|| Self::lift($empty))
            }
        }

        impl<'a, $($generics)*> std::iter::$Trait<&'a Self> for $Value {
            fn $method<I: Iterator<Item = &'a Self>>(values: I) -> Self {
                values.cloned().$method()
            }
        }
    };
}
pub(crate) use folds;
