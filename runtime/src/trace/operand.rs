//! The types that an op's function takes, and the type that it returns for them.
//!
//! An operand has a *mode*, which says how an op on it runs (traced, eager, constant or lane), and a *linearity*, which says
//! whether it is a tangent. The operands' modes join to give the mode of the result. Their linearities must be a
//! combination that the op [`Accepts`]: all fixed, or linear in exactly the inputs of one `transpose!`.

use num_complex::Complex;

use super::{Arg, Args, Callee, Constant, Tangent, Target, Var, apply, frame};
use crate::declare::{Op, Primitive};
use crate::prelude::*;

/// The linearity of a primal value.
pub enum Fixed {}

/// The linearity of a tangent, and of a slice of tangents.
pub enum Linear {}

/// The linearity of a tuple in which exactly one of several members is a tangent.
pub enum OneLinear {}

/// The linearity of a tuple whose only member is a tangent.
pub enum Sole {}

/// Implemented by an op for each tuple of operand linearities that it accepts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not linear in the operands that are tangents here",
    label = "not a linear use of a tangent",
    note = "a tangent goes only where the op has a `transpose!`, and in all the inputs that one names",
    note = "apply the op to values and scale the tangent, as in `dx * cos(x)`; write `Tangent::ZERO` for a zero",
    note = "if the op is your own backward kernel, give it `transpose!(ct, unsupported)`"
)]
pub trait Accepts<Linearities> {
    /// The linearity of the results.
    type Linearity: Linearity;
}

/// Resolves to the op `P`, but only once every linearity in a nested list has been inferred.
///
/// Without this delay, the compiler would infer a linearity from the only impl of [`Accepts`] that could fit, and then
/// report a bare type mismatch instead of that trait's message.
pub trait Known<P> {
    type Op;
}

impl<P> Known<P> for () {
    type Op = P;
}

/// The linearity that an op is asked to accept. An unreadable value counts as fixed, so that it causes one error
/// instead of two.
pub trait Plays {
    type As;
}

macro_rules! known {
    ($($Linearity:ty),*) => {$(
        impl<P, Rest: Known<P>> Known<P> for ($Linearity, Rest) {
            type Op = Rest::Op;
        }

        impl Plays for $Linearity {
            type As = Self;
        }
    )*};
}

known!(Fixed, Linear, OneLinear, Sole);

/// Gives the type of a result from its mode.
pub trait Linearity {
    type Of<M: Mode>: Mode;
}

impl Linearity for Fixed {
    type Of<M: Mode> = M;
}

impl Linearity for Linear {
    type Of<M: Mode> = Tangent;
}

/// A result type, which determines how an op runs.
pub trait Mode: Sized {
    #[doc(hidden)]
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N];
}

impl Mode for Var {
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        let applied = frame::deferring(|| apply(callee, args));
        std::array::from_fn(|index| {
            applied.as_ref().map_or_else(Var::failed, |a| Var::new(a.values[index]).weak_if(a.is_weak))
        })
    }
}

impl Mode for Tangent {
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        let applied = frame::deferring(|| apply(callee, args));
        let failed = Self { var: Some(Var::failed()), is_zero: false };
        std::array::from_fn(|index| applied.as_ref().map_or(failed, |applied| applied.tangent(index)))
    }
}

impl Mode for Constant {
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        Self::apply(callee, args)
    }
}

/// The mode of a call whose operands have these two modes.
pub trait Join<Other> {
    #[doc(hidden)]
    type Joined: Mode;
}

impl<M: Mode> Join<M> for Constant {
    type Joined = M;
}

impl Join<Var> for Var {
    type Joined = Var;
}

impl Join<Constant> for Var {
    type Joined = Var;
}

/// The join of a nested list of modes, `(A, (B, ()))`.
pub trait Modes {
    type Joined: Mode;
}

impl Modes for () {
    type Joined = Constant;
}

impl<First: Join<Rest::Joined>, Rest: Modes> Modes for (First, Rest) {
    type Joined = First::Joined;
}

macro_rules! nested {
    () => { () };
    ($first:ty $(, $rest:ty)*) => { ($first, nested!($($rest),*)) };
}

pub(super) use nested;

/// One input of an op: a value, a tangent, a lane kernel's element, a [`Constant`], a [`Tensor`], a literal, or a
/// reference to one of those.
///
/// Only Primula implements this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operand of an op",
    note = "an op takes a `Var`, an `Eager`, a `Tensor`, or a number of type `f32`, `f64`, `i32`, `i64`, `u32`, `usize`, `bool` or `Complex<f64>`",
    note = "a number takes the type that it meets; to fix its type, write `Tensor::scalar(n)`"
)]
pub trait Operand {
    #[doc(hidden)]
    type Mode: Mode;
    #[doc(hidden)]
    type Linearity;
    #[doc(hidden)]
    fn push_to<'s>(&'s self, args: &mut Args<'s>);
}

