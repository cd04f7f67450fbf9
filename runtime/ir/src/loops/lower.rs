//! Lowers a module to a schedule. Only the classes of ops matter here, never their names.

use itertools::Itertools;

use super::builder::Builder;
use super::fuse::PendingLoop;
use super::memory::Pool;
use super::value::{Recipe, UNROLLED, Value};
use super::{Array, Destination, Formulas, Home, LONGEST, Outcome, Schedule};
use crate::lane::Reg;
use crate::module::{Body, Module, Node};
use crate::passes::{Footprint, readers_first};
use crate::prelude::*;
use crate::ssa::{Accumulations, Control, Operation, Values};

/// A lazy value whose elements take more recipes than this is materialized before it grows further.
const MAX_WEIGHT: usize = 48;

#[derive(Default)]
pub(super) struct Lowering {
    pub builder: Builder,
    pub pool: Pool,
    /// The loops, not yet emitted, that will compute the deferred values.
    pub pending_loops: Vec<PendingLoop>,
    /// Whether the arrays that are filled now may become outputs.
    pub is_delivering: bool,
    /// The module's loops that are open, with their counters.
    pub loops: Vec<(Control, Reg)>,
}

impl Schedule {
    /// Lowers a module. `destinations` has an entry for each output.
    pub fn new(module: &Module, destinations: &[Destination], formulas: Option<Formulas>) -> Result<Self> {
        let types = &module.input_types();
        check_sizes(types)?;
        let mut this = Lowering { builder: Builder::new(formulas), ..Lowering::default() };
        let mut inputs = Vec::new();
        for (index, ty) in types.iter().enumerate() {
            let is_updated = destinations.contains(&Destination::Input(index));
            inputs.push(this.external(ty, Home::Input(index), is_updated));
        }
        let given = inputs.iter().map(|input| if input.is_owned() { input.lend() } else { input.clone() });
        let outputs = this.walk(module, given.collect(), &[])?;
        this.builder.label = None;
        this.builder.schedule.outcomes = this.deliver(outputs, &inputs, destinations);
        Ok(this.builder.finish().pruned())
    }
}

/// A compensated accumulator: its position among the operands or inputs, and the array of its rounding errors.
pub(super) type LongSum = (usize, Value);

fn distinct_operands(node: &Node) -> Values {
    let mut indices = SmallVec::<[usize; 4]>::from_iter(node.operands.iter().map(|operand| operand.index()));
    indices.sort_unstable();
    indices.into_iter().dedup().map(ValueId::new).collect()
}

/// The steps of a module, with the readers of each array before any node that may overwrite it.
fn in_update_order(module: &Module) -> impl Iterator<Item = &Node> {
    let nodes = module.steps().as_slice();
    let work = nodes.iter().map(|node| {
        let reads = distinct_operands(node);
        let overwrites = match node.call() {
            Some(call) => call.is_update().then_some(&node.operands[..call.operands.len().min(1)]),
            None => node.region().map(|_| &reads[..]),
        };
        let is_array = |value: &ValueId| module.nodes.ty(*value).rank() > 0;
        let overwrites = overwrites.map(|all| all.iter().copied().filter(is_array).map(Id::index).collect());
        let writes = node.results().map(Id::index).collect();
        Footprint { reads: reads.into_iter().map(Id::index).collect(), writes, overwrites }
    });
    readers_first(&Vec::from_iter(work), module.table::<()>([]).len()).into_iter().map(|index| &nodes[index])
}

