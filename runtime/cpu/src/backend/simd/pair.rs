//! Two vectors processed in lockstep. A math function is one long chain of dependent operations, and it takes four
//! registers of independent chains, a pair of pairs, to keep an AVX2 core busy.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::vector::{Vector, VectorOperand};

#[derive(Clone, Copy)]
pub struct Pair<V>(pub V, pub V);

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<V: Copy + $Trait<Output = V>, O: VectorOperand<Self>> $Trait<O> for Pair<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: O) -> Self {
                let other = other.to_vector(self);
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor);

macro_rules! on_both {
    ($($name:ident($($operand:ident),*) -> $Result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self, $($operand: impl VectorOperand<Self>),*) -> $Result {
            $(let $operand = $operand.to_vector(self);)*
            Pair(self.0.$name($($operand.0),*), self.1.$name($($operand.1),*))
        }
    )*};
}

impl<V: Neg<Output = V>> Neg for Pair<V> {
    type Output = Self;
    on_both! { neg() -> Self; }
}

impl<V: Not<Output = V>> Not for Pair<V> {
    type Output = Self;
    on_both! { not() -> Self; }
}

impl<V: Vector> Vector for Pair<V> {
    type Mask = Pair<V::Mask>;

    const IS_SINGLE: bool = V::IS_SINGLE;

    on_both! {
        abs() -> Self;
        sqrt() -> Self;
        floor() -> Self;
        ceil() -> Self;
        round() -> Self;
        power_of_two() -> Self;
        copysign(sign) -> Self;
        mul_add(a, b) -> Self;
        fused_mul_add(a, b) -> Self;
        eq(other) -> Self::Mask;
        lt(other) -> Self::Mask;
        gt(other) -> Self::Mask;
    }

    #[inline(always)]
    fn splat(self, value: f64) -> Self {
        Self(self.0.splat(value), self.0.splat(value))
    }

    #[inline(always)]
    fn unless(self, mask: Self::Mask, other: impl VectorOperand<Self>) -> Self {
        let other = other.to_vector(self);
        Self(self.0.unless(mask.0, other.0), self.1.unless(mask.1, other.1))
    }

    #[inline(always)]
    fn is_clear(mask: Self::Mask) -> bool {
        V::is_clear(mask.0 | mask.1)
    }

    #[inline(always)]
    fn unless_rare(self, mask: Self::Mask, function: fn(f64) -> f64, x: Self) -> Self {
        Self(self.0.unless_rare(mask.0, function, x.0), self.1.unless_rare(mask.1, function, x.1))
    }

    #[inline(always)]
    fn factors_of_power(self) -> (Self, Self) {
        let (first, second) = (self.0.factors_of_power(), self.1.factors_of_power());
        (Self(first.0, second.0), Self(first.1, second.1))
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let (first, second) = (self.0.split_exponent(), self.1.split_exponent());
        (Self(first.0, second.0), Self(first.1, second.1))
    }
}
