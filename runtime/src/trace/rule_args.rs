//! The arguments and return types of `jvp!`, `vjp!` and `transpose!` blocks.

use std::fmt;
use std::marker::PhantomData;

use super::operand::{Known, Plays};
use super::var::metadata;
use super::{Args, Fixed, Operand, Tangent, Var};
use crate::declare::Inputs;
use crate::prelude::*;

/// An input or output that a block may not read. It exposes its type, and holds no value.
pub struct Unreadable<Why>(Tangent, PhantomData<Why>);

impl<Why> Unreadable<Why> {
    fn new(ty: &Type) -> Self {
        Self(Tangent::zero_of(ty.clone()), PhantomData)
    }

    /// The element type and shape.
    pub fn ty(&self) -> Type {
        self.0.ty()
    }

    metadata!();
}

impl<Why> Clone for Unreadable<Why> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Why> Copy for Unreadable<Why> {}

impl<Why> fmt::Debug for Unreadable<Why> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unreadable({})", self.ty())
    }
}

impl<Why> Operand for Unreadable<Why> {
    type Mode = Var;
    type Linearity = Why;

    fn push_to<'s>(&'s self, _: &mut Args<'s>) {}
}

/// Declares a reason why a value is unreadable, as a marker type that takes the place of its linearity. No op accepts
/// the marker: it leads to a bound on a trait with no impls, so the compiler prints that trait's message.
macro_rules! reasons {
    ($($Why:ident [$($I:ident)?] $Trait:ident, $message:literal, $note:literal;)*) => {$(
        #[doc = $message]
        pub enum $Why<$(const $I: usize)?> {}

        #[diagnostic::on_unimplemented(message = $message, label = "only its type is known here", note = $note)]
        pub trait $Trait<$(const $I: usize)?> {}

        impl<P, Rest, $(const $I: usize)?> Known<P> for ($Why<$($I)?>, Rest)
        where
            P: $Trait<$($I)?>,
        {
            type Op = P;
        }

        impl<$(const $I: usize)?> Plays for $Why<$($I)?> {
            type As = Fixed;
        }
    )*};
}

reasons! {
    InputNotInResiduals [I] DeclaredInput,
    "input {I} is read by this rule but is not a declared residual",
    "add `input({I})` to the op's `#[primitive(residuals = …)]`";

    OutputNotInResiduals [I] DeclaredOutput,
    "output {I} is read by this rule but is not a declared residual",
    "add `output({I})` to the op's `#[primitive(residuals = …)]`";

    LinearInTranspose [] FixedInput,
    "a `transpose!` reads an input in which it is linear, and which cannot be a residual",
    "write the adjoint with the cotangent and the other inputs";

    OutputInTranspose [] AvailableOutput,
    "a `transpose!` reads the op's output, which cannot be a residual there",
    "write the adjoint with the cotangent and the other inputs";
}

/// The arguments of one call of a rule block. Generated code binds only those that the declaration allows.
pub struct RuleArgs<'a> {
    pub(crate) input_types: Inputs<'a, Type>,
    pub(crate) output_types: &'a [Type],
    pub(crate) inputs: Inputs<'a, Var>,
    pub(crate) outputs: &'a [Var],
    /// For `jvp!`, one per operand.
    pub(crate) tangents: Option<Inputs<'a, Tangent>>,
    /// For `transpose!`, one per output.
    pub(crate) cotangents: &'a [Tangent],
}

impl<'a> RuleArgs<'a> {
    /// A declared input.
    pub fn input(&self, index: usize) -> Var {
        self.inputs.one(index)
    }

    /// A declared slice of inputs.
    pub fn inputs(&self, index: usize) -> &'a [Var] {
        self.inputs.many(index)
    }

    /// A declared output.
    pub fn output(&self, index: usize) -> Var {
        self.outputs[index]
    }

    /// The metadata of an input.
    pub fn unreadable_input<Why>(&self, index: usize) -> Unreadable<Why> {
        Unreadable::new(&self.input_types.many(index)[0])
    }

    /// The metadata of a slice of inputs.
    pub fn unreadable_inputs<Why>(&self, index: usize) -> Vec<Unreadable<Why>> {
        self.input_types.many(index).iter().map(Unreadable::new).collect()
    }

    /// The metadata of an output.
    pub fn unreadable_output<Why>(&self, index: usize) -> Unreadable<Why> {
        Unreadable::new(&self.output_types[index])
    }

    /// The tangent of an input.
    pub fn tangent(&self, index: usize) -> Tangent {
        self.tangents(index)[0]
    }

    /// The tangents of a slice of inputs.
    pub fn tangents(&self, index: usize) -> &'a [Tangent] {
        self.tangents.as_ref().map_or(&[], |tangents| tangents.many(index))
    }

    /// The cotangent of an output.
    pub fn cotangent(&self, index: usize) -> Tangent {
        self.cotangents[index]
    }
}

/// The return type of a rule: a tangent for each of `N` outputs or inputs, with a `Vec` for a slice of inputs.
#[diagnostic::on_unimplemented(
    message = "a linear rule gives one tangent per result ({N} here), but this gives `{Self}`",
    note = "multiply by the closure's tangent, as in `dx * cos(x)`; several results are a tuple",
    note = "for an op whose derivative is zero, write `jvp!(zero)`"
)]
pub trait Tangents<const N: usize> {
    /// The tangents in order.
    fn into_tangents(self) -> Result<Vec<Tangent>>;
}

#[diagnostic::do_not_recommend]
impl Tangents<1> for Tangent {
    fn into_tangents(self) -> Result<Vec<Tangent>> {
        Ok(vec![self])
    }
}

#[diagnostic::do_not_recommend]
impl Tangents<1> for Vec<Tangent> {
    fn into_tangents(self) -> Result<Vec<Tangent>> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<R: Tangents<N>, const N: usize> Tangents<N> for Result<R> {
    fn into_tangents(self) -> Result<Vec<Tangent>> {
        self?.into_tangents()
    }
}

macro_rules! tuple_tangents {
    ($count:literal $($A:ident $a:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($A: Tangents<1>),*> Tangents<$count> for ($($A,)*) {
            fn into_tangents(self) -> Result<Vec<Tangent>> {
                let ($($a,)*) = self;
                Ok([$($a.into_tangents()?),*].concat())
            }
        }
    };
}

for_each_tuple!(tuple_tangents);
