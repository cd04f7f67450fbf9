//! From a graph to tasks. Only the classes of ops matter here, never their names.
//!
//! A value stays as light as it can. A view only changes strides, a pad is a [`grid`] of views, and a
//! tiny array is a list of scalars ([`unroll`]). [`tasks`] emits what is left.

mod contract;
mod formula;
mod grid;
mod indexed;

mod mul_add;
mod pieces;
mod redirect;
mod sparse;
mod stages;
mod tasks;
mod unroll;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use self::formula::{Formulas, Pattern};
use self::grid::Value;
use self::indexed::Scattered;
use self::mul_add::MulAdds;
pub(super) use self::mul_add::Rounded;

use self::sparse::Sparse;
use self::unroll::{Scalar, Scalars};
use super::array_id::ArrayId;
use super::dataflow::{Base, Dataflow, Origin, View, Work};
use super::options::Thresholds;
use super::routine::Routine;
use crate::array::{Literal, Shape, Type};
use crate::error::Result;
use crate::graph::{Body, Call, Control, Graph, Node, Operation, ValueId};
use crate::ids::IdVec;
use crate::layout::Layout;
use crate::primitive::{Class, IndexMap};

type Views = SmallVec<[View; 2]>;
type Values = SmallVec<[Value; 3]>;

/// Lowers a graph that has no composites. With `has_fma`, a tiny contraction uses fused multiply-adds, as `gemm` does.
///
/// Products fuse with sums only if it is told which of its `inputs` may be products themselves. If it `is_repeated`, each tiny output is stored by the scalars' own code, which is faster than a copy.
pub(super) fn lower(
    graph: &Graph,
    thresholds: Thresholds,
    has_fma: bool,
    inputs: Option<&[Rounded]>,
    is_repeated: bool,
) -> Result<Dataflow> {
    let mut uses = graph.table([]);
    graph.steps().flat_map(|node| &node.operands).chain(&*graph.outputs).for_each(|&value| uses[value] += 1);

    let mut formulas = Formulas::default();
    let mul_adds =
        inputs.filter(|_| has_fma).map(|inputs| mul_add::find(graph, inputs, &uses, &mut formulas));
    let mut lowering = Lowering {
        graph,
        mul_adds,
        has_fma,
        uses,
        values: graph.table([]),
        singles: graph.table([]),
        thresholds,
        flow: Dataflow::default(),
        notes: IdVec::default(),
        formulas,
        scalars: Scalars::default(),
        copies: FxHashMap::default(),
        scattered: FxHashMap::default(),
        sparse: FxHashMap::default(),
        nesting: 0,
        ops: SmallVec::new(),
    };
    for (index, (input, ty)) in graph.inputs().zip(graph.input_types()).enumerate() {
        lowering.values[input] = Some(Box::new(Value::Whole(lowering.declare(&ty, Origin::Input(index)))));
    }
    for node in graph.steps() {
        lowering.node(node)?;
    }
    lowering.ops.clear();
    let mut seen = FxHashSet::default();
    for (&output, ty) in graph.outputs.iter().zip(graph.output_types()) {
        let value = lowering.value(output);
        let view = lowering.joined(&value);
        let mut array = lowering.in_order(&view)?;
        let is_own = matches!(lowering.flow.arrays[array].origin, Origin::Computed | Origin::Zeros)
            && seen.insert(array);
        if is_repeated && !is_own && (1..=thresholds.unrolled).contains(&ty.size()) {
            array = lowering.fresh(&value, &ty);
        }
        lowering.flow.outputs.push(array);
    }
    let mut flow = lowering.flow;
    lowering.scalars.finish(&mut flow);
    flow.formulas = lowering.formulas.finish();
    flow.sort();
    redirect::redirect_products(&mut flow);
    Ok(flow)
}

