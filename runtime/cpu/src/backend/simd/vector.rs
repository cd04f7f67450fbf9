//! One interface over vectors of `f32` or of `f64`.

use std::convert::identity;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use bytemuck::Pod;
use fearless_simd::{
    ExtractToken, Select, Simd, SimdBase, SimdFloat, SimdMask, f32x16, f64x8, mask32x16, mask64x8,
};
use primula_ir::{Arithmetic, Coefficients, DOUBLE, SINGLE};

use super::pair::Pair;

/// An element type that has vectors.
pub trait Float: Pod {
    type Packed: Packed;
}

/// The in-memory form of a vector: an array of floats.
pub trait Packed: Pod {
    type Vector<S: Simd>: Vector;

    fn load<S: Simd>(self, simd: S) -> Self::Vector<S>;
    fn store<S: Simd>(vector: Self::Vector<S>) -> Self;
}

impl<L: Packed> Packed for [L; 2] {
    type Vector<S: Simd> = Pair<L::Vector<S>>;

    #[inline(always)]
    fn load<S: Simd>(self, simd: S) -> Self::Vector<S> {
        Pair(self[0].load(simd), self[1].load(simd))
    }

    #[inline(always)]
    fn store<S: Simd>(Pair(a, b): Self::Vector<S>) -> Self {
        [L::store(a), L::store(b)]
    }
}

/// A vector, or a constant that stands for one.
pub trait VectorOperand<V>: Copy {
    fn to_vector(self, like: V) -> V;
}

impl<V: Vector> VectorOperand<V> for V {
    #[inline(always)]
    fn to_vector(self, _: V) -> V {
        self
    }
}

impl<V: Vector> VectorOperand<V> for f64 {
    #[inline(always)]
    fn to_vector(self, like: V) -> V {
        like.splat(self)
    }
}

pub trait Vector: Copy + Arithmetic<Self, Self> + Arithmetic<f64, Self> + Neg<Output = Self> {
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    const FITTED: Coefficients;
    const IS_SINGLE: bool;
    /// Whether the vector has one lane, so that a branch on its value is cheap and seldom mispredicted.
    const IS_SCALAR: bool = false;
    /// The width of the stored significand.
    const FRACTION_BITS: u32;
    /// The exponent of the largest power of two.
    const BIAS: f64;
    /// The gap between 1 and the next number.
    const EPSILON: f64 = 1.0 / (1_u64 << Self::FRACTION_BITS) as f64;

    /// Broadcasts a constant. `self` only supplies the instruction set's token.
    fn splat(self, value: f64) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    /// Rounds ties to even.
    fn round(self) -> Self;
    fn copysign(self, sign: impl VectorOperand<Self>) -> Self;
    /// `self * a + b`, in whichever way is fastest.
    fn mul_add(self, a: impl VectorOperand<Self>, b: impl VectorOperand<Self>) -> Self;
    /// `self * a + b`, rounded once even where that must be emulated.
    fn fused_mul_add(self, a: impl VectorOperand<Self>, b: impl VectorOperand<Self>) -> Self;
    fn eq(self, other: impl VectorOperand<Self>) -> Self::Mask;
    fn lt(self, other: impl VectorOperand<Self>) -> Self::Mask;
    fn gt(self, other: impl VectorOperand<Self>) -> Self::Mask;
    /// `other` in the lanes of `mask`, and `self` in the rest.
    fn unless(self, mask: Self::Mask, other: impl VectorOperand<Self>) -> Self;
    /// Tests for a fast path: true only if no lane of `mask` is set, which must be the usual case. The fast path must
    /// give the same bits as the general one. Machine code may return true and emit a side exit instead.
    fn is_clear(mask: Self::Mask) -> bool;
    /// Like [`is_clear`](Self::is_clear), for the mask of lanes whose magnitude exceeds `bound`.
    #[inline(always)]
    fn is_within(self, bound: f64) -> bool {
        Self::is_clear(self.abs().gt(bound))
    }
    /// `function(x)` in the lanes of `mask`, and `self` in the rest. This is slow.
    fn unless_rare(self, mask: Self::Mask, function: fn(f64) -> f64, x: Self) -> Self;
    /// `2^n`, from `1/EPSILON + BIAS + n`, whose lowest bits are its exponent. `2^n` must be normal.
    fn power_of_two(self) -> Self;
    /// Two normal factors of `2^n`, from `1/EPSILON + 2·BIAS + n`.
    fn factors_of_power(self) -> (Self, Self);
    /// `(m, e)` such that a positive normal `self` is `m·2^e`, with `√½ ≤ m < √2`.
    fn split_exponent(self) -> (Self, Self);

    /// Clamps from above, and propagates NaN.
    #[inline(always)]
    fn at_most(self, bound: f64) -> Self {
        self.unless(self.gt(bound), bound)
    }

    /// Clamps from below, and propagates NaN.
    #[inline(always)]
    fn at_least(self, bound: f64) -> Self {
        self.unless(self.lt(bound), bound)
    }

