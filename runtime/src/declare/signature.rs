//! Type inference and promotion: resolves a call's type arguments from the element types of its operands.

use super::{Op, Slot, SlotType};
use crate::prelude::*;

/// An operand's element type. A literal, or a weakly typed value, has only a kind and no width.
#[derive(Clone, Copy)]
pub(crate) enum Given {
    Typed(DType),
    Literal(Kind),
}

/// The types for which an op is instantiated.
pub(crate) struct Signature {
    /// One per type parameter.
    pub type_args: SmallVec<[DType; 8]>,
    /// The type that each operand is converted to.
    pub operands: SmallVec<[DType; 4]>,
    /// Whether the results are weakly typed, because only literals determined their types.
    pub is_weak: bool,
}

impl Signature {
    pub fn resolve(op: &Op, given: &[Given]) -> Result<Self> {
        let rule = op.rule();
        let mut pairs = SmallVec::<[_; 4]>::new();
        op.slots(given.len()).zip(given).for_each(|(slot, &given)| pairs.push((slot, given)));
        let slots = || pairs.iter().copied();

        // The common type of all the operands, if the op is elementwise, takes only integers, and allows that type.
        let integer_type = |allowed: &[DType]| {
            let dtype = common_type(given.iter().copied())?.dtype();
            let is_integer_op = allowed.iter().all(|dtype| dtype.kind() == Kind::Integer);
            (rule.is_elementwise() && is_integer_op && allowed.contains(&dtype)).then_some(dtype)
        };

        let mut type_args = SmallVec::new();
        let mut is_set_by_literals = true;
        for (param, allowed) in rule.0.type_params.iter().enumerate() {
            let mut constraints = slots().filter_map(|(slot, given)| match (slot.ty, given) {
                (SlotType::Param(p), _) if p == param => Some(given),
                (SlotType::RealOf(p) | SlotType::ComplexOf(p), _) if p == param => Some(given.real()),
                _ => None,
            });
            let dtype = match common_type(constraints.clone()) {
                Some(Given::Typed(dtype)) => dtype,
                // `1 << n` has the type of `n`.
                Some(Given::Literal(Kind::Integer)) if let Some(dtype) = integer_type(allowed) => dtype,
                Some(Given::Literal(kind)) => literal_dtype(kind, allowed),
                None => rule.0.selector.map_or(DType::F64, |selector| selector(op)),
            };
            ensure!(allowed.contains(&dtype), "it is not defined on {dtype}, only on {}", list(*allowed));
            let fixes_type = |own: DType| own.is_differentiable() || own.kind() == dtype.kind();
            is_set_by_literals &=
                !constraints.any(|given| matches!(given, Given::Typed(own) if fixes_type(own)));
            type_args.push(dtype);
        }

        // Only the operands that determine a result's type count here, which excludes an array op's indices.
        let sets_results = |slot: &Slot| {
            let is_shared = |param| rule.0.outputs.iter().any(|output| output.param() == Some(param));
            slot.ty == SlotType::Any || slot.param().is_some_and(is_shared)
        };
        if !rule.is_elementwise() {
            let sources = slots().filter(|(slot, _)| sets_results(slot)).map(|(_, given)| given);
            is_set_by_literals = matches!(common_type(sources), Some(Given::Literal(_)));
        }
        let is_generic = |slot: &Slot| !matches!(slot.ty, SlotType::Fixed(_));
        let is_weak =
            is_set_by_literals && rule.0.selector.is_none() && rule.0.outputs.iter().all(is_generic);

        let wanted = |slot: &Slot, operand: Given| {
            if slot.ty == SlotType::Index {
                let dtype = operand.dtype();
                ensure!(dtype.kind() == Kind::Integer, "`{}` must be an integer, not {dtype}", slot.name);
                return Ok(dtype);
            }
            let Some(wanted) = slot.dtype(&type_args) else {
                // A literal passed to a composite takes the common type of all the operands that are not indices.
                let data = slots().filter(|(slot, _)| slot.ty != SlotType::Index).map(|(_, given)| given);
                return Ok(match operand {
                    Given::Typed(dtype) => dtype,
                    Given::Literal(_) => common_type(data).unwrap_or(operand).dtype(),
                });
            };
            let fits = match operand {
                Given::Typed(dtype) => dtype.promote(wanted) == wanted,
                Given::Literal(kind) => kind <= wanted.kind(),
            };
            ensure!(fits, "`{}` must be {wanted}, not {}", slot.name, operand.dtype());
            Ok(wanted)
        };
        let mut operands = SmallVec::new();
        slots().try_for_each(|(slot, operand)| wanted(slot, operand).map(|dtype| operands.push(dtype)))?;
        Ok(Self { operands, type_args, is_weak })
    }
}

impl Given {
    fn dtype(self) -> DType {
        match self {
            Self::Typed(dtype) => dtype,
            Self::Literal(kind) => kind.default_dtype(),
        }
    }

    fn real(self) -> Self {
        match self {
            Self::Typed(dtype) => Self::Typed(dtype.real()),
            Self::Literal(kind) => Self::Literal(kind.min(Kind::Real)),
        }
    }
}

impl Slot {
    /// The type parameter that sets its element type.
    fn param(&self) -> Option<usize> {
        match self.ty {
            SlotType::Param(param) | SlotType::RealOf(param) | SlotType::ComplexOf(param) => Some(param),
            SlotType::Fixed(_) | SlotType::Any | SlotType::Captures | SlotType::Index => None,
        }
    }

    /// The element type of this slot, or `None` for a composite's slot, which does not declare one.
    pub(crate) fn dtype(&self, type_args: &[DType]) -> Option<DType> {
        match self.ty {
            SlotType::Param(param) => Some(type_args[param]),
            SlotType::RealOf(param) => Some(type_args[param].real()),
            SlotType::ComplexOf(param) => Some(type_args[param].complex()),
            SlotType::Fixed(dtype) => Some(dtype),
            SlotType::Any | SlotType::Captures | SlotType::Index => None,
        }
    }
}

/// The type to which all the operands promote. Literals are promoted last, so that a literal never sets a width.
fn common_type(operands: impl Iterator<Item = Given>) -> Option<Given> {
    let (mut typed, mut literal) = (None, None);
    for operand in operands {
        match operand {
            Given::Typed(dtype) => typed = Some(typed.map_or(dtype, |other| dtype.promote(other))),
            Given::Literal(kind) => literal = literal.max(Some(kind)),
        }
    }
    let typed = typed.map(|dtype| Given::Typed(dtype.promote_literal(literal.unwrap_or(Kind::Bool))));
    typed.or(literal.map(Given::Literal))
}

/// The type for operands that are all literals: the default type of the lowest kind that holds them and that the op
/// allows.
fn literal_dtype(kind: Kind, allowed: &[DType]) -> DType {
    let kinds = [Kind::Bool, Kind::Integer, Kind::Real, Kind::Complex].into_iter().filter(|&k| k >= kind);
    kinds.map(Kind::default_dtype).find(|dtype| allowed.contains(dtype)).unwrap_or(kind.default_dtype())
}
