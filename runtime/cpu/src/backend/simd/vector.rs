//! One interface over vectors of `f32` or of `f64`.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use bytemuck::Pod;
use fearless_simd::{
    ExtractToken, Select, Simd, SimdBase, SimdFloat, SimdMask, f32x8, f64x4, mask32x8, mask64x4,
};
use primula_ir::{Coefficients, DOUBLE, SINGLE};

use super::pair::Pair;

/// An element type that has vectors.
pub trait Float: Pod {
    type Packed: Packed;
}

/// The in-memory form of a vector: 32 bytes of floats, or a pair of such forms.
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

impl<V: Copy> VectorOperand<V> for V {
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

pub trait Vector:
    Copy
    + Add<Self, Output = Self>
    + Sub<Self, Output = Self>
    + Mul<Self, Output = Self>
    + Div<Self, Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + Div<f64, Output = Self>
    + Neg<Output = Self>
{
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    const IS_SINGLE: bool;
    const FITTED: Coefficients = if Self::IS_SINGLE { SINGLE } else { DOUBLE };
    /// Whether the vector has one lane, so that a branch on its value is cheap and seldom mispredicted.
    const IS_SCALAR: bool = false;
    /// The width of the stored significand.
    const FRACTION_BITS: u32 = if Self::IS_SINGLE { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS } - 1;
    /// The exponent of the largest power of two.
    const BIAS: f64 = (if Self::IS_SINGLE { f32::MAX_EXP } else { f64::MAX_EXP } - 1) as f64;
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

    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        horner(self, coefficients)
    }
}

/// Horner's rule. A long polynomial evaluates its even and odd terms separately, which halves the dependency chain
/// but takes more registers.
#[inline(always)]
pub fn horner<V: Vector>(x: V, coefficients: &[f64]) -> V {
    let (square, last) = (x * x, coefficients.len() - 1);
    if last < 5 {
        let mut sum = x.splat(coefficients[last]);
        for power in (0..last).rev() {
            sum = sum.mul_add(x, coefficients[power]);
        }
        return sum;
    }
    let mut chains = [x.splat(coefficients[last]), x.splat(coefficients[last - 1])];
    for power in (0..last - 1).rev() {
        chains = [chains[1], chains[0].mul_add(square, coefficients[power])];
    }
    chains[0].mul_add(x, chains[1])
}

/// Implements methods of a newtype by expressions, in which `$x` and each operand are unwrapped.
macro_rules! methods {
    (#[$inline:meta] $x:ident; $($name:ident($($operand:ident),*) -> $Result:ty = $body:expr;)*) => {$(
        #[$inline]
        fn $name(self, $($operand: impl VectorOperand<Self>),*) -> $Result {
            let $x = self.0;
            $(let $operand = $operand.to_vector(self).0;)*
            $body
        }
    )*};
}
pub(crate) use methods;

/// A vector of `fearless_simd`, or a float as a vector of one lane.
///
/// `HAS_FMA` tells a float whether the vectors of this instruction set fuse a multiply-add. They know from their token.
#[derive(Clone, Copy)]
pub struct Native<T, const HAS_FMA: bool = true>(pub T);

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<T: Copy + $Trait<Output = T>, O: VectorOperand<Self>, const F: bool> $Trait<O> for Native<T, F> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: O) -> Self {
                Self(self.0.$method(other.to_vector(self).0))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Neg<Output = T>, const F: bool> Neg for Native<T, F> {
    type Output = Self;
    methods! { #[inline(always)] x; neg() -> Self = Self(-x); }
}

/// The items of [`Vector`] that read alike whether `$Inner` is `$float` or a vector of it. `$add` and `$sub` name the
/// wrapping arithmetic of its bits.
macro_rules! native_items {
    ($float:ident, $Inner:ident, $add:ident, $sub:ident) => {
        const IS_SINGLE: bool = size_of::<$float>() == 4;

        methods! {
            #[inline(always)] x;
            abs() -> Self = Self(x.abs());
            sqrt() -> Self = Self(x.sqrt());
            floor() -> Self = Self(x.floor());
            ceil() -> Self = Self(x.ceil());
            round() -> Self = Self(x.round_ties_even());
            copysign(sign) -> Self = Self(x.copysign(sign));
            power_of_two() -> Self = Self($Inner::from_bits(x.to_bits() << Self::FRACTION_BITS));
        }

        #[inline(always)]
        fn factors_of_power(self) -> (Self, Self) {
            let half = (self.0.to_bits() >> 1) << Self::FRACTION_BITS;
            let rest = (self.0.to_bits() << Self::FRACTION_BITS).$sub(half);
            (Self($Inner::from_bits(half)), Self($Inner::from_bits(rest)))
        }

        #[inline(always)]
        fn split_exponent(self) -> (Self, Self) {
            let (one, least) = ($float::to_bits(1.0), std::$float::consts::FRAC_1_SQRT_2.to_bits());
            let bits = self.0.to_bits().$add(one - least);
            let significand = (bits & ((1 << Self::FRACTION_BITS) - 1)) + least;
            let exponent = (bits >> Self::FRACTION_BITS) | (1.0 / $float::EPSILON).to_bits();
            let exponent = Self($Inner::from_bits(exponent)) - (1.0 / Self::EPSILON + Self::BIAS);
            (Self($Inner::from_bits(significand)), exponent)
        }
    };
}
pub(super) use native_items;

macro_rules! vectors {
    ($($float:ident, $Inner:ident, $Mask:ident;)*) => {$(
        impl Float for $float {
            type Packed = [$float; 32 / size_of::<$float>()];
        }

        impl Packed for [$float; 32 / size_of::<$float>()] {
            type Vector<S: Simd> = Native<$Inner<S>>;

            #[inline(always)]
            fn load<S: Simd>(self, simd: S) -> Self::Vector<S> {
                Native($Inner::load_array(simd, self))
            }

            #[inline(always)]
            fn store<S: Simd>(vector: Self::Vector<S>) -> Self {
                vector.0.to_array()
            }
        }

        impl<S: Simd> Vector for Native<$Inner<S>> {
            type Mask = $Mask<S>;

            native_items!($float, $Inner, add, sub);

            methods! {
                #[inline(always)] x;
                mul_add(a, b) -> Self = Self(x.mul_add(a, b));
                fused_mul_add(a, b) -> Self = Self(x.mul_add_precise(a, b));
                eq(other) -> Self::Mask = x.simd_eq(other);
                lt(other) -> Self::Mask = x.simd_lt(other);
                gt(other) -> Self::Mask = x.simd_gt(other);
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
                #[inline(never)]
                fn on_each<const N: usize>(lanes: [$float; N], function: fn(f64) -> f64) -> [$float; N] {
                    lanes.map(|x| function(x.into()) as $float)
                }

                self.unless(mask, Self($Inner::load_array(self.0.token(), on_each(x.0.to_array(), function))))
            }
        }
    )*};
}

vectors! {
    f32, f32x8, mask32x8;
    f64, f64x4, mask64x4;
}
