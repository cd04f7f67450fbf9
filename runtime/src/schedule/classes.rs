//! Lowers each class of array op.

use std::sync::Arc;

use super::lower::Lowering;
use super::total::is_compensated;
use super::value::{Parts, Position, Recipe, UNROLLED, Value, mapped};
use super::{Check, Offset, Statement};
use crate::array::{Literal, Shape, Type};
use crate::graph::{Call, Def};
use crate::lane::{Binary, Compare, Reg};
use crate::layout::Layout;
use crate::primitive::{Class, Contraction, IndexMap, Indexing, Placement, Reduction};

pub(super) fn exactly<const N: usize>(operands: Vec<Value>) -> [Value; N] {
    operands.try_into().ok().expect("the class says how many operands there are")
}

impl Lowering {
    pub fn class(&mut self, def: &Arc<Def>, class: &Class, operands: Vec<Value>) -> Value {
        let ty = &def.results[0];
        match class {
            Class::View(_) | Class::Reshape | Class::Contract(_) => {}
            // A deferred value that reads the array would keep it from being updated in place.
            Class::Scatter(_) | Class::Overwrite => self.force_all(),
            _ => operands.iter().for_each(|operand| self.force(operand)),
        }
        match class {
            Class::Gather(indexing) => self.gather(def, indexing, exactly(operands)),
            Class::Scatter(indexing) => self.scatter(def, indexing, exactly(operands)),
            _ if ty.size() == 0 => self.splat(Literal::ZERO, ty),
            Class::View(map) => {
                let [operand] = exactly(operands);
                self.spread(operand, ty.shape()).view(map.clone(), Vec::new(), ty.shape())
            }
            Class::Reshape => operands[0].clone().reshaped(ty.clone()),
            Class::Iota(axis) => Value::new(ty.clone(), Recipe::Iota(*axis)),
            Class::Place(placements) => self.place(placements, &operands, ty),
            Class::Reduce(reduction, axes) => self.reduce_axes(*reduction, &operands[0], axes, ty),
            Class::Contract(contraction) => {
                let strong = def.call().map_or(&[][..], Call::strong_operands);
                self.contract(contraction, strong, exactly(operands), ty)
            }
            Class::Window => {
                let [array, start] = exactly(operands);
                let start = self.start(&start, array.ty.shape(), ty.shape());
                array.view(IndexMap::identity(ty.rank()), start, ty.shape())
            }
            Class::Overwrite => self.overwrite(exactly(operands), false),
            Class::Scan(axis) => self.running_sum(&operands[0], *axis),
        }
    }

    /// An operand that is about to be read once for each position of a domain.
    pub fn spread(&mut self, operand: Value, domain: &Shape) -> Value {
        if operand.ty.size() < domain.size() { self.settled(operand) } else { operand }
    }

    fn place(&mut self, placements: &[Placement], operands: &[Value], ty: &Type) -> Value {
        if ty.size() <= UNROLLED {
            let mut elements = vec![self.zero(ty.dtype()); ty.size()];
            for (Placement { domain, from, to }, operand) in placements.iter().zip(operands) {
                self.for_each(domain, |this, position| {
                    let offset = Offset::within(ty.shape(), &mapped(to, &[], position)).as_fixed();
                    elements[offset.expect("a small loop is written out")] =
                        this.element(operand, &mapped(from, &[], position));
                });
            }
            return Value::new(ty.clone(), Recipe::Registers(elements.into()));
        }
        let target = self.allocate(ty);
        if placements.iter().map(|part| part.domain.size()).sum::<usize>() < ty.size() {
            let zeros = self.splat(Literal::ZERO, ty);
            self.copy(&target, &[], &zeros);
        }
        for (Placement { domain, from, to }, operand) in placements.iter().zip(operands) {
            self.for_each(domain, |this, position| {
                let parts = this.element(operand, &mapped(from, &[], position));
                this.store(&target, &mapped(to, &[], position), &parts);
            });
        }
        target
    }

