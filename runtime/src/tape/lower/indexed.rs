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
use crate::tape::dataflow::{Base, FormulaId, Origin, View, Work};
use crate::tape::routine::{Indexed, Routine, Scan, Window};

/// The most scatters that one sum moves past.
const MOST_MOVED: usize = 32;

/// Additions at some positions of an array, which can be made again to another array.
#[derive(Clone)]
pub(super) struct Scattered {
    base: Value,
    routine: Routine,
    /// The positions and the updates.
    reads: [View; 2],
    op: &'static str,
}

fn is_zero(value: &Value) -> bool {
    matches!(value, Value::Whole(View { base: Base::Splat(number), .. }) if number.is_zero())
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
        let (routine, base) =
            (Routine::Scatter(Box::new(indexed(node, indexing, layouts))), operands[0].clone());
        self.scatter_onto(Scattered { base, routine, reads: [indices, updates], op: self.ops[0] }, ty)
    }

    fn scatter_onto(&mut self, scattered: Scattered, ty: &Type) -> Value {
        let (array, [indices, updates]) = (self.fresh(&scattered.base, ty), scattered.reads.clone());
        let (work, view) = (Work::Routine(scattered.routine.clone()), self.flow.view(array));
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
        let side = (0..2).rev().find(|&side| {
            let term = self.value(operands[side]);
            self.uses[operands[side]] == 1 && self.as_scattered(&term, ty).is_some()
        })?;
        let [other, mut base] = [1 - side, side].map(|side| self.value(operands[side]));
        let mut moved = Vec::new();
        while let Some(scattered) = self.as_scattered(&base, ty).filter(|_| moved.len() < MOST_MOVED) {
            base = scattered.base.clone();
            moved.push(scattered);
        }
        let sum = match is_zero(&base) {
            true => other.broadcast(ty.shape()),
            false => self.apply(add, &[other, base], std::slice::from_ref(ty)).remove(0),
        };
        Some(
            moved
                .into_iter()
                .rfold(sum, |base, scattered| self.scatter_onto(Scattered { base, ..scattered }, ty)),
        )
    }

    fn as_scattered(&self, value: &Value, ty: &Type) -> Option<Scattered> {
        let view = value.view().filter(|view| view.layout.shape() == *ty.shape() && !view.is_conjugate)?;
        self.scattered
            .get(&self.flow.whole(view).filter(|&array| self.flow.arrays[array].ty == *ty)?)
            .cloned()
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
        let window = Box::new(Window::new(&view, &update.layout, &start));
        if is_zero(&operands[0]) {
            let (routine, reads) = (Routine::AddWindow(window.clone()), [start.clone(), update.clone()]);
            self.scattered
                .insert(array, Scattered { base: operands[0].clone(), routine, reads, op: self.ops[0] });
        }
        self.push(
            Work::Routine(Routine::Overwrite(window)),
            smallvec![view.clone(), start, update],
            smallvec![array],
        );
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
