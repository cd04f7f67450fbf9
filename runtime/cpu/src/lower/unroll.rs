//! Unrolls tiny arrays into lists of scalars.
//!
//! All unrolled work goes into one lane program, in which a view costs nothing and a product is a few
//! multiplications. At the end it is cut into [`stages`](super::stages).

use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, Label, Layout, ProgramBuilder, Reduction, Reg, Site, Unary, marked};

use super::dataflow::{Base, FormulaId, Origin, View};
use super::short::is_cheap;
use super::{Lowering, Views};
use crate::memory::ArrayId;

/// The registers of one element: two if it is complex.
pub(crate) type ElementRegs = SmallVec<[Reg; 2]>;

/// The address of a scalar: an array and an offset in it. A complex element counts as two scalars.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ScalarSlot(pub ArrayId, pub usize);

/// A register and its depth, which is the length of the longest chain of tasks that it depends on.
pub(super) type Scalar = (Reg, u32);

/// The straight-line program that holds all unrolled work.
#[derive(Default)]
pub(super) struct Scalars {
    pub builder: ProgramBuilder,
    /// The registers of all unrolled arrays, one array after another. `Base::Scalars` indexes this list.
    listed: Vec<Reg>,
    /// The address and the depth of each input of the program.
    pub loads: Vec<(ScalarSlot, u32)>,
    loaded: FxHashMap<ScalarSlot, Reg>,
    pub stores: Vec<(Reg, ScalarSlot, u32)>,
    pub ops: Vec<(u32, Label)>,
    named: FxHashSet<(u32, *const u8, Site)>,
}

