//! The symbolic element: each of its operations appends micro-ops to the program being recorded.

use std::marker::PhantomData;
use std::ops;

use num_complex::Complex;

use super::record::{Handle, emit, fail};
use super::traits::HasBool;
use super::{
    Binary, Bits, Comparable, Compare, Element, Field, Instr, Integer, Math, Number, Real, Reg, Unary,
    complex, real,
};
use crate::array::AnyScalar;
use crate::prelude::*;

/// An element of type `E` inside a lane kernel.
///
/// Kernels are generic and seldom name this type. An input declared as `i32`, `i64`, `u32` or `bool` has it, and
/// [`cast`](Element::cast) takes it as a target: `x.cast::<Lane<f64>>()`. A value belongs to the kernel call that made
/// it, and using it in another call is an error.
pub struct Lane<E>(Handles, PhantomData<*const E>);

/// The result of a comparison in a lane kernel. It has the operators `&`, `|`, `^` and `!`.
pub type Mask = Lane<bool>;

impl<E> Clone for Lane<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Lane<E> {}

/// The registers of one element. The second is used only by complex types.
#[derive(Clone, Copy)]
pub struct Handles(Handle, Handle);

impl Handles {
    fn one(reg: Handle) -> Self {
        Self(reg, reg)
    }

    fn constant(value: Literal, dtype: DType) -> Self {
        let real = dtype.real();
        let mut regs = value.cast(dtype).parts().map(|part| emit(Instr::Const(part.cast(real)), real));
        let re = regs.next().unwrap_or_default();
        Self(re, regs.next().unwrap_or(re))
    }

    pub(super) fn convert(self, from: DType, to: DType) -> Self {
        let part = |part: Handle| emit(Instr::Convert(part.reg()), to.real());
        match (from.kind(), to.kind()) {
            (Kind::Complex, Kind::Complex) => Self(part(self.0), part(self.1)),
            (_, Kind::Complex) => Self(part(self.0), Self::constant(Literal::ZERO, to).1),
            _ => Self::one(part(self.0)),
        }
    }

    pub(super) fn bitcast(self, from: DType, to: DType) -> Self {
        if from.size() != to.size() {
            fail(&format!("{from} has {} bits, but {to} has {}", 8 * from.size(), 8 * to.size()));
        }
        Self::one(emit(Instr::Bitcast(self.0.reg()), to))
    }
}

/// Gives the lane traits access to an element's registers, and seals them.
pub trait Symbolic {
    #[doc(hidden)]
    fn regs(self) -> Handles;
    #[doc(hidden)]
    fn from_regs(parts: Handles) -> Self;
}

impl<E> Symbolic for Lane<E> {
    fn regs(self) -> Handles {
        self.0
    }

    fn from_regs(parts: Handles) -> Self {
        Self(parts, PhantomData)
    }
}

/// Carries a lane kernel's inputs and outputs between generated code and the recorder.
pub struct LaneArgs {
    inputs: Vec<Handles>,
    outputs: Vec<Reg>,
}

impl LaneArgs {
    pub(super) fn new(dtypes: &[DType]) -> Self {
        let mut next = 0..;
        let inputs = dtypes.iter().map(|dtype| {
            let mut input = || emit(Instr::Input(next.next().unwrap_or_default()), dtype.real());
            if dtype.kind() == Kind::Complex { Handles(input(), input()) } else { Handles::one(input()) }
        });
        Self { inputs: inputs.collect(), outputs: Vec::new() }
    }

    /// An input, of the type that the kernel's signature gives it.
    pub fn input<T: Element>(&self, index: usize) -> T {
        T::from_regs(self.inputs[index])
    }

    /// Appends an output.
    pub fn output<T: Element>(&mut self, value: T) {
        let Handles(re, im) = value.regs();
        self.outputs.extend([re, im][..T::DTYPE.parts()].iter().map(|part| part.reg()));
    }

    pub(super) fn into_outputs(self) -> Vec<Reg> {
        self.outputs
    }
}

impl<E: AnyScalar> Lane<E> {
    fn emit(instr: Instr) -> Self {
        Self::from_regs(Handles::one(emit(instr, E::DTYPE)))
    }

