//! From a graph to a schedule. Only the classes of ops matter here, never their names.

use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::memory::Pool;
use super::patch::{LongSums, Patches};
use super::value::{Parts, Recipe, UNROLLED, Value};
use super::{Array, Destination, Formulas, Home, LONGEST, Outcome, Schedule, order};
use crate::array::{Literal, Type};
use crate::error::ErrorKind;
use crate::error::Result;
use crate::graph::{Body, Control, Def, Graph, Operation};
use crate::ids::IdVec;
use crate::lane::Reg;

/// A value whose elements take more recipes than this is computed before it grows further.
const HEAVIEST: usize = 48;

pub(super) struct Lowering {
    pub builder: Builder,
    pub pool: Pool,
    /// The values that have been deferred.
    pub batches: Vec<Batch>,
    /// Whether the arrays that are filled now may become outputs.
    pub is_delivering: bool,
    /// The loops of the graph that are open, with their counters.
    pub loops: Vec<(Control, Reg)>,
}

impl Schedule {
    /// Takes a graph that has been flattened, and a destination for each output.
    pub fn of_graph(graph: &Graph, destinations: &[Destination], formulas: Option<Formulas>) -> Result<Self> {
        Self::new(&graph.input_types(), destinations, formulas, |this, inputs| {
            this.walk(graph, inputs, &LongSums::default())
        })
    }

    /// Takes one node of such a graph, and the types of its operands.
    pub fn of_node(def: &Arc<Def>, operands: &[Type], destinations: &[Destination]) -> Result<Self> {
        Self::new(operands, destinations, None, |this, inputs| this.node(def, inputs))
    }

    fn new(
        types: &[Type],
        destinations: &[Destination],
        formulas: Option<Formulas>,
        lower: impl FnOnce(&mut Lowering, Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        check_sizes(types)?;
        let mut this = Lowering {
            builder: Builder::new(formulas),
            pool: Pool::default(),
            batches: Vec::new(),
            is_delivering: false,
            loops: Vec::new(),
        };
        let is_updated = |index| destinations.contains(&Destination::Input(index));
        let inputs = types
            .iter()
            .enumerate()
            .map(|(index, ty)| this.outside(ty, Home::Input(index), is_updated(index)));
        let inputs = Vec::from_iter(inputs);
        let given =
            inputs.iter().map(|input| if input.is_owned() { input.lend() } else { input.clone() }).collect();
        let outputs = lower(&mut this, given)?;
        this.builder.op = None;
        this.builder.schedule.outcomes = this.deliver(outputs, &inputs, destinations);
        Ok(this.builder.finish().pruned())
    }
}

fn check_sizes(types: &[Type]) -> Result<()> {
    for ty in types {
        let length = ty.size().saturating_mul(ty.dtype().parts());
        ensure!(
            ty.shape().iter().fold(length, |a, &b| a.max(b)) <= LONGEST,
            ErrorKind::TooLarge => "{ty} has more than {LONGEST} numbers"
        );
    }
    Ok(())
}

impl Lowering {
    fn deliver(
        &mut self,
        outputs: Vec<Value>,
        inputs: &[Value],
        destinations: &[Destination],
    ) -> Vec<Outcome> {
        self.is_delivering = true;
        let outputs = outputs.into_iter().zip(destinations).map(|(value, destination)| match destination {
            Destination::Input(_) => value,
            Destination::Value | Destination::Memory => self.settled(value),
        });
        let outputs = Vec::from_iter(outputs);
        self.force_all();
        let (mut outcomes, mut updates, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (value, destination)) in outputs.into_iter().zip(destinations).enumerate() {
            let arrays = &mut self.builder.schedule.arrays;
            let is_whole = |array: &Array| {
                matches!(array.home, Home::Local)
                    && array.length == value.ty.size() * value.ty.dtype().parts()
            };
            let local = value.array().filter(|&array| value.is_owned() && is_whole(&arrays[array]));
            outcomes.push(match (*destination, local) {
                (Destination::Input(input), _) => {
                    updates.push((&inputs[input], value));
                    Outcome::Delivered
                }
                (Destination::Value, _) if value.ty.size() <= UNROLLED => {
                    Outcome::Registers(self.registers(&value))
                }
                (Destination::Value, _) => {
                    held.push(if local.is_some() { value } else { self.computed(&value) });
                    Outcome::Array(held.last().and_then(Value::array).expect("it is too large for registers"))
                }
                // The caller's array takes the place of ours from the start.
                (Destination::Memory, Some(array)) => {
                    arrays[array].home = Home::Output(index);
                    held.push(value);
                    Outcome::Delivered
                }
                (Destination::Memory, None) => {
                    let target = self.outside(&value.ty, Home::Output(index), true);
                    self.copy(&target, &[], &value);
                    Outcome::Delivered
                }
            });
        }
        self.assign(updates);
        outcomes
    }

    /// The body of a region. Nothing stays deferred beyond it.
    pub fn graph(&mut self, graph: &Graph, inputs: Vec<Value>, sums: &LongSums) -> Result<Vec<Value>> {
        let outputs = self.walk(graph, inputs, sums)?;
        self.force_all();
        Ok(outputs)
    }

