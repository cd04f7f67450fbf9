//! Axes as callers give them. A negative one counts from the end, and an op only ever sees it counted from the start.

use std::panic::Location;

use super::operand::Mode;
use super::{Arg, Args, Constant, Operands, Target, call_target};
use crate::declare::{Op, Primitive};
use crate::prelude::*;

/// An axis: a `usize`, or an `i32` or `isize` that may be negative. −1 is the last.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an axis",
    note = "write a `usize`, or a negative number to count from the end"
)]
pub trait Axis: Copy {
    #[doc(hidden)]
    fn __signed(self) -> i128;
}

/// A list of axes: an array, a slice or a `Vec` of `usize`, or an array of `i32`, whose negative axes count from the end.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of axes",
    note = "write an array, such as `[0]` or `[0, -1]`, or a `Vec<usize>`"
)]
pub trait Axes {
    #[doc(hidden)]
    fn __signed(&self) -> Vec<i128>;
}

macro_rules! axes {
    ($($Integer:ty),*; $([$($generics:tt)*] $List:ty),*; $($length:literal)*) => {
        $(impl Axis for $Integer {
            fn __signed(self) -> i128 {
                self as i128
            }
        })*
        axes!(@lists $([$($generics)*] $List,)* $([] [i32; $length],)*);
    };
    (@lists $([$($generics:tt)*] $List:ty,)*) => {$(
        impl<$($generics)*> Axes for $List {
            fn __signed(&self) -> Vec<i128> {
                self.iter().map(|axis| axis.__signed()).collect()
            }
        }
    )*};
}

// An empty array has only one impl, so that `[]` needs no type.
axes!(usize, i32, isize; [] Vec<usize>, [] [usize], [] Shape, [const N: usize] [usize; N]; 1 2 3 4 5 6 7 8 9 10 11 12);

impl<A: Axes + ?Sized> Axes for &A {
    fn __signed(&self) -> Vec<i128> {
        A::__signed(self)
    }
}

/// Counts the axes of one call from the start, and keeps the first error.
pub struct AxisCounter<'a> {
    args: &'a [Arg<'a>],
    error: Option<Error>,
    /// Whether a negative axis was out of range, so that the op does not hold what the caller wrote.
    has_negative: bool,
}

impl AxisCounter<'_> {
    /// An axis of an operand, after `added` new axes have joined its own.
    pub fn one(&mut self, axis: impl Axis, operand: usize, added: usize) -> usize {
        self.count(axis.__signed(), operand, added)
    }

    /// A list of such axes.
    pub fn many(&mut self, axes: impl Axes, operand: usize, added: usize) -> Vec<usize> {
        axes.__signed().into_iter().map(|axis| self.count(axis, operand, added)).collect()
    }

    fn count(&mut self, axis: i128, operand: usize, added: usize) -> usize {
        // An operand that has failed has no rank, and the call reports its error.
        let operand = self.args.get(operand).filter(|arg| arg.check().is_ok());
        let Some(ty) = operand.and_then(Arg::known_type) else { return axis.max(0) as usize };
        let rank = (ty.rank() + added) as i128;
        if (-rank..rank).contains(&axis) {
            return axis.rem_euclid(rank) as usize;
        }
        let error = Error::new(format_args!("axis {axis} is out of range for shape {}", ty.shape()));
        (self.error, self.has_negative) = (self.error.take().or(Some(error)), self.has_negative || axis < 0);
        axis.max(0) as usize
    }
}

/// The body of the function of an op that has an `#[axis]`.
#[track_caller]
pub fn call_with_axes<P: Primitive, A: Operands<P>, const N: usize>(
    primitive: impl FnOnce(&mut AxisCounter<'_>) -> P,
    operands: A,
) -> [A::Output; N] {
    let args = operands.to_args();
    let mut counter = AxisCounter { args: &args, error: None, has_negative: false };
    let op = Op::new(primitive(&mut counter));
    counter.finish(op, &args)
}

impl AxisCounter<'_> {
    /// The part of [`call_with_axes`] that is not compiled again for each op.
    #[inline(never)]
    #[track_caller]
    fn finish<M: Mode, const N: usize>(self, op: Op, args: &Args) -> [M; N] {
        let Some(error) = self.error else { return call_target(Target::Op(op), args) };
        let call = if self.has_negative { op.rule().name().into() } else { op.call(args) };
        let error = error.within(call).at(super::caller::in_users_code(Location::caller()));
        call_target(Target::Op(op), &smallvec![Arg::Constant(Constant::failed(error))])
    }
}