    fn reg(self) -> Reg {
        self.0.0.reg()
    }

    fn unary(self, op: Unary) -> Self {
        Self::emit(Instr::Unary(op, self.reg()))
    }

    fn math(self, function: Math) -> Self {
        self.unary(Unary::Math(function))
    }

    fn binary(self, op: Binary, other: impl Into<Self>) -> Self {
        Self::emit(Instr::Binary(op, self.reg(), other.into().reg()))
    }

    fn compare(self, op: Compare, other: impl Into<Self>) -> Mask {
        let (a, b) = (self.0, other.into().0);
        let part = |a: Handle, b: Handle| Mask::emit(Instr::Compare(op, a.reg(), b.reg()));
        let re = part(a.0, b.0);
        match (Self::KIND, op) {
            (Kind::Complex, Compare::Eq) => re & part(a.1, b.1),
            (Kind::Complex, _) => re | part(a.1, b.1),
            _ => re,
        }
    }
}

/// `a < b` or `a <= b`, for a kernel whose bound also admits unordered types. Recording fails for bool and complex
/// types.
pub fn precedes<T: Element>(a: T, b: T, or_equal: bool) -> Mask {
    if !matches!(T::KIND, Kind::Integer | Kind::Real) {
        fail(&format!("{} has no order", T::DTYPE));
    }
    let op = if or_equal { Compare::Le } else { Compare::Lt };
    Mask::emit(Instr::Compare(op, a.regs().0.reg(), b.regs().0.reg()))
}

impl<E: AnyScalar> From<f64> for Lane<E> {
    fn from(value: f64) -> Self {
        let literal = Literal::Real(value);
        if Self::KIND <= Kind::Integer && literal.cast(E::DTYPE).re() != value {
            fail(&format!("its kernel uses the constant {value:?}, which {} cannot hold", E::DTYPE));
        }
        Self::from_regs(Handles::constant(literal, E::DTYPE))
    }
}

impl<E: AnyScalar> From<i32> for Lane<E> {
    fn from(value: i32) -> Self {
        Self::from_regs(Handles::constant(Literal::Integer(value.into()), E::DTYPE))
    }
}

impl From<bool> for Mask {
    fn from(value: bool) -> Self {
        i32::from(value).into()
    }
}

impl<E> HasBool for Lane<E> {
    type Bool = Mask;
}

impl<E: AnyScalar> Element for Lane<E> {
    const DTYPE: DType = E::DTYPE;

    fn select(condition: Mask, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        let (a, b) = (a.into().0, b.into().0);
        let pick =
            |a: Handle, b: Handle| emit(Instr::Select(condition.reg(), a.reg(), b.reg()), E::DTYPE.real());
        Self::from_regs(Handles(pick(a.0, b.0), pick(a.1, b.1)))
    }

    fn eq(self, other: impl Into<Self>) -> Mask {
        self.compare(Compare::Eq, other)
    }

    fn ne(self, other: impl Into<Self>) -> Mask {
        self.compare(Compare::Ne, other)
    }
}

/// Implements a binary operator between lanes, with a literal on either side, and in place.
macro_rules! operator {
    ($E:ty, $Trait:ident $method:ident, $Assign:ident $assign:ident, $($Literal:ty)*, $body:expr) => {
        impl ops::$Trait for Lane<$E> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let body: fn(Self, Self) -> Self = $body;
                body(self, other)
            }
        }

        impl<R: Into<Self>> ops::$Assign<R> for Lane<$E> {
            fn $assign(&mut self, other: R) {
                *self = ops::$Trait::$method(*self, other.into());
            }
        }
        $(
            impl ops::$Trait<$Literal> for Lane<$E> {
                type Output = Self;

                fn $method(self, other: $Literal) -> Self {
                    ops::$Trait::$method(self, Self::from(other))
                }
            }

            impl ops::$Trait<Lane<$E>> for $Literal {
                type Output = Lane<$E>;

                fn $method(self, other: Lane<$E>) -> Lane<$E> {
                    ops::$Trait::$method(Lane::<$E>::from(self), other)
                }
            }
        )*
    };
}