    fn reduce_axes(&mut self, reduction: Reduction, operand: &Value, axes: &[usize], ty: &Type) -> Value {
        let (shape, is_reduced) = (operand.ty.shape(), |axis: &usize| axes.contains(axis));
        let domain = (0..shape.rank()).filter(is_reduced).map(|axis| shape[axis]).collect();
        self.tabulate(ty, |this, kept| {
            this.reduce(reduction, ty.dtype(), &domain, |this, reduced| {
                let mut sides = [kept.iter(), reduced.iter()];
                let position =
                    (0..shape.rank()).filter_map(|axis| sides[usize::from(is_reduced(&axis))].next());
                this.element(operand, &Position::from_iter(position.cloned()))
            })
        })
    }

    fn contract(
        &mut self,
        contraction: &Contraction,
        strong: &[usize],
        operands: [Value; 2],
        ty: &Type,
    ) -> Value {
        let (whole, axes) = contraction.spread(&operands.each_ref().map(|operand| operand.ty.clone()), ty);
        let (operands, summed) =
            (operands.map(|operand| self.spread(operand, &whole)), whole[ty.rank()..].into());
        operands.iter().for_each(|operand| self.force(operand));
        self.tabulate(ty, |this, kept| {
            this.reduce(Reduction::Sum, ty.dtype(), &summed, |this, inner| {
                let position = [kept, inner].concat();
                let factors = [0, 1].map(|side| {
                    this.element(
                        &operands[side],
                        &Position::from_iter(axes[side].iter().map(|&at| position[at].clone())),
                    )
                });
                let product = this.product(&factors[0], &factors[1]);
                strong.iter().fold(product, |product, &side| this.guarded(&factors[side], &product))
            })
        })
    }

    fn running_sum(&mut self, operand: &Value, axis: usize) -> Value {
        let (ty, target) = (&operand.ty, self.allocate(&operand.ty));
        let (extent, mut lines) = (ty.shape()[axis], ty.shape().to_vec());
        lines[axis] = 1;
        self.for_each(&lines.into(), |this, line| {
            let zero = this.zero(ty.dtype());
            let total = this.start_total(Binary::Add, &zero, is_compensated(ty.dtype(), extent));
            this.for_each(&[extent].into(), |this, index| {
                let position = [&line[..axis], index, &line[axis + 1..]].concat();
                let term = this.element(operand, &position);
                this.add_to(&total, &term);
                let so_far = this.total(&total);
                this.store(&target, &position, &so_far);
            });
        });
        target
    }

    fn clamped(&mut self, index: Reg, highest: usize) -> Offset {
        let index = self.builder.binary_with(Binary::Max, index, 0);
        let index = self.builder.binary_with(Binary::Min, index, highest as i64);
        self.builder.offset(index)
    }

    /// Where a window begins, once it has been moved to fit.
    fn start(&mut self, start: &Value, whole: &Shape, window: &Shape) -> Position {
        let firsts = (0..whole.rank()).map(|axis| {
            let first = self.element(start, &[Offset::fixed(axis)])[0];
            self.clamped(first, whole[axis] - window[axis])
        });
        firsts.collect()
    }

    /// Puts an update in place of a window, or adds it there.
    pub fn overwrite(&mut self, [array, update, start]: [Value; 3], is_added: bool) -> Value {
        if update.ty.size() == array.ty.size() && !is_added {
            return update;
        }
        let (start, map) =
            (self.start(&start, array.ty.shape(), update.ty.shape()), IndexMap::identity(array.ty.rank()));
        let target = self.owned(array);
        self.for_each(update.ty.shape(), |this, position| {
            let (mut parts, position) = (this.element(&update, position), mapped(&map, &start, position));
            if is_added {
                let before = this.element(&target, &position);
                parts = this.each_part(Binary::Add, &before, &parts);
            }
            this.store(&target, &position, &parts);
        });
        target
    }

