//! Type-erased operands, which keep the tracing code from being generic over operand types.

use std::any::Any;
use std::fmt;

use super::{Constant, Operand, Tangent, Var, with_builder};
use crate::graph::{Def, Values};
use crate::lane::Handle;
use crate::prelude::*;

/// An operand with its static type erased.
#[derive(Clone)]
pub enum Arg<'a> {
    Var(Var),
    Tangent(Tangent),
    Literal(Literal),
    Tensor(Tensor),
    Constant(Constant),
    Eager(&'a dyn Computed),
    /// An element of a lane kernel, with its type.
    Lane(Handle, DType),
}

/// The interface through which a trace reads an eager value.
pub trait Computed: Any {
    /// Returns the deferred error that the value carries, if any.
    fn check(&self) -> Result<()>;
    fn ty(&self) -> Type;
    fn is_weak(&self) -> bool;
    /// The tensor, or an error if a derivative is tracking the value. A trace cannot propagate that derivative, and it
    /// outlives any enclosing `no_grad`.
    fn to_constant(&self) -> Result<Tensor>;
}

pub(crate) type Args<'a> = SmallVec<[Arg<'a>; 3]>;

impl<'a> Arg<'a> {
    /// An operand that is not a list.
    pub(crate) fn of(operand: &'a impl Operand) -> Self {
        let mut args = Args::new();
        operand.push_to(&mut args);
        args.remove(0)
    }

    /// Returns the deferred error that the operand carries, if any.
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Constant(constant) => constant.check(),
            Self::Eager(handle) => handle.check(),
            _ => Ok(()),
        }
    }

    pub(crate) fn tangent(&self) -> Option<Tangent> {
        if let Self::Tangent(tangent) = self { Some(*tangent) } else { None }
    }

    /// The operand's value, if it is a literal and so takes its type from the other operands.
    #[inline]
    pub(crate) fn literal(&self) -> Option<Literal> {
        match self {
            Self::Literal(literal) => Some(*literal),
            Self::Constant(constant) => constant.literal,
            Self::Tangent(Tangent { var: None, .. }) => Some(Literal::Bool(false)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_weak(&self) -> bool {
        match self {
            Self::Var(Var { is_weak, .. }) | Self::Constant(Constant { is_weak, .. }) => *is_weak,
            Self::Eager(handle) => handle.is_weak(),
            _ => false,
        }
    }

    /// The type, unless the operand is the result of a failed call.
    pub(super) fn known_type(&self) -> Option<Type> {
        match self {
            Self::Var(var) | Self::Tangent(Tangent { var: Some(var), .. }) => var.known_type(),
            Self::Tangent(_) => Some(Type::f64([])),
            Self::Literal(literal) => Some(Type::new(literal.kind().default_dtype(), [])),
            Self::Tensor(tensor) => Some(tensor.ty()),
            Self::Constant(constant) => constant.ty().ok(),
            Self::Eager(handle) => Some(handle.ty()),
            Self::Lane(_, dtype) => Some(Type::new(*dtype, [])),
        }
    }

    /// This operand as a value of the innermost graph.
    pub(super) fn to_value(&self) -> Result<ValueId> {
        let splat = |x: Literal| with_builder(|b| b.splat(x, Type::new(x.kind().default_dtype(), [])));
        match self {
            Self::Var(var) | Self::Tangent(Tangent { var: Some(var), .. }) => var.value(),
            Self::Tangent(_) => Ok(splat(Literal::Real(0.0))),
            Self::Literal(literal) => Ok(splat(*literal)),
            Self::Tensor(tensor) => {
                Ok(with_builder(|b| b.push(&Def::constant(tensor.clone()), Values::new())[0]))
            }
            Self::Constant(constant) => constant.to_value(),
            Self::Eager(handle) => Self::Tensor(handle.to_constant()?).to_value(),
            Self::Lane(..) => unreachable!("a lane joins no other mode"),
        }
    }
}

impl fmt::Display for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.known_type()) {
            (Self::Tangent(Tangent { var: None, .. }), _) => f.write_str("Tangent::ZERO"),
            (Self::Literal(literal), _) => write!(f, "{literal}"),
            (_, Some(ty)) => write!(f, "{ty}"),
            (_, None) => f.write_str("?"),
        }
    }
}
