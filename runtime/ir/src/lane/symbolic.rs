//! The symbolic element: each of its operations appends micro-ops to the program being recorded.
//!
//! Every kernel is compiled for every element type, and recording is not hot. So the work is done in functions of a
//! `Handle` and a `DType`, or in ones that are never inlined, and an operation in a kernel compiles to one call.

use std::marker::PhantomData;
use std::ops;

use num_complex::Complex;

use super::record::{Handle, emit, fail};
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
pub struct Lane<E>(Handle, PhantomData<*const E>);

/// The result of a comparison in a lane kernel. It has the operators `&`, `|`, `^` and `!`.
pub type Mask = Lane<bool>;

impl<E> Clone for Lane<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Lane<E> {}

impl Handle {
    /// Records an element of this type, from one micro-op for each of its parts.
    fn from_fn(dtype: DType, mut instr: impl FnMut(usize) -> Instr) -> Self {
        let re = emit(instr(0), dtype.real());
        if dtype.kind() == Kind::Complex { Self::from_parts(re, emit(instr(1), dtype.real())) } else { re }
    }

    fn constant(value: Literal, dtype: DType) -> Self {
        let mut parts = value.cast(dtype).parts();
        Self::from_fn(dtype, |_| Instr::Const(parts.next().expect("the type has that part")))
    }

    fn select(self, a: Self, b: Self, dtype: DType) -> Self {
        Self::from_fn(dtype, |part| Instr::Select(self.reg(0), a.reg(part), b.reg(part)))
    }

    fn compare(self, op: Compare, other: Self, dtype: DType) -> Mask {
        let part = |part| Mask::emit(Instr::Compare(op, self.reg(part), other.reg(part)));
        match (dtype.kind(), op) {
            (Kind::Complex, Compare::Eq) => part(0) & part(1),
            (Kind::Complex, _) => part(0) | part(1),
            _ => part(0),
        }
    }

    pub(super) fn convert(self, from: DType, to: DType) -> Self {
        let zero = Instr::Const(Literal::ZERO.cast(to.real()));
        Self::from_fn(to, |part| if part < from.parts() { Instr::Convert(self.reg(part)) } else { zero })
    }

    pub(super) fn bitcast(self, from: DType, to: DType) -> Self {
        if from.size() != to.size() {
            fail(&format!("{from} has {} bits, but {to} has {}", 8 * from.size(), 8 * to.size()));
        }
        emit(Instr::Bitcast(self.reg(0)), to)
    }
}

/// Gives the lane traits access to an element's registers, and seals them.
pub trait Symbolic {
    /// The result of a comparison. It is declared in a supertrait, where [`Element`] can fix it to [`Mask`].
    type Bool;

    #[doc(hidden)]
    fn regs(self) -> Handle;
    #[doc(hidden)]
    fn from_regs(parts: Handle) -> Self;
}

impl<E> Symbolic for Lane<E> {
    type Bool = Mask;

    fn regs(self) -> Handle {
        self.0
    }

    fn from_regs(parts: Handle) -> Self {
        Self(parts, PhantomData)
    }
}

/// Carries a lane kernel's inputs and outputs between generated code and the recorder.
pub struct LaneArgs {
    inputs: Vec<Handle>,
    pub(super) outputs: Vec<Reg>,
}

impl LaneArgs {
    pub(super) fn new(dtypes: &[DType]) -> Self {
        let mut next = 0..;
        let mut input = |_| Instr::Input(next.next().unwrap_or_default());
        let inputs = dtypes.iter().map(|&dtype| Handle::from_fn(dtype, &mut input));
        Self { inputs: inputs.collect(), outputs: Vec::new() }
    }

    /// An input, of the type that the kernel's signature gives it.
    #[inline(never)]
    pub fn input<T: Element>(&self, index: usize) -> T {
        T::from_regs(self.inputs[index])
    }

    /// Appends an output.
    #[inline(never)]
    pub fn output<T: Element>(&mut self, value: T) {
        self.outputs.extend((0..T::DTYPE.parts()).map(|part| value.regs().reg(part)));
    }
}

impl<E: AnyScalar> Lane<E> {
    fn emit(instr: Instr) -> Self {
        Self::from_regs(emit(instr, E::DTYPE))
    }

