//! From a graph to tasks. Only the classes of ops matter here, never their names.
//!
//! A value stays as light as it can. A view only changes strides, a pad is a grid of [`pieces`], and a
//! tiny array is a list of scalars ([`unroll`]). [`tasks`] emits what is left.

mod contract;
mod formula;
mod indexed;
mod pieces;
mod tasks;
mod unroll;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::formula::{Formulas, Pattern};
use self::indexed::Scattered;
use self::pieces::Value;
use self::unroll::Scalars;
use super::dataflow::{ArrayId, Base, Dataflow, Origin, View, Work};
use super::layout::Layout;
use super::options::Thresholds;
use super::routine::Routine;
use crate::array::{Literal, Shape, Type};
use crate::error::Result;
use crate::graph::{Body, Graph, Node, Operation, ValueId};
use crate::ids::IdVec;
use crate::primitive::{Class, IndexMap};

type Views = SmallVec<[View; 2]>;
type Values = SmallVec<[Value; 3]>;

/// Lowers a graph that has no composites. With `has_fma`, a product joins the sum that alone reads it.
pub(super) fn lower(graph: &Graph, thresholds: Thresholds, has_fma: bool) -> Result<Dataflow> {
    let mut uses = graph.table([]);
    graph.steps().flat_map(|node| &node.operands).chain(&*graph.outputs).for_each(|&value| uses[value] += 1);
    let mut lowering = Lowering {
        graph,
        uses,
        values: graph.table([]),
        thresholds,
        flow: Dataflow::default(),
        notes: IdVec::default(),
        formulas: Formulas::new(has_fma),
        scalars: Scalars::default(),
        copies: FxHashMap::default(),
        scattered: FxHashMap::default(),
        ops: SmallVec::new(),
    };
    for (index, (input, ty)) in graph.inputs().zip(graph.input_types()).enumerate() {
        lowering.values[input] = Some(Value::Whole(lowering.declare(&ty, Origin::Input(index))));
    }
    for node in graph.steps() {
        lowering.ops = node.call().map(|call| call.op.rule().name()).into_iter().collect();
        lowering.node(node)?;
    }
    lowering.ops.clear();
    for &output in &*graph.outputs {
        let view = lowering.joined(&lowering.value(output).clone());
        let array = lowering.in_order(&view)?;
        lowering.flow.outputs.push(array);
    }
    let mut flow = lowering.flow;
    lowering.scalars.finish(&mut flow);
    flow.formulas = lowering.formulas.finish();
    flow.sort();
    Ok(flow)
}

struct Lowering<'g> {
    graph: &'g Graph,
    uses: IdVec<ValueId, u32>,
    values: IdVec<ValueId, Option<Value>>,
    thresholds: Thresholds,
    flow: Dataflow,
    notes: IdVec<ArrayId, Note>,
    formulas: Formulas,
    scalars: Scalars,
    /// The array that holds a view's elements in order, by the merged view.
    copies: FxHashMap<View, ArrayId>,
    scattered: FxHashMap<ArrayId, Scattered>,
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

fn splat(value: Literal, ty: &Type) -> View {
    View::new(Base::Splat(value.cast(ty.dtype())), ty.dtype(), Layout::uniform(ty.shape()))
}

impl Lowering<'_> {
    fn value(&self, value: ValueId) -> &Value {
        self.values[value].as_ref().expect("operands come first")
    }

    fn operands(&self, values: &[ValueId]) -> Values {
        values.iter().map(|&value| self.value(value).clone()).collect()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let types = &node.def.results;
        let whole = |view| smallvec![Value::Whole(view)];
        let results: Values = match &node.def.operation {
            Operation::Input => unreachable!("inputs are not among a graph's steps"),
            Operation::Splat(value) => whole(splat(*value, &types[0])),
            Operation::Constant(data) => whole(self.declare(&types[0], Origin::Constant(data.clone()))),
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
                    types.iter().map(|ty| Value::Whole(splat(Literal::ZERO, ty))).collect()
                }
                Body::Elementwise(_) => self.elementwise(node),
                Body::Array { class: Some(class), .. } => {
                    smallvec![self.class(node, class).map_err(|error| call.blame(error))?]
                }
            },
        };
        node.results().zip(results).for_each(|(value, result)| self.values[value] = Some(result));
        Ok(())
    }

    fn kernel(&mut self, node: &Node) -> Result<Values> {
        let mut reads = Views::new();
        for operand in self.operands(&node.operands) {
            let view = self.joined(&operand);
            reads.push(self.copied(&view)?);
        }
        let work = Work::Routine(Routine::Kernel(node.def.clone()));
        Ok(self
            .task(work, reads, &node.def.results, || Origin::Zeros)
            .into_iter()
            .map(Value::Whole)
            .collect())
    }

    fn elementwise(&mut self, node: &Node) -> Values {
        let (formula, pattern) = self.formulas.of(&node.def).expect("the node is elementwise");
        let types = &node.def.results;
        if let Pattern::Identity { is_conjugate } = pattern
            && let Value::Whole(view) = self.value(node.operands[0])
        {
            let layout = view.layout.broadcast(types[0].shape());
            return smallvec![Value::Whole(View {
                is_conjugate: view.is_conjugate != is_conjugate,
                layout,
                ..*view
            })];
        }
        if let Pattern::Sum { is_difference } = pattern {
            if !is_difference && let Some(result) = self.scatter_into_sum(formula, &node.operands, &types[0])
            {
                return smallvec![result];
            }
            // Deciding this once, here, gives a value the same bits in every loop that recomputes it.
            for side in [1, 0] {
                if let Some(([a, b], is_negated)) = self.sole_product(node.operands[side], &types[0]) {
                    let signs = [is_negated != (is_difference && side == 1), is_difference && side == 0];
                    let formula = self.formulas.mul_add(types[0].dtype(), signs);
                    return self.apply(formula, &self.operands(&[a, b, node.operands[1 - side]]), types);
                }
            }
        }
        self.apply(formula, &self.operands(&node.operands), types)
    }

    /// The factors of a product that has this type and no other reader, and whether it is negated.
    fn sole_product(&mut self, mut value: ValueId, ty: &Type) -> Option<([ValueId; 2], bool)> {
        let graph = self.graph;
        for is_negated in [false, true] {
            let node = graph.nodes.owner(value);
            match self.formulas.of(&node.def)?.1 {
                _ if self.uses[value] > 1 || node.def.results[0] != *ty => return None,
                Pattern::Product(factors) => {
                    self.ops.insert(0, node.call()?.op.rule().name());
                    return Some((factors.map(|factor| node.operands[factor]), is_negated));
                }
                Pattern::Negation => value = node.operands[0],
                _ => return None,
            }
        }
        None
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
            Class::Contract(contraction) => self.contract(contraction, [&operands[0], &operands[1]], ty)?,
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
