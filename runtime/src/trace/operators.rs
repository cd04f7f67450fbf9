//! Rust's operators on values and tangents. Each calls the op that plays its role in the trace's set.

use std::ops;

use num_complex::Complex;

use super::{
    Accepts, Constant, Fixed, Linear, Linearity, Operands, Tangent, Target, Unreadable, Var, call_target,
};
use crate::declare::Operator;
use crate::prelude::*;

#[track_caller]
pub(crate) fn operate<P, A: Operands<P>>(operator: Operator, operands: A) -> A::Output {
    let [result] = call_target(Target::Operator(operator), &operands.to_args());
    result
}

/// Declares a family of operators, the operand linearities that it accepts, and the error message for any others.
macro_rules! linearity {
    ($($Family:ident $Trait:ident, $message:literal, $note:literal, $($operands:ty => $Linearity:ty),*;)*) => {$(
        pub enum $Family {}

        #[diagnostic::on_unimplemented(message = $message, label = "not linear", note = $note)]
        pub trait $Trait {
            type Linearity: Linearity;
        }

        $(#[diagnostic::do_not_recommend]
        impl $Trait for $operands {
            type Linearity = $Linearity;
        })*

        impl<Linearities: $Trait> Accepts<Linearities> for $Family {
            type Linearity = Linearities::Linearity;
        }
    )*};
}

linearity! {
    Sum LinearSum, "the sum of a tangent and a value is not linear",
    "every term of a rule needs a tangent as a factor: write `dx * x` or `dx + dy`, and `Tangent::ZERO` for a zero",
    (Fixed, Fixed) => Fixed, (Linear, Linear) => Linear;

    Product LinearProduct, "the product of two tangents is not linear",
    "multiply a tangent by a value, as in `dx * x`, and declare that value in `residuals`",
    (Fixed, Fixed) => Fixed, (Linear, Fixed) => Linear, (Fixed, Linear) => Linear;

    Quotient LinearQuotient, "dividing by a tangent is not linear",
    "divide a tangent by a value, as in `dx / x`",
    (Fixed, Fixed) => Fixed, (Linear, Fixed) => Linear;

    Negation LinearNegation, "this is not linear", "negate one tangent",
    (Fixed,) => Fixed, (Linear,) => Linear;

    Nonlinear OnValues, "this operator is not linear, so it does not take a tangent",
    "a tangent can be added to a tangent, and multiplied or divided by a value",
    (Fixed,) => Fixed, (Fixed, Fixed) => Fixed, (Fixed, Fixed, Fixed) => Fixed;
}

macro_rules! binary {
    ($generics:tt $Left:ty, $Right:ty) => {
        binary!($generics $Left, $Right, Add add Add Sum);
        binary!($generics $Left, $Right, Sub sub Sub Sum);
        binary!($generics $Left, $Right, Mul mul Mul Product);
        binary!($generics $Left, $Right, Div div Div Quotient);
        binary!($generics $Left, $Right, Rem rem Rem Nonlinear);
        binary!($generics $Left, $Right, BitAnd bitand And Nonlinear);
        binary!($generics $Left, $Right, BitOr bitor Or Nonlinear);
        binary!($generics $Left, $Right, BitXor bitxor Xor Nonlinear);
        binary!($generics $Left, $Right, Shl shl Shl Nonlinear);
        binary!($generics $Left, $Right, Shr shr Shr Nonlinear);
    };
    // The `for<'binder>` lets the impl have a bound that never holds, as for `1.0 + dx`. The impl must exist for the
    // compiler to show the family's error message.
    ([$($generics:tt)*] $Left:ty, $Right:ty, $Trait:ident $method:ident $operator:ident $Family:ident) => {
        impl<$($generics)*> ops::$Trait<$Right> for $Left
        where
            for<'binder> ($Left, $Right): Operands<$Family>,
        {
            type Output = <($Left, $Right) as Operands<$Family>>::Output;

            #[inline]
            #[track_caller]
            fn $method(self, right: $Right) -> Self::Output {
                operate::<$Family, _>(Operator::$operator, (self, right))
            }
        }
    };
}

macro_rules! unary {
    ([$($generics:tt)*] $Type:ty, $Trait:ident $method:ident $Family:ident) => {
        impl<$($generics)*> ops::$Trait for $Type
        where
            for<'binder> ($Type,): Operands<$Family>,
        {
            type Output = <($Type,) as Operands<$Family>>::Output;

            #[inline]
            #[track_caller]
            fn $method(self) -> Self::Output {
                operate::<$Family, _>(Operator::$Trait, (self,))
            }
        }
    };
}

/// Implements every operator for a handle on the left, and for a literal or a tensor on the left of a handle.
macro_rules! operators {
    ($([$($generics:tt)*] $Handle:ty;)*) => {$(
        unary!([$($generics)*] $Handle, Neg neg Negation);
        unary!([$($generics)*] $Handle, Not not Nonlinear);
        binary!([$($generics)* Right,] $Handle, Right);
        binary!([$($generics)*] f64, $Handle);
        binary!([$($generics)*] i32, $Handle);
        binary!([$($generics)*] Complex<f64>, $Handle);
        binary!([$($generics)*] Tensor, $Handle);
        binary!(['t, $($generics)*] &'t Tensor, $Handle);
    )*};
}

operators! {
    [] Var;
    ['a,] &'a Var;
    [] Tangent;
    ['a,] &'a Tangent;
    [] Constant;
    ['a,] &'a Constant;
    [Why,] Unreadable<Why>;
    ['a, Why,] &'a Unreadable<Why>;
}

macro_rules! assignments {
    ($($generics:tt $Handle:ty),*) => {$(
        assignments!(@one $generics $Handle, AddAssign add_assign Add add);
        assignments!(@one $generics $Handle, SubAssign sub_assign Sub sub);
        assignments!(@one $generics $Handle, MulAssign mul_assign Mul mul);
        assignments!(@one $generics $Handle, DivAssign div_assign Div div);
        assignments!(@one $generics $Handle, RemAssign rem_assign Rem rem);
        assignments!(@one $generics $Handle, BitAndAssign bitand_assign BitAnd bitand);
        assignments!(@one $generics $Handle, BitOrAssign bitor_assign BitOr bitor);
        assignments!(@one $generics $Handle, BitXorAssign bitxor_assign BitXor bitxor);
        assignments!(@one $generics $Handle, ShlAssign shl_assign Shl shl);
        assignments!(@one $generics $Handle, ShrAssign shr_assign Shr shr);
    )*};
    (@one [$($S:ident)?] $Handle:ty, $Assign:ident $assign:ident $Trait:ident $method:ident) => {
        impl<Right, $($S)?> ops::$Assign<Right> for $Handle
        where
            Self: ops::$Trait<Right, Output = Self>,
        {
            #[track_caller]
            fn $assign(&mut self, right: Right) {
                *self = ops::$Trait::$method(Clone::clone(self), right);
            }
        }
    };
}

assignments!([] Var, [] Tangent);

pub(crate) use {assignments, binary, operators, unary};
