//! Lowers prefix sums, and the ops that read or write at positions known only at run time.

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Axis, Indexing, Layout, Node, Placement};

use super::dataflow::{View, Work};
use super::grid::Value;
use super::{Lowering, Views};
use crate::backend::routine::{Indexed, PlacedParts, PrefixSum, Routine, Window};

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let [array, indices] = [0, 1].map(|index| self.readable(&operands[index]));
        let others = Layout::row_major(&indexing.domain);
        let routine = indexed(node, indexing, [&array.layout, &indices.layout, &others]);
        self.routine(Routine::Gather(Box::new(routine)), &[array, indices], &node.def.results[0])
    }

    pub(super) fn scatter(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let ty = &node.def.results[0];
        let [indices, updates] = [1, 2].map(|index| self.readable(&operands[index]));
        let layouts =
            [&Layout::row_major(ty.shape()), &indices.layout, &updates.layout.broadcast(&indexing.domain)];
        let routine = Routine::Scatter(Box::new(indexed(node, indexing, layouts)));
        self.update(&operands[0], ty, routine, &[indices, updates])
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
