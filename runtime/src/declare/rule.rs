//! The static description of an op.

use std::fmt;

use primula_ir::Class;

use super::{ArrayArgs, Inputs, Op, Params, Preparation, ResidualSpec, Roles, Samples, ScalarArgs, ShapeMap};
use crate::lane::LaneArgs;
use crate::prelude::*;
use crate::trace::{BatchArgs, RuleArgs, Tangent, Var};

/// An op's entry in a rule table: its signature, kernel and derivative rules.
pub struct Rule(#[doc(hidden)] pub Declaration);

/// How an op's kernel is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// One element, branch-free, generic over the element type.
    Lane,
    /// One element, in any Rust.
    Scalar,
    /// Other ops.
    Composite,
    /// Whole arrays.
    Array,
}

impl Rule {
    /// The name of the op's function.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// How the function is called, as in `reduce_sum(x, axes: Vec<usize>)`. A slice of inputs is in
    /// brackets.
    pub fn signature(&self) -> &'static str {
        self.0.signature
    }

    /// The function's doc comment.
    pub fn doc(&self) -> &'static str {
        self.0.doc
    }

    /// How the kernel is written.
    pub fn form(&self) -> Form {
        match self.0.kernel {
            Kernel::Lane(_) => Form::Lane,
            Kernel::Scalar(_) => Form::Scalar,
            Kernel::Composite(_) => Form::Composite,
            Kernel::Array { .. } => Form::Array,
        }
    }

    /// The inputs and outputs that the derivative reads.
    pub fn residual_spec(&self) -> ResidualSpec {
        self.0.residuals
    }

    /// The names of the inputs, without the parameters and the saved values.
    pub fn input_names(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.0.inputs[..self.0.inputs.len() - self.saved_counts()[0]].iter().map(|slot| slot.name)
    }

    /// The groups of inputs in which the op is linear when the other inputs are fixed. This serves the op reference,
    /// and does not distinguish a slice that is linear as a whole from a slice that is linear in each member.
    #[doc(hidden)]
    pub fn __linear_inputs(&self) -> impl ExactSizeIterator<Item = &'static [usize]> {
        self.0.transposes.iter().map(|transpose| transpose.inputs)
    }

    /// Whether the op works on each element alone, and so broadcasts its operands.
    pub(crate) fn is_elementwise(&self) -> bool {
        matches!(self.form(), Form::Lane | Form::Scalar)
    }

    /// For a composite, whether its derivative may differ from the derivative of its body.
    pub(crate) fn has_own_derivative(&self) -> bool {
        !matches!(self.0.jvp, Jvp::Derived | Jvp::Body)
            || self.0.vjp.is_some()
            || self.0.inputs.iter().any(|slot| slot.tangent != TangentUse::Read)
            || self.0.transposes.iter().any(|transpose| !matches!(transpose.adjoint, Adjoint::Body))
    }

    /// How many of the op's inputs and outputs are `#[saved]`. They come last.
    pub(crate) fn saved_counts(&self) -> [usize; 2] {
        [self.0.inputs, self.0.outputs].map(|slots| slots.iter().filter(|slot| slot.is_saved()).count())
    }

    /// Whether a derivative can depend on the tangent of this input. One that is refused does: it is an error.
    pub(crate) fn reads_tangent(&self, slot: &Slot) -> bool {
        match slot.tangent {
            TangentUse::Read => !matches!(self.0.jvp, Jvp::Zero) || self.0.vjp.is_some(),
            TangentUse::Refused => true,
            TangentUse::Ignored | TangentUse::Saved => false,
        }
    }

    /// Whether a slot can hold a real or complex type, and so has a tangent in the rules. This must agree with
    /// `Signature::differentiable` in the macro crate.
    pub(crate) fn may_be_differentiable(&self, slot: &Slot) -> bool {
        match slot.ty {
            _ if matches!(slot.tangent, TangentUse::Refused | TangentUse::Saved) => false,
            SlotType::Param(param) | SlotType::RealOf(param) => {
                self.0.type_params[param].iter().any(|dtype| dtype.is_differentiable())
            }
            SlotType::Fixed(dtype) => dtype.is_differentiable(),
            SlotType::ComplexOf(_) | SlotType::Any | SlotType::Captures => true,
            SlotType::Index => false,
        }
    }
}

impl PartialEq for Rule {
    /// Compares addresses, since each declaration has exactly one rule, in a `static`.
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Rule {}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Rule");
        fields.field("name", &self.name()).field("form", &self.form());
        fields.field("residuals", &self.residual_spec()).finish_non_exhaustive()
    }
}

