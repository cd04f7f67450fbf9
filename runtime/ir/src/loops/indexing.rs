//! Lowers the ops that read or write at positions known only at run time.

use std::sync::Arc;

use super::lower::Lowering;
use super::total::is_compensated;
use super::value::{Position, Value, mapped};
use super::{Check, Failure, Offset, Statement};
use crate::lane::{Binary, Compare, Instr, Reg};
use crate::layout::Layout;
use crate::module::{Def, IndexMap, Indexing, Placement};
use crate::prelude::*;
use crate::ssa::Site;

/// The most updates whose numbers an `f32` holds exactly. See `scatter_sparsely`.
const MAX_NUMBERED: usize = 1 << f32::MANTISSA_DIGITS;

/// What an update does to the elements of its window.
#[derive(Clone, Copy)]
pub(super) enum Update<'a> {
    Replace,
    /// Adds to them. If the sums are compensated, this is the array of their rounding errors.
    Add(Option<&'a Value>),
}

impl Lowering {
    fn clamped(&mut self, index: Reg, highest: usize) -> Offset {
        let index = self.builder.binary_with(Binary::Max, index, 0);
        let index = self.builder.binary_with(Binary::Min, index, highest as i64);
        self.builder.offset(index)
    }

    /// The start of a window, clamped so that the window fits.
    pub fn start(&mut self, start: &Value, whole: &Shape, window: &Shape) -> Position {
        let firsts = (0..whole.rank()).map(|axis| {
            let first = self.element(start, &[Offset::fixed(axis)])[0];
            self.clamped(first, whole[axis] - window[axis])
        });
        firsts.collect()
    }

    /// Writes a part to its place in an array, or adds it there. `shift` moves that place.
    pub fn put(&mut self, into: &mut Value, at: &Placement, shift: &[Offset], part: &Value, how: Update<'_>) {
        self.for_each(&at.domain, &mut |this, position| {
            let mut element = this.element(part, &mapped(&at.from, &[], position));
            let position = mapped(&at.to, shift, position);
            if let Update::Add(errors) = how {
                element = this.sum_at(into, errors, &position, &element);
            }
            this.write(into, &position, element);
        });
    }

    /// Replaces a window by an update, or adds the update to it.
    pub fn overwrite(&mut self, [array, update, start]: [Value; 3], how: Update<'_>) -> Value {
        // A deferred value that reads the array would keep it from being updated in place.
        self.force_all();
        if update.ty.size() == array.ty.size() && matches!(how, Update::Replace) {
            return update;
        }
        let start = self.start(&start, array.ty.shape(), update.ty.shape());
        let map = IndexMap::identity(array.ty.rank());
        let window = Placement { domain: update.ty.shape().clone(), from: map.clone(), to: map };
        let mut target = self.owned(array);
        self.put(&mut target, &window, &start, &update, how);
        target
    }

    /// Adds each part to an array at its place.
    pub fn add_parts(
        &mut self,
        array: Value,
        places: &[Placement],
        parts: &[Value],
        errors: Option<&Value>,
    ) -> Value {
        self.force_all();
        let mut target = self.owned(array);
        for (place, part) in places.iter().zip(parts) {
            self.put(&mut target, place, &[], part, Update::Add(errors));
        }
        target
    }

    pub fn require(&mut self, holds: Reg, failure: Failure) {
        if self.builder.schedule.program.value(holds) != Some(Literal::Bool(true)) {
            let site = self.builder.label.map_or(Site::UNKNOWN, |label| label.site);
            let check = Check { holds, failure, site, loops: self.loops.clone() };
            self.builder.add(Statement::Check(Box::new(check)));
        }
    }

    /// Emits a bounds check for every index, even if another axis is empty. Returns whether any element is accessed.
    fn check(&mut self, def: &Arc<Def>, indexing: &Indexing, indices: &Value) -> bool {
        let shape = def.call().expect("only a call has a class").operands[0].shape();
        let (axis, extent) = (indexing.axis, shape[indexing.axis]);
        self.for_each(indices.ty.shape(), &mut |this, position| {
            let (index, builder) = (this.element(indices, position)[0], &mut this.builder);
            let [zero, end] =
                [0, extent as i64].map(|n| builder.constant(Literal::Integer(n), indices.ty.dtype()));
            let sides = [builder.compare(Compare::Le, zero, index), builder.compare(Compare::Lt, index, end)];
            let is_inside = builder.binary(Binary::And, sides[0], sides[1]);
            this.require(is_inside, Failure::Index { index, def: def.clone(), axis });
        });
        extent > 0 && indexing.domain.size() > 0
    }