    fn walk(&mut self, graph: &Graph, inputs: Vec<Value>, sums: &LongSums) -> Result<Vec<Value>> {
        let mut readers: IdVec<_, usize> = graph.table([]);
        let reads = graph.steps().flat_map(order::distinct_operands).chain(graph.outputs.iter().copied());
        reads.for_each(|value| readers[value] += 1);
        let inputs = graph.inputs().zip(inputs).map(|(input, value)| self.kept(value, readers[input]));
        let mut values = graph.table(Vec::from_iter(inputs));
        let mut patches = Patches::new(graph, &readers, sums);
        for node in order::readers_first(graph) {
            let operands =
                node.operands.iter().map(|&operand| values[operand].clone().expect("operands come first"));
            let operands = operands.collect();
            for operand in order::distinct_operands(node) {
                readers[operand] -= 1;
                values[operand].take_if(|_| readers[operand] == 0);
            }
            let results = match patches.lower(self, node, operands) {
                Ok(result) => vec![result],
                Err(operands) => self.node(&node.def, operands)?,
            };
            for (result, value) in node.results().zip(results) {
                values[result] = self.kept(value, readers[result]);
            }
        }
        Ok(graph.outputs.iter().filter_map(|&output| values[output].clone()).collect())
    }

    /// The form in which a value waits for so many readers.
    fn kept(&mut self, value: Value, readers: usize) -> Option<Value> {
        let is_lazy = !matches!(value.recipe, Recipe::Registers(_) | Recipe::Stored(_));
        let is_due = value.ty.size() <= UNROLLED || value.weight > HEAVIEST || value.is_costly && readers > 1;
        (readers > 0).then(|| if is_lazy && is_due { self.deferred(value) } else { value })
    }

    fn node(&mut self, def: &Arc<Def>, operands: Vec<Value>) -> Result<Vec<Value>> {
        self.builder.op =
            def.call().map(|call| call.op.rule().name()).or(def.region().map(|region| region.control.name()));
        check_sizes(&def.results)
            .map_err(|error| def.call().into_iter().fold(error, |error, call| call.blame(error)))?;
        let call = match &def.operation {
            Operation::Input => unreachable!("inputs are not among a graph's steps"),
            Operation::Splat(value) => return Ok(vec![self.splat(*value, &def.results[0])]),
            Operation::Constant(tensor) => {
                return Ok(vec![self.outside(&tensor.ty(), Home::Constant(tensor.clone()), false)]);
            }
            Operation::Region(region) => {
                self.force_all();
                return self.region(region, operands, &def.results);
            }
            Operation::Call(call) => call,
        };
        let opaque = |form: &str| {
            let cause = format_args!(
                "its kernel is {form} of ordinary Rust, which cannot be translated; write it as a lane kernel or a composite"
            );
            Err(call.blame(crate::Error::new(cause).with_kind(ErrorKind::OpaqueKernel)))
        };
        match &call.body {
            Body::Composite(_) => unreachable!("composites were inlined"),
            Body::Linearized(linearized) => {
                Err(call.blame(linearized.forward().expect_err("it was inlined unless this fails")))
            }
            Body::Array { class: None, .. } => opaque("an array function"),
            Body::Array { class: Some(class), .. } => Ok(vec![self.class(def, class, operands)]),
            Body::Elementwise(program) if !program.calls.is_empty() => opaque("a scalar function"),
            Body::Elementwise(_) => Ok(self.elementwise(def, operands)),
        }
    }

    fn elementwise(&mut self, def: &Arc<Def>, operands: Vec<Value>) -> Vec<Value> {
        let (types, shape) = (&def.results, def.results[0].shape());
        if shape.size() == 0 {
            return types.iter().map(|ty| self.splat(Literal::ZERO, ty)).collect();
        }
        let operands = Vec::from_iter(operands.into_iter().map(|operand| self.spread(operand, shape)));
        if let [ty] = &types[..] {
            return vec![Value::new(ty.clone(), Recipe::Computed(def.clone(), operands.into()))];
        }
        // Several results are computed together, and so at once.
        operands.iter().for_each(|operand| self.force(operand));
        let is_small = shape.size() <= UNROLLED;
        let mut elements = vec![Vec::new(); types.len()];
        let targets = Vec::from_iter(types.iter().filter(|_| !is_small).map(|ty| self.allocate(ty)));
        self.for_each(shape, |this, position| {
            let mut all = this.apply(def, &operands, position).into_iter();
            for (index, ty) in types.iter().enumerate() {
                let parts = Parts::from_iter(all.by_ref().take(ty.dtype().parts()));
                if is_small {
                    elements[index].push(parts)
                } else {
                    this.store(&targets[index], position, &parts)
                }
            }
        });
        let small = types
            .iter()
            .zip(elements)
            .map(|(ty, elements)| Value::new(ty.clone(), Recipe::Registers(elements.into())));
        if is_small { small.collect() } else { targets }
    }
}
