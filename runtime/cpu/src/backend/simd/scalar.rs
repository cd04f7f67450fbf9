//! Scalar math functions whose results are bit-identical to the vector forms.
//!
//! The same value may be computed in a vector loop in one place and as a scalar in another, as when a backward pass
//! recomputes it. Calling `libm` for the scalar would change its last bit, and with that the outcome of a comparison.

use std::ops::{Add, Div, Mul, Neg, Sub};

use primula_ir::{Coefficients, DOUBLE, Math, SINGLE};

use super::vector::{Vector, VectorOperand};
use super::{Level, logarithm, with_function, with_simd};

/// A vector of one lane. `HAS_FMA` says whether the vectors of this instruction set fuse a multiply-add.
#[derive(Clone, Copy)]
struct OneLane<T, const HAS_FMA: bool>(T);

/// A function that machine code can call.
#[cfg(target_arch = "x86_64")]
pub type Callable<T> = extern "sysv64" fn(T, T) -> T;
#[cfg(not(target_arch = "x86_64"))]
pub type Callable<T> = extern "C" fn(T, T) -> T;

/// Wraps an expression on two vectors as a [`Callable`].
macro_rules! callable {
    ($T:ty, |$x:ident, $y:pat_param| $body:expr) => {{
        #[inline(always)]
        fn on_lanes<V: Vector>($x: V, $y: V) -> V {
            $body
        }

        #[inline(always)]
        fn dispatch(x: $T, y: $T) -> $T {
            const HAS_FMA: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
            with_simd!(
                Level::new(), _simd => on_lanes(OneLane::<$T, HAS_FMA>(x), OneLane(y)).0,
                sse2 => on_lanes(OneLane::<$T, false>(x), OneLane(y)).0
            )
        }

        #[cfg(target_arch = "x86_64")]
        extern "sysv64" fn call(x: $T, y: $T) -> $T {
            dispatch(x, y)
        }
        #[cfg(not(target_arch = "x86_64"))]
        extern "C" fn call(x: $T, y: $T) -> $T {
            dispatch(x, y)
        }
        call as Callable<$T>
    }};
}

/// `f32` or `f64`.
pub trait ScalarMath: Sized {
    /// A function of its first argument, which ignores the second.
    fn math(function: Math) -> Callable<Self>;
    /// The first argument to the power of the second.
    fn power() -> Callable<Self>;
}

macro_rules! operators {
    ($float:ident: $($Trait:ident $method:ident),*) => {$(
        impl<const F: bool> $Trait for OneLane<$float, F> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }

        impl<const F: bool> $Trait<f64> for OneLane<$float, F> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.splat(other))
            }
        }
    )*};
}

/// Implements methods by expressions, in which each operand is a plain float.
macro_rules! methods {
    ($x:ident; $($name:ident($($operand:ident),*) -> $Result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: impl VectorOperand<Self>),*) -> $Result {
            let $x = self.0;
            $(let $operand = $operand.to_vector(self).0;)*
            $body
        }
    )*};
}

macro_rules! floats {
    ($($float:ident $fitted:ident),*) => {$(
        impl ScalarMath for $float {
            fn math(function: Math) -> Callable<Self> {
                with_function!(function, f => callable!($float, |x, _| f(x)))
            }

            fn power() -> Callable<Self> {
                callable!($float, |x, y| logarithm::pow(x, y))
            }
        }

        operators!($float: Add add, Sub sub, Mul mul, Div div);

        impl<const F: bool> Neg for OneLane<$float, F> {
            type Output = Self;

            methods! { x; neg() -> Self = Self(-x); }
        }

        impl<const HAS_FMA: bool> Vector for OneLane<$float, HAS_FMA> {
            type Mask = bool;

            const FITTED: Coefficients = $fitted;
            const IS_SINGLE: bool = size_of::<$float>() == 4;
            const IS_SCALAR: bool = true;
            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const BIAS: f64 = ($float::MAX_EXP - 1) as f64;

            methods! {
                x;
                abs() -> Self = Self(x.abs());
                sqrt() -> Self = Self(x.sqrt());
                floor() -> Self = Self(x.floor());
                ceil() -> Self = Self(x.ceil());
                round() -> Self = Self(x.round_ties_even());
                copysign(sign) -> Self = Self(x.copysign(sign));
                mul_add(a, b) -> Self = Self(if HAS_FMA { x.mul_add(a, b) } else { x * a + b });
                fused_mul_add(a, b) -> Self = Self(x.mul_add(a, b));
                eq(other) -> bool = x == other;
                lt(other) -> bool = x < other;
                gt(other) -> bool = x > other;
                power_of_two() -> Self = Self($float::from_bits(x.to_bits() << Self::FRACTION_BITS));
            }

            #[inline(always)]
            fn splat(self, value: f64) -> Self {
                Self(value as $float)
            }

            #[inline(always)]
            fn unless(self, mask: bool, other: impl VectorOperand<Self>) -> Self {
                if mask { other.to_vector(self) } else { self }
            }

            #[inline(always)]
            fn is_clear(mask: bool) -> bool {
                !mask
            }

            #[inline(always)]
            fn unless_rare(self, mask: bool, function: fn(f64) -> f64, x: Self) -> Self {
                if mask { self.splat(function(x.0.into())) } else { self }
            }

            #[inline(always)]
            fn factors_of_power(self) -> (Self, Self) {
                let half = (self.0.to_bits() >> 1) << Self::FRACTION_BITS;
                let rest = (self.0.to_bits() << Self::FRACTION_BITS).wrapping_sub(half);
                (Self($float::from_bits(half)), Self($float::from_bits(rest)))
            }

            #[inline(always)]
            fn split_exponent(self) -> (Self, Self) {
                let (one, least) = ($float::to_bits(1.0), std::$float::consts::FRAC_1_SQRT_2.to_bits());
                let bits = self.0.to_bits().wrapping_add(one - least);
                let significand = (bits & ((1 << Self::FRACTION_BITS) - 1)) + least;
                let exponent = (bits >> Self::FRACTION_BITS) | (1.0 / $float::EPSILON).to_bits();
                let exponent = Self($float::from_bits(exponent)) - (1.0 / Self::EPSILON + Self::BIAS);
                (Self($float::from_bits(significand)), exponent)
            }
        }
    )*};
}

floats!(f32 SINGLE, f64 DOUBLE);
