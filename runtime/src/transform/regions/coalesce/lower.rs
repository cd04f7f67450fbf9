//! Lowers a nest of regions to basic blocks. Each value gets a variable, and the versions of a table share one.

use itertools::izip;
use primula_ir::Operation;

use super::super::counted::counter_type;
use super::blocks::{Block, COUNTER, Item, Place, Program, Statement, Storage, Variable};
use super::is_table;
use crate::declare::Operator;
use crate::graph::{Control, Feed, Graph, Marks, Node, Region};
use crate::prelude::*;
use crate::trace::{apply_to_values, reshape, roles, with_builder, zeros};
use crate::transform::regions::bounded::fail_if;
use crate::transform::regions::footprint::{Loops, node_work, origin, work};

/// The work of a block's guard and jump.
const BLOCK_WORK: usize = 64;
/// A sum of this many terms stays accurate in single precision.
const SHORT_SUM: usize = 1 << 8;

/// The regions that become blocks. Any other is a statement.
pub(super) type Opened = FxHashSet<*const Node>;
/// The variables whose values are still to be read.
type Live = FxHashSet<usize>;

struct Lowering<'g> {
    opened: &'g Opened,
    variables: Vec<Variable>,
    /// The finished items of the innermost loop.
    items: Vec<Item<'g>>,
    block: Block<'g>,
    labels: usize,
}

pub(super) fn lower<'g>(region: &'g Region, linear: &Marks, opened: &'g Opened) -> Program<'g> {
    let block = Block { label: 0, statements: Vec::new(), work: 0 };
    let mut lowering = Lowering { opened, variables: Vec::new(), items: Vec::new(), block, labels: 0 };
    lowering.fresh(Type::i32([]), false);
    let operands = izip!(region.graphs[0].input_types(), &region.feeds, &linear.operands);
    let operands = operands.map(|(ty, feed, &is_linear)| match feed.carry() {
        Some(_) => lowering.fresh(ty, is_linear),
        None => lowering.declare(feed.operand_type(ty, region.control), Storage::Fixed),
    });
    let operands = operands.collect();
    let results = lowering.repeat(region, operands, linear, Live::default());
    let Lowering { variables, mut items, block, .. } = lowering;
    items.push(Item::Block(block));
    Program { variables, items, results }
}

/// The value of the program counter at a label.
pub(super) fn address(label: usize) -> ValueId {
    integer(label, &Type::i32([]))
}

fn integer(value: usize, ty: &Type) -> ValueId {
    with_builder(|builder| builder.splat(Literal::Integer(value as i64), ty.clone()))
}

/// The most times that any inner step runs in one step of a region.
fn most_inner_steps(region: &Region) -> usize {
    let inner = region.graphs.iter().flat_map(Graph::steps).filter_map(Node::region);
    inner.map(|own| most_inner_steps(own).saturating_mul(own.control.max_trips())).fold(1, usize::max)
}

impl<'g> Lowering<'g> {
    fn declare(&mut self, ty: Type, storage: Storage) -> Place {
        self.variables.push(Variable { ty: ty.clone(), storage });
        Place { variable: self.variables.len() - 1, ty }
    }

    fn fresh(&mut self, ty: Type, is_linear: bool) -> Place {
        self.declare(ty, Storage::Assigned { home: self.variables.len(), is_linear })
    }

    /// The home of a table, if a value of this linearity may be assigned to it.
    fn home(&self, place: &Place, wanted: bool) -> Option<usize> {
        match self.variables[place.variable].storage {
            Storage::Assigned { home, is_linear } if is_linear == wanted && is_table(&place.ty) => Some(home),
            _ => None,
        }
    }

    fn assign(
        &mut self,
        writes: impl IntoIterator<Item = usize>,
        reads: impl IntoIterator<Item = Place>,
        compute: impl Fn(&[ValueId]) -> Result<Vec<ValueId>> + 'g,
    ) {
        let (reads, writes) = (reads.into_iter().collect(), writes.into_iter().collect());
        self.block.statements.push(Statement { reads, writes, compute: Box::new(compute) });
    }

    fn compute<const N: usize>(
        &mut self,
        target: &Place,
        reads: [&Place; N],
        compute: impl Fn([ValueId; N]) -> Result<ValueId> + 'g,
    ) {
        let compute = move |values: &[ValueId]| Ok(vec![compute(std::array::from_fn(|at| values[at]))?]);
        self.assign([target.variable], reads.map(Place::clone), compute);
    }