    /// Checks every index, even one that names nothing because another axis is empty. Gives whether any element is named.
    fn check(&mut self, def: &Arc<Def>, indexing: &Indexing, indices: &Value) -> bool {
        let shape = def.call().expect("only a call has a class").operands[0].shape();
        let (axis, extent) = (indexing.axis, shape[indexing.axis]);
        self.for_each(indices.ty.shape(), |this, position| {
            let (index, builder) = (this.element(indices, position)[0], &mut this.builder);
            let [zero, end] =
                [0, extent as i64].map(|n| builder.constant(Literal::Integer(n), indices.ty.dtype()));
            let sides = [builder.compare(Compare::Le, zero, index), builder.compare(Compare::Lt, index, end)];
            let is_inside = builder.binary(Binary::And, sides[0], sides[1]);
            if builder.schedule.program.value(is_inside) != Some(Literal::Bool(true)) {
                let check =
                    Check { is_inside, index, def: def.clone(), axis, extent, loops: this.loops.clone() };
                builder.add(Statement::Check(Box::new(check)));
            }
        });
        extent > 0 && indexing.domain.size() > 0
    }

    fn named(
        &mut self,
        indexing: &Indexing,
        shape: &Shape,
        indices: &Value,
        position: &[Offset],
    ) -> Position {
        let index = self.element(indices, &mapped(&indexing.indices, &[], position))[0];
        let mut named = mapped(&indexing.array, &[], position);
        named[indexing.axis] = self.clamped(index, shape[indexing.axis] - 1);
        named
    }

    fn gather(&mut self, def: &Arc<Def>, indexing: &Indexing, [array, indices]: [Value; 2]) -> Value {
        let (array, indices) = (self.spread(array, &indexing.domain), self.spread(indices, &indexing.domain));
        [&array, &indices].into_iter().for_each(|operand| self.force(operand));
        if !self.check(def, indexing, &indices) {
            return self.splat(Literal::ZERO, &def.results[0]);
        }
        self.tabulate(&def.results[0], |this, position| {
            let named = this.named(indexing, array.ty.shape(), &indices, position);
            this.element(&array, &named)
        })
    }

    fn scatter(
        &mut self,
        def: &Arc<Def>,
        indexing: &Indexing,
        [array, indices, updates]: [Value; 3],
    ) -> Value {
        let (indices, updates) =
            (self.spread(indices, &indexing.domain), self.spread(updates, &indexing.domain));
        self.force_all();
        if !self.check(def, indexing, &indices) {
            return array;
        }
        let (ty, target) = (&def.results[0], self.owned(array));
        // The indices may all be equal, and then updates meet wherever they differ in nothing else.
        let places = Layout::row_major(ty.shape()).through(&indexing.array, &indexing.domain);
        // Errors take an array like the target on the stack, which a few updates of a large one must not cost.
        let is_dense = places.size() >= ty.size();
        let errors =
            (is_dense && is_compensated(ty.dtype(), places.size() / places.distinct_size())).then(|| {
                let zeros = self.splat(Literal::ZERO, ty);
                self.owned(zeros)
            });
        self.for_each(&indexing.domain, |this, position| {
            let named = this.named(indexing, ty.shape(), &indices, position);
            let (before, term) = (this.element(&target, &named), this.stretched(&updates, position));
            let after = match &errors {
                None => this.each_part(Binary::Add, &before, &term),
                Some(errors) => {
                    let parts = this.element(errors, &named).into_iter().enumerate();
                    let (after, lost): (Parts, Parts) = parts
                        .map(|(at, carried)| this.compensated_sum(before[at], carried, term[at]))
                        .unzip();
                    this.store(errors, &named, &lost);
                    after
                }
            };
            this.store(&target, &named, &after);
        });
        target
    }
}
