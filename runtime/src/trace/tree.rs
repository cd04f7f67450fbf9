//! The structures of values that closures take and return.

use std::iter::Rev;
use std::ops::{Range, RangeInclusive};

use num_complex::Complex;

use super::structure::{Structure, leaf};
use super::{Arg, Constant, Var, apply_to_values, frame, roles, with_builder};
use crate::declare::{Operator, Results};
use crate::prelude::*;

/// A value of type `V`, a `Result` of a tree, or any container that a [`Structure`] allows, of trees.
///
/// Only the derive implements this trait outside Primula.
///
/// In a trace, a tensor, a literal and a [`Constant`] are values too. A range such as `0..n` or `(1..=n).rev()` stands
/// for the `i64` vector of its numbers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value, or a structure of values",
    note = "use a `Var`, a `Tensor` or a literal, or a tuple, an array, a `Vec` or a `#[derive(Tree)]` struct of them",
    note = "eagerly, every leaf is an `Eager`; in place of `while_loop` or `for_range`, use Rust's own loops",
    note = "in a rule, `linear_map` applies a linear closure, with any loops, to a `Tangent`"
)]
pub trait Tree<V = Var> {
    /// The same structure with a `V` at each leaf.
    type Vars: Vars<V>;

    #[doc(hidden)]
    fn __try_into_vars(self) -> Result<Self::Vars>;

    /// Converts each leaf to a `V`. An `Err` anywhere in the tree is deferred, like the error of an op.
    fn into_vars(self) -> Self::Vars
    where
        Self: Sized,
        V: Leaf,
    {
        self.__try_into_vars().unwrap_or_else(|error| filled(&V::from_error(error)))
    }
}

/// A [`Tree`] all of whose leaves are of type `V`.
pub trait Vars<V = Var>: Tree<V, Vars = Self> + Structure<V, With<V> = Self> + Clone {
    /// Builds a structure with `leaf` at every leaf and one member in each container. `depth` limits the nesting, since
    /// a struct may be recursive. It gives `None` if the structure has no value that is so shallow.
    #[doc(hidden)]
    fn __filled(depth: usize, leaf: &V) -> Option<Self>;
}

/// A placeholder structure to return after an error, when the real outline is not known.
pub(crate) fn filled<V, T: Vars<V>>(leaf: &V) -> T {
    (6..).find_map(|depth| T::__filled(depth, leaf)).expect("a structure has a value of some depth")
}

/// A value that can be a placeholder for an error.
pub trait Leaf: Clone {
    #[doc(hidden)]
    fn from_error(error: Error) -> Self;
}

impl Leaf for Var {
    fn from_error(error: Error) -> Self {
        frame::deferring(|| Err(error)).unwrap_or_else(Self::failed)
    }
}

/// The same structure with one value at every leaf.
pub(crate) fn overwritten<V: Clone, T: Vars<V>>(tree: &T, value: &V) -> T {
    tree.map_leaves(|_| value.clone())
}

/// The placeholder that a traced call returns after an error.
pub(crate) fn failed<T: Vars>() -> T {
    filled(&Var::failed())
}

/// The leaves, as values of the innermost graph.
pub(crate) fn values(tree: &impl Vars) -> Result<Vec<ValueId>> {
    tree.leaves().into_iter().map(Var::value).collect()
}

/// Rebuilds a tree around new values. Each new leaf inherits the weak typing of the leaf that it replaces.
pub(crate) fn refilled<T: Vars>(tree: &T, values: &mut impl Iterator<Item = ValueId>) -> T {
    tree.map_leaves(|leaf| values.next().map_or_else(Var::failed, Var::new).weak_if(leaf.is_weak))
}

leaf!([] Var);

impl Tree for Var {
    type Vars = Self;

    fn __try_into_vars(self) -> Result<Self> {
        Ok(self)
    }
}

impl Vars for Var {
    fn __filled(_: usize, leaf: &Self) -> Option<Self> {
        Some(*leaf)
    }
}

/// Converts any operand to a value of the current trace.
pub(crate) fn joined(arg: &Arg) -> Var {
    let var = frame::deferring(|| {
        arg.check()?;
        Ok(Var::new(arg.to_value()?).weak_if(arg.is_weak() || arg.literal().is_some()))
    });
    var.unwrap_or_else(Var::failed)
}

macro_rules! leaves {
    ($($Leaf:ty),*) => {$(
        impl Tree for $Leaf {
            type Vars = Var;

            fn __try_into_vars(self) -> Result<Var> {
                Ok(joined(&Arg::of(&self)))
            }
        }
    )*};
}

leaves!(Constant, Tensor, f64, i32, bool, Complex<f64>);

/// The `i64` vector of `count` consecutive numbers that starts at `first`. It ascends if `step` is `Add`, and descends
/// if it is `Sub`.
fn range_vector(first: usize, count: usize, step: Operator) -> Var {
    let numbers = frame::deferring(|| {
        let end = first.saturating_add(count);
        ensure!(i64::try_from(end).is_ok(), "i64 cannot hold the numbers of this range");
        let counts = apply_to_values(roles().iota((DType::I64, [count].into(), 0))?, &[])?;
        let start = with_builder(|builder| builder.splat(Literal::Integer(first as i64), Type::i64([])));
        if first == 0 && step == Operator::Add { Ok(counts) } else { apply_to_values(step, &[start, counts]) }
    });
    numbers.map_or_else(Var::failed, Var::new)
}

macro_rules! ranges {
    ($($Range:ty: $step:ident),*) => {$(
        impl Tree for $Range {
            type Vars = Var;

            fn __try_into_vars(mut self) -> Result<Var> {
                let (count, _) = self.size_hint();
                Ok(range_vector(self.next().unwrap_or(0), count, Operator::$step))
            }
        }
    )*};
}

ranges!(Range<usize>: Add, RangeInclusive<usize>: Add, Rev<Range<usize>>: Sub, Rev<RangeInclusive<usize>>: Sub);

impl Results<Var, 1> for Var {
    fn into_results(self) -> Result<Vec<Var>> {
        Ok(vec![self])
    }
}

#[diagnostic::do_not_recommend]
impl Results<Var, 1> for Vec<Var> {
    fn into_results(self) -> Result<Self> {
        Ok(self)
    }
}

impl From<Constant> for Var {
    /// The constant as a value of the current trace.
    fn from(constant: Constant) -> Self {
        constant.into_vars()
    }
}

impl From<f64> for Var {
    /// A weakly typed literal in the current trace, which takes the type of the operands that it is combined with.
    fn from(literal: f64) -> Self {
        literal.into_vars()
    }
}
