//! The symbolic element: each of its operations is recorded as micro-ops, or as the op that plays its role.
//!
//! Every kernel is compiled for every element type, and recording is not hot. So the work is done in functions of a
//! `Handle` and a `DType`, or in ones that are never inlined, and an operation in a kernel compiles to one call.

use std::marker::PhantomData;
use std::{fmt, iter, ops};

use num_complex::Complex;
use primula_ir::{AnyScalar, Binary, Compare, Instr, Math, Unary};

use super::record::{Handle, emit, fail, records_ops, step};
use super::{Bits, Comparable, Element, Field, Integer, Number, Real, complex, real};
use crate::declare::Operator;
use crate::prelude::*;
use crate::trace::with_builder;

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

impl<E: AnyScalar> fmt::Debug for Lane<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lane({})", E::DTYPE)
    }
}

impl Handle {
    /// Records an element of this type, from one micro-op for each of its parts.
    pub(super) fn from_fn(dtype: DType, mut instr: impl FnMut(usize) -> Instr) -> Self {
        let re = emit(instr(0), dtype.real());
        if dtype.kind() == Kind::Complex { Self::from_parts(re, emit(instr(1), dtype.real())) } else { re }
    }

    fn constant(value: Literal, dtype: DType) -> Self {
        if records_ops() {
            return step(|| {
                Ok(Self::new(with_builder(|builder| builder.splat(value, Type::new(dtype, [])))))
            });
        }
        let mut parts = value.cast(dtype).parts();
        Self::from_fn(dtype, |_| Instr::Const(parts.next().expect("the type has that part")))
    }

    #[track_caller]
    fn select(self, a: Self, b: Self, dtype: DType) -> Self {
        Self::as_role(Operator::Select, &[self, a, b]).unwrap_or_else(|| {
            Self::from_fn(dtype, |part| Instr::Select(self.reg(0), a.reg(part), b.reg(part)))
        })
    }

    #[track_caller]
    fn compare(self, op: Compare, other: Self, dtype: DType) -> Mask {
        let call = match op {
            Compare::Eq | Compare::Ne => Self::as_role(Operator::Eq, &[self, other]),
            _ => Self::as_op(&|roles| roles.less((op == Compare::Le,)), &[self, other]),
        };
        let part = |part| Mask::emit(Instr::Compare(op, self.reg(part), other.reg(part)));
        match (call.map(Mask::from_handle), dtype.kind(), op) {
            (Some(equal), _, Compare::Ne) => !equal,
            (Some(holds), ..) => holds,
            (_, Kind::Complex, Compare::Eq) => part(0) & part(1),
            (_, Kind::Complex, _) => part(0) | part(1),
            _ => part(0),
        }
    }

    pub(super) fn convert(self, from: DType, to: DType) -> Self {
        if from == to {
            return self;
        }
        let zero = Instr::Const(Literal::ZERO.cast(to.real()));
        Self::as_op(&|roles| roles.convert((to,)), &[self]).unwrap_or_else(|| {
            Self::from_fn(to, |part| if part < from.parts() { Instr::Convert(self.reg(part)) } else { zero })
        })
    }

    #[track_caller]
    pub(super) fn bitcast(self, from: DType, to: DType) -> Self {
        if from.size() != to.size() {
            fail(Error::new(format_args!(
                "{from} has {} bits, but {to} has {}",
                8 * from.size(),
                8 * to.size()
            )));
        }
        Self::as_op(&|roles| roles.bitcast((to,)), &[self])
            .unwrap_or_else(|| emit(Instr::Bitcast(self.reg(0)), to))
    }
}

/// Gives the lane traits access to an element's handle, and seals them.
pub trait Symbolic {
    /// The result of a comparison. It is declared in a supertrait, where [`Element`] can fix it to [`Mask`].
    type Bool;

    #[doc(hidden)]
    fn handle(self) -> Handle;
    #[doc(hidden)]
    fn from_handle(handle: Handle) -> Self;
}

impl<E> Symbolic for Lane<E> {
    type Bool = Mask;

    fn handle(self) -> Handle {
        self.0
    }

    fn from_handle(handle: Handle) -> Self {
        Self(handle, PhantomData)
    }
}

