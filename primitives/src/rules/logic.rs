//! Comparisons, selection and bit operations.

use crate::__private::{FromParams, precedes};
use crate::prelude::*;

/// How [`compare()`] relates its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Comparison {
    /// `a == b`.
    Eq,
    /// `a != b`.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
    /// `a > b`.
    Gt,
    /// `a >= b`.
    Ge,
}

/// Compares each pair of elements. With a NaN, only `Ne` holds. Complex numbers and bools have no order.
#[primitive]
pub fn compare<T: Element>(a: T, b: T, #[param] dir: Comparison) -> T::Bool {
    check!(dir = [Comparison::Eq, Comparison::Ne, Comparison::Lt, Comparison::Ge]);
    match dir {
        Comparison::Eq => a.eq(b),
        Comparison::Ne => a.ne(b),
        Comparison::Lt => precedes(a, b, false),
        Comparison::Le => precedes(a, b, true),
        Comparison::Gt => precedes(b, a, false),
        Comparison::Ge => precedes(b, a, true),
    }
}

/// The role `eq` has no parameters.
impl FromParams<()> for Compare {
    fn from_params((): ()) -> Self {
        Self::new(Comparison::Eq)
    }
}

/// The role `less` takes whether equal operands count.
impl FromParams<(bool,)> for Compare {
    fn from_params((or_equal,): (bool,)) -> Self {
        Self::new(if or_equal { Comparison::Le } else { Comparison::Lt })
    }
}

/// `a` where the condition holds, and `b` elsewhere. The other side gets a cotangent of exactly 0.
#[primitive(residuals = input(0))]
pub fn select<T: Element>(condition: bool, a: T, b: T) -> T {
    transpose!((a, b), |ct| (select(condition, ct, Tangent::ZERO), select(condition, Tangent::ZERO, ct)));
    T::select(condition, a, b)
}

/// `a & b`.
#[primitive]
pub fn and<T: Bits>(a: T, b: T) -> T {
    a & b
}

/// `a | b`.
#[primitive]
pub fn or<T: Bits>(a: T, b: T) -> T {
    a | b
}

/// `a ^ b`.
#[primitive]
pub fn xor<T: Bits>(a: T, b: T) -> T {
    a ^ b
}

/// `!x`.
#[primitive]
pub fn not<T: Bits>(x: T) -> T {
    !x
}