    fn copy(&mut self, moves: impl IntoIterator<Item = (usize, Place)>) {
        let (writes, reads): (Vec<_>, Vec<_>) =
            moves.into_iter().filter(|(to, from)| *to != from.variable).unzip();
        for (&to, from) in writes.iter().zip(&reads) {
            if !matches!(self.variables[from.variable].storage, Storage::Assigned { home, .. } if home == to)
            {
                self.block.work = self.block.work.saturating_add(from.ty.bytes());
            }
        }
        self.assign(writes, reads, |values| Ok(values.to_vec()));
    }

    fn label(&mut self) -> usize {
        self.labels += 1;
        self.labels
    }

    /// Ends the block by setting the program counter, and starts the block with the label `next`.
    fn end_block<const N: usize>(
        &mut self,
        reads: [&Place; N],
        target: impl Fn([ValueId; N]) -> Result<ValueId> + 'g,
        next: usize,
    ) {
        self.compute(&Place { variable: COUNTER, ty: Type::i32([]) }, reads, target);
        let next = Block { label: next, statements: Vec::new(), work: BLOCK_WORK };
        self.items.push(Item::Block(std::mem::replace(&mut self.block, next)));
    }

    /// Ends the block with a jump to the first target if `test` holds, and to the second otherwise.
    fn jump(&mut self, test: &Place, [yes, no]: [usize; 2], next: usize) {
        self.end_block(
            [test],
            move |[test]| apply_to_values(Operator::Select, &[test, address(yes), address(no)]),
            next,
        );
    }

    /// Lowers a graph, and gives the places of its outputs. It assigns to no variable in `outer`.
    fn graph(
        &mut self,
        graph: &'g Graph,
        inputs: Vec<Place>,
        is_linear: &[bool],
        outer: &Live,
    ) -> Vec<Place> {
        let is_linear = graph.dependents(is_linear.iter().copied());
        let mut last_use = graph.table([]);
        graph
            .steps()
            .zip(0..)
            .for_each(|(node, at)| node.operands.iter().for_each(|&read| last_use[read] = at));
        graph.outputs.iter().for_each(|&output| last_use[output] = usize::MAX);
        let mut places = inputs;
        for (at, node) in graph.steps().enumerate() {
            let Some(region) = node.region().filter(|_| self.opened.contains(&std::ptr::from_ref(node)))
            else {
                places.extend(self.node(node, &places, &is_linear));
                continue;
            };
            let is_live = |from: usize| Vec::from_iter(last_use.values().map(|&last| last >= from));
            let before =
                izip!(&mut places, is_live(at), is_linear.values()).filter(|(_, is_live, _)| *is_live);
            self.send_home(before.map(|(place, _, &is_linear)| (place, is_linear)).collect(), outer.clone());
            let after = izip!(&places, is_live(at + 1)).filter(|(_, is_live)| *is_live);
            let live = after.map(|(place, _)| place.variable).chain(outer.iter().copied()).collect();
            let operands = node.operands.iter().map(|operand| places[operand.index()].clone()).collect();
            let linear = region.dependents(node.operands.iter().map(|&operand| is_linear[operand]));
            places.extend(match region.control {
                Control::Cond => self.branch(region, operands, &linear, live),
                Control::Checkpoint { .. } => {
                    self.graph(&region.graphs[0], operands, &linear.operands, &live)
                }
                _ => self.repeat(region, operands, &linear, live),
            });
        }
        graph.outputs.iter().map(|output| places[output.index()].clone()).collect()
    }

    /// Lowers a node to at most one statement, and gives the places of its results.
    fn node(&mut self, node: &'g Node, places: &[Place], is_linear: &IdVec<ValueId, bool>) -> Vec<Place> {
        let operands = Vec::from_iter(node.operands.iter().map(|operand| places[operand.index()].clone()));
        let types = node.def.results.iter().cloned();
        match &node.def.operation {
            Operation::Splat(_) | Operation::Constant(_) => {
                return types.map(|ty| self.declare(ty, Storage::Constant(node.def.clone()))).collect();
            }
            Operation::Call(call) if roles().is_reshape(&call.op) => {
                return types.map(|ty| Place { ty, ..operands[0] }).collect();
            }
            _ => {}
        }
        let results = izip!(0.., types, node.results()).map(|(at, ty, result)| {
            let is_linear = is_linear[result];
            let home = origin(node, at).and_then(|operand| self.home(&operands[operand], is_linear));
            self.declare(ty, Storage::Assigned { home: home.unwrap_or(self.variables.len()), is_linear })
        });
        let results = Vec::from_iter(results);
        self.block.work = self.block.work.saturating_add(node_work(node, Loops::Open));
        self.assign(results.iter().map(|place| place.variable), operands, |operands| {
            Ok(with_builder(|builder| builder.visit(node).push(&node.def, operands.into())).to_vec())
        });
        results
    }

