//! Describes an eager op's graph without its varying [extents](super::extents), so that the graphs of one op on many shapes have one
//! [`Outline`]. A constant that may have been computed from an extent becomes an input.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use primula_ir::{
    self as ir, Class, Contraction, IndexMap, Indexing, Module, Operation, Program, Reduction, Site,
    accumulate_in_place,
};
use rustc_hash::FxBuildHasher;

use super::extents::{Extents, varies};
use super::size::function_bytes;
use crate::graph::{Body, Call, Graph, Types, Values};
use crate::prelude::*;

type Axes = SmallVec<[usize; 4]>;
/// The axis of a domain that each axis of an array follows, from its start and in steps of one.
type Followed = SmallVec<[Option<usize>; 4]>;

/// A graph with its composites inlined, and with stand-ins for its varying extents.
#[derive(PartialEq, Eq)]
pub(super) struct Outline {
    hash: u64,
    /// The inputs come first.
    steps: Vec<Step>,
    outputs: Values,
}

/// What an outline leaves out.
pub(super) struct Particulars {
    pub extents: Extents,
    /// The scalars for the inputs that follow the graph's own.
    pub constants: SmallVec<[(Literal, DType); 4]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Step {
    work: Work,
    operands: Values,
    results: Types,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Work {
    Input,
    Splat(Literal),
    /// A splat of one of the particular constants.
    Constant(usize),
    Map(Lanes),
    View(Followed),
    Reshape,
    Iota(usize),
    Reduce(Reduction, Axes),
    /// The contracted axes of each operand, their batch axes, and the operands that have strong zeros.
    Contract(Box<[Axes; 5]>),
    Indexed(Box<Indexed>),
}

/// A gather or a scatter.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Indexed {
    /// The name and the parameters of the op, for errors.
    op: (&'static str, Vec<String>),
    is_scatter: bool,
    domain: Shape,
    /// The maps of the array and of the indices.
    maps: [Followed; 2],
    axis: usize,
}

/// A lane program that calls no kernel, and so can be compared.
#[derive(Clone)]
struct Lanes(Arc<Program>);

impl PartialEq for Lanes {
    fn eq(&self, Self(other): &Self) -> bool {
        Arc::ptr_eq(&self.0, other)
            || self.0.outputs == other.outputs && self.0.instrs.values().eq(other.instrs.values())
    }
}

impl Eq for Lanes {}

impl Hash for Lanes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.instrs.values().for_each(|instr| instr.hash(state));
    }
}

impl Hash for Outline {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// Whether a constant is one that the compiler may simplify, and that no varying extent is likely to give.
fn is_plain(value: Literal) -> bool {
    [value.re(), value.im()].iter().all(|&x| x == 0.0 || !x.is_finite() || Literal::Real(x).is_power_of_two())
}

struct Outliner {
    steps: Vec<Step>,
    value_count: usize,
    particulars: Particulars,
    /// The extents that stay as they are.
    fixed: SmallVec<[usize; 8]>,
}

impl Outline {
    /// `extents` has the stand-ins that are already chosen.
    ///
    /// `None` if the graph has more than maps, reductions, products, lookups and views of whole arrays.
    pub fn new(graph: &Graph, extents: Extents) -> Option<(Self, Particulars)> {
        let mut outliner = Outliner {
            steps: Vec::with_capacity(4 * graph.nodes.iter().len()),
            value_count: 0,
            particulars: Particulars { extents, constants: SmallVec::new() },
            fixed: SmallVec::new(),
        };
        let mut inputs = Values::new();
        for input in graph.nodes.iter().take(graph.input_count) {
            inputs.push(outliner.push(Work::Input, Values::new(), &input.def.results)?);
        }
        let outputs = outliner.inline(graph, &inputs)?;
        let Outliner { steps, particulars, fixed, .. } = outliner;
        fixed.iter().all(|&extent| particulars.extents.resize().keeps(extent)).then_some(())?;
        Some((Self { hash: FxBuildHasher.hash_one((&steps, &outputs)), steps, outputs }, particulars))
    }

