//! Lowers each class of array op.

use std::sync::Arc;

use super::indexing::Update;
use super::lower::Lowering;
use super::total::is_compensated;
use super::value::{Position, Recipe, Value};
use crate::lane::Binary;
use crate::module::{Class, Contraction, Def, IndexMap, Placement, Reduction};
use crate::prelude::*;

fn exactly<const N: usize>(operands: Vec<Value>) -> [Value; N] {
    operands.try_into().ok().expect("the class says how many operands there are")
}

impl Lowering {
    pub fn class(
        &mut self,
        def: &Arc<Def>,
        class: &Class,
        operands: Vec<Value>,
        errors: Option<&Value>,
    ) -> Value {
        let ty = &def.results[0];
        match class {
            Class::View(_) | Class::Sliding(_) | Class::Reshape => {}
            Class::Contract(_) | Class::Scatter(_) | Class::Overwrite | Class::AddWindow => {}
            _ => operands.iter().for_each(|operand| self.force(operand)),
        }
        match class {
            Class::Gather(indexing) => self.gather(def, indexing, exactly(operands)),
            Class::Scatter(indexing) => self.scatter(def, indexing, exactly(operands), errors),
            _ if ty.size() == 0 => self.splat(Literal::ZERO, ty),
            Class::View(map) => {
                let [operand] = exactly(operands);
                self.spread(operand, ty.shape()).view(map.clone(), Vec::new(), ty.shape())
            }
            Class::Sliding(sliding) => {
                let [operand] = exactly(operands);
                Value::new(ty.clone(), Recipe::Sliding(self.spread(operand, ty.shape()).into(), *sliding))
            }
            Class::Reshape => operands[0].clone().reshaped(ty.clone()),
            Class::Iota(axis) => Value::new(ty.clone(), Recipe::Iota(*axis)),
            Class::Place(placements) => self.place(placements, &operands, ty),
            Class::Reduce(reduction, axes) => self.reduce_axes(*reduction, &operands[0], axes, ty),
            Class::Contract(contraction) => {
                let strong = def.call().map_or(&[][..], |call| &call.strong);
                self.contract(contraction, strong, exactly(operands), ty)
            }
            Class::Window => {
                let [array, start] = exactly(operands);
                let start = self.start(&start, array.ty.shape(), ty.shape());
                // A view would keep its array from being updated in place, so a small window is copied.
                let is_copied = array.is_writable() && ty.size() <= array.ty.size() / 4;
                let window = array.view(IndexMap::identity(ty.rank()), start, ty.shape());
                if is_copied { self.deferred(window) } else { window }
            }
            Class::Overwrite => self.overwrite(exactly(operands), Update::Replace),
            Class::AddWindow => self.overwrite(exactly(operands), Update::Add(errors)),
            Class::PrefixSum(axis) => self.running_sum(&operands[0], *axis),
        }
    }

    /// Prepares an operand to be read at each position of a domain. A costly operand is materialized if reads repeat.
    pub fn spread(&mut self, operand: Value, domain: &Shape) -> Value {
        if operand.ty.size() < domain.size() { self.defer_if_costly(operand) } else { operand }
    }

    fn place(&mut self, placements: &[Placement], operands: &[Value], ty: &Type) -> Value {
        let mut target = self.blank(ty);
        if let Recipe::Registers(elements) = &mut target.recipe {
            *elements = vec![self.zero(ty.dtype()); ty.size()].into();
        } else if placements.iter().map(|part| part.domain.size()).sum::<usize>() < ty.size() {
            let zeros = self.splat(Literal::ZERO, ty);
            self.copy(&target, &[], &zeros);
        }
        for (placement, operand) in placements.iter().zip(operands) {
            self.put(&mut target, placement, &[], operand, Update::Replace);
        }
        target
    }

    fn reduce_axes(&mut self, reduction: Reduction, operand: &Value, axes: &[usize], ty: &Type) -> Value {
        let (shape, is_reduced) = (operand.ty.shape(), |axis: &usize| axes.contains(axis));
        let domain = (0..shape.rank()).filter(is_reduced).map(|axis| shape[axis]).collect();
        self.tabulate(ty, &mut |this, kept| {
            this.reduce(reduction, ty.dtype(), &domain, &mut |this, reduced| {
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
        let operands = operands.map(|operand| self.spread(operand, &whole));
        let summed = whole[ty.rank()..].into();
        operands.iter().for_each(|operand| self.force(operand));
        self.tabulate(ty, &mut |this, kept| {
            this.reduce(Reduction::Sum, ty.dtype(), &summed, &mut |this, inner| {
                let position = [kept, inner].concat();
                let factors = [0, 1].map(|side| {
                    let own = Position::from_iter(axes[side].iter().map(|&at| position[at].clone()));
                    this.element(&operands[side], &own)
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
        self.for_each(&lines.into(), &mut |this, line| {
            let zero = this.zero(ty.dtype());
            let total = this.start_total(Binary::Add, &zero, is_compensated(ty.dtype(), extent));
            this.for_each(&[extent].into(), &mut |this, index| {
                let position = [&line[..axis], index, &line[axis + 1..]].concat();
                let term = this.element(operand, &position);
                this.add_to(&total, &term);
                let so_far = this.total(&total);
                this.store(&target, &position, &so_far);
            });
        });
        target
    }
}
