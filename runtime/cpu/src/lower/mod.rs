//! Lowers a module to a [`dataflow`] graph of tasks. Lowering looks only at the classes of ops, never at their names.
//!
//! Values are materialized as late as possible. A view only changes strides. A pad is a [`grid`] of views, which
//! [`pieces`] processes cell by cell. A [`short`] array may be a list of scalars ([`unroll`], [`stages`]). [`tasks`] emits the
//! remaining maps, reductions and copies, while [`contract`] and [`indexed`] emit routines. [`bands`] streams a large matrix. [`formula`] interns the
//! lane programs, [`mul_add`] chooses the FMAs beforehand, and [`redirect`] removes copies of matrix products
//! afterwards.

mod bands;
mod contract;
mod dataflow;
mod formula;
mod grid;
mod indexed;
mod mul_add;
mod pieces;
mod redirect;
mod short;
mod stages;
mod tasks;
mod unroll;

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Feed, IndexMap, Label, Layout, Module, Node, Operation, Region};

pub(crate) use self::dataflow::{Array, Base, Dataflow, Origin, Task, TaskId, View, Work};
use self::formula::{Formulas, Pattern};
use self::grid::Value;
use self::mul_add::MulAdds;
pub(crate) use self::mul_add::Rounded;
pub(crate) use self::unroll::ElementRegs;
use self::unroll::{Scalar, Scalars};
use crate::backend::routine::Routine;
use crate::backend::{Target, simd};
use crate::memory::ArrayId;
use crate::options::Thresholds;

type Views = SmallVec<[View; 2]>;
type Values = SmallVec<[Value; 3]>;

/// What a module's code may assume of the code that calls it.
#[derive(Default)]
pub(crate) struct Caller<'a> {
    /// Pairs of an input and an output for which the caller can pass one buffer.
    pub in_place: &'a [(usize, usize)],
    pub is_loop: bool,
    /// Which inputs may be rounded products, as for [`lower()`].
    pub inputs: Option<&'a [Rounded]>,
    /// As in [`Usage`](crate::Usage).
    pub layouts: &'a [Option<Layout>],
    pub lends: bool,
}

/// Lowers a module. A tiny contraction uses fused multiply-adds if the target has them, as a matrix product does.
///
/// Other products are contracted to FMAs only if the caller says which `inputs` may be rounded products. If the caller
/// `is_loop`, the scalar code stores each tiny output itself, which is faster than a copy.
pub(crate) fn lower(module: &Module, caller: &Caller<'_>, target: &Target) -> Result<Dataflow> {
    let (mut thresholds, has_fma) = (target.thresholds, simd::has_fma(target.level));
    let mut formulas = Formulas::default();
    if caller.is_loop {
        thresholds.unrolled = short::unrolled_in_step(module, &mut formulas, thresholds.unrolled);
    }
    let mul_adds =
        caller.inputs.filter(|_| has_fma).map(|inputs| mul_add::find(module, inputs, &mut formulas));
    let mut lowering = Lowering {
        module,
        may_band: caller.inputs.is_some() && !module.steps().any(is_product_of_tangent),
        mul_adds,
        stay_vectors: short::stay_vectors(module, &mut formulas, thresholds.unrolled),
        level: target.level,
        has_fma,
        values: module.table([]),
        singles: module.table([]),
        thresholds,
        flow: Dataflow { lends: caller.lends, ..Dataflow::default() },
        info: IdVec::default(),
        formulas,
        scalars: Scalars::default(),
        copies: FxHashMap::default(),
        remat_depth: 0,
        ops: SmallVec::new(),
    };
    for (index, (input, ty)) in module.inputs().zip(module.input_types()).enumerate() {
        let view = match caller.layouts.get(index) {
            Some(Some(layout)) => {
                lowering.declare(&input_type(&ty, layout), Origin::Input(index)).with_layout(layout.clone())
            }
            _ => lowering.declare(&ty, Origin::Input(index)),
        };
        lowering.values[input] = Some(Box::new(Value::Whole(view)));
    }
    for node in module.steps() {
        lowering.node(node)?;
    }
    lowering.ops.clear();
    let mut seen = FxHashSet::default();
    for (&output, ty) in module.outputs.iter().zip(module.output_types()) {
        let value = lowering.value(output);
        let view = lowering.joined(&value);
        let mut array = lowering.in_order(&view);
        let is_own = matches!(lowering.flow.arrays[array].origin, Origin::Computed | Origin::Zeros)
            && seen.insert(array);
        if caller.is_loop && !is_own && (1..=thresholds.unrolled).contains(&ty.size()) {
            array = lowering.fresh(&value, &ty);
        }
        lowering.flow.outputs.push(array);
    }
    let mut flow = lowering.flow;
    lowering.scalars.finish(&mut flow);
    flow.formulas = lowering.formulas.list;
    flow.sort();
    redirect::redirect_products(&mut flow);
    Ok(flow)
}

/// The type of the memory behind an input that has this layout.
pub(crate) fn input_type(ty: &Type, layout: &Layout) -> Type {
    ty.with_shape([layout.offset_range().end as usize])
}

