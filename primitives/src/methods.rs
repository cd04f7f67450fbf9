//! The standard ops as methods.

use crate::__private::Shaped;
use crate::prelude::*;
use crate::subscripts::{At, Subscripts, at};
use crate::{Axes, Axis, Operands, ops};

/// Calls a macro with the name of a method and that of its op, which is the same unless it is given.
macro_rules! named {
    ($define:ident $name:ident $(= $op:ident)?; $($rest:tt)*) => { named!(@first $define $name $($op)? $name; $($rest)*); };
    (@first $define:ident $name:ident $op:ident $($unused:ident)?; $($rest:tt)*) => { $define!($name $op $($rest)*); };
}

macro_rules! unary {
    ($name:ident $op:ident $Op:ident $($parameter:ident: $Type:ty),*) => {
        #[doc = concat!("[`", stringify!($op), "`](ops::", stringify!($op), "()) of this.")]
        #[must_use]
        #[track_caller]
        fn $name(&self, $($parameter: $Type),*) -> Self
        where
            (Self,): Operands<ops::$Op, Output = Self>,
        {
            ops::$op(self.clone(), $($parameter),*)
        }
    };
}

macro_rules! with_operands {
    ($name:ident $op:ident $Op:ident $($operand:ident: $Operand:ident),* $(; $parameter:ident: $Type:ty)?) => {
        #[doc = concat!("[`", stringify!($op), "`](ops::", stringify!($op), "()), with this as the first operand.")]
        #[must_use]
        #[track_caller]
        fn $name<$($Operand,)* O>(&self, $($operand: $Operand,)* $($parameter: $Type)?) -> O
        where
            (Self, $($Operand),*): Operands<ops::$Op, Output = O>,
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
        fn $name<B, O>(&self, other: B) -> O
        where
            (Self, B): Operands<ops::Compare, Output = O>,
        {
            compare(self.clone(), other, Comparison::$Comparison)
        }
    )*};
}

/// The standard ops as methods of traced and eager values, tangents and constants, with comparisons and subscripts.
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
/// `max`, since `x.max(1)` could mean `x.maximum(1)` or `x.reduce_max([1])`. A [`Tangent`] takes only the linear ones.
pub trait Methods: Shaped {
    /// The part that NumPy's `x[…]` gives, for one subscript or a tuple of them, from the first axis on.
    ///
    /// An integer picks one position and drops its axis, and a range keeps its axis. A negative number counts from the
    /// end. Anything out of range is an error. For an index that is itself a value, use [`take`](Self::take).
    ///
    /// Clippy mistakes `1..-1` for an empty range; allow `reversed_empty_ranges` there.
    #[must_use]
    #[track_caller]
    fn at(&self, subscripts: impl Subscripts) -> Self
    where
        (Self,): Operands<At, Output = Self>,
    {
        at(self.clone(), subscripts.__subscripts())
    }

    /// With the axes in reverse order, which for a matrix is its transpose.
    #[must_use]
    #[track_caller]
    fn t(&self) -> Self
    where
        (Self,): Operands<ops::Transpose, Output = Self>,
    {
        transpose(self.clone(), Vec::from_iter((0..self.__rank()).rev()))
    }

    /// The mean of all the elements.
    #[must_use]
    #[track_caller]
    fn mean(&self) -> Self
    where
        (Self,): Operands<ops::Mean, Output = Self>,
    {
        mean(self.clone(), Vec::from_iter(0..self.__rank()))
    }

