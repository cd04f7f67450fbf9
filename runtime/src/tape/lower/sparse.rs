//! Sums of small parts among zeros, which is what the gradient of many slices is.
//!
//! Each term would otherwise be as large as the whole, and the sum quadratic. So a small pad waits to see if
//! it is only added to others, and then all are added to one array in place.

use smallvec::smallvec;

use super::Lowering;
use super::grid::Value;
use crate::array::{Literal, Type};
use crate::graph::ValueId;
use crate::layout::Layout;
use crate::primitive::{Placement, Reduction};
use crate::tape::dataflow::{View, Work};
use crate::tape::routine::{Parts, Routine};

/// A part is small if so many would fit in the whole.
const SMALL: usize = 8;
/// No more parts than this are added as a grid, which fuses.
const FEW: usize = 4;

#[derive(Default)]
pub(super) struct Sparse {
    dense: Option<Value>,
    parts: Vec<(Placement, Value)>,
}

impl Lowering<'_> {
    /// Sets a pad aside, if its part is small and it has one reader.
    pub(super) fn defer_pad(
        &mut self,
        result: ValueId,
        placements: &[Placement],
        operands: &[ValueId],
    ) -> bool {
        let size = self.graph.nodes.ty(result).size();
        let [placement] = placements else { return false };
        let is_small =
            size > self.thresholds.unrolled && (1..=size / SMALL).contains(&placement.domain.size());
        if is_small && self.uses[result] == 1 {
            let parts = vec![(placement.clone(), self.value(operands[0]))];
            self.sparse.insert(result, Sparse { dense: None, parts });
        }
        self.sparse.contains_key(&result)
    }

    /// Sets a sum aside, if one of its terms was and has no other reader.
    pub(super) fn defer_sum(&mut self, result: ValueId, operands: &[ValueId]) -> bool {
        let ty = self.graph.nodes.ty(result);
        let is_sparse = |this: &Self, term| {
            this.sparse.contains_key(&term) && this.uses[term] == 1 && this.graph.nodes.ty(term) == ty
        };
        if !operands.iter().any(|&term| is_sparse(self, term))
            || operands.iter().any(|&term| self.graph.nodes.ty(term) != ty)
        {
            return false;
        }
        let mut sum = Sparse::default();
        for &term in operands {
            let taken = if is_sparse(self, term) { self.sparse.remove(&term) } else { None };
            let Sparse { dense, mut parts } =
                taken.unwrap_or_else(|| Sparse { dense: Some(self.value(term)), parts: Vec::new() });
            if parts.len() > sum.parts.len() {
                std::mem::swap(&mut parts, &mut sum.parts);
            }
            sum.parts.append(&mut parts);
            sum.dense = sum.dense.take().into_iter().chain(dense).reduce(|a, b| self.add(a, b, ty));
        }
        self.sparse.insert(result, sum);
        true
    }

    /// Lowers a value that was set aside.
    pub(super) fn settle(&mut self, Sparse { dense, parts }: Sparse, ty: &Type) -> Value {
        if parts.len() <= FEW {
            let pads = Vec::from_iter(
                parts.into_iter().map(|(placement, part)| self.place(&[placement], &[part], ty)),
            );
            return dense.into_iter().chain(pads).reduce(|a, b| self.add(a, b, ty)).expect("there is a part");
        }
        let array = self.fresh(&dense.unwrap_or_else(|| Value::Whole(View::splat(Literal::ZERO, ty))), ty);
        let whole = self.flow.view(array);
        let (mut reads, mut layouts) = (super::Views::from_elem(whole.clone(), 1), Vec::new());
        for (Placement { domain, from, to }, part) in parts {
            let view = self.readable(&part.through(&from, &domain));
            layouts.push(Layout::merged_together([view.layout.clone(), whole.layout.through(&to, &domain)]));
            reads.push(view);
        }
        self.push(
            Work::Routine(Routine::AddParts(Parts { dtype: ty.dtype(), layouts })),
            reads,
            smallvec![array],
        );
        Value::Whole(whole)
    }

    fn add(&mut self, a: Value, b: Value, ty: &Type) -> Value {
        let formula = self.formulas.fold(ty.dtype(), Reduction::Sum);
        self.apply(formula, &[a, b], std::slice::from_ref(ty)).remove(0)
    }
}
