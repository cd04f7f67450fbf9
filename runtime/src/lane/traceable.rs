//! One trait for a plain `f64`, a traced value and the element of a lane kernel.

use std::fmt::Debug;
use std::iter::{Product, Sum};
use std::ops::Neg;
use std::panic::Location;

use super::implied::{Arithmetic, Assignments, Implies};
use super::{Comparable, Element, Field, Mask, Number, Real};
use crate::declare::{Op, Operator, Roles};
use crate::prelude::*;
use crate::trace::operators::{Nonlinear, operate};
use crate::trace::{Arg, Callee, Target, Var, apply, deferring, roles};

/// A plain `f64`, a traced [`Var`] or a lane kernel's [`Real`], so that one scalar function runs directly, is
/// differentiated, and serves in kernels and their rules.
///
/// Literals are floats, as in `2.0 * x`. Its methods are named as on `f64` and in a lane kernel:
///
/// - `abs`, `recip`, `sqrt`, `cbrt`, `mul_add`, `powi`, `powf`, `hypot`, `floor`, `ceil` and `round_ties_even`;
/// - `exp`, `exp2`, `exp_m1`, `ln`, `log2`, `log10`, `ln_1p`, `erf` and `erfc`;
/// - `sin`, `cos`, `tan`, `sinh`, `cosh`, `tanh`, their inverses, and `atan2`;
/// - `min` and `max`, which keep a NaN where `f64`'s own drop it;
/// - `lt`, `le`, `gt` and `ge`, which give a `T::Condition` for `&`, `|`, `!` and `T::select`.
///
/// ```
/// use primula::prelude::*;
///
/// fn huber<T: Traceable>(x: T) -> T {
///     T::select(x.abs().lt(1.0), 0.5 * x * x, x.abs() - 0.5)
/// }
///
/// assert_eq!(huber(3.0), 2.5);
/// let slope = compile(Type::f64([]), |x| grad(x, huber))?;
/// assert_eq!(slope.run(Tensor::scalar(0.25))?.item::<f64>()?, 0.25);
/// # Ok::<(), primula::Error>(())
/// ```
pub trait Traceable:
    TraceableMethods
    + Copy
    + Debug
    + From<f64>
    + Neg<Output = Self>
    + Arithmetic<Self, Self>
    + Arithmetic<f64, Self>
    + Assignments<Self>
    + Assignments<f64>
    + Sum
    + Product
    + Implies<f64, Type: Arithmetic<Self, Self> + Arithmetic<f64, f64>>
{
}

impl Traceable for f64 {}
impl Traceable for Var {}
impl<T: Real> Traceable for T {}

pub trait Sealed {}

impl Sealed for f64 {}
impl Sealed for Var {}
impl<T: Real> Sealed for T {}

/// Calls an op of the current trace's set.
#[track_caller]
fn call(choose: impl FnOnce(&Roles) -> Result<Op>, operands: &[Var]) -> Var {
    let (location, args) = (Some(Location::caller()), Vec::from_iter(operands.iter().copied().map(Arg::Var)));
    let applied = deferring(|| apply(&Callee { target: Target::Op(choose(roles())?), location }, &args));
    applied.map_or_else(Var::failed, |applied| Var::new(applied.values[0]).weak_if(applied.is_weak))
}

