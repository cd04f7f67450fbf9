//! The standard ops as methods.

use crate::prelude::*;
use crate::subscripts::{Subscripts, at};
use crate::{Operands, ops};

/// Calls a macro with the name of a method and that of its op, which is the same unless it is given.
macro_rules! named {
    ($define:ident $name:ident $(= $op:ident)?; $($rest:tt)*) => { named!(@first $define $name $($op)? $name; $($rest)*); };
    (@first $define:ident $name:ident $op:ident $($unused:ident)?; $($rest:tt)*) => { $define!($name $op $($rest)*); };
}

macro_rules! unary {
    ($name:ident $op:ident $($parameter:ident: $Type:ty),*) => {
        #[doc = concat!("[`", stringify!($op), "`](ops::", stringify!($op), "()) of this.")]
        #[must_use]
        #[track_caller]
        fn $name(&self, $($parameter: $Type),*) -> Self {
            ops::$op(self, $($parameter),*)
        }
    };
}

macro_rules! with_operands {
    ($name:ident $op:ident $Op:ident $($operand:ident: $Operand:ident),* $(; $parameter:ident: $Type:ty)?) => {
        #[doc = concat!("[`", stringify!($op), "`](ops::", stringify!($op), "()), with this as the first operand.")]
        #[must_use]
        #[track_caller]
        fn $name<$($Operand),*>(&self, $($operand: $Operand,)* $($parameter: $Type)?) -> Self
        where
            (Self, $($Operand),*): Operands<ops::$Op, Output = Self>,
        {
            ops::$op(self.clone(), $($operand,)* $($parameter)?)
        }
    };
}

macro_rules! forward {
    ($define:ident: $($name:ident $(= $op:ident)? ($($rest:tt)*))*) => {
        $(named!($define $name $(= $op)?; $($rest)*);)*
    };
}

macro_rules! comparisons {
    ($($name:ident $Comparison:ident $symbol:literal,)*) => {$(
        #[doc = concat!("`self ", $symbol, " other` for each element, as bools.")]
        #[must_use]
        #[track_caller]
        fn $name<B>(&self, other: B) -> Self
        where
            (Self, B): Operands<ops::Compare, Output = Self>,
        {
            compare(self.clone(), other, Comparison::$Comparison)
        }
    )*};
}

/// The standard ops as methods of traced and eager values, with comparisons and subscripts.
///
/// ```
/// # use primula::prelude::*;
/// let x = Eager::from(Tensor::from([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]]));
/// assert_eq!(x.at((.., 1..)).relu().sum().item::<f64>()?, 8.0);
/// assert_eq!(x.matmul(x.t()).at((0, -1)).item::<f64>()?, -24.0);
/// assert_eq!(x.at(0).gt(0).tensor()?, Tensor::from([true, false, true]));
/// # Ok::<(), primula::Error>(())
/// ```
///
/// Where `f64` or a lane kernel has the same function, the method has its name there: `x.ln()` is `log(x)`, and `x.re()`
/// is `real(x)`. `sum` and `mean` take all the elements, and `reduce_sum` and `reduce_mean` take axes. There is no
/// `max`, since `x.max(1)` could mean `x.maximum(1)` or `x.reduce_max([1])`. Only the functions take a [`Tangent`].
pub trait Methods: Value {
    /// The part that NumPy's `x[…]` gives, for one subscript or a tuple of them, from the first axis on.
    ///
    /// An integer picks one position and drops its axis, and a range keeps its axis. A negative number counts from the
    /// end. Anything out of range is an error. For an index that is itself a value, use [`take`](Self::take).
    ///
    /// Clippy mistakes `1..-1` for an empty range; allow `reversed_empty_ranges` there.
    #[must_use]
    #[track_caller]
    fn at(&self, subscripts: impl Subscripts) -> Self {
        at(self, subscripts.__subscripts())
    }

    /// With the axes in reverse order, which for a matrix is its transpose.
    #[must_use]
    #[track_caller]
    fn t(&self) -> Self {
        transpose(self, Vec::from_iter((0..self.rank()).rev()))
    }

    /// The mean of all the elements.
    #[must_use]
    #[track_caller]
    fn mean(&self) -> Self {
        mean(self, Vec::from_iter(0..self.rank()))
    }

    comparisons!(lt Lt "<", le Le "<=", gt Gt ">", ge Ge ">=", eq Eq "==", ne Ne "!=",);

    forward! { unary:
        recip() abs() sign() floor() ceil() round_ties_even = round() stop_gradient() conj() re = real() im = imag()
        exp() exp2() exp_m1 = expm1() ln = log() log2() log10() ln_1p = log1p() sqrt() rsqrt() cbrt()
        erf() erfc() erfcx() erfinv() log_ndtr() ndtri() lgamma() digamma() i0e() i1e()
        sin() cos() tan() asin() acos() atan() sinh() cosh() tanh() asinh() acosh() atanh()
        relu() sigmoid() softplus() silu() gelu() gelu_tanh()
        powi = integer_pow(n: i32) convert(dtype: DType)
        reshape(shape: impl Into<Shape>) transpose(perm: impl Into<Vec<usize>>) reverse(axes: impl Into<Vec<usize>>)
        expand_dims(axis: usize) tril(k: i32) triu(k: i32)
        sum() reduce_sum(axes: impl Into<Vec<usize>>) reduce_mean = mean(axes: impl Into<Vec<usize>>)
        reduce_prod(axes: impl Into<Vec<usize>>) reduce_max(axes: impl Into<Vec<usize>>)
        reduce_min(axes: impl Into<Vec<usize>>) argmax(axis: usize) argmin(axis: usize) cumsum(axis: usize)
        cumprod(axis: usize) cummax(axis: usize) cumlogsumexp(axis: usize) sort(axis: usize) argsort(axis: usize)
        norm(axes: impl Into<Vec<usize>>) var(axes: impl Into<Vec<usize>>, ddof: usize)
        std(axes: impl Into<Vec<usize>>, ddof: usize) roll(shift: isize, axis: usize)
        softmax(axis: usize) log_softmax(axis: usize) logsumexp(axis: usize)
        rms_norm(axis: usize, eps: f64) layer_norm(axis: usize, eps: f64)
    }

    forward! { with_operands:
        matmul(Matmul other: B) powf = pow(Pow exponent: B) maximum(Maximum other: B) minimum(Minimum other: B)
        atan2(Atan2 x: B) hypot(Hypot other: B) clamp(Clamp low: B, high: C) select(Select yes: B, no: C)
        take(Take indices: B; axis: usize) gather(Gather indices: B; axis: usize)
    }
}

impl<V: Value> Methods for V {}
