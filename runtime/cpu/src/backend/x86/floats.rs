//! Lanes of floats, as a [`Vector`]. Running a math function on them emits its code.
//!
//! The math functions are inlined into their callers, so the methods that they call most are kept out of line.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::block::OpKind;
use super::insn::Insn::*;
use super::lanes::Lanes;
use crate::backend::simd::{Vector, VectorOperand, horner, methods};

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
    /// The bits of a float as wide as one lane.
    pub fn bits_of(self, value: f64) -> u64 {
        self.pick((value as f32).to_bits().into(), value.to_bits())
    }

    pub fn float(self, value: f64) -> Self {
        self.splat(self.bits_of(value))
    }

    fn rounded(self, mode: u8) -> Self {
        // Bit 3 suppresses the inexact exception.
        self.unary(self.pick(vroundps, vroundpd), mode | 8)
    }

    pub fn compare(self, predicate: u8, other: Self) -> Self {
        self.binary_with(self.pick(vcmpps, vcmppd), other, predicate)
    }

    /// `self·factor + term`. Negations of the operands fold into the instruction.
    pub fn fused(self, factor: Self, term: Self) -> Self {
        let plain =
            |lanes: Self| lanes.flipped(self.sign_bit()).map_or((lanes, false), |plain| (plain, true));
        let [(a, first), (b, second), (c, third)] = [self, factor, term].map(plain);
        a.ternary(OpKind::Fused { is_single: self.size() == 4, is_negated: [first != second, third] }, b, c)
    }
}

impl BitAnd for Lanes<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let other = other.mask_of(self.size());
        other
            .flipped(!0)
            .map_or_else(|| self.binary(vandps, other), |excluded| excluded.binary(vandnps, self))
    }
}

impl BitOr for Lanes<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.binary(vorps, other.mask_of(self.size()))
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
        impl<O: VectorOperand<Self>, const S: bool> $Trait<O> for Floats<'_, S> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: O) -> Self {
                Self(self.0.binary(self.0.pick($single, $double), other.to_vector(self).0))
            }
        }
    )*};
}

operators!(Add add vaddps vaddpd, Sub sub vsubps vsubpd, Mul mul vmulps vmulpd, Div div vdivps vdivpd);

impl<const S: bool> Neg for Floats<'_, S> {
    type Output = Self;
    methods! { #[inline(never)] x; neg() -> Self = Self(x.xor(x.sign_bit())); }
}

impl<'a, const S: bool> Vector for Floats<'a, S> {
    type Mask = Lanes<'a>;

    const IS_SINGLE: bool = S;

    methods! {
        #[inline(never)] x;
        abs() -> Self = Self(x.and(!x.sign_bit()));
        sqrt() -> Self = Self(x.unary(x.pick(vsqrtps, vsqrtpd), 0));
        floor() -> Self = Self(x.rounded(1));
        ceil() -> Self = Self(x.rounded(2));
        round() -> Self = Self(x.rounded(0));
        copysign(sign) -> Self = Self(Self(x).abs().0 | sign.and(x.sign_bit()));
        mul_add(a, b) -> Self = Self(x.fused(a, b));
        fused_mul_add(a, b) -> Self = Self(x.fused(a, b));
        eq(other) -> Self::Mask = x.compare(EQUAL, other);
        lt(other) -> Self::Mask = x.compare(LESS, other);
        gt(other) -> Self::Mask = x.compare(GREATER, other);
        power_of_two() -> Self = Self(x.unary(x.pick(vpslld, vpsllq), Self::FRACTION_BITS as u8));
    }

    fn splat(self, value: f64) -> Self {
        Self(self.0.float(value))
    }

    #[inline(never)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        horner(self, coefficients)
    }

    fn unless(self, mask: Lanes<'a>, other: impl VectorOperand<Self>) -> Self {
        Self(self.0.unless(mask, other.to_vector(self).0))
    }

    fn is_clear(mask: Lanes<'a>) -> bool {
        let block = mask.block;
        if block.has_fast_paths {
            block.push(OpKind::Exit, &[mask.any(true)]);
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

    fn factors_of_power(self) -> (Self, Self) {
        let half = Self(self.0.unary(self.0.pick(vpsrld, vpsrlq), 1)).power_of_two();
        (half, Self(self.power_of_two().0.binary(self.0.pick(vpsubd, vpsubq), half.0)))
    }

    fn split_exponent(self) -> (Self, Self) {
        let (lanes, add) = (self.0, self.0.pick(vpaddd, vpaddq));
        let least = lanes.bits_of(std::f64::consts::FRAC_1_SQRT_2);
        let moved = lanes.binary(add, lanes.splat(lanes.bits_of(1.0) - least));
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