/// Implements methods of one argument, each as a micro-op or a formula.
macro_rules! methods {
    ($($name:ident = $body:expr;)*) => {$(
        fn $name(self) -> Self {
            let body: fn(Self) -> Self = $body;
            body(self)
        }
    )*};
}

macro_rules! bits {
    ($($E:ty),*) => {$(
        operator!($E, BitAnd bitand, BitAndAssign bitand_assign, i32, |a, b| a.binary(Binary::And, b));
        operator!($E, BitOr bitor, BitOrAssign bitor_assign, i32, |a, b| a.binary(Binary::Or, b));
        operator!($E, BitXor bitxor, BitXorAssign bitxor_assign, i32, |a, b| a.binary(Binary::Xor, b));

        impl ops::Not for Lane<$E> {
            type Output = Self;
            methods! { not = |x| x.unary(Unary::Not); }
        }

        impl Bits for Lane<$E> {}
    )*};
}

bits!(bool, i32, i64, u32);

/// The largest exponent computed by plain repeated squaring, which loses up to an ulp per unit of the exponent. Larger
/// exponents use a more accurate method.
const MOST_SQUARED: u32 = 256;

macro_rules! ordered {
    ($($E:ty => $Complex:ty),*) => {$(
        operator!($E, Add add, AddAssign add_assign, f64 i32, |a, b| a.binary(Binary::Add, b));
        operator!($E, Sub sub, SubAssign sub_assign, f64 i32, |a, b| a.binary(Binary::Sub, b));
        operator!($E, Mul mul, MulAssign mul_assign, f64 i32, |a, b| a.binary(Binary::Mul, b));
        operator!($E, Div div, DivAssign div_assign, f64 i32, |a, b| a.binary(Binary::Div, b));
        operator!($E, Rem rem, RemAssign rem_assign, f64 i32, |a, b| a.binary(Binary::Rem, b));

        impl ops::Neg for Lane<$E> {
            type Output = Self;
            methods! { neg = |x| x.unary(Unary::Neg); }
        }

        impl Number for Lane<$E> {
            type Real = Self;
            type Complex = Lane<Complex<$Complex>>;

            methods! {
                re = |x| x;
                im = |_| 0.into();
                conj = |x| x;
                abs = |x| x.unary(Unary::Abs);
            }

            fn from_parts(re: Self, _: Self) -> Self {
                re
            }

            fn powi(self, n: i32) -> Self {
                if Self::KIND != Kind::Real || n.unsigned_abs() <= MOST_SQUARED {
                    return real::powi(self, n);
                }
                // Split the exponent into two terms that an `f32` holds exactly.
                let low = if n.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS { 0 } else { n % 4096 };
                let high = self.binary(Binary::Pow, n - low);
                if low == 0 { high } else { high * self.binary(Binary::Pow, low) }
            }
        }

        impl Comparable for Lane<$E> {
            fn lt(self, other: impl Into<Self>) -> Mask {
                self.compare(Compare::Lt, other)
            }

            fn le(self, other: impl Into<Self>) -> Mask {
                self.compare(Compare::Le, other)
            }

            fn min(self, other: impl Into<Self>) -> Self {
                self.binary(Binary::Min, other)
            }

            fn max(self, other: impl Into<Self>) -> Self {
                self.binary(Binary::Max, other)
            }
        }
    )*};
}

ordered!(i32 => f64, i64 => f64, u32 => f64, f32 => f32, f64 => f64);

macro_rules! integers {
    ($($E:ty),*) => {$(
        operator!($E, Shl shl, ShlAssign shl_assign, i32, |a, b| a.binary(Binary::Shl, b));
        operator!($E, Shr shr, ShrAssign shr_assign, i32, |a, b| a.binary(Binary::Shr, b));

        impl Integer for Lane<$E> {
            methods! { leading_zeros = |x| x.unary(Unary::LeadingZeros); }

            fn mul_hi(self, other: impl Into<Self>) -> Self {
                self.binary(Binary::MulHigh, other)
            }
        }
    )*};
}

integers!(i32, i64, u32);

