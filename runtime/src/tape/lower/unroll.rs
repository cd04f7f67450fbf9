//! Tiny arrays as lists of scalars.
//!
//! All unrolled work goes into one lane program, in which a view costs nothing and a product is a few
//! multiplications. At the end it is cut by depth, where it must wait for a loop or a routine.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Lowering, Views};
use crate::array::{DType, Kind, Literal, Shape, Type};
use crate::ids::IdVec;
use crate::lane::{Binary, Builder, Instr, MATH_COST, Program, Reg, ScalarCall, Unary};
use crate::primitive::Reduction;
use crate::tape::body::{Load, Loop, Port, Ports, Sink};
use crate::tape::dataflow::{Array, ArrayId, Base, Dataflow, FormulaId, Origin, Task, View, Work};
use crate::tape::layout::Layout;

/// The registers of one element: two if it is complex.
type Parts = SmallVec<[Reg; 2]>;

/// One part of one element of an array.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Spot(ArrayId, usize);

#[derive(Default)]
pub(super) struct Scalars {
    builder: Builder,
    /// The parts of the elements of every unrolled array, in turn.
    listed: Vec<Reg>,
    /// For each input of the program, where it is and at what depth.
    loads: Vec<(Spot, u32)>,
    loaded: FxHashMap<Spot, Reg>,
    stores: Vec<(Reg, Spot, u32)>,
    ops: Vec<(u32, &'static str)>,
    named: FxHashSet<(u32, *const u8)>,
}

impl Lowering<'_> {
    /// A math function is a call for each scalar, so a few elements are enough to pay for a vector.
    pub(super) fn unrolls_map(&self, formula: FormulaId, size: usize) -> bool {
        let cost = self.formulas.get(formula).cost;
        size == 1 || size <= self.thresholds.unrolled && size * cost <= 4 * (MATH_COST + 8)
    }

    pub(super) fn unrolls_fold(&self, terms: usize, totals: usize) -> bool {
        terms <= 2 * self.thresholds.unrolled && totals <= self.thresholds.unrolled
    }