    fn locate(&mut self, indexing: &Indexing, shape: &Shape, indices: &Value, at: &[Offset]) -> Position {
        let index = self.element(indices, &mapped(&indexing.indices, &[], at))[0];
        let mut named = mapped(&indexing.array, &[], at);
        named[indexing.axis] = self.clamped(index, shape[indexing.axis] - 1);
        named
    }

    pub fn gather(&mut self, def: &Arc<Def>, indexing: &Indexing, [array, indices]: [Value; 2]) -> Value {
        let (array, indices) = (self.spread(array, &indexing.domain), self.spread(indices, &indexing.domain));
        self.force(&array);
        self.force(&indices);
        if !self.check(def, indexing, &indices) {
            return self.splat(Literal::ZERO, &def.results[0]);
        }
        self.tabulate(&def.results[0], &mut |this, position| {
            let named = this.locate(indexing, array.ty.shape(), &indices, position);
            this.element(&array, &named)
        })
    }

    /// `errors` holds the rounding error of each element of the array, if the array is a compensated accumulator of a
    /// loop.
    pub fn scatter(
        &mut self,
        def: &Arc<Def>,
        indexing: &Indexing,
        [array, indices, updates]: [Value; 3],
        errors: Option<&Value>,
    ) -> Value {
        let indices = self.spread(indices, &indexing.domain);
        let updates = self.spread(updates, &indexing.domain);
        self.force_all();
        if !self.check(def, indexing, &indices) {
            return array;
        }
        let (ty, target) = (&def.results[0], self.owned(array));
        // In the worst case all indices are equal, and updates that differ only in their index hit the same element.
        let places = Layout::row_major(ty.shape()).through(&indexing.array, &indexing.domain);
        let needs_errors =
            errors.is_none() && is_compensated(ty.dtype(), places.size() / places.distinct_size());
        let named =
            |this: &mut Self, position: &[Offset]| this.locate(indexing, ty.shape(), &indices, position);
        if needs_errors && places.size() <= MAX_NUMBERED.min(ty.size() / 2) {
            self.scatter_sparsely(&target, &indexing.domain, named, &updates);
            return target;
        }
        let own = needs_errors.then(|| self.zeros(ty));
        self.for_each(&indexing.domain, &mut |this, position| {
            let (named, term) = (named(this, position), this.broadcast_at(&updates, position));
            let after = this.sum_at(&target, errors.or(own.as_ref()), &named, &term);
            this.store(&target, &named, &after);
        });
        target
    }

    /// A compensated scatter of a few updates to a large target. Its scratch memory is per update, and not per element.
    ///
    /// During the summation, each indexed element of the target holds the number of its last update, and the element's
    /// sum is kept in the scratch array under that number.
    fn scatter_sparsely(
        &mut self,
        target: &Value,
        domain: &Shape,
        named: impl Fn(&mut Self, &[Offset]) -> Position,
        updates: &Value,
    ) {
        let (dtype, count) = (target.ty.dtype(), domain.size());
        let flat = target.ty.with_shape([count]);
        let (sums, errors) = (self.allocate(&flat), self.zeros(&flat));
        let number = |this: &mut Self, position: &[Offset]| {
            let own = this.builder.evaluate(&Offset::within(domain, position));
            this.builder.push(Instr::Convert(own), dtype.real())
        };
        self.for_each(domain, &mut |this, position| {
            let named = named(this, position);
            let before = this.element(target, &named);
            this.store(&sums, &[Offset::within(domain, position)], &before);
        });
        self.for_each(domain, &mut |this, position| {
            let (named, own) = (named(this, position), number(this, position));
            this.store(target, &named, &[own]);
        });
        self.for_each(domain, &mut |this, position| {
            let (named, term) = (named(this, position), this.broadcast_at(updates, position));
            let last = this.element(target, &named)[0];
            let last = this.builder.push(Instr::Convert(last), DType::I32);
            let last_update = [this.clamped(last, count - 1)];
            let after = this.sum_at(&sums, Some(&errors), &last_update, &term);
            this.store(&sums, &last_update, &after);
        });
        self.for_each(domain, &mut |this, position| {
            let (named, own) = (named(this, position), number(this, position));
            let held = this.element(target, &named);
            let sum = this.element(&sums, &[Offset::within(domain, position)]);
            let is_last = this.builder.compare(Compare::Eq, held[0], own);
            let parts = sum.iter().zip(held).map(|(&sum, held)| this.builder.select(is_last, sum, held));
            let parts = Vec::from_iter(parts);
            this.store(target, &named, &parts);
        });
    }
}