impl Lowering<'_> {
    pub(super) fn unrolls_map(&self, formula: FormulaId, size: usize) -> bool {
        size == 1
            || self.stay_vectors.get(size) == Some(&false) && is_cheap(size, self.formulas.list[formula].cost)
    }

    /// The fast path of [`map_unrolled`](Self::map_unrolled), where each operand and the only result is one register.
    pub(super) fn map_single(&mut self, formula: FormulaId, operands: &[ValueId]) -> Scalar {
        let (mut inputs, mut depth) = (SmallVec::<[Reg; 4]>::new(), 0);
        for &operand in operands {
            let single = self.singles[operand].unwrap_or_else(|| {
                let value = self.value(operand);
                let mut view = self.joined(&value);
                self.recompute(&mut view);
                (self.element(&view, 0)[0], self.depth([&view]))
            });
            self.singles[operand] = Some(single);
            inputs.push(single.0);
            depth = depth.max(single.1);
        }
        self.note_ops(depth);
        (self.scalars.builder.splice(&self.formulas.list[formula].program, &inputs)[0], depth)
    }

    pub(super) fn view_of(&mut self, (reg, depth): Scalar, ty: &Type) -> View {
        if let Some(value) = self.scalars.builder.value(reg) {
            return View::splat(value, ty);
        }
        self.scalars.listed.push(reg);
        let first = self.scalars.listed.len() - 1;
        View::new(Base::Scalars { first, depth }, ty.dtype(), Layout::uniform(ty.shape()))
    }

    pub(super) fn map_unrolled(
        &mut self,
        formula: FormulaId,
        reads: &[View],
        domain: &Shape,
        types: &[Type],
    ) -> Views {
        let mut results: SmallVec<[Reg; 16]> = SmallVec::new();
        for position in 0..domain.size() {
            let inputs: SmallVec<[Reg; 4]> =
                reads.iter().flat_map(|view| self.element(view, position)).collect();
            results.extend(self.scalars.builder.splice(&self.formulas.list[formula].program, &inputs));
        }
        let (depth, width, mut skipped) = (self.depth(reads), results.len() / domain.size(), 0);
        let lists = types.iter().map(|ty| {
            let parts = skipped..skipped + ty.dtype().parts();
            skipped = parts.end;
            let regs = results.chunks(width).flat_map(|element| &element[parts.clone()]);
            self.list(regs.copied(), ty.dtype(), domain, depth)
        });
        lists.collect()
    }

    /// Unrolls a reduction. A longer `f32` sum accumulates in `f64`, as it would in a loop.
    pub(super) fn fold_unrolled(
        &mut self,
        reduction: Reduction,
        operand: &View,
        to: &Layout,
        ty: &Type,
    ) -> View {
        let (real, parts) = (ty.dtype().real(), ty.dtype().parts());
        let is_long_sum = reduction == Reduction::Sum && to.size() > 2 * ty.size();
        let wide = if real == DType::F32 && is_long_sum { DType::F64 } else { real };
        let mut totals = vec![None; ty.size() * parts];
        for position in 0..to.size() {
            let element = self.element(operand, position);
            for (total, part) in totals[to.offset(position) * parts..].iter_mut().zip(element) {
                let term = self.scalars.builder.push(Instr::Convert(part), wide);
                let folded = total.map(|total| Instr::Binary(reduction.into(), total, term));
                *total = Some(folded.map_or(term, |instr| self.scalars.builder.push(instr, wide)));
            }
        }
        let narrow = |total| self.scalars.builder.push(Instr::Convert(total), real);
        let totals = Vec::from_iter(totals.into_iter().flatten().map(narrow));
        self.list(totals, ty.dtype(), ty.shape(), self.depth([operand]))
    }

    /// Unrolls a contraction. Each element of the result sums the products at `terms` consecutive positions.
    pub(super) fn contract_unrolled(
        &mut self,
        factors: &[View; 2],
        is_strong: [bool; 2],
        terms: usize,
        ty: &Type,
    ) -> View {
        let real = ty.dtype().real();
        let is_fused = self.has_fma && real.kind() == Kind::Real;
        let mut results = Vec::new();
        for first in (0..ty.size()).map(|element| element * terms) {
            let mut totals = [None; 2];
            for position in first..first + terms {
                let [a, b] = factors.each_ref().map(|factor| self.element(factor, position));
                let (before, builder) = (totals, &mut self.scalars.builder);
                let mut push = |instr| builder.push(instr, real);
                for (i, j) in (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))) {
                    let a = if i + j == 2 { push(Instr::Unary(Unary::Neg, a[i])) } else { a[i] };
                    let instr = match totals[i ^ j] {
                        None => Instr::Binary(Binary::Mul, a, b[j]),
                        Some(total) if is_fused => Instr::MulAdd(a, b[j], total),
                        Some(total) => {
                            Instr::Binary(Binary::Add, total, push(Instr::Binary(Binary::Mul, a, b[j])))
                        }
                    };
                    totals[i ^ j] = Some(push(instr));
                }
                for tangent in marked([&a, &b], &is_strong) {
                    for (total, before) in totals.iter_mut().flatten().zip(before) {
                        let before = before.unwrap_or_else(|| builder.constant(Literal::ZERO, real));
                        *total = builder.guard(tangent, before, *total);
                    }
                }
            }
            results.extend(totals.into_iter().flatten());
        }
        self.list(results, ty.dtype(), ty.shape(), self.depth(factors))
    }

    /// Builds an unrolled array of zeros, and places each view at the offsets of its layout.
    pub(super) fn assemble_unrolled(&mut self, mut cells: Vec<(View, Layout)>, ty: &Type) -> View {
        let parts = ty.dtype().parts();
        let mut regs =
            vec![self.scalars.builder.constant(Literal::ZERO, ty.dtype().real()); ty.size() * parts];
        for (from, to) in &mut cells {
            self.recompute(from);
            for position in 0..to.size() {
                regs[to.offset(position) * parts..][..parts].copy_from_slice(&self.element(from, position));
            }
        }
        self.list(regs, ty.dtype(), ty.shape(), self.depth(cells.iter().map(|(from, _)| from)))
    }

    pub(super) fn send_unrolled(&mut self, from: &View, array: ArrayId, to: &Layout) {
        let depth = self.depth([from]);
        for position in 0..to.size() {
            let parts = self.element(from, position);
            let slots = (to.offset(position) * parts.len()..).map(|offset| ScalarSlot(array, offset));
            self.scalars.stores.extend(parts.into_iter().zip(slots).map(|(reg, slot)| (reg, slot, depth)));
        }
        self.deepen(array, depth + 1);
    }

    fn list(&mut self, regs: impl IntoIterator<Item = Reg>, dtype: DType, shape: &Shape, depth: u32) -> View {
        self.note_ops(depth);
        let first = self.scalars.listed.len();
        self.scalars.listed.extend(regs);
        if let [reg] = self.scalars.listed[first..] {
            return self.view_of((reg, depth), &Type::new(dtype, shape));
        }
        View::new(Base::Scalars { first, depth }, dtype, Layout::row_major(shape))
    }

    fn note_ops(&mut self, depth: u32) {
        let Scalars { ops, named, .. } = &mut self.scalars;
        let new = self.ops.iter().filter(|op| named.insert((depth, op.op.as_ptr(), op.site)));
        ops.extend(new.map(|&op| (depth, op)));
    }

    fn element(&mut self, view: &View, position: usize) -> ElementRegs {
        let Scalars { builder, listed, loads, loaded, .. } = &mut self.scalars;
        let (offset, real, count) = (view.layout.offset(position), view.dtype.real(), view.dtype.parts());
        let mut constant = |value: Literal| value.parts().map(|part| builder.constant(part, real)).collect();
        let mut parts: ElementRegs = match view.base {
            Base::Scalars { first, .. } => listed[first + offset * count..][..count].into(),
            Base::Splat(value) => constant(value),
            Base::Count => constant(Literal::Integer(offset as i64).cast(view.dtype)),
            Base::Array(array) => match &self.flow.arrays[array].origin {
                Origin::Constant(tensor) => constant(tensor.data().get(offset)),
                _ => {
                    let load = |slot: ScalarSlot| {
                        *loaded.entry(slot).or_insert_with(|| {
                            loads.push((slot, self.info[array].depth));
                            builder.push(Instr::Input(loads.len() as u32 - 1), real)
                        })
                    };
                    (0..count).map(|part| ScalarSlot(array, offset * count + part)).map(load).collect()
                }
            },
        };
        if view.is_conjugate {
            parts[1] = builder.push(Instr::Unary(Unary::Neg, parts[1]), real);
        }
        parts
    }
}