    pub(super) fn unrolls_product(&self, terms: usize, totals: usize) -> bool {
        terms <= 8 * self.thresholds.unrolled && totals <= self.thresholds.unrolled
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
            results.extend(self.scalars.builder.splice(&self.formulas.get(formula).program, &inputs));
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

    /// Single precision is added in double, as in a loop.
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
            for (total, part) in
                totals[to.offset(position) * parts..].iter_mut().zip(self.element(operand, position))
            {
                let term = self.scalars.builder.push(Instr::Convert(part), wide);
                let folded = total.map(|total| Instr::Binary(reduction.into(), total, term));
                *total = Some(folded.map_or(term, |instr| self.scalars.builder.push(instr, wide)));
            }
        }
        let totals =
            totals.into_iter().flatten().map(|total| self.scalars.builder.push(Instr::Convert(total), real));
        let totals = Vec::from_iter(totals);
        self.list(totals, ty.dtype(), ty.shape(), self.depth([operand]))
    }

    /// Each element of the result is the sum of the products at the next `terms` positions.
    pub(super) fn contract_unrolled(&mut self, factors: &[View; 2], terms: usize, ty: &Type) -> View {
        let real = ty.dtype().real();
        let is_fused = self.formulas.has_fma() && real.kind() == Kind::Real;
        let mut results = Vec::new();
        for first in (0..ty.size()).map(|element| element * terms) {
            let mut totals = [None; 2];
            for position in first..first + terms {
                let [a, b] = factors.each_ref().map(|factor| self.element(factor, position));
                let mut push = |instr| self.scalars.builder.push(instr, real);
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
            }
            results.extend(totals.into_iter().flatten());
        }
        self.list(results, ty.dtype(), ty.shape(), self.depth(factors))
    }

    /// Zeros, with each view at the offsets of its layout.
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
            let spots = (to.offset(position) * parts.len()..).map(|offset| Spot(array, offset));
            self.scalars.stores.extend(parts.into_iter().zip(spots).map(|(reg, spot)| (reg, spot, depth)));
        }
        self.deepen(array, depth + 1);
    }

    fn list(&mut self, regs: impl IntoIterator<Item = Reg>, dtype: DType, shape: &Shape, depth: u32) -> View {
        let Scalars { listed, ops, named, .. } = &mut self.scalars;
        ops.extend(self.ops.iter().filter(|op| named.insert((depth, op.as_ptr()))).map(|&op| (depth, op)));
        let first = listed.len();
        listed.extend(regs);
        View::new(Base::Scalars { first, depth }, dtype, Layout::row_major(shape))
    }

    fn element(&mut self, view: &View, position: usize) -> Parts {
        let Scalars { builder, listed, loads, loaded, .. } = &mut self.scalars;
        let (offset, real, count) = (view.layout.offset(position), view.dtype.real(), view.dtype.parts());
        let mut constant = |value: Literal| value.parts().map(|part| builder.constant(part, real)).collect();
        let mut parts: Parts = match view.base {
            Base::Scalars { first, .. } => listed[first + offset * count..][..count].into(),
            Base::Splat(value) => constant(value),
            Base::Count => constant(Literal::Integer(offset as i64).cast(view.dtype)),
            Base::Array(array) => match &self.flow.arrays[array].origin {
                Origin::Constant(tensor) => constant(tensor.data().get(offset)),
                _ => {
                    let load = |spot: Spot| {
                        *loaded.entry(spot).or_insert_with(|| {
                            loads.push((spot, self.notes[array].depth));
                            builder.push(Instr::Input(loads.len() as u32 - 1), real)
                        })
                    };
                    (0..count).map(|part| Spot(array, offset * count + part)).map(load).collect()
                }
            },
        };
        if view.is_conjugate {
            parts[1] = builder.push(Instr::Unary(Unary::Neg, parts[1]), real);
        }
        parts
    }
}

/// The scalars of one depth.
#[derive(Default)]
struct Stage {
    body: Loop,
    ports: Ports,
    reads: Vec<ArrayId>,
    writes: Vec<ArrayId>,
    /// The registers of values that have their home at another depth.
    borrowed: FxHashMap<Reg, Reg>,
    calls: FxHashMap<u32, u32>,
    ops: SmallVec<[&'static str; 2]>,
}

impl Stage {
    fn load(&mut self, Spot(array, offset): Spot, dtype: DType) -> Reg {
        self.reads.push(array);
        self.body.loads.push(Load {
            port: Some(self.ports.number(Port::Array(array))),
            layout: Layout::point(offset),
            is_paired: false,
        });
        self.body.program.instrs.push((Instr::Input(self.body.loads.len() as u32 - 1), dtype))
    }

    fn store(&mut self, reg: Reg, Spot(array, offset): Spot) {
        self.writes.push(array);
        let port = self.ports.number(Port::Array(array));
        self.body.sinks.push(Sink { port, layout: Layout::point(offset), fold: None, is_paired: false });
        self.body.program.outputs.push(reg);
    }
}

/// Deals the program's instructions out to stages.
struct Dealer<'a> {
    flow: &'a mut Dataflow,
    program: &'a Program,
    loads: &'a [(Spot, u32)],
    stages: BTreeMap<u32, Stage>,
    /// The depth of each value, and its register there once it is computed.
    homes: IdVec<Reg, (u32, Option<Reg>)>,
    /// Where a value is left for later stages.
    passed: FxHashMap<Reg, Spot>,
}

