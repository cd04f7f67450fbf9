//! Lazy arrays. Each array of a module is a recipe for computing any one of its elements.

use std::rc::Rc;
use std::sync::Arc;

use super::lower::Lowering;
use super::memory::Slot;
use super::{ArrayId, Bounds, Offset};
use crate::lane::{Binary, Compare, Instr, Reg};
use crate::module::{Body, Def, IndexMap, Sliding};
use crate::prelude::*;
use crate::ssa::Label;

/// An array of at most this many elements is kept in registers, and a loop over that many is unrolled.
pub(super) const UNROLLED: usize = 4;

/// One element: a register, or two for a complex number.
pub(super) type Regs = SmallVec<[Reg; 2]>;

/// An index for each axis.
pub(super) type Position = Vec<Offset>;

#[derive(Clone)]
pub(super) struct Value {
    pub ty: Type,
    pub recipe: Recipe,
    /// How many recipes are evaluated to get one element.
    pub weight: usize,
    /// Whether any of those recipes does arithmetic, and not only data movement.
    pub is_costly: bool,
}

#[derive(Clone)]
pub(super) enum Recipe {
    /// The elements in row-major order, or a single element for a splat.
    Registers(Rc<[Regs]>),
    /// A whole array in memory, in row-major order.
    Stored(Rc<Slot>),
    Iota(usize),
    /// The elements of another value in the same order.
    Reshaped(Rc<Value>),
    /// The element of another value at a map of the position, plus a shift.
    View(Rc<(Value, IndexMap, Position)>),
    /// Sliding windows of another value.
    Sliding(Rc<Value>, Sliding),
    /// An elementwise op that has one result.
    Computed(Arc<Def>, Option<Label>, Rc<[Value]>),
}

impl Value {
    pub fn new(ty: Type, recipe: Recipe) -> Self {
        let weight = 1 + recipe.operands().iter().map(|operand| operand.weight).sum::<usize>();
        let is_costly =
            matches!(recipe, Recipe::Computed(..)) || recipe.operands().iter().any(|a| a.is_costly);
        Self { ty, recipe, weight, is_costly }
    }

    pub fn view(self, map: IndexMap, shift: Position, shape: &Shape) -> Self {
        let ty = self.ty.with_shape(shape);
        match &self.recipe {
            Recipe::Registers(elements) if elements.len() == 1 => Self::new(ty, self.recipe),
            _ => Self::new(ty, Recipe::View(Rc::new((self, map, shift)))),
        }
    }

    pub fn reshaped(self, ty: Type) -> Self {
        match self.recipe {
            Recipe::Registers(_) | Recipe::Stored(_) | Recipe::Reshaped(_) => Self::new(ty, self.recipe),
            _ => Self::new(ty, Recipe::Reshaped(Rc::new(self))),
        }
    }

    /// One slice of the first axis.
    pub fn row(self, index: Offset) -> Self {
        let shape = self.ty.unstacked().shape().clone();
        let map = IndexMap::following([None].into_iter().chain((0..shape.rank()).map(Some)));
        self.view(map, vec![index], &shape)
    }

    /// The array in memory that holds exactly this value, if there is one.
    pub fn array(&self) -> Option<ArrayId> {
        if let Recipe::Stored(slot) = &self.recipe { slot.array() } else { None }
    }
}

impl Recipe {
    pub fn operands(&self) -> &[Value] {
        match self {
            Self::Registers(_) | Self::Stored(_) | Self::Iota(_) => &[],
            Self::Reshaped(inner) | Self::Sliding(inner, _) => std::slice::from_ref(inner),
            Self::View(view) => std::slice::from_ref(&view.0),
            Self::Computed(.., operands) => operands,
        }
    }
}

/// Applies an index map to a position, and adds `shift` to the leading axes.
pub(super) fn mapped(map: &IndexMap, shift: &[Offset], position: &[Offset]) -> Position {
    let indices = map.0.iter().enumerate().map(|(own, axis)| {
        let moved = axis.axis.map_or_else(Offset::default, |from| position[from].clone() * axis.step as i64);
        shift.get(own).into_iter().fold(moved + &Offset::fixed(axis.start), |index, shift| index + shift)
    });
    indices.collect()
}

