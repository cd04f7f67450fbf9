//! Tuples, lists and structs of like leaves, and how to walk them.

use std::fmt::Write;

use crate::array::{Tensor, Type};
use crate::error::Result;

/// A leaf of type `L`, or a tuple, array, `Vec`, `Option` or `#[derive(Tree)]` struct of structures.
///
/// A leaf is a [`Tensor`], a [`Type`], an `f64`, or a traced or eager value. Leaves are in the order of their fields.
/// Only the derive implements this trait outside Primula.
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
    note = "use tensors, or a tuple, an array, a `Vec` or a `#[derive(Tree)]` struct of them",
    note = "next to tensors, a number is `Tensor::scalar(x)`"
)]
pub trait Structure<L> {
    /// The same structure with a `U` at each leaf.
    type With<U>;

    #[doc(hidden)]
    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U>;

    /// The same structure, with what a function gives for each leaf.
    fn map_leaves<U>(&self, mut f: impl FnMut(&L) -> U) -> Self::With<U> {
        self.__walk(Path::ROOT, &mut |_, leaf| f(leaf))
    }

    /// The same structure, with what a function gives for each leaf and its counterpart in another. It is an error if
    /// they differ, as in the length of a `Vec`.
    fn zip_leaves<M: Clone, U>(
        &self,
        other: &impl Structure<M>,
        mut f: impl FnMut(&L, &M) -> U,
    ) -> Result<Self::With<U>> {
        if Outline::of(self) != Outline::of(other) {
            return Err(mismatch(&self.leaf_names(), &other.leaf_names()).within("zip_leaves"));
        }
        let mut others = other.leaves().into_iter();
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

    /// The way to each leaf, such as `layers[1].bias`.
    fn leaf_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.__walk(Path::ROOT, &mut |path, _| names.push(path.name()));
        names
    }
}

/// Names the first leaf that only one side has.
pub(crate) fn mismatch(expected: &[String], given: &[String]) -> crate::Error {
    let at = expected.iter().zip(given).take_while(|(a, b)| a == b).count();
    let [expected, given] = [expected, given].map(|names| {
        names.get(at).map_or("no more leaves".into(), |name| {
            if name.is_empty() { "a single leaf".into() } else { format!("`{name}`") }
        })
    });
    crate::Error::new(format_args!("the structures differ: expected {expected}, but got {given}"))
}

/// The way from the root of a structure to one of its parts.
#[derive(Clone, Copy)]
pub struct Path<'a>(Option<(&'a Path<'a>, Step)>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Field(&'static str),
    Index(usize),
    Leaf,
}

impl<'a> Path<'a> {
    const ROOT: Self = Self(None);

    /// The way on, into a field.
    pub fn field(&'a self, name: &'static str) -> Self {
        Self(Some((self, Step::Field(name))))
    }

    fn index(&'a self, index: usize) -> Self {
        Self(Some((self, Step::Index(index))))
    }

    fn name(self) -> String {
        let Some((parent, step)) = self.0 else { return String::new() };
        let mut name = parent.name();
        _ = match step {
            Step::Field(field) => write!(name, "{}{field}", if name.is_empty() { "" } else { "." }),
            Step::Index(index) => write!(name, "[{index}]"),
            Step::Leaf => Ok(()),
        };
        name
    }
}

/// The paths of all leaves, in a form that is quick to make and to compare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Outline(Vec<Step>);

impl Outline {
    pub fn of<L>(structure: &(impl Structure<L> + ?Sized)) -> Self {
        let mut steps = Vec::new();
        structure.__walk(Path::ROOT, &mut |path, _| {
            steps.extend(std::iter::successors(path.0, |(parent, _)| parent.0).map(|(_, step)| step));
            steps.push(Step::Leaf);
        });
        Self(steps)
    }
}

macro_rules! leaf {
    ($([$($generics:tt)*] $Leaf:ty),*) => {$(
        impl<$($generics)*> $crate::structure::Structure<$Leaf> for $Leaf {
            type With<U> = U;

            fn __walk<U>(
                &self,
                path: $crate::structure::Path<'_>,
                visit: &mut impl FnMut($crate::structure::Path<'_>, &Self) -> U,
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

    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U> {
        T::__walk(self, path, visit)
    }
}

impl<L, T: Structure<L>> Structure<L> for [T] {
    type With<U> = Vec<T::With<U>>;

    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U> {
        self.iter().enumerate().map(|(index, member)| member.__walk(path.index(index), visit)).collect()
    }
}

impl<L, T: Structure<L>> Structure<L> for Vec<T> {
    type With<U> = Vec<T::With<U>>;

    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U> {
        self[..].__walk(path, visit)
    }
}

impl<L, T: Structure<L>, const N: usize> Structure<L> for [T; N] {
    type With<U> = [T::With<U>; N];

    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U> {
        std::array::from_fn(|index| self[index].__walk(path.index(index), visit))
    }
}

impl<L, T: Structure<L>> Structure<L> for Option<T> {
    type With<U> = Option<T::With<U>>;

    fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &L) -> U) -> Self::With<U> {
        self.as_ref().map(|inner| inner.__walk(path, visit))
    }
}

impl<L> Structure<L> for () {
    type With<U> = ();

    fn __walk<U>(&self, _: Path<'_>, _: &mut impl FnMut(Path<'_>, &L) -> U) {}
}

const POSITIONS: [&str; 12] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11"];

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<Leaf, $($A: Structure<Leaf>),*> Structure<Leaf> for ($($A,)*) {
            type With<U> = ($($A::With<U>,)*);

            fn __walk<U>(&self, path: Path<'_>, visit: &mut impl FnMut(Path<'_>, &Leaf) -> U) -> Self::With<U> {
                let (($($a,)*), mut positions) = (self, POSITIONS.into_iter());
                ($($a.__walk(path.field(positions.next().unwrap_or_default()), visit),)*)
            }
        }
    };
}

for_each_tuple!(tuples);