fn check_sizes(types: &[Type]) -> Result<()> {
    for ty in types {
        let length = ty.size().saturating_mul(ty.dtype().parts());
        let longest = ty.shape().iter().copied().fold(length, usize::max);
        ensure!(longest <= LONGEST, ErrorKind::TooLarge => "{ty} has more than {LONGEST} numbers");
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
            Destination::Value | Destination::Memory => self.defer_if_costly(value),
        });
        let outputs = Vec::from_iter(outputs);
        self.force_all();
        let (mut outcomes, mut updates, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (value, destination)) in outputs.into_iter().zip(destinations).enumerate() {
            let arrays = &mut self.builder.schedule.arrays;
            let length = value.ty.size() * value.ty.dtype().parts();
            let is_whole = |array: &Array| matches!(array.home, Home::Local) && array.length == length;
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
                // The caller's array replaces the local one throughout the code, which saves a copy.
                (Destination::Memory, Some(array)) => {
                    arrays[array].home = Home::Output(index);
                    held.push(value);
                    Outcome::Delivered
                }
                (Destination::Memory, None) => {
                    let target = self.external(&value.ty, Home::Output(index), true);
                    self.copy(&target, &[], &value);
                    Outcome::Delivered
                }
            });
        }
        self.assign(updates);
        outcomes
    }

    /// Lowers the body of a region. No value stays deferred past its end.
    pub fn body(&mut self, module: &Module, inputs: Vec<Value>, sums: &[LongSum]) -> Result<Vec<Value>> {
        let outputs = self.walk(module, inputs, sums)?;
        self.force_all();
        Ok(outputs)
    }

    fn walk(&mut self, module: &Module, inputs: Vec<Value>, sums: &[LongSum]) -> Result<Vec<Value>> {
        let mut readers: IdVec<_, usize> = module.table([]);
        let reads = module.steps().flat_map(distinct_operands).chain(module.outputs.iter().copied());
        reads.for_each(|value| readers[value] += 1);
        let inputs = module.inputs().zip(inputs).map(|(input, value)| self.kept(value, readers[input]));
        let mut values = module.table(Vec::from_iter(inputs));
        let mut additions = FxHashMap::default();
        let accumulations = (!sums.is_empty()).then(|| Accumulations::new(module));
        for (input, errors) in sums {
            let chain = accumulations.as_ref().and_then(|found| found.chain(*input));
            for (result, operand) in chain.expect("it is an accumulator").additions {
                additions.insert(result, (operand, errors.clone().reshaped(module.nodes.ty(result).clone())));
            }
        }
        for node in in_update_order(module) {
            let operands =
                node.operands.iter().map(|&operand| values[operand].clone().expect("operands come first"));
            let operands = operands.collect();
            for operand in distinct_operands(node) {
                readers[operand] -= 1;
                values[operand].take_if(|_| readers[operand] == 0);
            }
            let sums = Vec::from_iter(node.results().filter_map(|result| additions.remove(&result)));
            let results = self.node(node, operands, &sums).map_err(|error| node.site.blame(error))?;
            for (result, value) in node.results().zip(results) {
                values[result] = self.kept(value, readers[result]);
            }
        }
        Ok(module.outputs.iter().filter_map(|&output| values[output].clone()).collect())
    }

    /// Chooses whether a value with this many readers stays lazy or is materialized. A dead value gives `None`.
    fn kept(&mut self, value: Value, readers: usize) -> Option<Value> {
        let is_lazy = !matches!(value.recipe, Recipe::Registers(_) | Recipe::Stored(_));
        let is_due =
            value.ty.size() <= UNROLLED || value.weight > MAX_WEIGHT || value.is_costly && readers > 1;
        (readers > 0).then(|| if is_lazy && is_due { self.deferred(value) } else { value })
    }

    /// Lowers one node. `sums` lists the operands that are compensated accumulators, to which the node adds.
    fn node(&mut self, node: &Node, mut operands: Vec<Value>, sums: &[LongSum]) -> Result<Vec<Value>> {
        let def = &node.def;
        self.builder.label = node.label();
        check_sizes(&def.results)
            .map_err(|error| def.call().into_iter().fold(error, |error, call| call.blame(error)))?;
        let call = match &def.operation {
            Operation::Input => unreachable!("inputs are not among a module's steps"),
            Operation::Splat(value) => return Ok(vec![self.splat(*value, &def.results[0])]),
            Operation::Constant(tensor) => {
                return Ok(vec![self.external(&tensor.ty(), Home::Constant(tensor.clone()), false)]);
            }
            Operation::Region(region) => {
                self.force_all();
                return self.region(region, operands, &def.results, sums);
            }
            Operation::Call(call) => call,
        };
        let opaque = |form: &str| {
            let cause = format_args!(
                "its kernel is {form} of ordinary Rust, which cannot be translated; write it as a lane kernel or a composite"
            );
            Err(call.blame(Error::new(cause).with_kind(ErrorKind::OpaqueKernel)))
        };
        let errors = sums.first().map(|(_, errors)| errors);
        Ok(vec![match (&call.body, sums) {
            (Body::Kernel(_), _) => return opaque("an array function"),
            (Body::Map(program), _) if !program.calls.is_empty() => return opaque("a scalar function"),
            (Body::Map(_), [(total, errors)]) => {
                self.accumulate(operands.remove(*total), &operands[0], errors)
            }
            (Body::Map(_), _) => return Ok(self.elementwise(node, operands)),
            (Body::Array(class), _) => self.class(def, class, operands, errors),
            (Body::AddParts(places), _) => self.add_parts(operands.remove(0), places, &operands, errors),
        }])
    }

    fn elementwise(&mut self, node: &Node, operands: Vec<Value>) -> Vec<Value> {
        let (def, label) = (&node.def, node.label());
        let (types, shape) = (&def.results, def.results[0].shape());
        if shape.size() == 0 {
            return types.iter().map(|ty| self.splat(Literal::ZERO, ty)).collect();
        }
        let operands = Vec::from_iter(operands.into_iter().map(|operand| self.spread(operand, shape)));
        if let [ty] = &types[..] {
            return vec![Value::new(ty.clone(), Recipe::Computed(def.clone(), label, operands.into()))];
        }
        // A recipe has only one result, so an op with several is evaluated eagerly.
        operands.iter().for_each(|operand| self.force(operand));
        let mut targets = Vec::from_iter(types.iter().map(|ty| self.blank(ty)));
        self.for_each(shape, &mut |this, position| {
            let mut all = this.apply(def, label, &operands, position).into_iter();
            for target in &mut targets {
                let parts = all.by_ref().take(target.ty.dtype().parts()).collect();
                this.write(target, position, parts);
            }
        });
        targets
    }
}
