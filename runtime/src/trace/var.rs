//! Traced values.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor, Neg, Not};

use num_complex::Complex;

use super::operand::{Join, Mode};
use super::{Constant, Fixed, Operand, frame};
use crate::array::{DType, Shape, Tensor, Type};
use crate::error::Error;
use crate::graph::ValueId;
use crate::ids::Id;
use crate::implied::{Assignments, Implies, Operators};

/// A value inside a trace. It has a type but no data, and each op on it adds a node to the graph.
///
/// It is valid in the trace that made it, and in the closures of `scan`, `grad` and the like within that. Using it
/// in another trace is an error.
#[derive(Clone, Copy)]
pub struct Var {
    trace: u64,
    value: ValueId,
    /// Whether literals alone set its type, as in `select(mask, 1.0, 0.0)`. Then it promotes as they do.
    pub(crate) is_weak: bool,
    not_send: PhantomData<*const ()>,
}

/// Adds the methods that follow from `ty()`.
macro_rules! metadata {
    () => {
        /// The element type.
        #[track_caller]
        pub fn dtype(&self) -> $crate::DType {
            self.ty().dtype()
        }

        /// The extents.
        #[track_caller]
        pub fn shape(&self) -> $crate::Shape {
            self.ty().shape().clone()
        }

        /// The number of axes.
        #[track_caller]
        pub fn rank(&self) -> usize {
            self.ty().rank()
        }

        /// A symbolic zero of the same type, for a rule that needs one with a shape.
        #[track_caller]
        pub fn zero_tangent(&self) -> $crate::Tangent {
            $crate::Tangent::zero_of(self.ty())
        }
    };
}
pub(super) use metadata;

impl Var {
    /// The result of an op that failed. It belongs to no trace.
    pub(crate) fn failed() -> Self {
        Self::from_parts(0, ValueId::new(0))
    }

    pub(super) fn from_parts(trace: u64, value: ValueId) -> Self {
        Self { trace, value, is_weak: false, not_send: PhantomData }
    }

    pub(crate) fn weak_if(self, is_weak: bool) -> Self {
        Self { is_weak, ..self }
    }

    pub(super) fn parts(self) -> (u64, ValueId) {
        (self.trace, self.value)
    }

    /// The element type and shape.
    ///
    /// The result of a failed op, and a value whose trace has ended, have none: asking gives `f64[]`
    /// and fails the current trace.
    #[track_caller]
    pub fn ty(&self) -> Type {
        let caller = std::panic::Location::caller();
        self.known_type().unwrap_or_else(|| {
            frame::deferring::<()>(|| Err(Error::new("this `Var` belongs to another trace").at(caller)));
            Type::f64([])
        })
    }

    metadata!();
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known_type() {
            Some(ty) => write!(f, "Var({ty})"),
            None => f.write_str("Var(outside its trace)"),
        }
    }
}

/// The operators whose right operand is a `V`, a borrowed one, or a constant, and which give a `V`.
pub trait ValueOperators<V>:
    Sized
    + Operators<V, V>
    + for<'a> Operators<&'a V, V>
    + Operators<f64, V>
    + Operators<i32, V>
    + Operators<Complex<f64>, V>
    + Operators<Constant, V>
    + for<'a> Operators<&'a Constant, V>
    + for<'a> Operators<&'a Tensor, V>
    + Neg<Output = V>
    + Not<Output = V>
    + BitAnd<V, Output = V>
    + BitOr<V, Output = V>
    + BitXor<V, Output = V>
    + for<'a> BitAnd<&'a V, Output = V>
    + for<'a> BitOr<&'a V, Output = V>
    + for<'a> BitXor<&'a V, Output = V>
{
}

impl ValueOperators<Var> for Var {}
impl ValueOperators<Var> for &Var {}

/// The operators of a literal `L` on the left of a `V`, beside those between plain numbers.
pub trait LiteralOperators<L, V>: Operators<V, V> + for<'a> Operators<&'a V, V> + Operators<L, L> {}

impl<L: Operators<V, V> + for<'a> Operators<&'a V, V> + Operators<L, L>, V> LiteralOperators<L, V> for L {}

/// What ops work on. Code that is generic over `V: Value` does not depend on how it is run.
///
/// A `Value` is `Clone` and need not be `Copy`, so every op and operator also takes `&V`.
pub trait Value:
    Clone
    + fmt::Debug
    + 'static
    + Operand<Mode = Self, Role = Fixed>
    + Mode
    + Join<Self, Joined = Self>
    + Join<Constant, Joined = Self>
    + ValueOperators<Self>
    + Assignments<Self>
    + for<'a> Assignments<&'a Self>
    + Assignments<f64>
    + for<'a> Implies<&'a Self, Type: ValueOperators<Self>>
    + Implies<f64, Type: LiteralOperators<f64, Self>>
    + Implies<i32, Type: LiteralOperators<i32, Self>>
{
    /// The element type and shape.
    #[track_caller]
    fn ty(&self) -> Type;

    /// The element type.
    #[track_caller]
    fn dtype(&self) -> DType {
        self.ty().dtype()
    }

    /// The extents.
    #[track_caller]
    fn shape(&self) -> Shape {
        self.ty().shape().clone()
    }

    /// The number of axes.
    #[track_caller]
    fn rank(&self) -> usize {
        self.ty().rank()
    }
}

impl Value for Var {
    fn ty(&self) -> Type {
        Var::ty(self)
    }
}