impl<E: AnyScalar> Lane<E> {
    fn emit(instr: Instr) -> Self {
        Self::from_handle(emit(instr, E::DTYPE))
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
#[track_caller]
pub fn precedes<T: Element>(a: T, b: T, or_equal: bool) -> Mask {
    if !matches!(T::KIND, Kind::Integer | Kind::Real) {
        fail(Error::new(format_args!("{} has no order", T::DTYPE)));
    }
    a.handle().compare(if or_equal { Compare::Le } else { Compare::Lt }, b.handle(), T::DTYPE)
}

impl<E: AnyScalar> From<f64> for Lane<E> {
    #[inline(never)]
    fn from(value: f64) -> Self {
        let literal = Literal::Real(value);
        if Self::KIND <= Kind::Integer && literal.cast(E::DTYPE).re() != value {
            fail(Error::new(format_args!(
                "its kernel uses the constant {value:?}, which {} cannot hold",
                E::DTYPE
            )));
        }
        Self::from_handle(Handle::constant(literal, E::DTYPE))
    }
}

impl<E: AnyScalar> From<i32> for Lane<E> {
    fn from(value: i32) -> Self {
        Self::from_handle(Handle::constant(Literal::Integer(value.into()), E::DTYPE))
    }
}

impl From<bool> for Mask {
    fn from(value: bool) -> Self {
        i32::from(value).into()
    }
}

/// Implements methods that return one type, each as a micro-op or a formula. An argument may be a lane or a literal.
///
/// `as` names the role of the op that stands for the method. With no role, the formula is recorded in either case.
macro_rules! methods {
    (-> $Out:ty; $($name:ident($self:ident $(, $other:ident)*) $(as $Role:ident)? = $body:expr;)*) => {$(
        #[track_caller]
        fn $name($self $(, $other: impl Into<Self>)*) -> $Out {
            $(let $other: Self = $other.into();)*
            let _operands = [$self.0 $(, $other.0)*];
            $(if let Some(result) = Handle::as_role(Operator::$Role, &_operands) {
                return Lane::from_handle(result);
            })?
            $body
        }
    )*};
}

impl<E: AnyScalar> Element for Lane<E> {
    const DTYPE: DType = E::DTYPE;

    #[track_caller]
    fn select(condition: Mask, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        Self::from_handle(condition.0.select(a.into().0, b.into().0, E::DTYPE))
    }

    methods! { -> Mask;
        eq(self, other) = self.0.compare(Compare::Eq, other.0, E::DTYPE);
        ne(self, other) = self.0.compare(Compare::Ne, other.0, E::DTYPE);
    }
}

/// Implements a binary operator between lanes, with a literal on either side, and in place. The forms with a literal
/// are inline, so that only those in use are compiled.
macro_rules! operator {
    ($E:ty, $Trait:ident $method:ident as $Role:ident, $Assign:ident $assign:ident, $($Literal:ty)*, $body:expr) => {
        impl ops::$Trait for Lane<$E> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                let body: fn(Self, Self) -> Self = $body;
                Handle::as_role(Operator::$Role, &[self.0, other.0]).map_or_else(|| body(self, other), Self::from_handle)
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
        operator!($E, BitAnd bitand as And, BitAndAssign bitand_assign, i32, |a, b| a.binary(Binary::And, b));
        operator!($E, BitOr bitor as Or, BitOrAssign bitor_assign, i32, |a, b| a.binary(Binary::Or, b));
        operator!($E, BitXor bitxor as Xor, BitXorAssign bitxor_assign, i32, |a, b| a.binary(Binary::Xor, b));

        impl ops::Not for Lane<$E> {
            type Output = Self;
            methods! { -> Self; not(self) as Not = self.unary(Unary::Not); }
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
        operator!($E, Add add as Add, AddAssign add_assign, f64 i32, |a, b| a.binary(Binary::Add, b));
        operator!($E, Sub sub as Sub, SubAssign sub_assign, f64 i32, |a, b| a.binary(Binary::Sub, b));
        operator!($E, Mul mul as Mul, MulAssign mul_assign, f64 i32, |a, b| a.binary(Binary::Mul, b));
        operator!($E, Div div as Div, DivAssign div_assign, f64 i32, |a, b| a.binary(Binary::Div, b));
        operator!($E, Rem rem as Rem, RemAssign rem_assign, f64 i32, |a, b| a.binary(Binary::Rem, b));

        impl ops::Neg for Lane<$E> {
            type Output = Self;
            methods! { -> Self; neg(self) as Neg = self.unary(Unary::Neg); }
        }

        impl Number for Lane<$E> {
            type Real = Self;
            type Complex = Lane<Complex<$Complex>>;

            methods! { -> Self;
                re(self) = self;
                im(self) = 0.into();
                conj(self) = self;
                abs(self) as Abs = self.unary(Unary::Abs);
            }

            fn from_parts(re: Self, _: Self) -> Self {
                re
            }

            fn powi(self, n: i32) -> Self {
                if let Some(power) = Handle::as_op(&|roles| roles.integer_pow((n,)), &[self.0]) {
                    return Self::from_handle(power);
                }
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
                min(self, other) as Minimum = self.binary(Binary::Min, other);
                max(self, other) as Maximum = self.binary(Binary::Max, other);
            }
        }
    )*};
}

ordered!(i32 => f64, i64 => f64, u32 => f64, f32 => f32, f64 => f64);

macro_rules! integers {
    ($($E:ty),*) => {$(
        operator!($E, Shl shl as Shl, ShlAssign shl_assign, i32, |a, b| a.binary(Binary::Shl, b));
        operator!($E, Shr shr as Shr, ShrAssign shr_assign, i32, |a, b| a.binary(Binary::Shr, b));

        impl Integer for Lane<$E> {
            methods! { -> Self;
                leading_zeros(self) as Clz = self.unary(Unary::LeadingZeros);
                mul_hi(self, other) as MulHi = self.binary(Binary::MulHigh, other);
            }
        }
    )*};
}

integers!(i32, i64, u32);

macro_rules! reals {
    ($($E:ident $Bits:ident),*) => {$(
        impl Field for Lane<$E> {
            type Part = Self;
            type Whole = Lane<Complex<$E>>;

            methods! { -> Self;
                recip(self) as Recip = 1.0 / self;
                sqrt(self) as Sqrt = self.unary(Unary::Sqrt);
                exp(self) as Exp = self.unary(Unary::Math(Math::Exp));
                exp_m1(self) as Expm1 = self.unary(Unary::Math(Math::Expm1));
                ln(self) as Log = self.unary(Unary::Math(Math::Log));
                ln_1p(self) as Log1p = self.unary(Unary::Math(Math::Log1p));
                sin(self) as Sin = self.unary(Unary::Math(Math::Sin));
                cos(self) as Cos = self.unary(Unary::Math(Math::Cos));
                tanh(self) as Tanh = self.unary(Unary::Math(Math::Tanh));
                powf(self, exponent) as Pow = self.binary(Binary::Pow, exponent);
            }
        }

        impl Real for Lane<$E> {
            const EPSILON: f64 = $E::EPSILON as f64;
            const MIN_POSITIVE: f64 = $E::MIN_POSITIVE as f64;
            const MAX: f64 = $E::MAX as f64;

            methods! { -> Self;
                floor(self) as Floor = self.unary(Unary::Floor);
                ceil(self) as Ceil = self.unary(Unary::Ceil);
                round_ties_even(self) as Round = self.unary(Unary::Round);
                exp2(self) as Exp2 = self.unary(Unary::Math(Math::Exp2));
                log2(self) as Log2 = self.unary(Unary::Math(Math::Log2));
                tan(self) as Tan = self.unary(Unary::Math(Math::Tan));
                atan(self) as Atan = self.unary(Unary::Math(Math::Atan));
                erf(self) as Erf = self.unary(Unary::Math(Math::Erf));
                erfc(self) as Erfc = self.unary(Unary::Math(Math::Erfc));
                log10(self) as Log10 = real::log10(self);
                cbrt(self) as Cbrt = real::cbrt(self);
                asin(self) as Asin = real::asin(self);
                acos(self) as Acos = real::acos(self);
                sinh(self) as Sinh = real::sinh(self);
                cosh(self) as Cosh = real::cosh(self);
                asinh(self) as Asinh = real::asinh(self);
                acosh(self) as Acosh = real::acosh(self);
                atanh(self) as Atanh = real::atanh(self);
                mul_add(self, a, b) = match records_ops() {
                    true => self * a + b,
                    false => Self::emit(Instr::MulAdd(self.0.reg(0), a.0.reg(0), b.0.reg(0))),
                };
                copysign(self, sign) = match records_ops() {
                    true => Self::select((self.bitcast::<Lane<$Bits>>() ^ sign.bitcast::<Lane<$Bits>>()).lt(0), -self, self),
                    false => self.binary(Binary::CopySign, sign),
                };
                atan2(self, x) as Atan2 = real::atan2(self, x);
                hypot(self, other) as Hypot = real::hypot(self, other);
            }
        }
    )*};
}

reals!(f32 i32, f64 i64);

macro_rules! complexes {
    ($($E:ty),*) => {$(
        operator!(Complex<$E>, Add add as Add, AddAssign add_assign, f64 i32, complex::add);
        operator!(Complex<$E>, Sub sub as Sub, SubAssign sub_assign, f64 i32, complex::sub);
        operator!(Complex<$E>, Mul mul as Mul, MulAssign mul_assign, f64 i32, complex::mul);
        operator!(Complex<$E>, Div div as Div, DivAssign div_assign, f64 i32, complex::div);

        impl ops::Neg for Lane<Complex<$E>> {
            type Output = Self;
            methods! { -> Self; neg(self) as Neg = Self::from_parts(-self.re(), -self.im()); }
        }

        impl Number for Lane<Complex<$E>> {
            type Real = Lane<$E>;
            type Complex = Self;

            methods! { -> Self; conj(self) as Conj = Self::from_parts(self.re(), -self.im()); }

            methods! { -> Lane<$E>;
                re(self) as Real = Lane::from_handle(self.0.part(0));
                im(self) as Imag = Lane::from_handle(self.0.part(1));
                abs(self) as Abs = self.re().hypot(self.im());
            }

            fn from_parts(re: Lane<$E>, im: Lane<$E>) -> Self {
                if records_ops() {
                    let unit = Self::from_handle(Handle::constant(Literal::Complex(Complex::I), Self::DTYPE));
                    return re.cast::<Self>() + im.cast::<Self>() * unit;
                }
                Self::from_handle(Handle::from_parts(re.0, im.0))
            }

            fn powi(self, n: i32) -> Self {
                match Handle::as_op(&|roles| roles.integer_pow((n,)), &[self.0]) {
                    Some(power) => Self::from_handle(power),
                    None if n.unsigned_abs() <= MOST_SQUARED => real::powi(self, n),
                    None => complex::large_power(self, n),
                }
            }
        }

        impl Field for Lane<Complex<$E>> {
            type Part = Lane<$E>;
            type Whole = Self;

            methods! { -> Self;
                recip(self) as Recip = 1.0 / self;
                sqrt(self) as Sqrt = complex::sqrt(self);
                exp(self) as Exp = complex::exp(self);
                exp_m1(self) as Expm1 = complex::exp_m1(self);
                ln(self) as Log = complex::ln(self);
                ln_1p(self) as Log1p = complex::ln_1p(self);
                sin(self) as Sin = complex::sin(self);
                cos(self) as Cos = complex::cos(self);
                tanh(self) as Tanh = complex::tanh(self);
                powf(self, exponent) as Pow = complex::pow(self, exponent);
            }
        }
    )*};
}

complexes!(f32, f64);

macro_rules! folds {
    ($($Fold:ident $fold:ident $Trait:ident $method:ident $empty:literal),*) => {$(
        impl<E: AnyScalar> iter::$Fold for Lane<E>
        where
            Self: ops::$Trait<Output = Self>,
        {
            fn $fold<I: Iterator<Item = Self>>(terms: I) -> Self {
                terms.reduce(ops::$Trait::$method).unwrap_or_else(|| $empty.into())
            }
        }
    )*};
}

folds!(Sum sum Add add 0, Product product Mul mul 1);