macro_rules! reals {
    ($($E:ident),*) => {$(
        impl Field for Lane<$E> {
            type Part = Self;
            type Whole = Lane<Complex<$E>>;

            methods! {
                recip = |x| 1.0 / x;
                sqrt = |x| x.unary(Unary::Sqrt);
                exp = |x| x.math(Math::Exp);
                exp_m1 = |x| x.math(Math::Expm1);
                ln = |x| x.math(Math::Log);
                ln_1p = |x| x.math(Math::Log1p);
                sin = |x| x.math(Math::Sin);
                cos = |x| x.math(Math::Cos);
                tanh = |x| x.math(Math::Tanh);
            }

            fn powf(self, exponent: impl Into<Self>) -> Self {
                self.binary(Binary::Pow, exponent)
            }
        }

        impl Real for Lane<$E> {
            const EPSILON: f64 = $E::EPSILON as f64;
            const MIN_POSITIVE: f64 = $E::MIN_POSITIVE as f64;
            const MAX: f64 = $E::MAX as f64;

            methods! {
                floor = |x| x.unary(Unary::Floor);
                ceil = |x| x.unary(Unary::Ceil);
                round_ties_even = |x| x.unary(Unary::Round);
                exp2 = |x| x.math(Math::Exp2);
                log2 = |x| x.math(Math::Log2);
                tan = |x| x.math(Math::Tan);
                atan = |x| x.math(Math::Atan);
                erf = |x| x.math(Math::Erf);
                erfc = |x| x.math(Math::Erfc);
                asin = real::asin;
                acos = real::acos;
                sinh = real::sinh;
                cosh = real::cosh;
                asinh = real::asinh;
                acosh = real::acosh;
                atanh = real::atanh;
            }

            fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self {
                Self::emit(Instr::MulAdd(self.reg(), a.into().reg(), b.into().reg()))
            }

            fn copysign(self, sign: impl Into<Self>) -> Self {
                self.binary(Binary::CopySign, sign)
            }

            fn atan2(self, x: impl Into<Self>) -> Self {
                real::atan2(self, x.into())
            }

            fn hypot(self, other: impl Into<Self>) -> Self {
                real::hypot(self, other.into())
            }
        }
    )*};
}

reals!(f32, f64);

macro_rules! complexes {
    ($($E:ty),*) => {$(
        operator!(Complex<$E>, Add add, AddAssign add_assign, f64 i32, complex::add);
        operator!(Complex<$E>, Sub sub, SubAssign sub_assign, f64 i32, complex::sub);
        operator!(Complex<$E>, Mul mul, MulAssign mul_assign, f64 i32, complex::mul);
        operator!(Complex<$E>, Div div, DivAssign div_assign, f64 i32, complex::div);

        impl ops::Neg for Lane<Complex<$E>> {
            type Output = Self;
            methods! { neg = |z| Self::from_parts(-z.re(), -z.im()); }
        }

        impl Number for Lane<Complex<$E>> {
            type Real = Lane<$E>;
            type Complex = Self;

            methods! { conj = |z| Self::from_parts(z.re(), -z.im()); }

            fn re(self) -> Lane<$E> {
                Lane::from_regs(Handles::one(self.0.0))
            }

            fn im(self) -> Lane<$E> {
                Lane::from_regs(Handles::one(self.0.1))
            }

            fn from_parts(re: Lane<$E>, im: Lane<$E>) -> Self {
                Self::from_regs(Handles(re.0.0, im.0.0))
            }

            fn abs(self) -> Lane<$E> {
                self.re().hypot(self.im())
            }

            fn powi(self, n: i32) -> Self {
                if n.unsigned_abs() <= MOST_SQUARED { real::powi(self, n) } else { complex::large_power(self, n) }
            }
        }

        impl Field for Lane<Complex<$E>> {
            type Part = Lane<$E>;
            type Whole = Self;

            methods! {
                recip = |z| 1.0 / z;
                sqrt = complex::sqrt;
                exp = complex::exp;
                exp_m1 = complex::exp_m1;
                ln = complex::ln;
                ln_1p = complex::ln_1p;
                sin = complex::sin;
                cos = complex::cos;
                tanh = complex::tanh;
            }

            fn powf(self, exponent: impl Into<Self>) -> Self {
                complex::pow(self, exponent.into())
            }
        }
    )*};
}

complexes!(f32, f64);