    pub fn input_shape(&self, index: usize) -> &Shape {
        self.steps[index].results[0].shape()
    }

    /// A hash of the outputs as formulas in the inputs, which does not depend on whether equal steps have been merged.
    pub fn fingerprint(&self, particulars: &Particulars) -> u64 {
        let (hasher, mut values) = (BuildHasherDefault::<DefaultHasher>::new(), Vec::new());
        let hashes = |values: &[u64], ids: &Values| Vec::from_iter(ids.iter().map(|id| values[id.index()]));
        for (position, Step { work, operands, results }) in self.steps.iter().enumerate() {
            let own = match work {
                Work::Input => hasher.hash_one(position),
                Work::Constant(index) => hasher.hash_one(Work::Splat(particulars.constants[*index].0)),
                _ => hasher.hash_one((work, hashes(&values, operands))),
            };
            values.extend(results.iter().enumerate().map(|result| hasher.hash_one((own, result))));
        }
        hasher.hash_one(hashes(&values, &self.outputs))
    }

    /// About what a function of this outline takes.
    pub fn bytes(&self) -> usize {
        function_bytes(self.steps.len())
    }

    /// The module for the stand-ins. It is an error if the extents were related, as by a reshape, and the stand-ins are not.
    pub fn module(&self, particulars: &Particulars) -> Result<Module> {
        let mut nodes = ir::Nodes::default();
        let own = self.steps.iter().take_while(|step| step.work == Work::Input);
        let (own_count, scalars) = (own.clone().count(), particulars.constants.iter());
        let types =
            own.map(|step| step.results[0].clone()).chain(scalars.map(|&(_, dtype)| Type::new(dtype, [])));
        types.for_each(|ty| _ = nodes.push(ir::Def::input(ty), Values::new(), Site::UNKNOWN));
        let (input_count, mut values) =
            (nodes.iter().len(), Vec::from_iter((0..own_count).map(ValueId::new)));
        // Inlining may have repeated a step.
        let mut known = FxHashMap::default();
        for Step { work, operands, results } in &self.steps[own_count..] {
            let operands = match work {
                Work::Constant(index) => smallvec![ValueId::new(own_count + index)],
                _ => Values::from_iter(operands.iter().map(|operand| values[operand.index()])),
            };
            let types = operands.iter().map(|&operand| nodes.ty(operand).clone()).collect();
            let def = ir::Def::new(work.operation(types, results)?, results.clone());
            let push = || Values::from_iter(nodes.push(def, operands.clone(), Site::UNKNOWN).results());
            values.extend_from_slice(known.entry((work, operands.clone(), results)).or_insert_with(push));
        }
        let outputs = Vec::from_iter(self.outputs.iter().map(|output| values[output.index()]));
        Ok(accumulate_in_place(&Module::new(nodes, input_count, &outputs)))
    }
}

impl Outliner {
    fn inline(&mut self, graph: &Graph, inputs: &[ValueId]) -> Option<Values> {
        let mut values = SmallVec::<[ValueId; 32]>::from_slice(inputs);
        for node in graph.steps() {
            let operands = node.map_operands(|operand| values[operand.index()]);
            let work = match &node.def.operation {
                Operation::Splat(value) if is_plain(*value) => Work::Splat(*value),
                Operation::Splat(value) => {
                    Work::Constant(self.constant((*value, node.def.results[0].dtype())))
                }
                Operation::Call(call) => match &call.body {
                    Body::Composite(body) if !node.def.meta.has_effect => {
                        values.extend_from_slice(&self.inline(body, &operands)?);
                        continue;
                    }
                    Body::Elementwise(program) if program.calls.is_empty() => {
                        Work::Map(Lanes(program.clone()))
                    }
                    Body::Array { class: Some(class), .. } => self.work(call, class)?,
                    _ => return None,
                },
                _ => return None,
            };
            let first = self.push(work, operands, &node.def.results)?;
            (first.index()..self.value_count).for_each(|value| values.push(ValueId::new(value)));
        }
        Some(graph.outputs.iter().map(|output| values[output.index()]).collect())
    }

