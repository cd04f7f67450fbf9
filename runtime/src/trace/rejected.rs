//! The stand-in for an op whose declaration did not compile.

use super::operand::{Role, nested};
use super::{Accepts, Fixed, Linear, OneLinear, Sole};

/// Accepts every combination of roles, and gives a tangent if any operand has one.
pub enum Rejected {}

pub trait AnyLinear {
    type Role: Role;
}

impl AnyLinear for () {
    type Role = Fixed;
}

impl<Rest: AnyLinear> AnyLinear for (Fixed, Rest) {
    type Role = Rest::Role;
}

macro_rules! linear {
    ($($First:ty),*) => {$(
        impl<Rest> AnyLinear for ($First, Rest) {
            type Role = Linear;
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
            type Role = <nested!($($A),*) as AnyLinear>::Role;
        }
    };
}

tuples!(0);
for_each_tuple!(tuples);
