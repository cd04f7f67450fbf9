//! Joins the results of a branch's arms, once each has run for its own examples.

use itertools::izip;

use super::predicate::{Idle, is_worth_masking, trivially_idle};
use crate::declare::Operator;
use crate::graph::{Graph, Region};
use crate::prelude::*;
use crate::trace::{apply_to_values, zeros};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Join {
    Select,
    /// An arm updates this operand or passes it on. Each arm leaves it as it is for the other's examples, and the second starts from what the first left.
    Chain(usize),
    /// The first arm leaves this operand as it is for the other's examples, and the second only passes it on. So the second need not wait for the first.
    First(usize),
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
    let passed_on = trivially_idle(&region.graphs[1]);
    let each = izip!(idle[0], idle[1], passed_on, region.result_types());
    let joins = each.map(|(a, b, passed_on, ty)| match (*a, *b) {
        _ if !is_worth_masking(&ty) => Join::Select,
        (Some(Idle::Input(at)), _) | (_, Some(Idle::Input(at)))
            if is_mapped[at] && types[at] == ty && chained.insert(operands[at]) =>
        {
            match passed_on {
                Some(Idle::Input(own)) if operands[own] == operands[at] => Join::First(at),
                _ => Join::Chain(at),
            }
        }
        (Some(Idle::Zero), Some(Idle::Zero)) if ty.dtype().is_differentiable() => Join::Add,
        _ => Join::Select,
    });
    joins.collect()
}

impl Join {
    /// The operand that each arm leaves as it is for the other's examples.
    pub fn table(self) -> Option<usize> {
        if let Self::Chain(at) | Self::First(at) = self { Some(at) } else { None }
    }

    pub fn of(self, a: ValueId, b: ValueId, select: impl FnOnce() -> Result<ValueId>) -> Result<ValueId> {
        match self {
            Self::Select => select(),
            Self::Chain(_) => Ok(b),
            Self::First(_) => Ok(a),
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
        outputs.map(|(join, ty)| join.table().map_or_else(|| zeros(&ty), |at| inputs[at])).collect()
    }
}
