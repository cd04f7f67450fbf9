//! From a graph to tasks. Only the classes of ops matter here, never their names.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::dataflow::{Array, ArrayId, Base, Dataflow, Origin, Routine, Task, View, Work};
use super::layout::Layout;
use crate::array::{DType, Data, Literal, Shape, Tensor, Type};
use crate::error::Result;
use crate::graph::{Body, Graph, Node, Operation};
use crate::lane::Program;
use crate::primitive::{Class, IndexMap, Placement, Reduction};

type Views = SmallVec<[View; 2]>;

/// Lowers a graph that has no composites.
pub(super) fn lower(graph: &Graph) -> Result<Dataflow<'_>> {
    let mut lowering = Lowering::default();
    let inputs = graph.input_types().into_iter().enumerate();
    let mut views = graph.table(inputs.map(|(index, ty)| Some(lowering.declare(&ty, Origin::Input(index)))));
    for node in graph.steps() {
        let operands = node.operands.iter().filter_map(|&operand| views[operand].clone()).collect();
        let results = lowering.node(node, operands)?;
        node.results().zip(results).for_each(|(value, view)| views[value] = Some(view));
    }
    for view in graph.outputs.iter().filter_map(|&output| views[output].as_ref()) {
        let array = lowering.in_order(view)?;
        lowering.flow.outputs.push(array);
        lowering.flow.append_if_possible(array);
    }
    Ok(lowering.flow)
}

#[derive(Default)]
pub(super) struct Lowering<'g> {
    flow: Dataflow<'g>,
    copies: FxHashMap<View, ArrayId>,
}

pub(super) fn splat(value: Literal, ty: &Type) -> View {
    View { base: Base::Splat(value.cast(ty.dtype())), dtype: ty.dtype(), layout: Layout::uniform(ty.shape()) }
}

impl<'g> Lowering<'g> {
    fn node(&mut self, node: &'g Node, operands: Views) -> Result<Views> {
        let types = &node.def.results;
        let call = match &node.def.operation {
            Operation::Input => unreachable!("inputs are not among a graph's steps"),
            Operation::Splat(value) => return Ok(smallvec![splat(*value, &types[0])]),
            Operation::Constant(data) => {
                return Ok(smallvec![self.declare(&types[0], Origin::Constant(data.clone()))]);
            }
            Operation::Call(call) => call,
        };
        Ok(match &call.body {
            Body::Composite(_) => unreachable!("composites were inlined"),
            Body::Linearized(linearized) => {
                return Err(call.blame(linearized.forward().expect_err("it was inlined unless this fails")));
            }
            Body::Array { class: None, .. } => {
                let reads = operands.iter().map(|view| self.copied(view)).collect::<Result<_>>()?;
                self.task(Work::Routine(Routine::Kernel(node.def.clone())), reads, types, || Origin::Zeros)
            }
            // From here on no domain is empty.
            _ if types[0].size() == 0 => types.iter().map(|ty| splat(Literal::ZERO, ty)).collect(),
            Body::Elementwise(program) => self.map(Cow::Borrowed(program), &operands, types),
            Body::Array { class: Some(class), .. } => {
                smallvec![self.class(class, &operands, &types[0]).map_err(|error| call.blame(error))?]
            }
        })
    }

    fn class(&mut self, class: &Class, operands: &[View], ty: &Type) -> Result<View> {
        let shape = ty.shape();
        Ok(match class {
            Class::View(map) => operands[0].with_layout(operands[0].layout.through(map, shape)),
            Class::Reshape => match operands[0].layout.reshaped(shape) {
                Some(layout) => operands[0].with_layout(layout),
                None => self.copied(&operands[0])?.with_layout(Layout::row_major(shape)),
            },
            Class::Iota(axis) => {
                let line = Layout::row_major(&Shape::from([shape[*axis]]));
                View {
                    base: Base::Count,
                    dtype: ty.dtype(),
                    layout: line.through(&IndexMap::following([Some(*axis)]), shape),
                }
            }
            Class::Place(placements) => self.place(placements, operands, ty),
            Class::Reduce(reduction, axes) => self.reduce(*reduction, &operands[0], axes, ty),
            Class::Contract(contraction) => self.contract(contraction, [&operands[0], &operands[1]], ty)?,
        })
    }

