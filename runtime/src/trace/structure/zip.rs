//! The structures that `zip_leaves` pairs with another.

use super::{Outline, Structure};
use crate::prelude::*;

/// A reference to a structure, or a tuple of such references. `M` is a leaf, or the tuple of their leaves.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be zipped",
    note = "pass a reference to a structure, or a tuple of them, as in `(&a, &b)`"
)]
pub trait Zipped<M> {
    /// The leaves, if each structure is like this one.
    #[doc(hidden)]
    fn __leaves_like<L>(self, like: &(impl Structure<L> + ?Sized)) -> Result<Vec<M>>;
}

impl<M: Clone, S: Structure<M>> Zipped<M> for &S {
    fn __leaves_like<L>(self, like: &(impl Structure<L> + ?Sized)) -> Result<Vec<M>> {
        Outline::of(like).check(self).map(|()| self.leaves())
    }
}

macro_rules! tuples {
    ($(($($S:ident $M:ident $s:ident),*))*) => {$(
        impl<$($M, $S: Zipped<$M>),*> Zipped<($($M,)*)> for ($($S,)*) {
            fn __leaves_like<L>(self, like: &(impl Structure<L> + ?Sized)) -> Result<Vec<($($M,)*)>> {
                let ($($s,)*) = self;
                $(let mut $s = $s.__leaves_like(like)?.into_iter();)*
                Ok(std::iter::from_fn(|| Some(($($s.next()?,)*))).collect())
            }
        }
    )*};
}

// Tuples nest, so there is no limit on the number.
tuples! {
    (A MA a, B MB b)
    (A MA a, B MB b, C MC c)
    (A MA a, B MB b, C MC c, D MD d)
    (A MA a, B MB b, C MC c, D MD d, E ME e)
    (A MA a, B MB b, C MC c, D MD d, E ME e, F MF f)
}