/// The description of an op that the macro generates.
pub struct Declaration {
    /// The name of the function.
    pub name: &'static str,
    /// Its arguments, for people to read.
    pub signature: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    /// The element types that each type parameter allows.
    pub type_params: &'static [&'static [DType]],
    /// The inputs, without the parameters.
    pub inputs: &'static [Slot],
    /// The outputs.
    pub outputs: &'static [Slot],
    /// The name and value of each parameter.
    pub params: fn(&Op) -> Params<'_>,
    /// Reads the `DType` parameter that selects a type parameter which no input determines.
    pub selector: Option<fn(&Op) -> DType>,
    /// The residual mask.
    pub residuals: ResidualSpec,
    /// `Some` if its author has declared that no block singles out an extent. It replaces each parameter that is a shape.
    pub shape_polymorphism: Option<fn(&Op, ShapeMap<'_>) -> Option<Op>>,
    /// The function's body.
    pub kernel: Kernel,
    /// The forward rule.
    pub jvp: Jvp,
    /// The `vjp!` block.
    pub vjp: Option<RuleBlock>,
    /// The `save!` block, which computes the saved inputs from the others.
    pub save: Option<ValueBlock>,
    /// The `transpose!` blocks. No input is in two of them.
    pub transposes: &'static [Transpose],
    /// The inputs for the op's generated test, or `None` if the test is skipped.
    pub samples: Option<fn() -> Samples>,
    /// The roles to use when the op is called outside any trace.
    pub roles: fn() -> &'static Roles,
}

/// An input or an output.
pub struct Slot {
    /// Its name in the signature.
    pub name: &'static str,
    /// Its element type.
    pub ty: SlotType,
    /// Whether it is a slice of inputs.
    pub many: bool,
    /// What becomes of its tangent.
    pub tangent: TangentUse,
}

/// What the rules do with the tangent of an input or an output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TangentUse {
    /// They read it or give it, if it has one.
    Read,
    /// The closure of `jvp!` has `_` for it, so it is never computed.
    Ignored,
    /// `#[no_derivative]`: a derivative that needs it is an error.
    Refused,
    /// `#[saved]`. A saved input is a function of the others, so the rules already account for its tangent. A saved
    /// output has none, and a derivative that needs one is an error.
    Saved,
}

impl Slot {
    pub(crate) fn is_saved(&self) -> bool {
        self.tangent == TangentUse::Saved
    }
}

/// An element type in a signature. Each `usize` indexes the op's type parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotType {
    /// `T`.
    Param(usize),
    /// `T::Real`.
    RealOf(usize),
    /// `T::Complex`.
    ComplexOf(usize),
    /// A concrete type.
    Fixed(DType),
    /// A composite's `Var`.
    Any,
    /// The values that a composite's `TracedFn` has captured.
    Captures,
    /// A composite's `#[index]`.
    Index,
}

/// A `shape!` or `lower!` block, which receives the types of a call's inputs.
type TypeBlock<T> = fn(&Op, Inputs<'_, Type>) -> Result<T>;

/// A composite's body, or a `save!` or `stablehlo!` block, which receives a call's inputs.
type ValueBlock = fn(&Op, Inputs<'_, Var>) -> Result<Vec<Var>>;

/// A `prepare!` block, which receives the type arguments and the types of a call's inputs.
type PrepareBlock = fn(&Op, &[DType], Inputs<'_, Type>) -> Result<Preparation>;

/// A `jvp!`, `vjp!` or `transpose!` closure. It returns a tangent per output, or a cotangent per operand.
pub(crate) type RuleBlock = fn(&Op, &RuleArgs<'_>) -> Result<Vec<Tangent>>;

/// A `batch!` closure. It gives each output with its batch axis.
type BatchBlock = fn(&Op, &BatchArgs<'_>) -> Result<Vec<(Var, Option<usize>)>>;

/// An op's body. A slice of `DType`s holds the type arguments.
pub enum Kernel {
    /// The lane form.
    Lane(fn(&Op, &[DType], &mut LaneArgs)),
    /// The scalar form.
    Scalar(fn(&Op, &mut ScalarArgs<'_>)),
    /// The composite form.
    Composite(ValueBlock),
    /// The array form.
    Array {
        /// The body.
        run: fn(&Op, &[DType], &mut ArrayArgs<'_>) -> Result<()>,
        /// The `shape!` block.
        shape: TypeBlock<Vec<Type>>,
        /// The `lower!` block.
        class: Option<TypeBlock<Class>>,
        /// The `stablehlo!` block.
        stablehlo: Option<ValueBlock>,
        /// The `prepare!` block.
        prepare: Option<PrepareBlock>,
        /// The `batch!` block.
        batch: Option<BatchBlock>,
    },
}

/// Where an op's forward rule comes from.
pub enum Jvp {
    /// `jvp!(|dx| …)`.
    Block(RuleBlock),
    /// The transpose of the `vjp!` block.
    Reverse,
    /// `jvp!(zero)`, or an op with no differentiable input or output.
    Zero,
    /// The op itself, applied to the tangents of each group in which it is linear.
    Derived,
    /// A composite's body, or a lane kernel with `jvp!(derive)`.
    Body,
    /// `jvp!(unsupported)`.
    Unsupported,
}

/// A `transpose!` block.
pub struct Transpose {
    /// The inputs in which the op is jointly linear.
    pub inputs: &'static [usize],
    /// Whether the op is linear in each member of a slice separately, instead of in the slice as a whole.
    pub each: bool,
    /// The adjoint.
    pub adjoint: Adjoint,
}

/// Where the adjoint of a linear op comes from.
pub enum Adjoint {
    /// A closure.
    Block(RuleBlock),
    /// A composite's body.
    Body,
    /// `transpose!(a, unsupported)`.
    Unsupported,
}