    pub fn map(&mut self, program: Cow<'g, Program>, operands: &[View], types: &[Type]) -> Views {
        let reads = operands.iter().map(|view| view.with_layout(view.layout.broadcast(types[0].shape())));
        self.task(Work::Map(program), reads.collect(), types, || Origin::Computed)
    }

    /// Only a sum may be of no elements.
    pub fn reduce(&mut self, reduction: Reduction, operand: &View, axes: &[usize], ty: &Type) -> View {
        let domain = operand.layout.shape();
        if domain.size() == 0 {
            return splat(Literal::ZERO, ty);
        }
        let kept = (0..domain.rank()).filter(|axis| !axes.contains(axis));
        let kept_shape: Shape = kept.clone().map(|axis| domain[axis]).collect();
        if kept_shape.size() == domain.size() {
            let layout = operand.layout.select(&kept.clone().collect::<Vec<_>>());
            if let Some(layout) = layout.reshaped(ty.shape()) {
                return operand.with_layout(layout);
            }
        }
        let to = Layout::row_major(&kept_shape).through(&IndexMap::following(kept.map(Some)), &domain);
        let result = self.declare(ty, Origin::Computed);
        self.send(operand.clone(), &result, to, Some(reduction));
        result
    }

    fn place(&mut self, placements: &[Placement], operands: &[View], ty: &Type) -> View {
        let origin = match placements.iter().map(|placement| placement.domain.size()).sum() {
            0 => return splat(Literal::ZERO, ty),
            placed if placed == ty.size() => Origin::Computed,
            _ => Origin::Zeros,
        };
        let result = self.declare(ty, origin);
        for (Placement { domain, from, to }, operand) in placements.iter().zip(operands) {
            if domain.size() > 0 {
                let part = operand.with_layout(operand.layout.through(from, domain));
                self.send(part, &result, result.layout.through(to, domain), None);
            }
        }
        result
    }

    /// A row-major array with the elements of a view, which is copied if it must be.
    fn in_order(&mut self, view: &View) -> Result<ArrayId> {
        let flat = view.with_layout(view.layout.merged());
        if let Some(array) = self.flow.whole(view).or_else(|| self.copies.get(&flat).copied()) {
            return Ok(array);
        }
        let ty = Type::new(view.dtype, view.layout.shape());
        let origin = match ty.size() {
            0 => Origin::Constant(Tensor::from_data(ty.clone(), Data::zeros(&ty)?)),
            _ => Origin::Computed,
        };
        let (array, copy) = (self.flow.arrays.next_id(), self.declare(&ty, origin));
        if ty.size() > 0 {
            self.send(flat.clone(), &copy, copy.layout.clone(), None);
        }
        self.copies.insert(flat, array);
        Ok(array)
    }

    /// The view of [`in_order`](Self::in_order).
    pub fn copied(&mut self, view: &View) -> Result<View> {
        Ok(array_view(self.in_order(view)?, view.dtype, &view.layout.shape()))
    }

    fn declare(&mut self, ty: &Type, origin: Origin) -> View {
        let array = self.flow.arrays.push(Array { ty: ty.clone(), origin, writers: SmallVec::new() });
        array_view(array, ty.dtype(), ty.shape())
    }

    fn send(&mut self, from: View, target: &View, to: Layout, reduction: Option<Reduction>) {
        self.push(Work::Send(to, reduction), smallvec![from], std::slice::from_ref(target));
    }

    /// Adds a task that writes new arrays of these types.
    pub fn task(&mut self, work: Work<'g>, reads: Views, types: &[Type], origin: fn() -> Origin) -> Views {
        let results: Views = types.iter().map(|ty| self.declare(ty, origin())).collect();
        self.push(work, reads, &results);
        results
    }

    fn push(&mut self, work: Work<'g>, reads: Views, results: &[View]) {
        let arrays = || results.iter().filter_map(View::array);
        let task = self.flow.tasks.push(Task { work, reads, writes: arrays().collect() });
        arrays().for_each(|array| self.flow.arrays[array].writers.push(task));
    }
}

fn array_view(array: ArrayId, dtype: DType, shape: &Shape) -> View {
    View { base: Base::Array(array), dtype, layout: Layout::row_major(shape) }
}
