//! The arguments and return types of `batch!` blocks.

use super::structure::Structure;
use super::{Tree, Var};
use crate::declare::Inputs;
use crate::prelude::*;

/// The arguments of one call of a `batch!` block.
pub struct BatchArgs<'a> {
    /// The operands.
    pub inputs: Inputs<'a, Var>,
    /// The batch axis of each operand, or `None` if it is not batched.
    pub axes: &'a [Option<usize>],
}

impl BatchArgs<'_> {
    /// The axes, for an op with no slice of inputs.
    pub fn axes<const N: usize>(&self) -> [Option<usize>; N] {
        std::array::from_fn(|index| self.axes[index])
    }
}

/// The outputs of a batched call, and their batch axes.
#[diagnostic::on_unimplemented(
    message = "a `batch!` gives the outputs and their batch axes, but this gives `{Self}`",
    note = "write a pair, as in `(cumsum(x, axis + 1), 0)`, or `((a, b), (0, None))` for several outputs"
)]
pub trait Batched {
    /// Each output with its axis.
    fn into_batched(self) -> Result<Vec<(Var, Option<usize>)>>;
}

#[diagnostic::do_not_recommend]
impl<O: Tree, A: Axes> Batched for (O, A) {
    fn into_batched(self) -> Result<Vec<(Var, Option<usize>)>> {
        let (outputs, axes) = (self.0.into_vars().leaves(), self.1.into_axes());
        ensure!(
            axes.len() == 1 || axes.len() == outputs.len(),
            "its `batch!` gives {}, but the number of axes is {}",
            count(outputs.len(), "output"),
            axes.len()
        );
        Ok(outputs.into_iter().zip(axes.into_iter().cycle()).collect())
    }
}

#[diagnostic::do_not_recommend]
impl<B: Batched> Batched for Result<B> {
    fn into_batched(self) -> Result<Vec<(Var, Option<usize>)>> {
        self?.into_batched()
    }
}

/// One axis for all the outputs, or one for each.
pub trait Axes {
    fn into_axes(self) -> Vec<Option<usize>>;
}

impl Axes for usize {
    fn into_axes(self) -> Vec<Option<usize>> {
        vec![Some(self)]
    }
}

impl Axes for Option<usize> {
    fn into_axes(self) -> Vec<Option<usize>> {
        vec![self]
    }
}

impl<A: Axes> Axes for Vec<A> {
    fn into_axes(self) -> Vec<Option<usize>> {
        self.into_iter().flat_map(A::into_axes).collect()
    }
}

impl<A: Axes, const N: usize> Axes for [A; N] {
    fn into_axes(self) -> Vec<Option<usize>> {
        Vec::from(self).into_axes()
    }
}

macro_rules! tuple_axes {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<$($A: Axes),*> Axes for ($($A,)*) {
            fn into_axes(self) -> Vec<Option<usize>> {
                let ($($a,)*) = self;
                [$($a.into_axes()),*].concat()
            }
        }
    };
}

for_each_tuple!(tuple_axes);
