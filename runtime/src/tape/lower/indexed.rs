//! Lowers the ops that read or write at positions known only at run time, and running sums.

use std::sync::Arc;

use smallvec::smallvec;

use super::Lowering;
use super::grid::Value;
use crate::array::Type;
use crate::error::Result;
use crate::graph::{Node, ValueId};
use crate::layout::{Axis, Layout};
use crate::primitive::Indexing;
use crate::tape::dataflow::{FormulaId, Origin, View, Work};
use crate::tape::routine::{Indexed, Routine, Scan, Window};

/// A scatter that has been lowered, so that it can be done again to another array.
#[derive(Clone)]
pub(super) struct Scattered {
    base: Value,
    routine: Indexed,
    /// The indices and the updates.
    reads: [View; 2],
    op: &'static str,
}

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let [array, indices] = [0, 1].map(|index| self.readable(&operands[index]));
        let others = Layout::row_major(&indexing.domain);
        let routine = indexed(node, indexing, [&array.layout, &indices.layout, &others]);
        self.routine(Routine::Gather(Box::new(routine)), [array, indices], &node.def.results[0])
    }

    pub(super) fn scatter(&mut self, node: &Node, indexing: &Indexing, operands: &[Value]) -> Value {
        let (ty, [indices, updates]) =
            (&node.def.results[0], [1, 2].map(|index| self.readable(&operands[index])));
        let layouts =
            [&Layout::row_major(ty.shape()), &indices.layout, &updates.layout.broadcast(&indexing.domain)];
        let (routine, base) = (indexed(node, indexing, layouts), operands[0].clone());
        self.scatter_onto(Scattered { base, routine, reads: [indices, updates], op: self.ops[0] }, ty)
    }

    fn scatter_onto(&mut self, scattered: Scattered, ty: &Type) -> Value {
        let (array, [indices, updates]) = (self.fresh(&scattered.base, ty), scattered.reads.clone());
        let (work, view) =
            (Work::Routine(Routine::Scatter(Box::new(scattered.routine.clone()))), self.flow.view(array));
        self.ops = smallvec![scattered.op];
        self.push(work, smallvec![view.clone(), indices, updates], smallvec![array]);
        self.scattered.insert(array, scattered);
        Value::Whole(view)
    }

    /// Turns `a + scatter(x)` into `scatter(a + x)`, which saves a pass and an array, and only reorders a sum.
    pub(super) fn scatter_into_sum(
        &mut self,
        add: FormulaId,
        operands: &[ValueId],
        ty: &Type,
    ) -> Option<Value> {
        let (side, scattered) = (0..2).rev().find_map(|side| {
            let Value::Whole(view) = &self.value(operands[side]) else { return None };
            let array = self.flow.whole(view).filter(|&array| self.flow.arrays[array].ty == *ty)?;
            let scattered = self.scattered.get(&array).filter(|_| self.uses[operands[side]] == 1)?;
            (view.layout.shape() == *ty.shape()).then(|| (side, scattered.clone()))
        })?;
        let terms = [self.value(operands[1 - side]), scattered.base.clone()];
        let base = self.apply(add, &terms, std::slice::from_ref(ty)).remove(0);
        Some(self.scatter_onto(Scattered { base, ..scattered }, ty))
    }

    pub(super) fn window(&mut self, operands: &[Value], ty: &Type) -> Value {
        if operands[0].shape() == *ty.shape() {
            return operands[0].clone();
        }
        let [array, start] = [0, 1].map(|index| self.readable(&operands[index]));
        let window = Window::new(&array, &Layout::row_major(ty.shape()), &start);
        self.routine(Routine::Window(Box::new(window)), [array, start], ty)
    }

    pub(super) fn overwrite(&mut self, operands: &[Value], ty: &Type) -> Value {
        match operands[1].shape().size() {
            0 => return operands[0].clone(),
            size if size == ty.size() => return operands[1].clone(),
            _ => {}
        }
        let [update, start] = [1, 2].map(|index| self.readable(&operands[index]));
        let array = self.fresh(&operands[0], ty);
        let view = self.flow.view(array);
        let work = Work::Routine(Routine::Overwrite(Box::new(Window::new(&view, &update.layout, &start))));
        self.push(work, smallvec![view.clone(), start, update], smallvec![array]);
        Value::Whole(view)
    }

    pub(super) fn scan(&mut self, axis: usize, operand: &Value, ty: &Type) -> Result<Value> {
        let view = self.joined(operand);
        let scan = Scan { dtype: ty.dtype(), extent: ty.shape()[axis], width: ty.shape().strides()[axis] };
        let reads = [self.copied(&view)?];
        Ok(self.routine(Routine::Scan(scan), reads, ty))
    }

    pub(super) fn readable(&mut self, value: &Value) -> View {
        let view = self.joined(value);
        self.in_memory(&view)
    }

    pub(super) fn routine<const N: usize>(&mut self, routine: Routine, reads: [View; N], ty: &Type) -> Value {
        let (work, types) = (Work::Routine(routine), std::slice::from_ref(ty));
        Value::Whole(self.task(work, reads.into_iter().collect(), types, || Origin::Computed).remove(0))
    }
}

/// Takes the layouts of the array and the indices in their own shapes, and the third on the domain.
fn indexed(node: &Node, indexing: &Indexing, [array, indices, others]: [&Layout; 3]) -> Indexed {
    let Indexing { domain, axis, .. } = indexing;
    let along: Axis = array.axes[*axis];
    let layouts =
        [array.through(&indexing.array, domain), indices.through(&indexing.indices, domain), others.clone()];
    Indexed::new(Arc::clone(&node.def), *axis, along, layouts)
}
