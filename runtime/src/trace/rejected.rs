//! The stand-in for an op whose declaration did not compile.

use super::operand::{Linearity, nested};
use super::{Accepts, Fixed, Linear, OneLinear, Sole};

/// Accepts every combination of linearities, and returns a tangent if any operand is one.
pub enum Rejected {}

pub trait AnyLinear {
    type Linearity: Linearity;
}

impl AnyLinear for () {
    type Linearity = Fixed;
}

impl<Rest: AnyLinear> AnyLinear for (Fixed, Rest) {
    type Linearity = Rest::Linearity;
}

macro_rules! linear {
    ($($First:ty),*) => {$(
        impl<Rest> AnyLinear for ($First, Rest) {
            type Linearity = Linear;
        }
    )*};
}

linear!(Linear, OneLinear, Sole);

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<$($A),*> Accepts<($($A,)*)> for Rejected
        where
            nested!($($A),*): AnyLinear,
        {
            type Linearity = <nested!($($A),*) as AnyLinear>::Linearity;
        }
    };
}

tuples!(0);
for_each_tuple!(tuples);
