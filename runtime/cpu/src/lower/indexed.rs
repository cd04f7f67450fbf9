//! Lowers prefix sums, and the ops that read or write at positions known only at run time.

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Axis, Indexing, Layout, Node, Placement, Reduction};

use super::contract::outermost_first;
use super::dataflow::{Base, Origin, View, Work};
use super::formula::Builtin;
use super::grid::Value;
use super::{Lowering, Views};
use crate::backend::routine::{Indexed, PlacedParts, PrefixSum, Routine, Scatter, Window};

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let [array, indices] = [0, 1].map(|index| self.readable(&operands[index]));
        let others = Layout::row_major(&indexing.domain);
        let routine = indexed(node, indexing, [&array.layout, &indices.layout, &others]);
        self.routine(Routine::Gather(Box::new(routine)), &[array, indices], &node.def.results[0])
    }

    pub(super) fn scatter(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let ty = &node.def.results[0];
        if let Some(sums) = self.strided_scatter(indexing, operands, ty) {
            return sums;
        }
        let [indices, updates] = [1, 2].map(|index| self.readable(&operands[index]));
        let layouts =
            [&Layout::row_major(ty.shape()), &indices.layout, &updates.layout.broadcast(&indexing.domain)];
        let routine = Routine::Scatter(Box::new(Scatter {
            indexed: indexed(node, indexing, layouts),
            level: self.level,
        }));
        self.update(&operands[0], ty, routine, &[indices, updates])
    }

    /// The layout whose offsets are these indices, if they are known now and rise evenly along each axis.
    fn as_offsets(&self, indices: &View) -> Option<Layout> {
        let offsets = if let Base::Array(array) = indices.base
            && let Origin::Constant(tensor) = &self.flow.arrays[array].origin
        {
            let (elements, own) = (tensor.as_slice::<i64>().ok()?, indices.layout.distinct());
            let element =
                |step| i32::try_from(elements[own.start.wrapping_add_signed(step)]).ok().map(|x| x as isize);
            let axes = own.axes.iter().map(|&Axis { extent, stride }| {
                Some(Axis { extent, stride: if extent > 1 { element(stride)? - element(0)? } else { 0 } })
            });
            let even = Layout { start: element(0)?.try_into().ok()?, axes: axes.collect::<Option<_>>()? };
            even.offsets().zip(own.offsets()).all(|(index, at)| elements[at] == index as i64).then_some(())?;
            even.broadcast(&indices.layout.shape())
        } else {
            matches!(indices.base, Base::Count).then(|| indices.layout.clone())?
        };
        offsets.axes.iter().all(|axis| axis.stride >= 0).then_some(offsets)
    }

    /// Lowers a large scatter whose indices rise evenly, as in the adjoint of sliding windows. Its targets are then
    /// strided, so it is a reduction, and fuses with the loop that computes its updates.
    fn strided_scatter(&mut self, indexing: &Indexing, operands: &[Value], ty: &Type) -> Option<Value> {
        let Indexing { domain, axis, .. } = indexing;
        (domain.size() > ty.size().max(self.thresholds.large)).then_some(())?;
        let indices = self.as_offsets(operands[1].view()?)?.through(&indexing.indices, domain);
        (indices.offset_range().end <= ty.shape()[*axis].min(i32::MAX as usize) as i128).then_some(())?;
        let whole = Layout::row_major(ty.shape());
        let (mut to, stride) = (whole.through(&indexing.array, domain), whole.axes[*axis].stride);
        to.start += indices.start * stride as usize;
        to.axes.iter_mut().zip(&indices.axes).for_each(|(to, index)| to.stride += index.stride * stride);

        // The loop follows the updates through memory, but its innermost axis must have contiguous totals, or one.
        let updates = self.joined(&operands[2].broadcast(domain));
        let mut order = outermost_first(&updates.layout, (0..domain.rank()).collect());
        let inner = order
            .remove(order.iter().rposition(|&at| domain[at] > 1 && matches!(to.axes[at].stride, 0 | 1))?);
        order.push(inner);
        let mut updates = updates.with_layout(updates.layout.select(&order));
        self.recompute(&mut updates);
        let work = Work::Send(to.select(&order), Some(Reduction::Sum));
        let sums = Value::Whole(self.task(work, smallvec![updates], std::slice::from_ref(ty)).remove(0));
        let add = self.formulas.builtin(Builtin::Fold(Reduction::Sum), ty.dtype());
        Some(self.apply(add, &[operands[0].clone(), sums], std::slice::from_ref(ty)).remove(0))
    }

    /// Checks the indices of a gather or a scatter that has an empty operand, and so moves no element.
    pub(super) fn check_indices(&mut self, node: &Node, axis: usize, operands: &[Value]) {
        if operands[1].shape().size() > 0 {
            let indices = self.readable(&operands[1]);
            let along = Axis { extent: operands[0].shape()[axis], stride: 0 };
            let nowhere = Layout::uniform(&indices.layout.shape());
            let layouts = [nowhere.clone(), indices.layout.clone(), nowhere];
            let check = Indexed::new(Arc::clone(&node.def), axis, along, layouts);
            let nothing = self.routine(Routine::CheckIndices(Box::new(check)), &[indices], &Type::bool([0]));
            self.flow.checked.extend(nothing.view().and_then(View::array));
        }
    }

    /// Copies a value to a new array, and runs a routine that updates the copy in place. The copy is its first operand.
    fn update(&mut self, value: &Value, ty: &Type, routine: Routine, reads: &[View]) -> Value {
        let array = self.fresh(value, ty);
        let (view, mut reads) = (self.flow.view(array), Views::from(reads));
        reads.insert(0, view.clone());
        self.push(Work::Routine(routine), reads, smallvec![array]);
        Value::Whole(view)
    }

    pub(super) fn add_parts(&mut self, places: &[Placement], operands: &[Value], ty: &Type) -> Value {
        let (whole, mut reads, mut layouts) = (Layout::row_major(ty.shape()), Vec::new(), Vec::new());
        for (Placement { domain, from, to }, part) in places.iter().zip(&operands[1..]) {
            let view = self.readable(&part.through(from, domain));
            layouts.push(Layout::merged_together([view.layout.clone(), whole.through(to, domain)]));
            reads.push(view);
        }
        self.update(&operands[0], ty, Routine::AddParts(PlacedParts { dtype: ty.dtype(), layouts }), &reads)
    }

    pub(super) fn window(&mut self, operands: &[Value], ty: &Type) -> Value {
        if operands[0].shape() == *ty.shape() {
            return operands[0].clone();
        }
        let [array, start] = [0, 1].map(|index| self.readable(&operands[index]));
        let result = Layout::row_major(ty.shape());
        let window = Window::new((&array.layout, ty.dtype()), &result, (&start.layout, start.dtype));
        self.routine(Routine::Window(Box::new(window)), &[array, start], ty)
    }

    pub(super) fn overwrite(&mut self, operands: &[Value], ty: &Type) -> Value {
        match operands[1].shape().size() {
            0 => operands[0].clone(),
            size if size == ty.size() => operands[1].clone(),
            _ => self.update_window(Routine::Overwrite, operands, ty),
        }
    }

    pub(super) fn update_window(
        &mut self,
        routine: fn(Box<Window>) -> Routine,
        operands: &[Value],
        ty: &Type,
    ) -> Value {
        let [update, start] = [1, 2].map(|index| self.readable(&operands[index]));
        let whole = Layout::row_major(ty.shape());
        let window = Window::new((&whole, ty.dtype()), &update.layout, (&start.layout, start.dtype));
        self.update(&operands[0], ty, routine(Box::new(window)), &[start, update])
    }

    pub(super) fn prefix_sum(&mut self, axis: usize, operand: &Value, ty: &Type) -> Value {
        let prefix_sum =
            PrefixSum { dtype: ty.dtype(), extent: ty.shape()[axis], width: ty.shape().strides()[axis] };
        let reads = [self.row_major(operand)];
        self.routine(Routine::PrefixSum(prefix_sum), &reads, ty)
    }

    fn readable(&mut self, value: &Value) -> View {
        let view = self.joined(value);
        self.in_memory(&view)
    }

    pub(super) fn routine(&mut self, routine: Routine, reads: &[View], ty: &Type) -> Value {
        Value::Whole(self.task(Work::Routine(routine), reads.into(), std::slice::from_ref(ty)).remove(0))
    }
}

/// The layouts of the array and the indices have their own shapes, while `others` has the shape of the domain.
fn indexed(node: &Node, indexing: &Indexing, [array, indices, others]: [&Layout; 3]) -> Indexed {
    let Indexing { domain, axis, .. } = indexing;
    let layouts =
        [array.through(&indexing.array, domain), indices.through(&indexing.indices, domain), others.clone()];
    Indexed::new(Arc::clone(&node.def), *axis, array.axes[*axis], layouts)
}
