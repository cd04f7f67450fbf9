//! Lists of operands, which are passed for a slice of inputs, and the linearity of such a list.

use std::marker::PhantomData;

use super::operand::{Modes, nested};
use super::{Args, Fixed, Linear, Mode, OneLinear, Operand, Sole};

/// The argument for a slice of inputs: a slice, an array, a `Vec`, or a tuple of mixed operands.
pub struct Many<L>(pub L);

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of operands",
    note = "pass a slice, an array, a `Vec` or a tuple"
)]
pub trait OperandList {
    type Mode: Mode;
    type Linearity;
    fn push_all<'s>(&'s self, args: &mut Args<'s>);
}

impl<L: OperandList> Operand for Many<L> {
    type Mode = L::Mode;
    type Linearity = L::Linearity;

    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        self.0.push_all(args);
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<T: Operand, $($generics)*> OperandList for $List {
            type Mode = T::Mode;
            type Linearity = T::Linearity;

            fn push_all<'s>(&'s self, args: &mut Args<'s>) {
                self.iter().for_each(|member| member.push_to(args));
            }
        }
    )*};
}

lists!([] [T], [] Vec<T>, [const N: usize] [T; N]);

impl<L: OperandList + ?Sized> OperandList for &L {
    type Mode = L::Mode;
    type Linearity = L::Linearity;

    fn push_all<'s>(&'s self, args: &mut Args<'s>) {
        L::push_all(self, args);
    }
}

/// Computes the linearity of a tuple from a nested list of its members' linearities.
pub trait Linearities {
    type Linearity;
}

impl Linearities for (Fixed, ()) {
    type Linearity = Fixed;
}

impl Linearities for (Linear, ()) {
    type Linearity = Sole;
}

impl<First, Second, Rest> Linearities for (First, (Second, Rest))
where
    (Second, Rest): Linearities,
    Pair<First, <(Second, Rest) as Linearities>::Linearity>: Mix,
{
    type Linearity = <Pair<First, <(Second, Rest) as Linearities>::Linearity> as Mix>::Linearity;
}

pub struct Pair<First, Rest>(PhantomData<(First, Rest)>);

#[diagnostic::on_unimplemented(
    message = "no op is linear in this mixture of tangents and values",
    note = "in a tuple of operands, either one member is a tangent or all are"
)]
pub trait Mix {
    type Linearity;
}

macro_rules! mixtures {
    ($($First:ident + $Rest:ident = $Linearity:ident;)*) => {$(
        impl Mix for Pair<$First, $Rest> {
            type Linearity = $Linearity;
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
            nested!($($A::Linearity),*): Linearities,
            nested!($($A::Mode),*): Modes,
        {
            type Mode = <nested!($($A::Mode),*) as Modes>::Joined;
            type Linearity = <nested!($($A::Linearity),*) as Linearities>::Linearity;

            fn push_all<'s>(&'s self, args: &mut Args<'s>) {
                let ($($a,)*) = self;
                $($a.push_to(args);)*
            }
        }
    };
}

for_each_tuple!(tuples);
