//! Lanes of floats, as a [`Vector`]. Running a math function on them emits its code.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use primula_ir::{Coefficients, DOUBLE, SINGLE};

use super::block::OpKind;
use super::insn::Insn::*;
use super::lanes::Lanes;
use crate::backend::simd::{Vector, VectorOperand};

/// The predicates of `vcmpps`. Only `UNEQUAL`, `NOT_LESS` and `UNORDERED` hold for NaN.
pub(super) const EQUAL: u8 = 0;
pub(super) const LESS: u8 = 1;
pub(super) const AT_MOST: u8 = 2;
pub(super) const UNORDERED: u8 = 3;
pub(super) const UNEQUAL: u8 = 4;
const NOT_LESS: u8 = 5;
const GREATER: u8 = 14;

#[derive(Clone, Copy)]
pub(super) struct Floats<'a, const IS_SINGLE: bool>(pub Lanes<'a>);

impl<'a> Lanes<'a> {
    pub fn float(self, value: f64) -> Self {
        self.splat(self.pick((value as f32).to_bits().into(), value.to_bits()))
    }

    pub fn compare(self, predicate: u8, other: Self) -> Self {
        self.binary_with(self.pick(vcmpps, vcmppd), other, predicate)
    }

    /// `self·factor + term`. Negations of the operands fold into the instruction.
    pub fn fused(self, factor: Self, term: Self) -> Self {
        let plain =
            |lanes: Self| lanes.flipped(self.sign_bit()).map_or((lanes, false), |plain| (plain, true));
        let [(a, first), (b, second), (c, third)] = [self, factor, term].map(plain);
        a.ternary(OpKind::Fused { is_single: self.size == 4, is_negated: [first != second, third] }, b, c)
    }
}

impl BitAnd for Lanes<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let other = other.mask_of(self.size);
        other
            .flipped(!0)
            .map_or_else(|| self.binary(vandps, other), |excluded| excluded.binary(vandnps, self))
    }
}

impl BitOr for Lanes<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.binary(vorps, other.mask_of(self.size))
    }
}

impl Not for Lanes<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.xor(!0)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $single:ident $double:ident),*) => {$(
        impl<const S: bool> $Trait for Floats<'_, S> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0.binary(self.0.pick($single, $double), other.0))
            }
        }

        impl<const S: bool> $Trait<f64> for Floats<'_, S> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.$method(self.splat(other))
            }
        }
    )*};
}

operators!(Add add vaddps vaddpd, Sub sub vsubps vsubpd, Mul mul vmulps vmulpd, Div div vdivps vdivpd);

impl<const S: bool> Neg for Floats<'_, S> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.xor(self.0.sign_bit()))
    }
}

impl<const S: bool> Floats<'_, S> {
    fn rounded(self, mode: u8) -> Self {
        // Bit 3 suppresses the inexact exception.
        Self(self.0.unary(self.0.pick(vroundps, vroundpd), mode | 8))
    }
}

impl<'a, const S: bool> Vector for Floats<'a, S> {
    type Mask = Lanes<'a>;

    const FITTED: Coefficients = if S { SINGLE } else { DOUBLE };
    const IS_SINGLE: bool = S;
    const FRACTION_BITS: u32 = if S { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS } - 1;
    const BIAS: f64 = (if S { f32::MAX_EXP } else { f64::MAX_EXP } - 1) as f64;

    fn splat(self, value: f64) -> Self {
        Self(self.0.float(value))
    }

    fn abs(self) -> Self {
        Self(self.0.and(!self.0.sign_bit()))
    }

    fn sqrt(self) -> Self {
        Self(self.0.unary(self.0.pick(vsqrtps, vsqrtpd), 0))
    }

    fn floor(self) -> Self {
        self.rounded(1)
    }

    fn ceil(self) -> Self {
        self.rounded(2)
    }

    fn round(self) -> Self {
        self.rounded(0)
    }

    fn copysign(self, sign: impl VectorOperand<Self>) -> Self {
        Self(self.abs().0 | sign.to_vector(self).0.and(self.0.sign_bit()))
    }

    fn mul_add(self, a: impl VectorOperand<Self>, b: impl VectorOperand<Self>) -> Self {
        self.fused_mul_add(a, b)
    }

    fn fused_mul_add(self, a: impl VectorOperand<Self>, b: impl VectorOperand<Self>) -> Self {
        Self(self.0.fused(a.to_vector(self).0, b.to_vector(self).0))
    }

    fn eq(self, other: impl VectorOperand<Self>) -> Lanes<'a> {
        self.0.compare(EQUAL, other.to_vector(self).0)
    }

    fn lt(self, other: impl VectorOperand<Self>) -> Lanes<'a> {
        self.0.compare(LESS, other.to_vector(self).0)
    }

    fn gt(self, other: impl VectorOperand<Self>) -> Lanes<'a> {
        self.0.compare(GREATER, other.to_vector(self).0)
    }

    fn unless(self, mask: Lanes<'a>, other: impl VectorOperand<Self>) -> Self {
        Self(self.0.unless(mask, other.to_vector(self).0))
    }

    fn is_clear(mask: Lanes<'a>) -> bool {
        let block = mask.block;
        if block.has_fast_paths {
            let any = mask.parts().iter().copied().reduce(|a, b| block.compute(vorps, &[a, b], 0));
            block.push(OpKind::Exit, any.as_slice());
        }
        block.has_fast_paths
    }

    /// Tests a sum of squares, which bounds every square and takes only one instruction per register.
    fn is_within(self, bound: f64) -> bool {
        let registers = self.0.registers();
        let first = (Self(registers[0]) * Self(registers[0])).0;
        let squares = registers[1..].iter().fold(first, |sum, &x| x.fused(x, sum));
        Self::is_clear(squares.compare(NOT_LESS, squares.float(bound * bound)))
    }

    fn unless_rare(self, mask: Lanes<'a>, function: fn(f64) -> f64, x: Self) -> Self {
        Self(self.0.ternary(OpKind::Rare { is_single: S, function: function as usize }, mask, x.0))
    }

    fn power_of_two(self) -> Self {
        Self(self.0.unary(self.0.pick(vpslld, vpsllq), Self::FRACTION_BITS as u8))
    }

    fn factors_of_power(self) -> (Self, Self) {
        let half = Self(self.0.unary(self.0.pick(vpsrld, vpsrlq), 1)).power_of_two();
        (half, Self(self.power_of_two().0.binary(self.0.pick(vpsubd, vpsubq), half.0)))
    }

    fn split_exponent(self) -> (Self, Self) {
        let (lanes, add) = (self.0, self.0.pick(vpaddd, vpaddq));
        let bits = |value: f64| lanes.pick((value as f32).to_bits().into(), value.to_bits());
        let least = bits(std::f64::consts::FRAC_1_SQRT_2);
        let moved = lanes.binary(add, lanes.splat(bits(1.0) - least));
        let significand = moved.and((1 << Self::FRACTION_BITS) - 1).binary(add, lanes.splat(least));
        let exponent = moved.unary(lanes.pick(vpsrld, vpsrlq), Self::FRACTION_BITS as u8)
            | lanes.float(1.0 / Self::EPSILON);
        (Self(significand), Self(exponent) - (1.0 / Self::EPSILON + Self::BIAS))
    }

    // Both instructions give their second operand if it is NaN.
    fn at_most(self, bound: f64) -> Self {
        Self(self.0.float(bound).binary(self.0.pick(vminps, vminpd), self.0))
    }

    fn at_least(self, bound: f64) -> Self {
        Self(self.0.float(bound).binary(self.0.pick(vmaxps, vmaxpd), self.0))
    }
}