impl Lowering {
    pub fn splat(&mut self, value: Literal, ty: &Type) -> Value {
        let parts = value.cast(ty.dtype()).parts().map(|part| self.builder.constant(part, ty.dtype().real()));
        Value::new(ty.clone(), Recipe::Registers(Rc::new([parts.collect()])))
    }

    pub fn element(&mut self, value: &Value, position: &[Offset]) -> Regs {
        let (shape, dtype) = (value.ty.shape(), value.ty.dtype());
        match &value.recipe {
            Recipe::Registers(elements) => self.pick(elements, &Offset::within(shape, position)),
            Recipe::Stored(slot) => self.load(slot, &value.ty, position),
            Recipe::Iota(axis) => {
                let index = self.builder.evaluate(&position[*axis]);
                let mut parts: Regs = smallvec![self.builder.push(Instr::Convert(index), dtype.real())];
                parts.resize(dtype.parts(), self.builder.constant(Literal::ZERO, dtype.real()));
                parts
            }
            Recipe::Reshaped(inner) => {
                let position = self.position(Offset::within(shape, position), inner.ty.shape());
                self.element(inner, &position)
            }
            Recipe::View(view) => self.element(&view.0, &mapped(&view.1, &view.2, position)),
            Recipe::Sliding(inner, sliding) => {
                let ([stride, dilation], mut position) = (sliding.steps(shape), position.to_vec());
                let within = position.pop().expect("a window has an axis") * dilation as i64;
                position[sliding.axis] = position[sliding.axis].clone() * stride as i64 + &within;
                self.element(inner, &position)
            }
            Recipe::Computed(def, label, operands) => self.apply(def, *label, operands, position),
        }
    }

    /// The element of a value at a position in a larger shape, to which the value broadcasts.
    pub fn broadcast_at(&mut self, value: &Value, position: &[Offset]) -> Regs {
        let indices = value.ty.shape().iter().zip(&position[position.len() - value.ty.rank()..]);
        let own = indices.map(|(&extent, index)| if extent > 1 { index.clone() } else { Offset::default() });
        self.element(value, &Vec::from_iter(own))
    }

    /// The parts of all the results of an elementwise op at one position.
    pub fn apply(
        &mut self,
        def: &Def,
        label: Option<Label>,
        operands: &[Value],
        position: &[Offset],
    ) -> Regs {
        let Some(Body::Map(program)) = def.call().map(|call| &call.body) else {
            unreachable!("the node is a map")
        };
        let outer = std::mem::replace(&mut self.builder.label, label);
        let inputs = Vec::from_iter(operands.iter().flat_map(|operand| self.broadcast_at(operand, position)));
        let results = self.builder.splice(program, &inputs);
        self.builder.label = outer;
        results
    }

    fn pick(&mut self, elements: &[Regs], offset: &Offset) -> Regs {
        if let Some(index) = offset.as_fixed().or((elements.len() == 1).then_some(0)) {
            return elements[index % elements.len()].clone();
        }
        let (index, mut chosen) = (self.builder.evaluate(offset), elements[0].clone());
        for (own, element) in (0..).zip(elements).skip(1) {
            let own = self.builder.constant(Literal::Integer(own), DType::I32);
            let is_chosen = self.builder.compare(Compare::Eq, index, own);
            for (so_far, &part) in chosen.iter_mut().zip(element) {
                *so_far = self.builder.select(is_chosen, part, *so_far);
            }
        }
        chosen
    }

    /// The position that has this row-major offset. Divisions are emitted only if the terms do not separate by axis.
    fn position(&mut self, mut offset: Offset, shape: &Shape) -> Position {
        let mut position = vec![Offset::default(); shape.rank()];
        let mut axes = (0..shape.rank()).rev().filter(|&axis| shape[axis] > 1).peekable();
        while let Some(axis) = axes.next() {
            if axes.peek().is_none() {
                position[axis] = offset;
                break;
            }
            let extent = shape[axis] as i64;
            let [quotient, remainder] = offset.split(extent);
            let rest = self.builder.evaluate(&remainder);
            if Bounds::new(0, extent - 1).contains(self.builder.schedule.facts[rest].bounds) {
                [offset, position[axis]] = [quotient, remainder];
            } else {
                let whole = self.builder.evaluate(&offset);
                [offset, position[axis]] = [Binary::Div, Binary::Rem].map(|op| {
                    let index = self.builder.binary_with(op, whole, extent);
                    self.builder.offset(index)
                });
            }
        }
        position
    }
}
