//! [`Tangent`], the handle of a linear value in a derivative rule.

use std::fmt;
use std::iter::Sum;

use super::structure::leaf;
use super::var::metadata;
use super::{Var, frame, with_builder};
use crate::prelude::*;

/// A tangent or a cotangent inside a rule.
///
/// It can be added to a tangent, scaled by a value, and passed where an op has a `transpose!`, and
/// nothing else. So a rule that compiles is linear.
#[derive(Clone, Copy)]
pub struct Tangent {
    /// `None` is the scalar zero.
    pub(crate) var: Option<Var>,
    /// Whether this is a symbolic zero. Its node only carries its type, and is dead unless an op needs it as an
    /// operand.
    pub(crate) is_zero: bool,
}

impl Tangent {
    /// A symbolic zero that broadcasts to any shape. Sums drop it, and a linear op of zeros is zero.
    pub const ZERO: Self = Self { var: None, is_zero: true };

    /// The element type and shape.
    pub fn ty(&self) -> Type {
        self.var.map_or_else(|| Type::f64([]), |var| var.ty())
    }

    pub(super) fn unwatched_type(&self) -> Type {
        self.var.map_or_else(|| Type::f64([]), |var| var.unwatched_type())
    }

    metadata!();

    /// Whether this is a symbolic zero, as the cotangent of a result that nothing reads is.
    pub fn is_symbolic_zero(&self) -> bool {
        self.is_zero
    }

    pub(crate) fn new(value: ValueId) -> Self {
        Self { var: Some(Var::new(value)), is_zero: false }
    }

    pub(crate) fn zero_of(ty: Type) -> Self {
        let var = frame::deferring(|| Ok(Var::new(with_builder(|builder| builder.splat(Literal::ZERO, ty)))));
        Self { var, is_zero: true }
    }

    /// The value in the innermost frame, unless this is zero.
    pub(crate) fn value(self) -> Result<Option<ValueId>> {
        self.var.filter(|_| !self.is_zero).map(Var::value).transpose()
    }
}

leaf!([] Tangent);

impl Sum for Tangent {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.reduce(|total, term| total + term).unwrap_or(Self::ZERO)
    }
}

impl fmt::Debug for Tangent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.var {
            Some(var) if !self.is_zero => write!(f, "Tangent({var:?})"),
            _ => f.write_str("Tangent::ZERO"),
        }
    }
}