struct Lowering<'g> {
    graph: &'g Graph,
    uses: IdVec<ValueId, u32>,
    has_fma: bool,
    mul_adds: Option<MulAdds>,
    values: IdVec<ValueId, Option<Box<Value>>>,
    /// A value of one real, integer or bool may be here instead, which is far cheaper.
    singles: IdVec<ValueId, Option<Scalar>>,
    thresholds: Thresholds,
    flow: Dataflow,
    notes: IdVec<ArrayId, Note>,
    formulas: Formulas,
    scalars: Scalars,
    /// The array that holds a view's elements in order, by the merged view.
    copies: FxHashMap<View, ArrayId>,
    scattered: FxHashMap<ArrayId, Scattered>,
    /// Values that are not lowered until something other than a sum reads them.
    sparse: FxHashMap<ValueId, Sparse>,
    /// How many maps are being computed again for a view, each for the last.
    nesting: usize,
    /// The names of the ops being lowered.
    ops: SmallVec<[&'static str; 2]>,
}

/// What lowering knows of an array.
#[derive(Clone, Copy, Default)]
struct Note {
    /// The length of the longest chain of tasks that ends in it.
    depth: u32,
    /// For a map's result, the cost of computing an element from arrays that are stored anyway.
    cost: usize,
}

impl Lowering<'_> {
    fn value(&mut self, value: ValueId) -> Value {
        if let Some(sparse) = self.sparse.remove(&value) {
            self.values[value] = Some(Box::new(self.settle(sparse, self.graph.nodes.ty(value))));
        }
        match (&self.values[value], self.singles[value]) {
            (Some(known), _) => (**known).clone(),
            (_, single) => {
                Value::Whole(self.view_of(single.expect("operands come first"), self.graph.nodes.ty(value)))
            }
        }
    }

    fn operands(&mut self, values: &[ValueId]) -> Values {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        if self.mul_adds.as_ref().is_some_and(|found| found.is_absorbed[node.first]) {
            return Ok(());
        }
        self.ops.clear();
        self.ops.extend(node.call().map(|call| call.op.rule().name()));
        let types = &node.def.results;
        let whole = |view| smallvec![Value::Whole(view)];
        let results: Values = match &node.def.operation {
            Operation::Input => unreachable!("inputs are not among a graph's steps"),
            Operation::Splat(value) => whole(View::splat(*value, &types[0])),
            Operation::Constant(data) => whole(self.declare(&types[0], Origin::Constant(data.clone()))),
            Operation::Region(region) if matches!(region.control, Control::Map { .. }) => {
                return Err(region.batched().expect_err("it was inlined unless this fails"));
            }
            Operation::Region(region) => {
                let operands = self
                    .mul_adds
                    .as_ref()
                    .map(|found| node.operands.iter().map(|&operand| found.rounded[operand]).collect());
                let inputs = operands.map(|operands| mul_add::inputs_of(region, operands));
                self.whole_arrays(node, Work::Region(node.def.clone(), inputs), || Origin::Computed)?
            }
            Operation::Call(call) => match &call.body {
                Body::Composite(_) => unreachable!("composites were inlined"),
                Body::Linearized(linearized) => {
                    return Err(
                        call.blame(linearized.forward().expect_err("it was inlined unless this fails"))
                    );
                }
                Body::Array { class: None, .. } => self.kernel(node)?,
                // An index may be out of range even where there is nothing to fetch.
                Body::Array { class: Some(Class::Gather(_) | Class::Scatter(_)), .. }
                    if call.operands.iter().any(|ty| ty.size() == 0) =>
                {
                    self.kernel(node)?
                }
                // From here on no domain is empty.
                _ if types[0].size() == 0 => {
                    types.iter().map(|ty| Value::Whole(View::splat(Literal::ZERO, ty))).collect()
                }
                Body::Array { class: Some(Class::Place(placements)), .. }
                    if node.results().all(|result| self.defer_pad(result, placements, &node.operands)) =>
                {
                    return Ok(());
                }
                Body::Elementwise(_) => match self.elementwise(node) {
                    Some(results) => results,
                    None => return Ok(()),
                },
                Body::Array { class: Some(class), .. } => {
                    smallvec![self.class(node, class).map_err(|error| call.blame(error))?]
                }
            },
        };
        node.results().zip(results).for_each(|(value, result)| self.values[value] = Some(Box::new(result)));
        Ok(())
    }

    fn kernel(&mut self, node: &Node) -> Result<Values> {
        self.whole_arrays(node, Work::Routine(Routine::Kernel(node.def.clone())), || Origin::Zeros)
    }

    /// Adds work that takes each operand as a row-major array.
    fn whole_arrays(&mut self, node: &Node, work: Work, origin: fn() -> Origin) -> Result<Values> {
        let mut reads = Views::new();
        for operand in self.operands(&node.operands) {
            let view = self.joined(&operand);
            reads.push(self.copied(&view)?);
        }
        let results = self.task(work, reads, &node.def.results, origin);
        // Nothing reads an empty result, and yet the work may fail.
        self.flow
            .checked
            .extend(results.iter().filter(|view| view.layout.size() == 0).filter_map(View::array));
        Ok(results.into_iter().map(Value::Whole).collect())
    }

    /// Gives nothing if the result went among the singles, or was set aside.
    fn elementwise(&mut self, node: &Node) -> Option<Values> {
        let (types, result) = (&node.def.results, node.results().next()?);
        let mul_add = self.mul_adds.as_mut().and_then(|found| found.sums.remove(&result));
        let ((formula, pattern), operands) = match &mul_add {
            Some(mul_add) => {
                self.ops
                    .extend(self.graph.nodes.owner(mul_add.product).call().map(|call| call.op.rule().name()));
                ((mul_add.formula, Pattern::Other), &mul_add.operands[..])
            }
            None => (self.formulas.of(&node.def).expect("the node is elementwise"), &node.operands[..]),
        };
        let is_single = |ty: &Type| ty.size() == 1 && ty.dtype().parts() == 1;
        if matches!(&types[..], [ty] if is_single(ty)) && node.call()?.operands.iter().all(is_single) {
            self.singles[result] = Some(self.map_single(formula, operands));
            return None;
        }

        if matches!(pattern, Pattern::Sum) && self.defer_sum(result, operands) {
            return None;
        }

        let values = self.operands(operands);
        let shortcut = match (pattern, values.first()) {
            (Pattern::Identity { is_conjugate }, Some(Value::Whole(view))) => {
                let (is_conjugate, layout) =
                    (view.is_conjugate != is_conjugate, view.layout.broadcast(types[0].shape()));
                Some(Value::Whole(View { is_conjugate, layout, ..*view }))
            }
            (Pattern::Sum, _) => self.scatter_into_sum(formula, operands, &types[0]),
            _ => None,
        };
        Some(shortcut.map_or_else(|| self.apply(formula, &values, types), |value| smallvec![value]))
    }

    fn class(&mut self, node: &Node, class: &Class) -> Result<Value> {
        let (ty, operands) = (&node.def.results[0], self.operands(&node.operands));
        let shape = ty.shape();
        Ok(match class {
            Class::View(map) => operands[0].through(map, shape),
            Class::Reshape => self.reshape(&operands[0], shape)?,
            Class::Iota(axis) => {
                let line = Layout::row_major(&Shape::from([shape[*axis]]));
                let layout = line.through(&IndexMap::following([Some(*axis)]), shape);
                Value::Whole(View::new(Base::Count, ty.dtype(), layout))
            }
            Class::Place(placements) => self.place(placements, &operands, ty),
            Class::Reduce(reduction, axes) => self.reduce(*reduction, &operands[0], axes, ty),
            Class::Contract(contraction) => {
                let strong = node.call().map_or(&[][..], Call::strong_operands);
                self.contract(
                    contraction,
                    [&operands[0], &operands[1]],
                    [0, 1].map(|side| strong.contains(&side)),
                    ty,
                )?
            }
            Class::Gather(indexing) => self.gather(node, indexing, &operands),
            Class::Scatter(indexing) => self.scatter(node, indexing, &operands),
            Class::Window => self.window(&operands, ty),
            Class::Overwrite => self.overwrite(&operands, ty),
            Class::Scan(axis) => self.scan(*axis, &operands[0], ty)?,
        })
    }

    fn reshape(&mut self, operand: &Value, shape: &Shape) -> Result<Value> {
        if let Some(value) = operand.with_unit_axes(shape) {
            return Ok(value);
        }
        let view = self.joined(operand);
        Ok(Value::Whole(match view.layout.reshaped(shape) {
            Some(layout) => view.with_layout(layout),
            None => self.copied(&view)?.with_layout(Layout::row_major(shape)),
        }))
    }
}