fn is_product_of_tangent(node: &Node) -> bool {
    node.call()
        .is_some_and(|call| matches!(call.body, Body::Array(Class::Contract(_))) && !call.strong.is_empty())
}

struct Lowering<'g> {
    module: &'g Module,
    level: simd::Level,
    has_fma: bool,
    mul_adds: Option<MulAdds>,
    /// Not if a value must keep its bits, or if a derivative reads the matrix too: one fused pass over it then saves more.
    may_band: bool,
    /// As [`short::stay_vectors`] gives it.
    stay_vectors: Vec<bool>,
    values: IdVec<ValueId, Option<Box<Value>>>,
    /// The fast path for a single real, integer or bool, which may be here instead of in `values`.
    singles: IdVec<ValueId, Option<Scalar>>,
    thresholds: Thresholds,
    flow: Dataflow,
    info: IdVec<ArrayId, ArrayInfo>,
    formulas: Formulas,
    scalars: Scalars,
    /// The row-major copies made so far, keyed by the view with its axes merged.
    copies: FxHashMap<View, ArrayId>,
    /// The recursion depth of [`recompute`](Self::recompute).
    remat_depth: usize,
    /// The labels of the ops being lowered.
    ops: SmallVec<[Label; 2]>,
}

/// What lowering knows of an array.
#[derive(Clone, Copy, Default)]
struct ArrayInfo {
    /// The length of the longest chain of tasks that leads to the array.
    depth: u32,
    /// For a map's result, the cost of computing an element from arrays that are stored anyway.
    cost: usize,
}

