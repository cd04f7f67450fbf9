//! NumPy's basic indexing, on static positions.

use std::fmt;
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::prelude::*;

/// What [`at`](Methods::at) takes: an `i32` or a `usize`, a range of them, or a tuple of up to six of those.
///
/// Only Primula implements this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a subscript",
    note = "write an integer, a range, or a tuple of them, as in `x.at((0, 1..))`",
    note = "for an index that is a value, write `x.take(index, axis)`"
)]
pub trait Subscripts {
    #[doc(hidden)]
    fn __subscripts(self) -> Vec<Subscript>;
}

/// A negative position counts from the end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subscript {
    One(i128),
    Until(i128, Option<i128>),
    Through(i128, i128),
}

macro_rules! subscripts {
    ($($Type:ty, |$it:pat_param| $subscript:expr;)*) => {$(
        impl Subscripts for $Type {
            fn __subscripts(self) -> Vec<Subscript> {
                let $it = self;
                vec![$subscript]
            }
        }
    )*};
}

macro_rules! integers {
    ($($Integer:ty),*) => {$(
        subscripts! {
            $Integer, |at| Subscript::One(at as i128);
            Range<$Integer>, |range| Subscript::Until(range.start as i128, Some(range.end as i128));
            RangeFrom<$Integer>, |range| Subscript::Until(range.start as i128, None);
            RangeTo<$Integer>, |range| Subscript::Until(0, Some(range.end as i128));
            RangeInclusive<$Integer>, |range| Subscript::Through(*range.start() as i128, *range.end() as i128);
            RangeToInclusive<$Integer>, |range| Subscript::Through(0, range.end as i128);
        }
    )*};
}

integers!(i32, usize);
subscripts!(RangeFull, |_| Subscript::Until(0, None););

macro_rules! tuples {
    ($(($($A:ident $a:ident),*))*) => {$(
        impl<$($A: Subscripts),*> Subscripts for ($($A,)*) {
            fn __subscripts(self) -> Vec<Subscript> {
                let ($($a,)*) = self;
                [$($a.__subscripts()),*].concat()
            }
        }
    )*};
}

tuples!((A a) (A a, B b) (A a, B b, C c) (A a, B b, C c, D d) (A a, B b, C c, D d, E e) (A a, B b, C c, D d, E e, F f));

impl Subscript {
    /// The positions that it names on an axis, if they are all there.
    fn within(self, extent: usize) -> Option<Range<usize>> {
        let place = |at: i128| usize::try_from(if at < 0 { at + extent as i128 } else { at }).ok();
        let range = match self {
            Self::One(at) => place(at)?..place(at)?.checked_add(1)?,
            Self::Until(start, end) => place(start)?..end.map_or(Some(extent), place)?,
            Self::Through(start, last) => place(start)?..place(last)?.checked_add(1)?,
        };
        (range.start <= range.end && range.end <= extent).then_some(range)
    }
}

impl fmt::Debug for Subscript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(at) => write!(f, "{at}"),
            Self::Until(0, None) => write!(f, ".."),
            Self::Until(start, None) => write!(f, "{start}.."),
            Self::Until(start, Some(end)) => write!(f, "{start}..{end}"),
            Self::Through(start, last) => write!(f, "{start}..={last}"),
        }
    }
}

/// The op behind [`Methods::at`].
#[primitive]
pub fn at(x: Var, #[param] subscripts: Vec<Subscript>) -> Result<Var> {
    transpose!(x);
    check!(subscripts = [(-1).__subscripts(), (1..).__subscripts(), (.., 0).__subscripts()]);
    let shape = x.shape();
    ensure!(subscripts.len() <= shape.rank(), "there are more subscripts than axes");
    let (mut start, mut stop, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, &extent) in shape.iter().enumerate() {
        let subscript = subscripts.get(axis).copied().unwrap_or(Subscript::Until(0, None));
        let Some(range) = subscript.within(extent) else {
            bail!("{subscript:?} is out of range for axis {axis}, of extent {extent}")
        };
        start.push(range.start);
        stop.push(range.end);
        kept.extend((!matches!(subscript, Subscript::One(_))).then_some(range.len()));
    }
    Ok(reshape(slice(x, start, stop, vec![1; shape.rank()]), kept))
}
