//! The carries of a transposed scan that only add up terms, such as the gradient by a value that every step shares.
//!
//! Added one after another, two million `f32` terms are 1.5% off. The graph says nothing of the remedy, which would
//! hide that a step is linear and that most terms are sparse. Each back end has its own.

use std::sync::Arc;

use super::{Control, Def, Region, ValueId};
use crate::error::Result;
use crate::ids::{Id, IdVec};
use crate::primitive::Operator;

/// How many steps may add to a sum plainly.
pub(crate) const BLOCK: usize = 64;

/// A carry that nothing reads but a chain of additions, which ends in its next value.
pub(crate) struct Sum {
    pub result: usize,
    /// The results of those additions, each with the position of its operand that is the sum so far.
    pub additions: Vec<(ValueId, usize)>,
    /// Adds two values of its type.
    pub add: Arc<Def>,
}

impl Region {
    /// The sums that have more than a [`BLOCK`] of steps.
    pub fn long_sums(&self) -> Vec<Sum> {
        if !matches!(self.control, Control::Scan { length, is_transposed: true, .. } if length > BLOCK) {
            return Vec::new();
        }
        let step = &self.graphs[0];
        let (mut reads, mut readers): (IdVec<_, usize>, _) = (step.table([]), step.table([]));
        for node in step.steps() {
            for (side, &operand) in node.operands.iter().enumerate() {
                (reads[operand], readers[operand]) = (reads[operand] + 1, Some((node, side)));
            }
        }
        step.outputs.iter().for_each(|&output| reads[output] += 1);
        let follow = |(operand, result)| {
            let (mut total, mut additions) = (ValueId::new(operand), Vec::new());
            let ty = step.nodes.ty(total);
            while let (1, Some((node, side))) = (reads[total], readers[total]) {
                node.call().filter(|call| {
                    step.roles.plays(&call.op, Operator::Add) && call.operands.iter().all(|own| own == ty)
                })?;
                total = node.first;
                additions.push((total, side));
            }
            let is_sum = reads[total] == 1 && total == step.outputs[result] && !additions.is_empty();
            (is_sum && ty.dtype().is_differentiable()).then(|| Sum {
                result,
                additions,
                add: step.nodes.owner(total).def.clone(),
            })
        };
        self.carries().filter_map(follow).collect()
    }
}

/// Pairwise summation of the totals of blocks, for a back end that has only whole arrays. Entry `k` holds 2ᵏ blocks, or none.
pub(crate) struct PartialSums<T>(Vec<Option<T>>);

impl<T> PartialSums<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, mut block: T, mut add: impl FnMut(&T, &T) -> Result<T>) -> Result<()> {
        for entry in &mut self.0 {
            match entry.take() {
                Some(earlier) => block = add(&earlier, &block)?,
                None => {
                    *entry = Some(block);
                    return Ok(());
                }
            }
        }
        self.0.push(Some(block));
        Ok(())
    }

    pub fn total(self, last: T, mut add: impl FnMut(&T, &T) -> Result<T>) -> Result<T> {
        self.0.into_iter().flatten().try_fold(last, |total, earlier| add(&earlier, &total))
    }
}
