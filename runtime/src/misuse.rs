//! Operators that arrays do not have. These impls never apply, and exist so that the compiler's error says what to write instead.

use std::cmp::Ordering;

/// Rust's comparisons must give a `bool`, and rustc prints only the name of a missing trait here.
#[expect(non_camel_case_types, reason = "the name is the message")]
pub trait comparison_operators__use_the_methods_lt_le_gt_ge_eq_and_ne {}

#[diagnostic::on_unimplemented(
    message = "an array has no `[…]`, since Rust's must give a reference",
    label = "write `.at(…)`",
    note = "as in `x.at(0)` or `x.at((.., 1..))`; for an index that is itself a value, write `x.take(index, axis)`"
)]
pub trait Subscript {}

macro_rules! refuse_operators {
    ($([$($generics:tt)*] $Type:ty),*) => {$(
        impl<$($generics)* Right> PartialEq<Right> for $Type
        where
            for<'never> $Type: comparison_operators__use_the_methods_lt_le_gt_ge_eq_and_ne,
        {
            fn eq(&self, _: &Right) -> bool {
                unreachable!("no type has that trait")
            }
        }

        impl<$($generics)* Right> PartialOrd<Right> for $Type
        where
            for<'never> $Type: comparison_operators__use_the_methods_lt_le_gt_ge_eq_and_ne,
        {
            fn partial_cmp(&self, _: &Right) -> Option<Ordering> {
                unreachable!("no type has that trait")
            }
        }

        impl<$($generics)* I: Subscript> std::ops::Index<I> for $Type {
            type Output = Self;

            fn index(&self, _: I) -> &Self {
                unreachable!("no type has that trait")
            }
        }
    )*};
}

refuse_operators!([] crate::Var, [] crate::Tangent, [] crate::Constant, [S,] crate::Eager<S>);
