//! Describes a graph without its varying extents, so that the graphs of one op on many shapes have one [`Outline`].
//!
//! Each such extent is replaced by a *stand-in*: a prime of the same magnitude. A constant that may have been computed from an extent
//! becomes an input. The op itself is still traced for each shape, so an author may do anything with its extents.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use primula_ir::{
    self as ir, Axis, Class, Contraction, IndexMap, Indexing, Layout, Module, Operation, Program, Reduction,
    Site, accumulate_in_place,
};

use crate::graph::{Body, Call, Graph, Types, Values};
use crate::prelude::*;

/// An extent of at most this, or a multiple of it, is taken to be fixed by the model, and loops are unrolled and tiled for it.
const ROUND: usize = 32;
/// The most extents that vary in one graph.
const MOST_VARYING: usize = 4;
/// The stand-ins for the smallest extents are just below 2 to this power.
const LEAST_OCTAVE: u32 = 6;

type Axes = SmallVec<[usize; 4]>;
/// The axis of a domain that each axis of an array follows, from its start and in steps of one.
type Followed = SmallVec<[Option<usize>; 4]>;

/// A graph with its composites inlined, and with stand-ins for its varying extents.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    /// The inputs come first.
    steps: Vec<Step>,
    outputs: Values,
    /// As in [`Usage`](primula_cpu::Usage).
    pub layouts: Vec<Option<Layout>>,
}

/// What an outline leaves out.
#[derive(Default)]
pub(super) struct Particulars {
    /// Each stand-in, with the extent that it stands for.
    pub extents: SmallVec<[[usize; 2]; MOST_VARYING]>,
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

fn varies(extent: usize) -> bool {
    extent > ROUND && !extent.is_multiple_of(ROUND)
}

/// The least stand-in for the varying extent with this index that is no less than `extent`.
///
/// The candidates are the greatest primes below each power of two, so they fall on the same side of the compiler's thresholds as most of
/// the extents that they stand for.
fn stand_in(extent: usize, index: usize) -> Option<usize> {
    static PRIMES: [OnceLock<[usize; MOST_VARYING]>; 32] = [const { OnceLock::new() }; 32];
    let is_prime = |&n: &usize| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let candidates =
        PRIMES.iter().enumerate().skip(extent.ilog2().max(LEAST_OCTAVE) as usize).map(|(octave, cell)| {
            let mut primes = (0..1 << octave).rev().filter(is_prime);
            cell.get_or_init(|| std::array::from_fn(|_| primes.next().unwrap_or_default()))
        });
    candidates.map_while(|primes| primes.get(index).copied()).find(|&prime| prime >= extent)
}

/// Whether a constant is one that the compiler may simplify, and that no varying extent is likely to give.
fn is_plain(value: Literal) -> bool {
    [value.re(), value.im()].iter().all(|&x| x == 0.0 || !x.is_finite() || Literal::Real(x).is_power_of_two())
}

#[derive(Default)]
struct Outliner {
    steps: Vec<Step>,
    value_count: usize,
    particulars: Particulars,
    /// The extents and strides that stay as they are, and that are large enough to have a stand-in for a factor.
    fixed: SmallVec<[usize; 8]>,
}

impl Outline {
    /// `None` if no extent varies, or if the graph has more than maps, reductions, products, lookups and views of whole arrays.
    pub fn new(graph: &Graph, layouts: &[Option<Layout>]) -> Option<(Self, Particulars)> {
        let mut ends = graph.inputs().chain(graph.outputs.iter().copied());
        ends.any(|value| graph.nodes.ty(value).shape().iter().copied().any(varies)).then_some(())?;
        let mut outliner =
            Outliner { steps: Vec::with_capacity(4 * graph.nodes.iter().len()), ..Outliner::default() };
        let mut inputs = Values::new();
        for input in graph.nodes.iter().take(graph.input_count) {
            inputs.push(outliner.push(Work::Input, Values::new(), &input.def.results)?);
        }
        let outputs = outliner.inline(graph, &inputs)?;
        let layouts = layouts
            .iter()
            .map(|layout| layout.as_ref().map_or(Some(None), |own| outliner.layout(own).map(Some)));
        let layouts = layouts.collect::<Option<_>>()?;
        let Outliner { steps, particulars, fixed, .. } = outliner;
        let is_distinct = |&[prime, _]: &[usize; 2]| fixed.iter().all(|number| !number.is_multiple_of(prime));
        particulars.extents.iter().all(is_distinct).then_some((Self { steps, outputs, layouts }, particulars))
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
        let mut extents = Axes::from_slice(shape);
        for extent in &mut extents {
            *extent = self.extent(*extent)?;
        }
        Some(extents[..].into())
    }

    fn extent(&mut self, extent: usize) -> Option<usize> {
        if !varies(extent) {
            return Some(self.fixed(extent));
        }
        let extents = &mut self.particulars.extents;
        extents
            .iter()
            .find(|&&[_, own]| own == extent)
            .map(|&[prime, _]| prime)
            .or_else(|| stand_in(extent, extents.len()).inspect(|&prime| extents.push([prime, extent])))
    }

    fn fixed(&mut self, number: usize) -> usize {
        if number > ROUND && !self.fixed.contains(&number) {
            self.fixed.push(number);
        }
        number
    }

    fn constant(&mut self, constant: (Literal, DType)) -> usize {
        let constants = &mut self.particulars.constants;
        constants.iter().position(|known| *known == constant).unwrap_or_else(|| {
            constants.push(constant);
            constants.len() - 1
        })
    }

    /// A stride that steps over a whole other axis follows that axis's stand-in. Any other stays as it is.
    fn layout(&mut self, layout: &Layout) -> Option<Layout> {
        let (mut outlined, mut order) = (layout.clone(), Axes::from_iter(0..layout.axes.len()));
        order.sort_unstable_by_key(|&axis| layout.axes[axis].stride);
        for &axis in &order {
            let Axis { extent, stride } = layout.axes[axis];
            let is_inner =
                |own: &Axis| own.extent > 1 && own.stride > 0 && own.stride * own.extent as isize == stride;
            let stride = match layout.axes.iter().position(is_inner).map(|inner| outlined.axes[inner]) {
                _ if extent == 1 => 0,
                Some(inner) => inner.stride.checked_mul(inner.extent as isize)?,
                None => self.fixed(stride.try_into().ok()?) as isize,
            };
            outlined.axes[axis] = Axis { extent: self.extent(extent)?, stride };
        }
        Some(outlined)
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