impl Dealer<'_> {
    /// The register that holds a value at some depth.
    fn at(&mut self, reg: Reg, depth: u32) -> Reg {
        let (instr, dtype) = self.program.instrs[reg];
        let home = self.homes[reg];
        if let Some(own) = home.1.filter(|_| home.0 == depth) {
            return own;
        }
        if let Some(&own) = self.stage(depth).borrowed.get(&reg) {
            return own;
        }
        let own = match (instr, home.1) {
            (Instr::Input(index), _) => {
                let spot = self.loads[index as usize].0;
                self.stage(depth).load(spot, dtype)
            }
            (_, Some(computed)) => {
                let spot = *self.passed.entry(reg).or_insert_with(|| {
                    let array = Array {
                        ty: Type::new(dtype, []),
                        origin: Origin::Computed,
                        writers: SmallVec::new(),
                    };
                    let spot = Spot(self.flow.arrays.push(array), 0);
                    self.stages.entry(home.0).or_default().store(computed, spot);
                    spot
                });
                self.stage(depth).load(spot, dtype)
            }
            _ => self.stage(depth).body.program.instrs.push((instr, dtype)),
        };
        self.stage(depth).borrowed.insert(reg, own);
        own
    }

    fn stage(&mut self, depth: u32) -> &mut Stage {
        self.stages.entry(depth).or_default()
    }

    fn deal(&mut self, reg: Reg) {
        let (program, (instr, dtype)) = (self.program, self.program.instrs[reg]);
        let mut depth = if let Instr::Input(index) = instr { self.loads[index as usize].1 } else { 0 };
        program.for_each_operand(reg, |operand| depth = depth.max(self.homes[operand].0));
        let instr = match instr {
            // Every stage that reads one of these has its own.
            Instr::Input(_) | Instr::Const(_) => None,
            Instr::Result { call, index } => Some(Instr::Result { call: self.call(call, depth), index }),
            _ => Some(instr.map(|operand| self.at(operand, depth))),
        };
        self.homes[reg] =
            (depth, instr.map(|instr| self.stage(depth).body.program.instrs.push((instr, dtype))));
    }

    fn call(&mut self, call: u32, depth: u32) -> u32 {
        if let Some(&own) = self.stage(depth).calls.get(&call) {
            return own;
        }
        let original = &self.program.calls[call as usize];
        let args = original.args.iter().map(|&arg| self.at(arg, depth)).collect();
        let Stage { body, calls, .. } = self.stage(depth);
        body.program.calls.push(ScalarCall { args, ..original.clone() });
        *calls.entry(call).or_insert(body.program.calls.len() as u32 - 1)
    }
}

impl Scalars {
    /// Adds a task for each depth.
    pub fn finish(self, flow: &mut Dataflow) {
        let program = &self.builder.finish(self.stores.iter().map(|store| store.0).collect());
        let (homes, uses) = (program.instrs.table((0, None)), program.uses());
        let mut dealer = Dealer {
            flow,
            program,
            loads: &self.loads,
            stages: BTreeMap::new(),
            homes,
            passed: FxHashMap::default(),
        };
        program.instrs.ids().filter(|&reg| uses[reg] > 0).for_each(|reg| dealer.deal(reg));
        for (reg, spot, depth) in self.stores {
            // A store goes where its value is, which is never later than its own depth.
            let depth = if dealer.homes[reg].1.is_some() { dealer.homes[reg].0 } else { depth };
            let own = dealer.at(reg, depth);
            dealer.stage(depth).store(own, spot);
        }
        let mut stages = dealer.stages;
        for (depth, op) in self.ops {
            stages.entry(depth).and_modify(|stage| stage.ops.push(op));
        }
        for Stage { body, ports, mut reads, mut writes, ops, .. } in stages.into_values() {
            for arrays in [&mut reads, &mut writes] {
                arrays.sort_unstable();
                arrays.dedup();
            }
            let work = Work::Scalars(Box::new(Loop { length: 1, ports: ports.list, ..body }));
            let reads = reads.into_iter().map(|array| flow.view(array)).collect();
            flow.push(Task { work, reads, writes: writes.into(), ops });
        }
    }
}
