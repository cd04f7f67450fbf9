//! Runs an eager op on a new shape without compiling for it.
//!
//! A function that only maps over elements, or reduces one whole array, does not depend on its shape. So its operands are flattened and
//! padded to one of a few lengths, whose tape serves every shape up to that length. The results have the same bits as on a tape of their own,
//! since zeros at the end change no sum.

use std::sync::Arc;

use primula_cpu::{Tape, TapeExt};
use primula_ir::{
    self as ir, Body, Class, Instr, Layout, Module, Operation, Program, Reduction, Reg, Site, Stored,
    with_scalar,
};

use super::{Cache, Limits, flatten};
use crate::graph::{self, Graph};
use crate::prelude::*;

/// A shorter array has few shapes, and its sum may be unrolled. For a longer one, copying takes about as long as compiling.
const SIZES: std::ops::RangeInclusive<usize> = 33..=1 << 15;
/// Each doubling of the length has this many tapes, so the padding is at most a quarter.
const PER_OCTAVE: usize = 4;

thread_local! {
    static TAPES: Cache<Flat, Tape> = Cache::new(Limits::entries(1 << 10));
}

/// A module whose arrays are all scalars, or vectors of one length.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Flat {
    /// The inputs come first.
    nodes: Vec<FlatNode>,
    outputs: Vec<ValueId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct FlatNode {
    work: Work,
    operands: Vec<ValueId>,
    results: Vec<Type>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Work {
    Input,
    Splat(Literal),
    Map { instrs: Vec<(Instr, DType)>, outputs: Vec<Reg>, strong: SmallVec<[usize; 2]> },
    Reduce(Reduction),
}

/// A function of one shape, on the tape of a padded length.
pub(crate) struct Padded {
    tape: Tape,
    shape: Shape,
    length: usize,
    /// Whether the padding is zeros. Otherwise it repeats an element, which no extreme notices.
    is_sum: bool,
}

impl Padded {
    /// `None` if the graph depends on its shape. `compile` is called only if no tape has the length yet.
    pub fn new(graph: &Graph, compile: impl FnOnce(&Module) -> Result<Tape>) -> Option<Self> {
        let module = &may_be_flat(graph).then(|| flatten(graph))?.ok()?;
        let calls = Vec::from_iter(module.nodes.iter().filter(|node| node.call().is_some()));
        let (shape, reduction) = match calls[..] {
            [only] if let Some(Body::Array(Class::Reduce(reduction, _))) = only.body() => {
                (module.nodes.ty(only.operands[0]).shape(), Some(*reduction))
            }
            _ => (calls.last()?.def.results.first()?.shape(), None),
        };
        let size = Some(shape.size()).filter(|size| SIZES.contains(size))?;
        let length = size.next_multiple_of((1 << size.ilog2()) / PER_OCTAVE);
        let flat = Flat::new(module, shape, length, reduction)?;
        let tape = TAPES.with(|tapes| tapes.get_or_make(flat.clone(), || compile(&flat.module()))).ok()?;
        Some(Self { tape, shape: shape.clone(), length, is_sum: reduction == Some(Reduction::Sum) })
    }

    /// Whether it serves for an operand with this layout. A tape of its own adds a view up in the order of its memory.
    pub fn takes(&self, layout: &Layout) -> bool {
        !self.is_sum || layout.is_contiguous()
    }

    /// Each operand is a layout in a tensor. The results get these types.
    pub fn run(&self, operands: &[(&Tensor, Layout)], results: &[Type]) -> Result<Vec<Tensor>> {
        // A padded copy can lend its memory to a result of the same type, which then needs none of its own.
        let outputs = self
            .tape
            .run_owned(operands.iter().map(|(source, layout)| self.padded(source, layout)).collect())?;
        Ok(outputs.into_iter().zip(results).map(|(output, ty)| output.truncated(ty)).collect())
    }

    fn padded(&self, source: &Tensor, layout: &Layout) -> Tensor {
        if layout.size() == 1 {
            return source.part(layout.start, &Type::new(source.dtype(), []));
        }
        let layout = layout.broadcast(&self.shape).merged();
        let data = with_scalar!(source.dtype(), T => {
            let (from, mut to) = (source.data().slice::<T>(), Vec::with_capacity(self.length));
            for run in layout.runs(0..layout.size()) {
                match run.stride {
                    1 => to.extend_from_slice(&from[run.span()]),
                    _ => to.extend(run.offsets().map(|offset| from[offset])),
                }
            }
            to.resize(self.length, if self.is_sum { T::default() } else { to[0] });
            T::wrap(to)
        });
        Tensor::from_data(Type::new(source.dtype(), [self.length]), data)
    }
}

/// A quick test, which spares most other graphs from being flattened twice.
fn may_be_flat(graph: &Graph) -> bool {
    graph.steps().all(|node| match node.call().map(|call| &call.body) {
        Some(graph::Body::Composite(body)) => may_be_flat(body),
        Some(graph::Body::Array { class: Some(Class::Reduce(..)), .. }) => node.def.results[0].size() == 1,
        Some(graph::Body::Array { class, .. }) => matches!(class, Some(Class::View(_) | Class::Reshape)),
        _ => node.region().is_none(),
    })
}

impl Flat {
    fn new(module: &Module, shape: &Shape, length: usize, reduction: Option<Reduction>) -> Option<Self> {
        let (mut flat, mut values, mut count) = (Self::default(), module.nodes.table(None), 0);
        let (scalar, vector) = (|ty: &Type| ty.with_shape([]), |ty: &Type| ty.with_shape([length]));
        for node in module.nodes.iter() {
            let (types, first) = (&node.def.results, node.def.results.first()?);
            let operands =
                node.operands.iter().map(|&operand| values[operand]).collect::<Option<Vec<_>>>()?;
            let (work, results) = match (&node.def.operation, node.body()) {
                (Operation::Input, _) if first.size() == 1 => (Work::Input, vec![scalar(first)]),
                (Operation::Input, _) if first.shape().broadcasts_to(shape) => {
                    (Work::Input, vec![vector(first)])
                }
                (Operation::Splat(value), _) if reduction.is_none() => {
                    (Work::Splat(*value), vec![scalar(first)])
                }
                (_, Some(Body::Array(Class::View(_)))) if module.nodes.ty(node.operands[0]).size() == 1 => {
                    values[node.first] = Some(operands[0]);
                    continue;
                }
                // The error of a scalar kernel names the shapes.
                (_, Some(Body::Map(program))) if first.shape() == shape && program.calls.is_empty() => {
                    let (instrs, outputs) =
                        (program.instrs.values().copied().collect(), program.outputs.clone());
                    let strong = node.call()?.strong.clone();
                    (Work::Map { instrs, outputs, strong }, types.iter().map(vector).collect())
                }
                (_, Some(Body::Array(Class::Reduce(..)))) if first.size() == 1 => {
                    (Work::Reduce(reduction?), vec![scalar(first)])
                }
                _ => return None,
            };
            for value in node.results() {
                (values[value], count) = (Some(ValueId::new(count)), count + 1);
            }
            flat.nodes.push(FlatNode { work, operands, results });
        }
        let is_computed = |&output: &ValueId| {
            matches!(module.nodes.owner(output).body(), Some(Body::Map(_) | Body::Array(Class::Reduce(..))))
        };
        let outputs = module.outputs.iter().map(|output| values[*output].filter(|_| is_computed(output)));
        Some(Self { outputs: outputs.collect::<Option<_>>()?, ..flat })
    }

    fn module(&self) -> Module {
        let mut nodes = ir::Nodes::default();
        for FlatNode { work, operands, results } in &self.nodes {
            let call = |body, strong| {
                let operands = operands.iter().map(|&operand| nodes.ty(operand).clone()).collect();
                Operation::Call(Box::new(ir::Call {
                    name: "padded",
                    params: Vec::new(),
                    operands,
                    strong,
                    body,
                }))
            };
            let operation = match work.clone() {
                Work::Input => Operation::Input,
                Work::Splat(value) => Operation::Splat(value),
                Work::Map { instrs, outputs, strong } => {
                    let program =
                        Program { instrs: instrs.into_iter().collect(), calls: Vec::new(), outputs };
                    call(Body::Map(program), strong)
                }
                Work::Reduce(reduction) => {
                    call(Body::Array(Class::Reduce(reduction, vec![0])), SmallVec::new())
                }
            };
            let def = ir::Def::new(operation, results.iter().cloned().collect());
            nodes.push(def, operands.iter().copied().collect(), Site::UNKNOWN);
        }
        let input_count = self.nodes.iter().take_while(|node| node.work == Work::Input).count();
        Module { nodes: Arc::new(nodes), input_count, outputs: self.outputs[..].into() }
    }
}