    #[inline(never)]
    fn unary(self, op: Unary) -> Self {
        Self::emit(Instr::Unary(op, self.0.reg(0)))
    }

    #[inline(never)]
    fn binary(self, op: Binary, other: Self) -> Self {
        Self::emit(Instr::Binary(op, self.0.reg(0), other.0.reg(0)))
    }
}

/// `a < b` or `a <= b`, for a kernel whose bound also admits unordered types. Recording fails for bool and complex
/// types.
pub fn precedes<T: Element>(a: T, b: T, or_equal: bool) -> Mask {
    if !matches!(T::KIND, Kind::Integer | Kind::Real) {
        fail(&format!("{} has no order", T::DTYPE));
    }
    a.regs().compare(if or_equal { Compare::Le } else { Compare::Lt }, b.regs(), T::DTYPE)
}

impl<E: AnyScalar> From<f64> for Lane<E> {
    #[inline(never)]
    fn from(value: f64) -> Self {
        let literal = Literal::Real(value);
        if Self::KIND <= Kind::Integer && literal.cast(E::DTYPE).re() != value {
            fail(&format!("its kernel uses the constant {value:?}, which {} cannot hold", E::DTYPE));
        }
        Self::from_regs(Handle::constant(literal, E::DTYPE))
    }
}

impl<E: AnyScalar> From<i32> for Lane<E> {
    fn from(value: i32) -> Self {
        Self::from_regs(Handle::constant(Literal::Integer(value.into()), E::DTYPE))
    }
}

impl From<bool> for Mask {
    fn from(value: bool) -> Self {
        i32::from(value).into()
    }
}

/// Implements methods that return one type, each as a micro-op or a formula. An argument may be a lane or a literal.
macro_rules! methods {
    (-> $Out:ty; $($name:ident($self:ident $(, $other:ident)*) = $body:expr;)*) => {$(
        fn $name($self $(, $other: impl Into<Self>)*) -> $Out {
            $(let $other: Self = $other.into();)*
            $body
        }
    )*};
}

impl<E: AnyScalar> Element for Lane<E> {
    const DTYPE: DType = E::DTYPE;

    fn select(condition: Mask, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        Self::from_regs(condition.0.select(a.into().0, b.into().0, E::DTYPE))
    }

    methods! { -> Mask;
        eq(self, other) = self.0.compare(Compare::Eq, other.0, E::DTYPE);
        ne(self, other) = self.0.compare(Compare::Ne, other.0, E::DTYPE);
    }
}

/// Implements a binary operator between lanes, with a literal on either side, and in place. The forms with a literal
/// are inline, so that only those in use are compiled.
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

                #[inline]
                fn $method(self, other: $Literal) -> Self {
                    ops::$Trait::$method(self, Self::from(other))
                }
            }

            impl ops::$Trait<Lane<$E>> for $Literal {
                type Output = Lane<$E>;

                #[inline]
                fn $method(self, other: Lane<$E>) -> Lane<$E> {
                    ops::$Trait::$method(Lane::<$E>::from(self), other)
                }
            }
        )*
    };
}