macro_rules! traceable {
    (
        functions: $($Trait:ident::$name:ident($($other:ident)?) $Role:ident $plain:expr,)*;
        comparisons: $($test:ident $symbol:tt |$a:ident, $b:ident| $or_equal:literal $operands:expr,)*
    ) => {
        /// The methods of [`Traceable`]. It is not exported, since an import would hide those of `f64` and [`Var`].
        pub trait TraceableMethods: Sealed + Sized {
            /// The result of a comparison, which `&`, `|` and `!` combine.
            type Condition: Copy
                + std::ops::BitAnd<Output = Self::Condition>
                + std::ops::BitOr<Output = Self::Condition>
                + std::ops::Not<Output = Self::Condition>;

            /// `yes` if the condition holds, and otherwise `no`. Both are computed.
            #[track_caller]
            fn select(condition: Self::Condition, yes: impl Into<Self>, no: impl Into<Self>) -> Self;
            /// `self * a + b`. A traced value may round twice.
            #[must_use]
            #[track_caller]
            fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self;
            /// An integer power.
            #[must_use]
            #[track_caller]
            fn powi(self, n: i32) -> Self;
            $(
                #[doc = concat!("As [`", stringify!($Trait), "::", stringify!($name), "`].")]
                #[must_use]
                #[track_caller]
                fn $name(self $(, $other: impl Into<Self>)?) -> Self;
            )*
            $(
                #[doc = concat!("`self ", stringify!($symbol), " other`.")]
                #[track_caller]
                fn $test(self, other: impl Into<Self>) -> Self::Condition;
            )*
        }

        impl TraceableMethods for f64 {
            type Condition = bool;

            fn select(condition: bool, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
                if condition { yes.into() } else { no.into() }
            }

            fn powi(self, n: i32) -> Self {
                f64::powi(self, n)
            }

            fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self {
                f64::mul_add(self, a.into(), b.into())
            }

            $(fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                $plain(self $(, $other.into())?)
            })*

            $(fn $test(self, other: impl Into<Self>) -> bool {
                self $symbol other.into()
            })*
        }

        impl TraceableMethods for Var {
            type Condition = Self;

            fn select(condition: Self, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
                operate::<Nonlinear, _>(Operator::Select, (condition, yes.into(), no.into()))
            }

            fn powi(self, n: i32) -> Self {
                call(|roles| roles.integer_pow((n,)), &[self])
            }

            fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self {
                self * a.into() + b.into()
            }

            $(fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                operate::<Nonlinear, _>(Operator::$Role, (self, $($other.into())?))
            })*

            $(fn $test(self, other: impl Into<Self>) -> Self {
                let ($a, $b) = (self, other.into());
                call(|roles| roles.less(($or_equal,)), &$operands)
            })*
        }

        impl<T: Real> TraceableMethods for T {
            type Condition = Mask;

            fn select(condition: Mask, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
                Element::select(condition, yes, no)
            }

            fn powi(self, n: i32) -> Self {
                Number::powi(self, n)
            }

            fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self {
                Real::mul_add(self, a, b)
            }

            $(fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                $Trait::$name(self $(, $other)?)
            })*

            $(fn $test(self, other: impl Into<Self>) -> Mask {
                Comparable::$test(self, other)
            })*
        }
    };
}

traceable! {
    functions:
    Number::abs() Abs f64::abs, Field::recip() Recip f64::recip, Field::sqrt() Sqrt f64::sqrt,
    Real::floor() Floor f64::floor, Real::ceil() Ceil f64::ceil, Real::round_ties_even() Round f64::round_ties_even,
    Field::exp() Exp f64::exp, Real::exp2() Exp2 f64::exp2, Field::exp_m1() Expm1 f64::exp_m1,
    Field::ln() Log f64::ln, Real::log2() Log2 f64::log2,
        Real::log10() Log10 f64::log10, Real::cbrt() Cbrt f64::cbrt, Field::ln_1p() Log1p f64::ln_1p,
    Field::powf(exponent) Pow f64::powf,
    Field::sin() Sin f64::sin, Field::cos() Cos f64::cos, Real::tan() Tan f64::tan,
    Real::asin() Asin f64::asin, Real::acos() Acos f64::acos, Real::atan() Atan f64::atan,
    Real::atan2(x) Atan2 f64::atan2, Real::hypot(other) Hypot f64::hypot,
    Real::sinh() Sinh f64::sinh, Real::cosh() Cosh f64::cosh, Field::tanh() Tanh f64::tanh,
    Real::asinh() Asinh libm::asinh, Real::acosh() Acosh libm::acosh, Real::atanh() Atanh libm::atanh,
    Real::erf() Erf libm::erf, Real::erfc() Erfc libm::erfc,
    Comparable::min(other) Minimum libm::fminimum, Comparable::max(other) Maximum libm::fmaximum,;
    comparisons:
    lt < |a, b| false [a, b], le <= |a, b| true [a, b], gt > |a, b| false [b, a], ge >= |a, b| true [b, a],
}
