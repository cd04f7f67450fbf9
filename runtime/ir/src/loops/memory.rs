//! Puts values in arrays, and decides when an array may be overwritten.
//!
//! A value holds a reference count on each array that it reads, and is dropped after its last use. So the sole owner of
//! an array may update it in place, and an array with no owner is free for another value.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::lower::Lowering;
use super::value::{Position, Recipe, Regs, UNROLLED, Value};
use super::{Array, ArrayId, Bounds, Home, Offset, Read, Statement};
use crate::lane::Reg;
use crate::prelude::*;

/// The free list of local arrays.
pub(super) type Pool = Rc<RefCell<Vec<ArrayId>>>;

/// Emits the code for one position. It is a trait object, so that the loops around it are compiled only once.
pub(super) type Work<'a, T = ()> = &'a mut dyn FnMut(&mut Lowering, &[Offset]) -> T;

pub(super) struct Slot {
    content: RefCell<Content>,
    access: Access,
    /// The bounds of all values stored so far. They cover every load, unless the array is updated in place.
    bounds: Cell<Option<Bounds>>,
}

enum Content {
    Array(ArrayId),
    /// The pending loop of this shape will compute the value.
    Deferred(Shape),
    /// The value's pending loop is being emitted, and has just computed this element.
    Element(Regs),
}

enum Access {
    /// Nothing ever writes the array.
    ReadOnly,
    /// The array belongs to the caller, or to an enclosing loop or branch.
    Lent,
    Local(Pool),
}

impl Slot {
    pub fn array(&self) -> Option<ArrayId> {
        if let Content::Array(array) = *self.content.borrow() { Some(array) } else { None }
    }

    pub fn deferred_shape(&self) -> Option<Shape> {
        if let Content::Deferred(shape) = &*self.content.borrow() { Some(shape.clone()) } else { None }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Access::Local(pool) = &self.access {
            pool.borrow_mut().extend(self.array());
        }
    }
}

impl Value {
    fn stored(ty: &Type, content: Content, access: Access) -> Self {
        let slot = Slot { content: content.into(), access, bounds: None.into() };
        Self::new(ty.clone(), Recipe::Stored(Rc::new(slot)))
    }

    fn slot(&self) -> &Slot {
        let Recipe::Stored(slot) = &self.recipe else { unreachable!("a target is an array") };
        slot
    }

    fn widen_bounds(&self, bounds: Bounds) {
        self.slot().bounds.update(|so_far| Some(so_far.map_or(bounds, |so_far| so_far.join(bounds))));
    }

    /// Forgets the bounds of an array that is updated in place, since a load in a loop may see what a later store
    /// writes.
    fn updated(self) -> Self {
        self.widen_bounds(Bounds::of(self.ty.dtype().real()));
        self
    }

    pub fn fulfil_with_element(&self, parts: Regs) {
        self.slot().content.replace(Content::Element(parts));
    }

    pub fn is_writable(&self) -> bool {
        matches!(&self.recipe, Recipe::Stored(slot) if !matches!(slot.access, Access::ReadOnly))
    }

    /// Whether the value is a writable array that nothing else reads.
    pub fn is_owned(&self) -> bool {
        self.is_writable() && matches!(&self.recipe, Recipe::Stored(slot) if Rc::strong_count(slot) == 1)
    }

    /// Lends an owned array to a body, which may then update it in place.
    pub fn lend(&self) -> Self {
        let array = self.clone().updated().array().expect("it is owned");
        Self::stored(&self.ty, Content::Array(array), Access::Lent).updated()
    }
}

impl Lowering {
    fn declare(&mut self, ty: &Type, home: Home) -> ArrayId {
        let (dtype, length) = (ty.dtype().real(), ty.size() * ty.dtype().parts());
        self.builder.schedule.arrays.push(Array { dtype, length, home })
    }

    /// Declares an array that is an input, an output or a constant.
    pub fn external(&mut self, ty: &Type, home: Home, is_written: bool) -> Value {
        let array = self.declare(ty, home);
        let access = if is_written { Access::Lent } else { Access::ReadOnly };
        let value = Value::stored(ty, Content::Array(array), access);
        value.widen_bounds(Bounds::of_array(&self.builder.schedule.arrays[array]));
        value
    }

    /// A new owned array with unspecified contents.
    pub fn allocate(&mut self, ty: &Type) -> Value {
        let target = self.promise(ty);
        self.fulfil_with_array(&target);
        target
    }

    /// A value that has no array yet, and may never need one.
    pub fn promise(&self, ty: &Type) -> Value {
        Value::stored(ty, Content::Deferred(ty.shape().clone()), Access::Local(self.pool.clone()))
    }

    /// Backs a promise with the free array that is nearest in length, lengthened if necessary, or else with a new
    /// array.
    pub fn fulfil_with_array(&mut self, promise: &Value) {
        let (ty, arrays, mut pool) = (&promise.ty, &mut self.builder.schedule.arrays, self.pool.take());
        let length = ty.size() * ty.dtype().parts();
        // An output's array must have exactly the output's length.
        let fits =
            |free: &Array| free.dtype == ty.dtype().real() && (!self.is_delivering || free.length == length);
        let found = (0..pool.len()).rev().filter(|&index| fits(&arrays[pool[index]]));
        let nearest = found.min_by_key(|&index| arrays[pool[index]].length.abs_diff(length));
        let reused = nearest.map(|index| pool.remove(index));
        self.pool.replace(pool);
        let array = reused.unwrap_or_else(|| self.declare(ty, Home::Local));
        let own = &mut self.builder.schedule.arrays[array].length;
        *own = length.max(*own);
        promise.slot().content.replace(Content::Array(array));
    }