    /// Applies a reduction along some axes, and keeps each of them with an extent of 1, so that the result broadcasts against this.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let x = Eager::from(Tensor::from([[1, 4], [9, 7]]));
    /// assert_eq!((&x - x.keeping([-1], Methods::reduce_max)).tensor()?, [[-3, 0], [0, -2]].into());
    /// # Ok::<(), primula::Error>(())
    /// ```
    #[must_use]
    #[track_caller]
    fn keeping<A: Axes>(&self, axes: A, reduce: impl FnOnce(&Self, A) -> Self) -> Self
    where
        (Self,): Operands<ops::Reshape, Output = Self>,
    {
        let (shape, reduced) = (self.__shape(), axes.__signed());
        let is_reduced = |axis: usize| {
            reduced.contains(&(axis as i128)) || reduced.contains(&(axis as i128 - shape.rank() as i128))
        };
        reshape(
            reduce(self, axes),
            Shape::from_iter((0..shape.rank()).map(|axis| if is_reduced(axis) { 1 } else { shape[axis] })),
        )
    }

    comparisons!(lt Lt "<", le Le "<=", gt Gt ">", ge Ge ">=", eq Eq "==", ne Ne "!=",);

    forward! { unary:
        recip(Recip) abs(Abs) sign(Sign) floor(Floor) ceil(Ceil) round_ties_even = round(Round)
        stop_gradient(StopGradient) conj(Conj) re = real(Real) im = imag(Imag) exp(Exp) exp2(Exp2)
        exp_m1 = expm1(Expm1) ln = log(Log) log2(Log2) log10(Log10) ln_1p = log1p(Log1p) sqrt(Sqrt) rsqrt(Rsqrt)
        cbrt(Cbrt) erf(Erf) erfc(Erfc) erfcx(Erfcx) erfinv(Erfinv) log_ndtr(LogNdtr) ndtri(Ndtri) lgamma(Lgamma)
        digamma(Digamma) i0e(I0e) i1e(I1e) sin(Sin) cos(Cos) tan(Tan) asin(Asin) acos(Acos) atan(Atan) sinh(Sinh)
        cosh(Cosh) tanh(Tanh) asinh(Asinh) acosh(Acosh) atanh(Atanh) relu(Relu) sigmoid(Sigmoid) softplus(Softplus)
        silu(Silu) gelu(Gelu) gelu_tanh(GeluTanh) powi = integer_pow(IntegerPow n: i32) convert(Convert dtype: DType)
        reshape(Reshape shape: impl Into<Shape>) transpose(Transpose perm: impl Axes)
        reverse(Reverse axes: impl Axes) expand_dims(ExpandDims axis: impl Axis)
        swap_axes(SwapAxes axis_a: impl Axis, axis_b: impl Axis) tril(Tril k: i32) triu(Triu k: i32) sum(Sum)
        reduce_sum(ReduceSum axes: impl Axes) reduce_mean = mean(Mean axes: impl Axes)
        reduce_prod(ReduceProd axes: impl Axes) reduce_max(ReduceMax axes: impl Axes)
        reduce_min(ReduceMin axes: impl Axes) argmax(Argmax axis: impl Axis) argmin(Argmin axis: impl Axis)
        cumsum(Cumsum axis: impl Axis) cumprod(Cumprod axis: impl Axis) cummax(Cummax axis: impl Axis)
        cumlogsumexp(Cumlogsumexp axis: impl Axis) sort(Sort axis: impl Axis) argsort(Argsort axis: impl Axis)
        norm(Norm axes: impl Axes) var(Var axes: impl Axes, ddof: usize) std(Std axes: impl Axes, ddof: usize)
        roll(Roll shift: isize, axis: impl Axis) softmax(Softmax axis: impl Axis)
        log_softmax(LogSoftmax axis: impl Axis) logsumexp(Logsumexp axis: impl Axis)
        rms_norm(RmsNorm axis: impl Axis, eps: f64) layer_norm(LayerNorm axis: impl Axis, eps: f64)
    }

    forward! { with_operands:
        matmul(Matmul other: B) powf = pow(Pow exponent: B) maximum(Maximum other: B) minimum(Minimum other: B)
        atan2(Atan2 x: B) hypot(Hypot other: B) clamp(Clamp low: B, high: C) select(Select yes: B, no: C)
        take(Take indices: B; axis: impl Axis) gather(Gather indices: B; axis: impl Axis)
    }
}

impl<T: Shaped> Methods for T {}
