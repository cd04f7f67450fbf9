//! [`Structure`], which walks nested tuples, lists and structs whose leaves have one type (pytrees, in JAX). `outline`
//! records and compares the nesting itself, and `zip` pairs the leaves of several structures.

mod outline;
mod zip;

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};

pub(crate) use self::outline::Outline;
pub use self::outline::{Path, Setting};
use self::zip::Zipped;
use crate::prelude::*;

/// A leaf of type `L`, or a tuple, array, `Vec`, `Option`, `Box`, `BTreeMap` or `#[derive(Tree)]` type of structures.
///
/// A leaf is a [`Tensor`], a [`Type`], an `f64`, or a traced or eager value. Leaves are in the order of their fields
/// or keys. Only the derive implements this trait outside Primula.
///
/// ```
/// # use primula_runtime::Structure;
/// let (point, slope) = ((1.0, vec![2.0, 3.0]), (10.0, vec![20.0, 30.0]));
/// assert_eq!(point.zip_leaves(&slope, |x, dx| x - 0.5 * dx)?, (-4.0, vec![-8.0, -12.0]));
/// assert_eq!(point.leaf_names(), ["0", "1[0]", "1[1]"]);
/// # Ok::<(), primula_runtime::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a structure whose leaves are all of one type",
    note = "use tensors, or a tuple, an array, a `Vec`, a `BTreeMap` or a `#[derive(Tree)]` struct of them",
    note = "next to tensors, a number is `Tensor::scalar(x)`"
)]
pub trait Structure<L> {
    /// The same structure with a `U` at each leaf.
    type With<U>;

    #[doc(hidden)]
    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U>;

    /// Applies a function to each leaf, and keeps the structure.
    fn map_leaves<U>(&self, mut f: impl FnMut(&L) -> U) -> Self::With<U> {
        self.__walk(&Path::ROOT, &mut |_, leaf| f(leaf))
    }

    /// Like [`map_leaves`](Self::map_leaves), for a function that may fail. It stops at the first error.
    fn try_map_leaves<U, E>(&self, mut f: impl FnMut(&L) -> Result<U, E>) -> Result<Self::With<U>, E> {
        let (mut mapped, mut outcome) = (Vec::new(), Ok(()));
        self.map_leaves(|leaf| {
            if outcome.is_ok() {
                outcome = f(leaf).map(|leaf| mapped.push(leaf));
            }
        });
        outcome.map(|()| refilled(self, mapped))
    }

    /// Applies a function to each leaf and its counterpart in another structure. It is an error if the structures differ, as in
    /// the length of a `Vec`.
    ///
    /// For several others, pass a tuple: `a.zip_leaves((&b, &c), |a, (b, c)| a + b * c)`.
    fn zip_leaves<M, U>(
        &self,
        others: impl Zipped<M>,
        mut f: impl FnMut(&L, &M) -> U,
    ) -> Result<Self::With<U>> {
        let mut others = others.__leaves_like(self).map_err(|error| error.within("zip_leaves"))?.into_iter();
        Ok(self.map_leaves(|leaf| f(leaf, &others.next().expect("the outlines are equal"))))
    }

    /// A clone of each leaf.
    fn leaves(&self) -> Vec<L>
    where
        L: Clone,
    {
        let mut leaves = Vec::new();
        self.map_leaves(|leaf| leaves.push(leaf.clone()));
        leaves
    }

    /// The path to each leaf, such as `layers[1].bias`.
    fn leaf_names(&self) -> Vec<String> {
        Outline::of(self).leaf_names()
    }
}

/// Rebuilds a structure around new leaves, which must be as many as the old ones.
pub(crate) fn refilled<L, T: Structure<L> + ?Sized, U>(structure: &T, leaves: Vec<U>) -> T::With<U> {
    let mut leaves = leaves.into_iter();
    structure.map_leaves(|_| leaves.next().expect("there is one for each leaf"))
}