    fn offsets(ty: &Type, position: &[Offset]) -> impl Iterator<Item = Offset> + use<> {
        let first = Offset::within(ty.shape(), position) * ty.dtype().parts() as i64;
        (0..ty.dtype().parts()).map(move |part| first.clone() + &Offset::fixed(part))
    }

    pub fn load(&mut self, slot: &Slot, ty: &Type, position: &[Offset]) -> Regs {
        let array = match &*slot.content.borrow() {
            Content::Array(array) => *array,
            Content::Element(parts) => return parts.clone(),
            Content::Deferred(_) => unreachable!("a value is forced before it is read"),
        };
        let (builder, dtype) = (&mut self.builder, ty.dtype().real());
        let bounds = slot.bounds.get().unwrap_or(Bounds::of(dtype));
        let parts = Self::offsets(ty, position).enumerate().map(|(part, offset)| {
            match (&slot.access, &builder.schedule.arrays[array].home, offset.as_fixed()) {
                (_, Home::Constant(tensor), Some(offset)) => {
                    let value = tensor.data().get(offset / ty.dtype().parts()).parts().nth(part);
                    builder.constant(value.expect("the type has that part"), dtype)
                }
                (Access::ReadOnly, ..) => builder.load_read_only(array, offset, bounds),
                _ => builder.read(Read::Element(array, offset), dtype, bounds),
            }
        });
        parts.collect()
    }

    pub fn store(&mut self, target: &Value, position: &[Offset], parts: &[Reg]) {
        let array = target.array().expect("a target is an array");
        for (offset, &part) in Self::offsets(&target.ty, position).zip(parts) {
            target.widen_bounds(self.builder.schedule.facts[part].bounds);
            self.builder.add(Statement::Store(array, offset, part));
        }
    }

    /// Emits the work for each position of a shape, in row-major order.
    pub fn for_each(&mut self, shape: &Shape, work: Work<'_>) {
        if shape.size() <= UNROLLED {
            let strides = shape.strides();
            for offset in 0..shape.size() {
                let index = |(extent, stride): (&usize, &usize)| Offset::fixed(offset / stride % extent);
                work(self, &Position::from_iter(shape.iter().zip(&strides).map(index)));
            }
            return;
        }
        let loops =
            Vec::from_iter(shape.iter().map(|&n| (n > 1).then(|| self.builder.open_loop(Some(n), None))));
        let indices =
            loops.iter().map(|opened| opened.as_ref().map_or(Offset::default(), |l| Offset::of(l.counter)));
        work(self, &Position::from_iter(indices));
        loops.into_iter().rev().flatten().for_each(|opened| self.builder.close_loop(opened));
    }

    /// A target for [`write`](Self::write), in registers if it is small and otherwise in a new array.
    pub fn blank(&mut self, ty: &Type) -> Value {
        if ty.size() > UNROLLED {
            return self.allocate(ty);
        }
        Value::new(ty.clone(), Recipe::Registers(vec![Regs::new(); ty.size()].into()))
    }

    /// Sets an element of a target that is in registers or in an array.
    pub fn write(&mut self, target: &mut Value, position: &[Offset], parts: Regs) {
        let Recipe::Registers(own) = &mut target.recipe else { return self.store(target, position, &parts) };
        let offset = Offset::within(target.ty.shape(), position).as_fixed();
        Rc::make_mut(own)[offset.expect("a small loop is written out")] = parts;
    }

    /// Materializes a value, from its element at each position.
    pub fn tabulate(&mut self, ty: &Type, element: Work<'_, Regs>) -> Value {
        let mut target = self.blank(ty);
        self.for_each(ty.shape(), &mut |this, position| {
            let parts = element(this, position);
            this.write(&mut target, position, parts);
        });
        target
    }

    pub fn computed(&mut self, value: &Value) -> Value {
        self.force(value);
        self.tabulate(&value.ty, &mut |this, position| this.element(value, position))
    }

    /// The same value, in a form that is cheap to read many times.
    pub fn defer_if_costly(&mut self, value: Value) -> Value {
        if value.is_costly { self.deferred(value) } else { value }
    }

    /// Every part of a small value, in order.
    pub fn registers(&mut self, value: &Value) -> Vec<Reg> {
        let mut regs = Vec::new();
        self.for_each(value.ty.shape(), &mut |this, position| regs.extend(this.element(value, position)));
        regs
    }

    /// Writes a value to the slice of `target` whose leading indices are `outer`.
    pub fn copy(&mut self, target: &Value, outer: &[Offset], value: &Value) {
        self.for_each_of(value, &mut |this, position| {
            let parts = this.element(value, position);
            this.store(target, &[outer, position].concat(), &parts);
        });
    }

    /// The same value in an array that may be written.
    pub fn owned(&mut self, value: Value) -> Value {
        if value.is_owned() {
            return value.updated();
        }
        let target = self.allocate(&value.ty);
        self.copy(&target, &[], &value);
        target.updated()
    }

    /// Writes values to arrays as a parallel move. A value that reads one of the targets is first copied to a
    /// temporary.
    pub fn assign(&mut self, mut moves: Vec<(&Value, Value)>) {
        moves.retain(|(target, value)| target.array() != value.array());
        let changed = Vec::from_iter(moves.iter().filter_map(|(target, _)| target.array()));
        for (target, value) in &mut moves {
            let mut is_clobbered = false;
            value.for_each_slot(Some(target.ty.shape()), &mut |slot, aligned| {
                // An element may overwrite the element that it is computed from.
                let is_own = slot.array() == target.array() && aligned.is_some();
                is_clobbered |= !is_own && slot.array().is_some_and(|array| changed.contains(&array));
            });
            if is_clobbered {
                *value = self.computed(value);
            }
        }
        moves.iter().for_each(|(target, value)| self.copy(target, &[], value));
    }
}
