//! One trait for a plain `f64` and a traced value.

use std::fmt::Debug;
use std::iter::{Product, Sum};
use std::ops::Neg;

use crate::__private::{Arithmetic, Assignments, Implies};
use crate::{Comparison, Var, ops};

/// A plain `f64` or a traced [`Var`], so that one scalar function runs directly and is differentiated.
///
/// Literals are floats, as in `2.0 * x`. Its methods are named as on `f64` and in a lane kernel:
///
/// - `abs`, `recip`, `sqrt`, `powi`, `powf`, `hypot`, `floor`, `ceil` and `round_ties_even`;
/// - `exp`, `exp2`, `exp_m1`, `ln`, `log2`, `ln_1p`, `erf` and `erfc`;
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

pub trait Sealed {}

macro_rules! traceable {
    (
        functions: $($name:ident($($other:ident)?) $op:ident $plain:expr,)*;
        comparisons: $($test:ident $Comparison:ident $symbol:tt,)*
    ) => {
        /// The methods of [`Traceable`]. It is not exported, since an import would hide those of `f64` and [`Var`].
        pub trait TraceableMethods: Sealed + Sized {
            /// The result of a comparison, which `&`, `|` and `!` combine.
            type Condition: Copy
                + std::ops::BitAnd<Output = Self::Condition>
                + std::ops::BitOr<Output = Self::Condition>
                + std::ops::Not<Output = Self::Condition>;

            /// `yes` if the condition holds, and otherwise `no`. Both are computed.
            fn select(condition: Self::Condition, yes: impl Into<Self>, no: impl Into<Self>) -> Self;
            /// An integer power.
            #[must_use]
            fn powi(self, n: i32) -> Self;
            $(
                #[doc = concat!("As the op [`", stringify!($op), "`](ops::", stringify!($op), "()).")]
                #[must_use]
                fn $name(self $(, $other: impl Into<Self>)?) -> Self;
            )*
            $(
                #[doc = concat!("`self ", stringify!($symbol), " other`.")]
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

            $(fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                $plain(self $(, $other.into())?)
            })*

            $(fn $test(self, other: impl Into<Self>) -> bool {
                self $symbol other.into()
            })*
        }

        impl TraceableMethods for Var {
            type Condition = Self;

            #[track_caller]
            fn select(condition: Self, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
                ops::select(condition, yes.into(), no.into())
            }

            #[track_caller]
            fn powi(self, n: i32) -> Self {
                ops::integer_pow(self, n)
            }

            $(#[track_caller]
            fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                ops::$op(self $(, $other.into())?)
            })*

            $(#[track_caller]
            fn $test(self, other: impl Into<Self>) -> Self {
                ops::compare(self, other.into(), Comparison::$Comparison)
            })*
        }
    };
}

impl Sealed for f64 {}
impl Sealed for Var {}

traceable! {
    functions:
    abs() abs f64::abs, recip() recip f64::recip, sqrt() sqrt f64::sqrt,
    floor() floor f64::floor, ceil() ceil f64::ceil, round_ties_even() round f64::round_ties_even,
    exp() exp f64::exp, exp2() exp2 f64::exp2, exp_m1() expm1 f64::exp_m1,
    ln() log f64::ln, log2() log2 f64::log2, ln_1p() log1p f64::ln_1p, powf(exponent) pow f64::powf,
    sin() sin f64::sin, cos() cos f64::cos, tan() tan f64::tan,
    asin() asin f64::asin, acos() acos f64::acos, atan() atan f64::atan,
    atan2(x) atan2 f64::atan2, hypot(other) hypot f64::hypot,
    sinh() sinh f64::sinh, cosh() cosh f64::cosh, tanh() tanh f64::tanh,
    asinh() asinh libm::asinh, acosh() acosh libm::acosh, atanh() atanh libm::atanh,
    erf() erf libm::erf, erfc() erfc libm::erfc,
    min(other) minimum libm::fminimum, max(other) maximum libm::fmaximum,;
    comparisons: lt Lt <, le Le <=, gt Gt >, ge Ge >=,
}
