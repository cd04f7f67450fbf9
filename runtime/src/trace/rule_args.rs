//! The arguments and return types of `jvp!`, `vjp!` and `transpose!` blocks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::operand::{Known, Plays};
use super::var::metadata;
use super::{Args, Fixed, Operand, Tangent, Var, enter_block, reuse_saved, run_block};
use crate::declare::{Inputs, RuleBlock};
use crate::graph::{Call, marked};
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

    fn unwatched_type(&self) -> Type {
        self.0.unwatched_type()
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

    LinearInSave [] SavedInput,
    "`save!` reads an input in which the op is linear, and which may therefore be a tangent",
    "compute the saved value from the other inputs";

    OutputInTranspose [] AvailableOutput,
    "a `transpose!` reads the op's output, which cannot be a residual there",
    "write the adjoint with the cotangent and the other inputs";
}

/// The arguments of one call of a rule block. Generated code binds only those that the declaration allows.
pub struct RuleArgs<'a> {
    call: &'a Call,
    output_types: &'a [Type],
    /// The operands, and then any results.
    values: &'a [Var],
    /// For `jvp!`, one per operand. For the other blocks, one per result.
    tangents: &'a [Tangent],
}

/// Runs a derivative block of a call whose results have these types. A value that the block may not read can be absent.
pub(crate) fn run_rule_block(
    (name, block): (&str, RuleBlock),
    (call, output_types): (&Call, &[Type]),
    values: impl Iterator<Item = Option<ValueId>>,
    tangents: &[Tangent],
) -> Result<Vec<Tangent>> {
    let values = SmallVec::<[_; 4]>::from_iter(values);
    reuse_saved(call, &values)?;
    let values =
        SmallVec::<[_; 4]>::from_iter(values.iter().map(|value| value.map_or_else(Var::failed, Var::new)));
    let run = || block(&call.op, &RuleArgs { call, output_types, values: &values, tangents });
    #[cfg(feature = "mutants")]
    let run = || crate::check::mutants::in_rule(&call.op, run);
    let _block = enter_block(&call.op);
    run_block(name, run)
}

impl Inputs<'_, Var> {
    /// The metadata of an input.
    pub fn unreadable<Why>(&self, index: usize) -> Unreadable<Why> {
        Unreadable::new(&self.one(index).unwatched_type())
    }
}

impl<'a> RuleArgs<'a> {
    /// All the inputs.
    pub fn all(&self) -> Inputs<'a, Var> {
        Inputs::new(&self.call.op, &self.values[..self.call.operands.len()])
    }

    /// A declared input.
    pub fn input(&self, index: usize) -> Var {
        self.inputs(index)[0]
    }

    /// A declared slice of inputs.
    pub fn inputs(&self, index: usize) -> &'a [Var] {
        &self.values[self.operands_of(index)]
    }

    /// A declared output.
    pub fn output(&self, index: usize) -> Var {
        self.outputs(index)[0]
    }

    /// The leaves of a declared output.
    pub fn outputs(&self, index: usize) -> &'a [Var] {
        &self.values[self.call.operands.len()..][self.call.op.results_of(index)]
    }

    /// The metadata of an input.
    pub fn unreadable_input<Why>(&self, index: usize) -> Unreadable<Why> {
        self.unreadable_inputs(index)[0]
    }

    /// The metadata of a slice of inputs.
    pub fn unreadable_inputs<Why>(&self, index: usize) -> Vec<Unreadable<Why>> {
        self.call.operands[self.operands_of(index)].iter().map(Unreadable::new).collect()
    }

    /// The metadata of an output.
    pub fn unreadable_output<Why>(&self, index: usize) -> Unreadable<Why> {
        self.unreadable_outputs(index)[0]
    }

    /// The metadata of the leaves of an output.
    pub fn unreadable_outputs<Why>(&self, index: usize) -> Vec<Unreadable<Why>> {
        self.output_types[self.call.op.results_of(index)].iter().map(Unreadable::new).collect()
    }

    /// The tangent of an input.
    pub fn tangent(&self, index: usize) -> Tangent {
        self.tangents(index)[0]
    }

    /// The tangents of a slice of inputs.
    pub fn tangents(&self, index: usize) -> &'a [Tangent] {
        &self.tangents[self.operands_of(index)]
    }

    /// The tangents of the real and complex values that a function has captured.
    pub fn capture_tangents(&self, index: usize) -> Vec<Tangent> {
        let has_tangent = Vec::from_iter(self.call.op.has_tangents(&self.call.operands));
        marked(self.tangents(index).iter().copied(), &has_tangent[self.operands_of(index)]).collect()
    }

    /// The cotangent of an output.
    pub fn cotangent(&self, index: usize) -> Tangent {
        self.cotangents(index)[0]
    }

    /// The cotangents of the leaves of an output.
    pub fn cotangents(&self, index: usize) -> &'a [Tangent] {
        &self.tangents[self.call.op.results_of(index)]
    }

    fn operands_of(&self, input: usize) -> Range<usize> {
        self.call.op.operands_of(input, self.call.operands.len())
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
