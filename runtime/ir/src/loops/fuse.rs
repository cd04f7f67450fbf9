//! Loop fusion: computes elementwise arrays of one shape in one loop, so that intermediates need no memory.
//!
//! A deferred value has a [`Slot`] without an array. Before emitting code that reads a value, call
//! [`force`](Lowering::force) on it.

use super::lower::Lowering;
use super::memory::{Slot, Work};
use super::value::{Recipe, UNROLLED, Value};
use crate::prelude::*;

pub(super) struct PendingLoop {
    shape: Shape,
    /// Each deferred value with its recipe. A recipe may read earlier members, but only at the same position.
    members: Vec<(Value, Value)>,
}

impl Value {
    /// Visits the slots that the value reads. `visit` gets `shape` back if the slot is read only at the same position
    /// in that shape, and `None` otherwise.
    pub fn for_each_slot(&self, shape: Option<&Shape>, visit: &mut dyn FnMut(&Slot, Option<&Shape>)) {
        let shape = shape.filter(|&shape| shape == self.ty.shape());
        match &self.recipe {
            Recipe::Stored(slot) => visit(slot, shape),
            Recipe::Computed(.., operands) => operands.iter().for_each(|a| a.for_each_slot(shape, visit)),
            other => other.operands().iter().for_each(|operand| operand.for_each_slot(None, visit)),
        }
    }

    /// Whether the value's elements depend on a position in this shape only through the row-major offset.
    fn is_flat(&self, shape: &Shape) -> bool {
        match &self.recipe {
            Recipe::Registers(elements) => elements.len() == 1,
            _ if self.ty.shape() != shape => false,
            Recipe::Stored(_) => true,
            Recipe::Computed(.., operands) => operands.iter().all(|operand| operand.is_flat(shape)),
            _ => false,
        }
    }
}

impl Lowering {
    /// Defers a value to the pending loop of its shape, which is emitted later. A small value is computed immediately.
    pub fn deferred(&mut self, value: Value) -> Value {
        if value.ty.size() <= UNROLLED {
            return self.computed(&value);
        }
        let shape = value.ty.shape().clone();
        self.force_beyond(&value, Some(&shape));
        let target = self.promise(&value.ty);
        let members = vec![(target.clone(), value)];
        match self.pending_loops.iter_mut().find(|pending| pending.shape == shape) {
            Some(pending) => pending.members.extend(members),
            None => self.pending_loops.push(PendingLoop { shape, members }),
        }
        target
    }

    /// Computes the deferred values that this one reads.
    pub fn force(&mut self, value: &Value) {
        self.force_beyond(value, None);
    }

    pub fn force_all(&mut self) {
        for pending in std::mem::take(&mut self.pending_loops) {
            self.run(pending);
        }
    }

    /// Like `force`, but a deferred value of shape `joined` that is read only at the same position stays pending.
    fn force_beyond(&mut self, value: &Value, joined: Option<&Shape>) {
        value.for_each_slot(joined, &mut |slot, aligned| {
            let Some(shape) = slot.deferred_shape().filter(|shape| Some(shape) != aligned) else { return };
            let index = self.pending_loops.iter().position(|pending| pending.shape == shape);
            let pending = self.pending_loops.remove(index.expect("a deferred value is in a pending"));
            self.run(pending);
        });
    }

    fn run(&mut self, PendingLoop { shape, mut members }: PendingLoop) {
        let is_flat = members.iter().all(|(_, value)| value.is_flat(&shape));
        let free = self.pool.borrow().len();
        self.for_each_offset(&shape, is_flat, &mut |this, position| {
            let results = members.drain(..).map(|(target, value)| {
                let parts = this.element(&value, position);
                target.fulfil_with_element(parts.clone());
                (target, parts)
            });
            let results = Vec::from_iter(results);
            // Dropping the recipes has freed their arrays. Later turns still read them, so they must not be reused yet.
            let read = this.pool.borrow_mut().split_off(free);
            // Only a value that is still referenced is read after the loop, and needs memory.
            for (target, parts) in results.into_iter().filter(|(target, _)| !target.is_owned()) {
                this.fulfil_with_array(&target);
                this.store(&target, position, &parts);
            }
            this.pool.borrow_mut().extend(read);
        });
    }

    /// Emits the work for each element of a value.
    pub fn for_each_of(&mut self, value: &Value, work: Work<'_>) {
        self.for_each_offset(value.ty.shape(), value.is_flat(value.ty.shape()), work);
    }

    /// If `is_flat`, collapses the nest to one loop over the offset, which it passes as the index of the stride-1 axis.
    fn for_each_offset(&mut self, shape: &Shape, is_flat: bool, work: Work<'_>) {
        let last =
            shape.iter().rposition(|&extent| extent > 1).filter(|_| is_flat && shape.size() > UNROLLED);
        let line = |last| (0..shape.rank()).map(|axis| if axis == last { shape.size() } else { 1 }).collect();
        self.for_each(&last.map_or_else(|| shape.clone(), line), work);
    }
}