impl Lowering<'_> {
    fn value(&mut self, value: ValueId) -> Value {
        if let Some(known) = &self.values[value] {
            return (**known).clone();
        }
        let single = self.singles[value].expect("operands come first");
        Value::Whole(self.view_of(single, self.module.nodes.ty(value)))
    }

    fn operands(&mut self, values: &[ValueId]) -> Values {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        if self.mul_adds.as_ref().is_some_and(|found| found.is_absorbed[node.first]) {
            return Ok(());
        }
        self.ops.clear();
        self.ops.extend(node.label());
        let types = &node.def.results;
        let whole = |view| smallvec![Value::Whole(view)];
        let results: Values = match &node.def.operation {
            Operation::Input => unreachable!("inputs are not among a module's steps"),
            Operation::Splat(value) => whole(View::splat(*value, &types[0])),
            Operation::Constant(data) => whole(self.declare(&types[0], Origin::Constant(data.clone()))),
            Operation::Region(region) => {
                let inputs = self.mul_adds.as_ref().map(|found| found.region_inputs(region, &node.operands));
                self.whole_arrays(node, Work::Region(node.def.clone(), inputs))
            }
            Operation::Call(call) => match &call.body {
                Body::Kernel(_) => self.whole_arrays(node, Work::Routine(Routine::Kernel(node.def.clone()))),
                Body::Array(class @ (Class::Gather(indexing) | Class::Scatter(indexing)))
                    if call.operands.iter().any(|ty| ty.size() == 0) =>
                {
                    let mut operands = self.operands(&node.operands);
                    self.check_indices(node, indexing.axis, &operands);
                    if matches!(class, Class::Scatter(_)) {
                        smallvec![operands.remove(0)]
                    } else {
                        whole(View::splat(Literal::ZERO, &types[0]))
                    }
                }
                // From here on no domain is empty.
                _ if types[0].size() == 0 => {
                    types.iter().map(|ty| Value::Whole(View::splat(Literal::ZERO, ty))).collect()
                }
                Body::Map(_) => match self.elementwise(node) {
                    Some(results) => results,
                    None => return Ok(()),
                },
                Body::Array(class) => {
                    smallvec![self.class(node, class).map_err(|error| node.site.blame(call.blame(error)))?]
                }
                Body::AddParts(places) => {
                    let operands = self.operands(&node.operands);
                    smallvec![self.add_parts(places, &operands, &types[0])]
                }
            },
        };
        node.results().zip(results).for_each(|(value, result)| self.values[value] = Some(Box::new(result)));
        Ok(())
    }

    /// Adds the task of a region or a kernel, which takes each operand in row-major order. Only the rows that a scan
    /// slices may be part of a larger array. A result of a region may be an update of an operand, and the results of a kernel start as zeros.
    ///
    /// A large updated operand is copied, and the task updates the copy in place. Planning drops the copy if the
    /// original is dead by then.
    fn whole_arrays(&mut self, node: &Node, work: Work) -> Values {
        let (operands, mut results) = (self.operands(&node.operands), Views::new());
        let mut reads = vec![None; operands.len()];
        let lineages = node.region().map(Region::lineages);
        for (index, ty) in node.def.results.iter().enumerate() {
            let lineage = lineages.as_ref().and_then(|lineages| lineages[index]);
            let updated = lineage.filter(|own| own.is_updated).map(|own| own.input);
            let is_large = ty.size() > self.thresholds.unrolled;
            results.push(match updated.filter(|&at| is_large && reads[at].is_none()) {
                Some(at) => {
                    let array = self.fresh(&operands[at], self.module.nodes.ty(node.operands[at]));
                    reads[at].insert(self.flow.view(array)).with_layout(Layout::row_major(ty.shape()))
                }
                None => {
                    self.declare(ty, if node.region().is_some() { Origin::Computed } else { Origin::Zeros })
                }
            });
        }
        let scan = node.region().filter(|region| region.last_sweep() == 0);
        let reads = reads.into_iter().zip(&operands).enumerate().map(|(at, (copy, operand))| match copy {
            Some(copy) => copy,
            None if scan.is_some_and(|scan| scan.feeds[at] == Feed::Sliced) => self.contiguous(operand),
            None => self.row_major(operand),
        });
        let reads = reads.collect();
        self.push(work, reads, results.iter().filter_map(View::array).collect());
        // An empty result has no readers, but the task must still run because it may fail.
        let empty = results.iter().filter(|view| view.layout.size() == 0);
        self.flow.checked.extend(empty.filter_map(View::array));
        results.into_iter().map(Value::Whole).collect()
    }

    /// Lowers an elementwise node. Returns `None` if the result went to `singles` instead.
    fn elementwise(&mut self, node: &Node) -> Option<Values> {
        let (types, result) = (&node.def.results, node.results().next()?);
        let mul_add = self.mul_adds.as_mut().and_then(|found| found.sums.remove(&result));
        let ((formula, pattern), operands) = match &mul_add {
            Some(mul_add) => {
                self.ops.extend(self.module.nodes.owner(mul_add.product).label());
                ((mul_add.formula, Pattern::Other), &mul_add.operands[..])
            }
            None => (self.formulas.of(&node.def).expect("the node is elementwise"), &node.operands[..]),
        };
        let is_single = |ty: &Type| ty.size() == 1 && ty.dtype().parts() == 1;
        if matches!(&types[..], [ty] if is_single(ty)) && node.call()?.operands.iter().all(is_single) {
            self.singles[result] = Some(self.map_single(formula, operands));
            return None;
        }

        let values = self.operands(operands);
        Some(match (pattern, values.first()) {
            (Pattern::Identity { is_conjugate }, Some(Value::Whole(view))) => {
                let is_conjugate = view.is_conjugate != is_conjugate;
                let layout = view.layout.broadcast(types[0].shape());
                smallvec![Value::Whole(View { is_conjugate, layout, ..*view })]
            }
            _ => self.apply(formula, &values, types),
        })
    }

    fn class(&mut self, node: &Node, class: &Class) -> Result<Value> {
        let (ty, operands) = (&node.def.results[0], self.operands(&node.operands));
        let shape = ty.shape();
        Ok(match class {
            Class::View(map) => operands[0].through(map, shape),
            Class::Sliding(sliding) => {
                let mut view = self.joined(&operands[0]);
                // The windows of unrolled elements may be too many to unroll.
                if matches!(view.base, Base::Scalars { .. }) {
                    view = self.in_memory(&view);
                }
                Value::Whole(view.with_layout(view.layout.sliding(*sliding, shape)))
            }
            Class::Reshape => self.reshape(&operands[0], shape),
            Class::Iota(axis) => {
                let line = Layout::row_major(&Shape::from([shape[*axis]]));
                let layout = line.through(&IndexMap::following([Some(*axis)]), shape);
                Value::Whole(View::new(Base::Count, ty.dtype(), layout))
            }
            Class::Place(placements) if let Some(value) = self.copy_parts(node, placements, &operands) => {
                value
            }
            Class::Place(placements) => self.place(placements, &operands, ty),
            Class::Reduce(reduction, axes) => self.reduce(*reduction, &operands[0], axes, ty),
            Class::Contract(contraction) => {
                let strong = node.call().map_or(&[][..], |call| &call.strong);
                let is_strong = [0, 1].map(|side| strong.contains(&side));
                self.contract(contraction, [&operands[0], &operands[1]], is_strong, ty)?
            }
            Class::Gather(indexing) => self.gather(node, indexing, &operands),
            Class::Scatter(indexing) => self.scatter(node, indexing, &operands),
            Class::Window => self.window(&operands, ty),
            Class::Overwrite => self.overwrite(&operands, ty),
            Class::AddWindow if operands[1].shape().size() == 0 => operands[0].clone(),
            Class::AddWindow => self.update_window(Routine::AddWindow, &operands, ty),
            Class::PrefixSum(axis) => self.prefix_sum(*axis, &operands[0], ty),
        })
    }

    fn reshape(&mut self, operand: &Value, shape: &Shape) -> Value {
        if let Some(value) = operand.with_unit_axes(shape) {
            return value;
        }
        let view = self.joined(operand);
        Value::Whole(match view.layout.reshaped(shape) {
            Some(layout) => view.with_layout(layout),
            None => self.copied(&view).with_layout(Layout::row_major(shape)),
        })
    }
}