    /// Moves each table that outlives the block to its home, unless another live value is there.
    fn send_home(&mut self, places: Vec<(&mut Place, bool)>, outer: Live) {
        let mut taken = outer.clone();
        taken.extend(places.iter().map(|(place, _)| place.variable));
        let (mut homes, mut moves) = (FxHashMap::default(), Vec::new());
        for (place, is_linear) in places.into_iter().filter(|(place, _)| !outer.contains(&place.variable)) {
            if let Some(home) = self.home(place, is_linear).filter(|&home| taken.insert(home)) {
                homes.insert(place.variable, home);
                moves.push((home, place.clone()));
            }
            place.variable = homes.get(&place.variable).copied().unwrap_or(place.variable);
        }
        self.copy(moves);
    }

    /// A variable to receive `value` where two paths join: its home if that is not `taken`, or else a new one.
    fn joined(&mut self, value: &Place, is_linear: bool, taken: &mut Live) -> Place {
        match self.home(value, is_linear).filter(|&home| taken.insert(home)) {
            Some(variable) => Place { variable, ty: value.ty.clone() },
            None => self.fresh(value.ty.clone(), is_linear),
        }
    }

    fn branch(&mut self, region: &'g Region, operands: Vec<Place>, linear: &Marks, live: Live) -> Vec<Place> {
        let [first, second, join] = [(); 3].map(|()| self.label());
        self.jump(&operands[0], [first, second], first);
        let (mut results, mut taken) = (Vec::new(), live.clone());
        for (graph, next) in region.graphs.iter().zip([second, join]) {
            let outputs = self.graph(graph, operands.clone(), &linear.operands, &live);
            if next == second {
                let outputs = outputs.iter().zip(&linear.results);
                results
                    .extend(outputs.map(|(output, &is_linear)| self.joined(output, is_linear, &mut taken)));
            }
            self.copy(results.iter().map(|result| result.variable).zip(outputs));
            self.end_block([], move |[]| Ok(address(join)), next);
        }
        results
    }

    fn repeat(
        &mut self,
        region: &'g Region,
        mut inputs: Vec<Place>,
        linear: &Marks,
        mut live: Live,
    ) -> Vec<Place> {
        let (step, control) = (&region.graphs[0], region.control);
        self.enter(region, &mut inputs, linear, &mut live);
        let dtype = counter_type(control);
        let ty = Type::new(dtype, []);
        let [count, index] = [(); 2].map(|()| self.fresh(ty.clone(), false));
        self.compute(&count, [], move |[]| Ok(zeros(&Type::new(dtype, []))));
        let results = izip!(region.sources(), region.result_types(), &linear.results);
        let results = Vec::from_iter(results.map(|(source, ty, &is_linear)| match source {
            Some(operand) => inputs[operand].clone(),
            None => {
                let stack = self.fresh(ty.clone(), is_linear);
                self.compute(&stack, [], move |[]| Ok(zeros(&ty)));
                stack
            }
        }));
        let [body, exit] = [(); 2].map(|()| self.label());
        let predicate = control.has_predicate().then(|| inputs[0].clone());
        let test = self.continues(control, predicate.as_ref(), &count);
        self.jump(&test, [body, exit], body);

        let outer = std::mem::take(&mut self.items);
        self.compute(&index, [&count], move |[count]| match control.is_reversed() {
            true => {
                apply_to_values(Operator::Sub, &[integer(control.index(0), &Type::new(dtype, [])), count])
            }
            false => Ok(count),
        });
        for at in (0..inputs.len()).filter(|&at| region.feeds[at] == Feed::Sliced) {
            let slice = self.fresh(inputs[at].ty.unstacked(), linear.operands[at]);
            self.compute(&slice, [&inputs[at], &index], |values| {
                apply_to_values(roles().take((0,))?, &values)
            });
            self.block.work += slice.ty.bytes();
            inputs[at] = slice;
        }
        if most_inner_steps(region).saturating_mul(control.max_trips()) > SHORT_SUM {
            let block = 1 << (SHORT_SUM / most_inner_steps(region)).max(1).ilog2();
            let step_work = work(step, Loops::Open);
            for (input, feed, &is_linear) in izip!(&mut inputs, &region.feeds, &linear.operands) {
                let is_assigned = matches!(self.variables[input.variable].storage, Storage::Assigned { .. });
                if *feed == Feed::Fixed && is_linear && is_assigned && input.ty.bytes() <= step_work {
                    *input = self.in_blocks(input, &count, block);
                    live.insert(input.variable);
                }
            }
        }
        let outputs = self.graph(step, inputs, &linear.operands, &live);
        let mut carries = Vec::new();
        for (result, output, source) in izip!(&results, outputs, region.sources()) {
            match source {
                Some(_) => carries.push((result.variable, output)),
                None => self.store(result, &index, &output),
            }
        }
        self.copy(carries);
        self.compute(&count, [&count], move |[count]| {
            apply_to_values(Operator::Add, &[count, integer(1, &ty)])
        });
        let test = self.continues(control, predicate.as_ref(), &count);
        self.jump(&test, [body, exit], exit);

        let bound = (!control.is_unbounded()).then(|| control.max_trips());
        let body = std::mem::replace(&mut self.items, outer);
        self.items.push(Item::Loop { body, bound });
        results
    }

