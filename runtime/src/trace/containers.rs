//! Implements [`Tree`] and [`Vars`] for the standard containers.

use std::collections::BTreeMap;
use std::fmt::Debug;

use super::{Tree, Vars};
use crate::prelude::*;

/// Implements `Tree`. Each entry gives the container type, its `Vars` type, and the conversion.
macro_rules! trees {
    ($([$($generics:tt)*] $Type:ty => $Vars:ty, |$it:pat_param| $converted:expr;)*) => {$(
        impl<V, $($generics)*> Tree<V> for $Type {
            type Vars = $Vars;

            fn __try_into_vars(self) -> Result<Self::Vars> {
                let $it = self;
                $converted
            }
        }
    )*};
}

trees! {
    [] () => (), |()| Ok(());
    [T: Tree<V> + Clone] &T => T::Vars, |tree| tree.clone().__try_into_vars();
    [T: Tree<V>] Result<T> => T::Vars, |tree| tree?.__try_into_vars();
    [T: Tree<V>] Box<T> => Box<T::Vars>, |tree| T::__try_into_vars(*tree).map(Box::new);
    [T: Tree<V>] Option<T> => Option<T::Vars>, |tree| tree.map(T::__try_into_vars).transpose();
    [T: Tree<V>] Vec<T> => Vec<T::Vars>, |trees| trees.into_iter().map(T::__try_into_vars).collect();
    [T: Tree<V> + Clone] &[T] => Vec<T::Vars>, |trees| trees.to_vec().__try_into_vars();
    [T: Tree<V>, const N: usize] [T; N] => [T::Vars; N], |trees| {
        let members = Vec::from(trees).__try_into_vars()?;
        Ok(members.try_into().ok().expect("there are N of them"))
    };
    [K: Clone + Debug + Default + Ord + Send + Sync + 'static, T: Tree<V>] BTreeMap<K, T> => BTreeMap<K, T::Vars>, |trees| {
        trees.into_iter().map(|(key, tree)| Ok((key, tree.__try_into_vars()?))).collect()
    };
}

macro_rules! fillings {
    ($([$($generics:tt)*] $Type:ty, |$depth:pat_param, $leaf:pat_param| $filled:expr;)*) => {$(
        impl<V, $($generics)*> Vars<V> for $Type {
            fn __filled($depth: usize, $leaf: &V) -> Option<Self> {
                $filled
            }
        }
    )*};
}

fillings! {
    [] (), |_, _| Some(());
    [T: Vars<V>] Box<T>, |depth, leaf| Option::__filled(depth, leaf)?.map(Box::new);
    [T: Vars<V>] Option<T>, |depth, leaf| Some(depth.checked_sub(1).and_then(|depth| T::__filled(depth, leaf)));
    [T: Vars<V>] Vec<T>, |depth, leaf| Option::__filled(depth, leaf).map(Vec::from_iter);
    [T: Vars<V>, const N: usize] [T; N], |depth, leaf| {
        (0..N).map(|_| T::__filled(depth, leaf)).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    [K: Clone + Debug + Default + Ord + Send + Sync + 'static, T: Vars<V>] BTreeMap<K, T>, |depth, leaf| {
        Some(BTreeMap::from_iter(Option::__filled(depth, leaf)?.map(|member| (K::default(), member))))
    };
}

macro_rules! tuples {
    ($count:literal $($A:ident $a:ident)*) => {
        trees!([$($A: Tree<V>),*] ($($A,)*) => ($($A::Vars,)*), |($($a,)*)| Ok(($($a.__try_into_vars()?,)*)););
        fillings!([$($A: Vars<V>),*] ($($A,)*), |depth, leaf| Some(($($A::__filled(depth, leaf)?,)*)););
    };
}

for_each_tuple!(tuples);