macro_rules! bits {
    ($($E:ty),*) => {$(
        operator!($E, BitAnd bitand, BitAndAssign bitand_assign, i32, |a, b| a.binary(Binary::And, b));
        operator!($E, BitOr bitor, BitOrAssign bitor_assign, i32, |a, b| a.binary(Binary::Or, b));
        operator!($E, BitXor bitxor, BitXorAssign bitxor_assign, i32, |a, b| a.binary(Binary::Xor, b));

        impl ops::Not for Lane<$E> {
            type Output = Self;
            methods! { -> Self; not(self) = self.unary(Unary::Not); }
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
            methods! { -> Self; neg(self) = self.unary(Unary::Neg); }
        }

        impl Number for Lane<$E> {
            type Real = Self;
            type Complex = Lane<Complex<$Complex>>;

            methods! { -> Self;
                re(self) = self;
                im(self) = 0.into();
                conj(self) = self;
                abs(self) = self.unary(Unary::Abs);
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
                let high = self.binary(Binary::Pow, (n - low).into());
                if low == 0 { high } else { high * self.binary(Binary::Pow, low.into()) }
            }
        }

        impl Comparable for Lane<$E> {
            methods! { -> Mask;
                lt(self, other) = self.0.compare(Compare::Lt, other.0, Self::DTYPE);
                le(self, other) = self.0.compare(Compare::Le, other.0, Self::DTYPE);
            }

            methods! { -> Self;
                min(self, other) = self.binary(Binary::Min, other);
                max(self, other) = self.binary(Binary::Max, other);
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
            methods! { -> Self;
                leading_zeros(self) = self.unary(Unary::LeadingZeros);
                mul_hi(self, other) = self.binary(Binary::MulHigh, other);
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

            methods! { -> Self;
                recip(self) = 1.0 / self;
                sqrt(self) = self.unary(Unary::Sqrt);
                exp(self) = self.unary(Unary::Math(Math::Exp));
                exp_m1(self) = self.unary(Unary::Math(Math::Expm1));
                ln(self) = self.unary(Unary::Math(Math::Log));
                ln_1p(self) = self.unary(Unary::Math(Math::Log1p));
                sin(self) = self.unary(Unary::Math(Math::Sin));
                cos(self) = self.unary(Unary::Math(Math::Cos));
                tanh(self) = self.unary(Unary::Math(Math::Tanh));
                powf(self, exponent) = self.binary(Binary::Pow, exponent);
            }
        }

        impl Real for Lane<$E> {
            const EPSILON: f64 = $E::EPSILON as f64;
            const MIN_POSITIVE: f64 = $E::MIN_POSITIVE as f64;
            const MAX: f64 = $E::MAX as f64;

            methods! { -> Self;
                floor(self) = self.unary(Unary::Floor);
                ceil(self) = self.unary(Unary::Ceil);
                round_ties_even(self) = self.unary(Unary::Round);
                exp2(self) = self.unary(Unary::Math(Math::Exp2));
                log2(self) = self.unary(Unary::Math(Math::Log2));
                tan(self) = self.unary(Unary::Math(Math::Tan));
                atan(self) = self.unary(Unary::Math(Math::Atan));
                erf(self) = self.unary(Unary::Math(Math::Erf));
                erfc(self) = self.unary(Unary::Math(Math::Erfc));
                asin(self) = real::asin(self);
                acos(self) = real::acos(self);
                sinh(self) = real::sinh(self);
                cosh(self) = real::cosh(self);
                asinh(self) = real::asinh(self);
                acosh(self) = real::acosh(self);
                atanh(self) = real::atanh(self);
                mul_add(self, a, b) = Self::emit(Instr::MulAdd(self.0.reg(0), a.0.reg(0), b.0.reg(0)));
                copysign(self, sign) = self.binary(Binary::CopySign, sign);
                atan2(self, x) = real::atan2(self, x);
                hypot(self, other) = real::hypot(self, other);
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
            methods! { -> Self; neg(self) = Self::from_parts(-self.re(), -self.im()); }
        }

        impl Number for Lane<Complex<$E>> {
            type Real = Lane<$E>;
            type Complex = Self;

            methods! { -> Self; conj(self) = Self::from_parts(self.re(), -self.im()); }

            methods! { -> Lane<$E>;
                re(self) = Lane::from_regs(self.0.part(0));
                im(self) = Lane::from_regs(self.0.part(1));
                abs(self) = self.re().hypot(self.im());
            }

            fn from_parts(re: Lane<$E>, im: Lane<$E>) -> Self {
                Self::from_regs(Handle::from_parts(re.0, im.0))
            }

            fn powi(self, n: i32) -> Self {
                if n.unsigned_abs() <= MOST_SQUARED { real::powi(self, n) } else { complex::large_power(self, n) }
            }
        }

        impl Field for Lane<Complex<$E>> {
            type Part = Lane<$E>;
            type Whole = Self;

            methods! { -> Self;
                recip(self) = 1.0 / self;
                sqrt(self) = complex::sqrt(self);
                exp(self) = complex::exp(self);
                exp_m1(self) = complex::exp_m1(self);
                ln(self) = complex::ln(self);
                ln_1p(self) = complex::ln_1p(self);
                sin(self) = complex::sin(self);
                cos(self) = complex::cos(self);
                tanh(self) = complex::tanh(self);
                powf(self, exponent) = complex::pow(self, exponent);
            }
        }
    )*};
}

complexes!(f32, f64);