macro_rules! operands {
    ($($Type:ty: $Mode:ty, $Linearity:ty, $to_arg:expr;)*) => {$(
        impl Operand for $Type {
            type Mode = $Mode;
            type Linearity = $Linearity;

            fn push_to<'s>(&'s self, args: &mut Args<'s>) {
                let to_arg: fn($Type) -> Arg<'s> = $to_arg;
                args.push(to_arg(Clone::clone(self)));
            }
        }
    )*};
}

operands! {
    Var: Var, Fixed, Arg::Var;
    Tangent: Var, Linear, Arg::Tangent;
    Constant: Constant, Fixed, Arg::Constant;
    Tensor: Constant, Fixed, Arg::Tensor;
    bool: Constant, Fixed, |x| Arg::Literal(Literal::Bool(x));
    Complex<f64>: Constant, Fixed, |z| Arg::Literal(Literal::Complex(z));
}

/// A plain number. The wrapper tells the compiler that no reference is one.
pub struct Plain<T>(T);

pub trait IntoLiteral {
    fn into_literal(self) -> Literal;
}

macro_rules! numbers {
    ($($Type:ty, |$x:ident| $literal:expr;)*) => {$(
        impl IntoLiteral for Plain<$Type> {
            fn into_literal(self) -> Literal {
                let Self($x) = self;
                $literal
            }
        }
    )*};
}

numbers! {
    f32, |x| Literal::Real(x.into());
    f64, |x| Literal::Real(x);
    i32, |n| Literal::Integer(n.into());
    i64, |n| Literal::Integer(n);
    u32, |n| Literal::Integer(n.into());
    usize, |n| i64::try_from(n).map_or(Literal::Real(n as f64), Literal::Integer);
}

// With one impl for all of them, the type of `x * 2.0` is known before that of `2.0` is, as a method call on it needs.
#[diagnostic::do_not_recommend]
impl<T: Copy> Operand for T
where
    Plain<T>: IntoLiteral,
{
    type Mode = Constant;
    type Linearity = Fixed;

    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        args.push(Arg::Literal(Plain(*self).into_literal()));
    }
}

impl<T: Operand> Operand for &T {
    type Mode = T::Mode;
    type Linearity = T::Linearity;

    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        T::push_to(self, args);
    }
}

/// A tuple of arguments that the op `P` takes.
///
/// Each argument is an [`Operand`]. If some are tangents, `P` must be linear in exactly those.
pub trait Operands<P> {
    /// The type of each result: a tangent if an argument is one, else a `Var` if one is, else an
    /// `Eager` if one is, and else a [`Constant`].
    type Output: Mode;
    #[doc(hidden)]
    fn to_args(&self) -> Args<'_>;
}

impl<P: Accepts<()>> Operands<P> for () {
    type Output = Constant;

    fn to_args(&self) -> Args<'_> {
        Args::new()
    }
}

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<P, $($A: Operand),*> Operands<P> for ($($A,)*)
        where
            $($A::Linearity: Plays,)*
            nested!($($A::Linearity),*): Known<P, Op: Accepts<($(<$A::Linearity as Plays>::As,)*)>>,
            nested!($($A::Mode),*): Modes,
        {
            type Output = <<<nested!($($A::Linearity),*) as Known<P>>::Op as Accepts<($(<$A::Linearity as Plays>::As,)*)>>::Linearity as Linearity>::Of<<nested!($($A::Mode),*) as Modes>::Joined>;

            fn to_args(&self) -> Args<'_> {
                let (($($a,)*), mut args) = (self, Args::new());
                $($a.push_to(&mut args);)*
                args
            }
        }
    };
}

for_each_tuple!(tuples);

/// The body of every op's function.
#[track_caller]
pub fn call<P: Primitive, A: Operands<P>, const N: usize>(primitive: P, operands: A) -> [A::Output; N] {
    call_target(Target::Op(Op::new(primitive)), &operands.to_args())
}

/// The part of [`call`] that is not generic over the op, and so is not compiled again for each op.
#[inline(never)]
#[track_caller]
pub(crate) fn call_target<M: Mode, const N: usize>(target: Target, args: &Args) -> [M; N] {
    M::apply(&Callee::here(target), args)
}

/// A value, a tangent or a constant: anything that has the standard ops as methods.
pub trait Shaped: Operand + Clone {
    /// The extents. After a failure they are only a guess.
    #[doc(hidden)]
    fn __shape(&self) -> Shape {
        super::polymorphism::note_read();
        Arg::of(self).known_type().map(|ty| ty.shape().clone()).unwrap_or_default()
    }

    /// The number of axes, likewise.
    #[doc(hidden)]
    fn __rank(&self) -> usize {
        Arg::of(self).known_type().map_or(0, |ty| ty.rank())
    }
}

impl Shaped for Var {}
impl Shaped for Tangent {}
impl Shaped for Constant {}
