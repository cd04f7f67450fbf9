//! Joins the results of a branch's arms, once each has run for its own examples.

use itertools::izip;

use super::predicate::{Idle, is_table};
use crate::declare::Operator;
use crate::graph::{Graph, Region};
use crate::prelude::*;
use crate::trace::{apply_to_values, zeros};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Join {
    Select,
    /// An arm updates this operand or passes it on. Each arm leaves it as it is for the other's examples, and the second starts from what the first left.
    Chain(usize),
    /// Both arms give a sparse array, which is zero for the examples that do not take them.
    Add,
}

/// A join for each result of a `cond`, given what its arms give for inactive examples.
pub(super) fn joins(
    region: &Region,
    idle: [&[Option<Idle>]; 2],
    operands: &[ValueId],
    is_mapped: &[bool],
) -> Vec<Join> {
    let (types, mut chained) = (region.operand_types(), FxHashSet::default());
    let joins = izip!(idle[0], idle[1], region.result_types()).map(|(a, b, ty)| match (*a, *b) {
        _ if !is_table(&ty) => Join::Select,
        (Some(Idle::Input(at)), _) | (_, Some(Idle::Input(at)))
            if is_mapped[at] && types[at] == ty && chained.insert(operands[at]) =>
        {
            Join::Chain(at)
        }
        (Some(Idle::Zero), Some(Idle::Zero)) if ty.dtype().is_differentiable() => Join::Add,
        _ => Join::Select,
    });
    joins.collect()
}

impl Join {
    pub fn of(self, a: ValueId, b: ValueId, select: impl FnOnce() -> Result<ValueId>) -> Result<ValueId> {
        match self {
            Self::Select => select(),
            Self::Chain(_) => Ok(b),
            Self::Add => apply_to_values(Operator::Add, &[a, b]),
        }
    }

    /// Replaces each chained table among the operands by the first arm's result.
    pub fn advance(joins: &[Self], operands: &mut [ValueId], results: &[ValueId]) {
        let chained = joins.iter().zip(results).filter_map(|(join, &result)| match *join {
            Self::Chain(at) => Some((operands[at], result)),
            _ => None,
        });
        let chained = FxHashMap::from_iter(chained);
        operands.iter_mut().for_each(|operand| *operand = *chained.get(operand).unwrap_or(operand));
    }

    /// The outputs of an arm that is skipped, in place of those that it gives if `taken`.
    pub fn skipped(joins: &[Self], inputs: &[ValueId], taken: &Graph) -> Vec<ValueId> {
        let outputs = izip!(joins, taken.output_types());
        outputs.map(|(&join, ty)| if let Self::Chain(at) = join { inputs[at] } else { zeros(&ty) }).collect()
    }
}
