//! The passes' representation of tangents and cotangents. `None` is a symbolic zero.

use crate::declare::Operator;
use crate::prelude::*;
use crate::trace::{Tangent, apply_to_values, zeros};

pub(super) type Tangents = SmallVec<[Option<ValueId>; 4]>;

/// Wraps tangents for a rule's block. An absent tangent becomes a typed zero.
pub(super) fn handles(tangents: &[Option<ValueId>], types: &[Type]) -> SmallVec<[Tangent; 4]> {
    let handle = |(tangent, ty): (&Option<_>, &Type)| {
        tangent.map_or_else(|| Tangent::zero_of(ty.clone()), Tangent::new)
    };
    tangents.iter().zip(types).map(handle).collect()
}

pub(super) fn accumulate(total: &mut Option<ValueId>, term: ValueId) -> Result<()> {
    *total = Some(total.map_or(Ok(term), |total| apply_to_values(Operator::Add, &[total, term]))?);
    Ok(())
}

/// Turns a symbolic zero into an array, for an output.
pub(super) fn materialize(tangent: Option<ValueId>, ty: &Type) -> ValueId {
    tangent.unwrap_or_else(|| zeros(ty))
}