    /// Horner's rule. A long polynomial evaluates its even and odd terms separately, which halves the dependency chain
    /// but takes more registers.
    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        let (square, last) = (self * self, coefficients.len() - 1);
        if last < 5 {
            let mut sum = self.splat(coefficients[last]);
            for power in (0..last).rev() {
                sum = sum.mul_add(self, coefficients[power]);
            }
            return sum;
        }
        let mut chains = [self.splat(coefficients[last]), self.splat(coefficients[last - 1])];
        for power in (0..last - 1).rev() {
            chains = [chains[1], chains[0].mul_add(square, coefficients[power])];
        }
        chains[0].mul_add(self, chains[1])
    }
}

macro_rules! operators {
    ($Name:ident: $($Trait:ident $method:ident),*) => {$(
        impl<S: Simd> $Trait for $Name<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }

        impl<S: Simd> $Trait<f64> for $Name<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(self.splat(other))
            }
        }
    )*};
}

/// Implements methods by forwarding to `fearless_simd`.
macro_rules! delegate {
    ($($name:ident($($operand:ident),*) -> $Result:ty = $wrap:ident $theirs:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: impl VectorOperand<Self>),*) -> $Result {
            $wrap(self.0.$theirs($($operand.to_vector(self).0),*))
        }
    )*};
}

macro_rules! vectors {
    ($($Name:ident, $float:ident, $Inner:ident, $Mask:ident, $fitted:ident;)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $Name<S: Simd>($Inner<S>);

        impl Float for $float {
            type Packed = [$float; 64 / size_of::<$float>()];
        }

        impl Packed for [$float; 64 / size_of::<$float>()] {
            type Vector<S: Simd> = $Name<S>;

            #[inline(always)]
            fn load<S: Simd>(self, simd: S) -> $Name<S> {
                $Name($Inner::load_array(simd, self))
            }

            #[inline(always)]
            fn store<S: Simd>(vector: $Name<S>) -> Self {
                vector.0.to_array()
            }
        }

        operators!($Name: Add add, Sub sub, Mul mul, Div div);

        impl<S: Simd> Neg for $Name<S> {
            type Output = Self;
            delegate! { neg() -> Self = Self neg; }
        }

        impl<S: Simd> Vector for $Name<S> {
            type Mask = $Mask<S>;

            const FITTED: Coefficients = $fitted;
            const IS_SINGLE: bool = size_of::<$float>() == 4;
            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const BIAS: f64 = ($float::MAX_EXP - 1) as f64;

            delegate! {
                abs() -> Self = Self abs;
                sqrt() -> Self = Self sqrt;
                floor() -> Self = Self floor;
                ceil() -> Self = Self ceil;
                round() -> Self = Self round_ties_even;
                copysign(sign) -> Self = Self copysign;
                mul_add(a, b) -> Self = Self mul_add;
                fused_mul_add(a, b) -> Self = Self mul_add_precise;
                eq(other) -> Self::Mask = identity simd_eq;
                lt(other) -> Self::Mask = identity simd_lt;
                gt(other) -> Self::Mask = identity simd_gt;
            }

            #[inline(always)]
            fn splat(self, value: f64) -> Self {
                Self($Inner::splat(self.0.token(), value as $float))
            }

            #[inline(always)]
            fn unless(self, mask: Self::Mask, other: impl VectorOperand<Self>) -> Self {
                Self(mask.select(other.to_vector(self).0, self.0))
            }

            #[inline(always)]
            fn is_clear(mask: Self::Mask) -> bool {
                !mask.any_true()
            }

            #[inline(always)]
            fn unless_rare(self, mask: Self::Mask, function: fn(f64) -> f64, x: Self) -> Self {
                let results = x.0.to_array().map(|x| function(x.into()) as $float);
                self.unless(mask, Self($Inner::load_array(self.0.token(), results)))
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                Self($Inner::from_bits(self.0.to_bits() << Self::FRACTION_BITS))
            }

            #[inline(always)]
            fn factors_of_power(self) -> (Self, Self) {
                let half = (self.0.to_bits() >> 1) << Self::FRACTION_BITS;
                let rest = (self.0.to_bits() << Self::FRACTION_BITS) - half;
                (Self($Inner::from_bits(half)), Self($Inner::from_bits(rest)))
            }

            #[inline(always)]
            fn split_exponent(self) -> (Self, Self) {
                let (one, least) = ($float::to_bits(1.0), std::$float::consts::FRAC_1_SQRT_2.to_bits());
                let bits = self.0.to_bits() + (one - least);
                let significand = (bits & ((1 << Self::FRACTION_BITS) - 1)) + least;
                let exponent = (bits >> Self::FRACTION_BITS) | (1.0 / $float::EPSILON).to_bits();
                let exponent = Self($Inner::from_bits(exponent)) - (1.0 / Self::EPSILON + Self::BIAS);
                (Self($Inner::from_bits(significand)), exponent)
            }
        }
    )*};
}

vectors! {
    Singles, f32, f32x16, mask32x16, SINGLE;
    Doubles, f64, f64x8, mask64x8, DOUBLE;
}