    /// Gives each carry of a loop a variable of its own, and adds the other operands to those that are `live`.
    fn enter(&mut self, region: &Region, inputs: &mut [Place], linear: &Marks, live: &mut Live) {
        let others = izip!(&*inputs, &region.feeds).filter(|(_, feed)| feed.carry().is_none());
        live.extend(others.map(|(input, _)| input.variable));
        let (mut taken, mut moves) = (live.clone(), Vec::new());
        for (operand, _) in region.carries() {
            let carry = self.joined(&inputs[operand], linear.operands[operand], &mut taken);
            moves.push((carry.variable, std::mem::replace(&mut inputs[operand], carry)));
        }
        self.copy(moves);
    }

    /// A copy of a tangent that a loop reads at every step, which is renewed after each `block` of steps, a power of two.
    ///
    /// The cotangent of a variable is a carry, which no back end compensates. That of the copy collects one block at a time, so the sum does not drift.
    fn in_blocks(&mut self, tangent: &Place, count: &Place, block: usize) -> Place {
        let (copy, ty) = (self.fresh(tangent.ty.clone(), true), count.ty.clone());
        self.compute(&copy, [count, tangent, &copy], move |[count, tangent, copy]| {
            let within = apply_to_values(Operator::And, &[count, integer(block - 1, &ty)])?;
            apply_to_values(
                Operator::Select,
                &[apply_to_values(Operator::Eq, &[within, zeros(&ty)])?, tangent, copy],
            )
        });
        copy
    }

    /// Writes the output of a step to its row of a stacked result.
    fn store(&mut self, stack: &Place, index: &Place, output: &Place) {
        let (length, size, start) = (stack.ty.shape()[0], output.ty.size(), index.ty.with_shape([1]));
        let rows = Place { ty: stack.ty.with_shape([length, size]), ..*stack };
        self.block.work += output.ty.bytes();
        self.compute(stack, [&rows, index, output], move |[rows, index, output]| {
            let start = apply_to_values(roles().concatenate((0,))?, &[reshape(index, [1])?, zeros(&start)])?;
            apply_to_values(Operator::UpdateSlice, &[rows, reshape(output, [1, size])?, start])
        });
    }

    /// Whether a loop takes another step after `count` steps. The block fails if a `while_loop` would exceed its bound.
    fn continues(&mut self, control: Control, predicate: Option<&Place>, count: &Place) -> Place {
        if let (Control::While { bound: None, .. }, Some(predicate)) = (control, predicate) {
            return predicate.clone();
        }
        let (test, ty) = (self.fresh(Type::bool([]), false), count.ty.clone());
        let bound = control.max_trips().min(i64::MAX as usize);
        self.compute(&test, [count], move |[count]| {
            apply_to_values(roles().less((false,))?, &[count, integer(bound, &ty)])
        });
        if let Some(predicate) = predicate {
            self.compute(&test, [predicate, &test], move |[predicate, has_room]| {
                let is_full = apply_to_values(Operator::Not, &[has_room])?;
                let is_over = apply_to_values(Operator::And, &[predicate, is_full])?;
                let never = with_builder(|builder| fail_if(builder, control, is_over));
                apply_to_values(Operator::Or, &[predicate, never])
            });
        }
        test
    }
}
