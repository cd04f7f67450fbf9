//! The argument for a slice of inputs, and its role.

use std::marker::PhantomData;

use super::arg::Args;
use super::operand::{Mode, Modes, nested};
use super::{Fixed, Linear, OneLinear, Operand, Sole};

/// The argument for a slice of inputs: a slice, an array, a `Vec`, or a tuple of mixed operands.
pub struct Many<L>(pub L);

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of operands",
    note = "pass a slice, an array, a `Vec` or a tuple"
)]
pub trait OperandList {
    type Mode: Mode;
    type Role;
    fn push_all<'s>(&'s self, args: &mut Args<'s>);
}

impl<L: OperandList> Operand for Many<L> {
    type Mode = L::Mode;
    type Role = L::Role;

    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        self.0.push_all(args);
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<T: Operand, $($generics)*> OperandList for $List {
            type Mode = T::Mode;
            type Role = T::Role;

            fn push_all<'s>(&'s self, args: &mut Args<'s>) {
                self.iter().for_each(|member| member.push_to(args));
            }
        }
    )*};
}

lists!([] [T], [] Vec<T>, [const N: usize] [T; N]);

impl<L: OperandList + ?Sized> OperandList for &L {
    type Mode = L::Mode;
    type Role = L::Role;

    fn push_all<'s>(&'s self, args: &mut Args<'s>) {
        L::push_all(self, args);
    }
}

/// The role of a tuple, from a nested list of its members' roles.
pub trait Roles {
    type Role;
}

impl Roles for (Fixed, ()) {
    type Role = Fixed;
}

impl Roles for (Linear, ()) {
    type Role = Sole;
}

impl<First, Second, Rest> Roles for (First, (Second, Rest))
where
    (Second, Rest): Roles,
    Pair<First, <(Second, Rest) as Roles>::Role>: Mix,
{
    type Role = <Pair<First, <(Second, Rest) as Roles>::Role> as Mix>::Role;
}

pub struct Pair<First, Rest>(PhantomData<(First, Rest)>);

#[diagnostic::on_unimplemented(
    message = "no op is linear in this mixture of tangents and values",
    note = "in a tuple of operands, either one member is a tangent or all are"
)]
pub trait Mix {
    type Role;
}

macro_rules! mixtures {
    ($($First:ident + $Rest:ident = $Role:ident;)*) => {$(
        impl Mix for Pair<$First, $Rest> {
            type Role = $Role;
        }
    )*};
}

mixtures! {
    Fixed + Fixed = Fixed;
    Fixed + Sole = OneLinear;
    Fixed + OneLinear = OneLinear;
    Linear + Fixed = OneLinear;
    Linear + Sole = Linear;
    Linear + Linear = Linear;
}

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<$($A: Operand),*> OperandList for ($($A,)*)
        where
            nested!($($A::Role),*): Roles,
            nested!($($A::Mode),*): Modes,
        {
            type Mode = <nested!($($A::Mode),*) as Modes>::Joined;
            type Role = <nested!($($A::Role),*) as Roles>::Role;

            fn push_all<'s>(&'s self, args: &mut Args<'s>) {
                let ($($a,)*) = self;
                $($a.push_to(args);)*
            }
        }
    };
}

for_each_tuple!(tuples);