    /// Returns the first result.
    fn push(&mut self, work: Work, operands: Values, types: &[Type]) -> Option<ValueId> {
        let (first, mut results) = (ValueId::new(self.value_count), Types::new());
        for ty in types {
            results.push(ty.with_shape(self.shape(ty.shape())?));
        }
        self.value_count += types.len();
        self.steps.push(Step { work, operands, results });
        Some(first)
    }

    fn work(&mut self, call: &Call, class: &Class) -> Option<Work> {
        let followed = |IndexMap(axes): &IndexMap| {
            axes.iter()
                .map(|own| ((own.start, own.step) == (0, 1)).then_some(own.axis))
                .collect::<Option<_>>()
        };
        Some(match class {
            Class::View(map) => Work::View(followed(map)?),
            Class::Reshape => Work::Reshape,
            Class::Iota(axis) => Work::Iota(*axis),
            Class::Reduce(reduction, axes) => Work::Reduce(*reduction, Axes::from_slice(axes)),
            Class::Contract(Contraction { contract: [a, b], batch: [c, d] }) => {
                Work::Contract(Box::new([a, b, c, d, call.strong_operands()].map(Axes::from_slice)))
            }
            Class::Gather(indexing) | Class::Scatter(indexing) => Work::Indexed(Box::new(Indexed {
                op: (call.op.rule().name(), call.op.params()),
                is_scatter: matches!(class, Class::Scatter(_)),
                domain: self.shape(&indexing.domain)?,
                maps: [followed(&indexing.array)?, followed(&indexing.indices)?],
                axis: indexing.axis,
            })),
            _ => return None,
        })
    }

    fn shape(&mut self, shape: &Shape) -> Option<Shape> {
        for &extent in shape.iter().filter(|&&extent| !varies(extent)) {
            if !self.fixed.contains(&extent) {
                self.fixed.push(extent);
            }
        }
        self.particulars.extents.outlined(shape)
    }

    fn constant(&mut self, constant: (Literal, DType)) -> usize {
        let constants = &mut self.particulars.constants;
        constants.iter().position(|known| *known == constant).unwrap_or_else(|| {
            constants.push(constant);
            constants.len() - 1
        })
    }
}

impl Work {
    fn operation(&self, operands: SmallVec<[Type; 2]>, results: &[Type]) -> Result<Operation<Module>> {
        let (mut name, mut params, mut strong) = ("template", Vec::new(), SmallVec::new());
        let body = match self {
            Self::Input => return Ok(Operation::Input),
            Self::Splat(value) => return Ok(Operation::Splat(*value)),
            Self::Map(Lanes(program)) => ir::Body::Map(Program::clone(program)),
            Self::Constant(_) => ir::Body::Array(Class::View(IndexMap::following([]))),
            Self::View(axes) => ir::Body::Array(Class::View(IndexMap::following(axes.iter().copied()))),
            Self::Reshape => ir::Body::Array(Class::Reshape),
            Self::Iota(axis) => ir::Body::Array(Class::Iota(*axis)),
            Self::Reduce(reduction, axes) => ir::Body::Array(Class::Reduce(*reduction, axes.to_vec())),
            Self::Contract(axes) => {
                let [a, b, c, d, tangents] = axes.each_ref().map(|axes| axes.to_vec());
                strong.extend(tangents);
                ir::Body::Array(Class::Contract(Contraction { contract: [a, b], batch: [c, d] }))
            }
            Self::Indexed(indexed) => {
                let Indexed { op, is_scatter, domain, maps, axis } = Indexed::clone(indexed);
                let [array, indices] = maps.map(IndexMap::following);
                results[0].with_shape(&domain).check_size()?;
                (name, params) = op;
                let class = if is_scatter { Class::Scatter } else { Class::Gather };
                ir::Body::Array(class(Indexing { domain, array, indices, axis }))
            }
        };
        results.iter().try_for_each(Type::check_size)?;
        if let ir::Body::Array(class) = &body {
            class.check(&operands, &results[0])?;
        }
        Ok(Operation::Call(Box::new(ir::Call { name, params, operands, strong, body })))
    }
}