/// Names a leaf in an error message: by its path, or by its position if the path adds nothing.
pub(crate) fn label<L>(structure: &(impl Structure<L> + ?Sized), position: usize) -> impl Display {
    fmt::from_fn(move |f| match structure.leaf_names().swap_remove(position) {
        name if name.is_empty() || name.trim_matches(['[', ']']) == position.to_string() => {
            write!(f, "{position}")
        }
        name => write!(f, "`{name}`"),
    })
}

/// Checks that the argument of a derivative has leaves, and that their `types` are all differentiable.
pub(crate) fn check_is_differentiable<L>(argument: &impl Structure<L>, types: &[Type]) -> Result<()> {
    ensure!(!types.is_empty(), "there is nothing to differentiate by");
    for (position, ty) in types.iter().enumerate() {
        let input = label(argument, position);
        ensure!(ty.dtype().is_differentiable(), "input {input} is {ty}, which has no derivative");
    }
    Ok(())
}

macro_rules! leaf {
    ($([$($generics:tt)*] $Leaf:ty),*) => {$(
        impl<$($generics)*> $crate::trace::structure::Structure<$Leaf> for $Leaf {
            type With<U> = U;

            fn __walk<U>(
                &self,
                path: &$crate::trace::structure::Path<'_>,
                visit: &mut impl FnMut(&$crate::trace::structure::Path<'_>, &Self) -> U,
            ) -> U {
                visit(path, self)
            }
        }
    )*};
}
pub(crate) use leaf;

leaf!([] Tensor, [] Type, [] f64);

impl<L, T: Structure<L> + ?Sized> Structure<L> for &T {
    type With<U> = T::With<U>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        T::__walk(self, path, visit)
    }
}

impl<L, T: Structure<L>> Structure<L> for [T] {
    type With<U> = Vec<T::With<U>>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        path.end_if(self.is_empty());
        self.iter().enumerate().map(|(index, member)| member.__walk(&path.index(index), visit)).collect()
    }
}

impl<L, T: Structure<L>> Structure<L> for Vec<T> {
    type With<U> = Vec<T::With<U>>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        self[..].__walk(path, visit)
    }
}

impl<L, T: Structure<L>, const N: usize> Structure<L> for [T; N] {
    type With<U> = [T::With<U>; N];

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        path.end_if(N == 0);
        std::array::from_fn(|index| self[index].__walk(&path.index(index), visit))
    }
}

impl<L, T: Structure<L>> Structure<L> for Option<T> {
    type With<U> = Option<T::With<U>>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        path.end_if(self.is_none());
        self.as_ref().map(|inner| inner.__walk(&path.inside(), visit))
    }
}

impl<L, T: Structure<L>> Structure<L> for Box<T> {
    type With<U> = Box<T::With<U>>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        Box::new(T::__walk(self, path, visit))
    }
}

impl<L, K: Clone + Debug + Ord + Send + Sync + 'static, T: Structure<L>> Structure<L> for BTreeMap<K, T> {
    type With<U> = BTreeMap<K, T::With<U>>;

    fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &L) -> U) -> Self::With<U> {
        path.end_if(self.is_empty());
        self.iter().map(|(key, member)| (key.clone(), member.__walk(&path.key(key), visit))).collect()
    }
}

impl<L> Structure<L> for () {
    type With<U> = ();

    fn __walk<U>(&self, path: &Path<'_>, _: &mut impl FnMut(&Path<'_>, &L) -> U) {
        path.end_if(true);
    }
}

const POSITIONS: [&str; 12] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11"];

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<Leaf, $($A: Structure<Leaf>),*> Structure<Leaf> for ($($A,)*) {
            type With<U> = ($($A::With<U>,)*);

            fn __walk<U>(&self, path: &Path<'_>, visit: &mut impl FnMut(&Path<'_>, &Leaf) -> U) -> Self::With<U> {
                let (($($a,)*), mut positions) = (self, POSITIONS.into_iter());
                ($($a.__walk(&path.field(positions.next().unwrap_or_default()), visit),)*)
            }
        }
    };
}

for_each_tuple!(tuples);
