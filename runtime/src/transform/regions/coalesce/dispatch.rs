//! Builds the `while_loop` that runs basic blocks. Each of its steps passes through all the blocks in order, and a `cond` runs
//! each one if the program counter names it.
//!
//! A step saves residuals for every block, whether that runs or not. So an inner loop that is light beside the rest gets
//! several passes in each step, and those residuals stay within a few times the work that is done.
//!
//! The steps are grouped into checkpointed rounds, so that long inner loops need not keep all their residuals at once. A round ends
//! once it has done enough work to repay a copy of the tables, at the next step of a loop that has inner loops.

use std::collections::{BTreeMap, BTreeSet};

use super::blocks::{Block, COUNTER, FUEL, Item, Place, Program, Storage};
use super::lower::int32;
use crate::declare::Operator;
use crate::graph::{Control, Feed};
use crate::prelude::*;
use crate::trace::{
    apply_to_values, convert, graph_for, push_region, reshape, roles, type_of, with_builder, zeros,
};
use crate::transform::regions::counted::may_stop_elsewhere;
use crate::transform::regions::footprint::{bytes, total};

/// A light nest gets several passes in each step too, up to this much work. A back end runs them as one piece of code.
const STEP_WORK: usize = 32 << 10;
/// Fewer passes than this do not repay a scan.
const FEWEST_PASSES: usize = 4;

/// A round does this many times as much work as a copy of its carries.
const ROUND_WORK: usize = 8;

/// The value of each variable, in the graph that is being traced.
type State = BTreeMap<usize, ValueId>;

type Test<'a> = &'a dyn Fn(&State) -> Result<ValueId>;
type Change<'a> = &'a dyn Fn(&mut State) -> Result<()>;

/// The variables that a region takes, and those that it gives.
struct Variables {
    all: BTreeSet<usize>,
    written: BTreeSet<usize>,
}

struct Dispatcher<'p, 'g> {
    program: &'p Program<'g>,
    /// The variables that pass between blocks.
    shared: FxHashSet<usize>,
}

/// Adds a program to the trace, and gives its results.
pub(super) fn push(program: &Program<'_>, operands: &[ValueId]) -> Result<Vec<ValueId>> {
    let [Item::Block(entry), Item::Loop { body, bound }, Item::Block(exit)] = &program.items[..] else {
        unreachable!("the outermost region is a loop")
    };
    let dispatcher = Dispatcher::new(program);
    let mut state = State::from_iter((FUEL + 1..).zip(operands.iter().copied()));
    dispatcher.run(entry, &mut state)?;

    let passes = passes(STEP_WORK, body);
    let mut variables = dispatcher.variables(body);
    variables.written.insert(FUEL);
    let carried = bytes(variables.written.iter().map(|&at| &program.variables[at].ty));
    let fuel = (carried.saturating_mul(ROUND_WORK) / (passes * work(body))).clamp(1, i32::MAX as usize);
    let most_steps = |bound| most_passes(body, bound).map(|most| most.div_ceil(passes));
    let rounds = most_steps(*bound).map(|steps| steps.div_ceil(fuel));
    let steps = most_steps(Some(1)).map(|rest| rest.saturating_add(fuel));

    let is_running = |state: &State| apply_to_values(Operator::Not, &[is_at(exit, state)?]);
    let stays_in_round = |state: &State| {
        let mut is_busy = is_running(state)?;
        for block in pauses(body) {
            let is_elsewhere = apply_to_values(Operator::Not, &[is_at(block, state)?])?;
            let may_run = apply_to_values(Operator::Or, &[is_elsewhere, has_fuel(state)?])?;
            is_busy = apply_to_values(Operator::And, &[is_busy, may_run])?;
        }
        Ok(is_busy)
    };
    let step = |state: &mut State| {
        dispatcher.repeat(body, passes, state)?;
        let used = convert(has_fuel(state)?, DType::I32)?;
        state.insert(FUEL, apply_to_values(Operator::Sub, &[state[&FUEL], used])?);
        Ok(())
    };
    let round = |state: &mut State| {
        state.insert(FUEL, int32(fuel));
        dispatcher.repeat_while(steps, &variables, state, &stays_in_round, &step)
    };
    // A sealed checkpoint is never opened, so no later pass merges the rounds again.
    let sealed = |state: &mut State| {
        dispatcher.region(Control::Checkpoint { is_sealed: true }, None, &variables, state, &[&round])
    };
    dispatcher.repeat_while(rounds, &variables, &mut state, &is_running, &sealed)?;
    program.results.iter().map(|result| dispatcher.read(result, &state)).collect()
}

fn has_fuel(state: &State) -> Result<ValueId> {
    apply_to_values(roles().less((false,))?, &[int32(0), state[&FUEL]])
}

/// The block before which a round may end, if this body of a loop has inner loops.
fn pause<'p, 'g>(body: &'p [Item<'g>]) -> Option<&'p Block<'g>> {
    body[0].blocks().next().filter(|_| body.iter().any(|item| matches!(item, Item::Loop { .. })))
}

fn pauses<'p, 'g>(body: &'p [Item<'g>]) -> Vec<&'p Block<'g>> {
    let inner = body.iter().flat_map(|item| match item {
        Item::Loop { body, .. } => pauses(body),
        Item::Block(_) => Vec::new(),
    });
    inner.chain(pause(body)).collect()
}

fn is_at(block: &Block<'_>, state: &State) -> Result<ValueId> {
    apply_to_values(Operator::Eq, &[state[&COUNTER], int32(block.label)])
}

fn work(items: &[Item<'_>]) -> usize {
    total(items.iter().map(Item::work))
}

/// How many passes through a loop's body do about this much work.
fn passes(budget: usize, body: &[Item<'_>]) -> usize {
    Some(budget / work(body)).filter(|&passes| passes >= FEWEST_PASSES).unwrap_or(1)
}

/// The most passes through its body that a loop needs to finish, if it and its inner loops are bounded.
fn most_passes(body: &[Item<'_>], bound: Option<usize>) -> Option<usize> {
    let mut each = 1_usize;
    for item in body {
        if let Item::Loop { body: inner, bound } = item {
            each = each.saturating_add(most_passes(inner, *bound)? / passes(work(body), inner));
        }
    }
    Some(each.saturating_mul(bound?))
}

fn conformed(value: ValueId, ty: &Type) -> Result<ValueId> {
    let value = convert(value, ty.dtype())?;
    if type_of(value) == *ty { Ok(value) } else { reshape(value, ty.shape().clone()) }
}

impl<'p, 'g> Dispatcher<'p, 'g> {
    fn new(program: &'p Program<'g>) -> Self {
        let mut shared =
            FxHashSet::from_iter(program.results.iter().map(|place| place.variable).chain([COUNTER]));
        for block in program.items.iter().flat_map(Item::blocks) {
            let mut own = FxHashSet::default();
            for statement in &block.statements {
                shared.extend(
                    statement.reads.iter().map(|place| place.variable).filter(|read| !own.contains(read)),
                );
                own.extend(statement.writes.iter().copied());
            }
        }
        shared.retain(|&variable| !matches!(program.variables[variable].storage, Storage::Constant(_)));
        Self { program, shared }
    }

    /// The value of a variable. One that has not been assigned yet is zero.
    fn value(&self, variable: usize, state: &State) -> ValueId {
        let own = &self.program.variables[variable];
        match &own.storage {
            Storage::Constant(def) => with_builder(|builder| builder.push(def, SmallVec::new())[0]),
            _ => state.get(&variable).copied().unwrap_or_else(|| zeros(&own.ty)),
        }
    }

    fn read(&self, place: &Place, state: &State) -> Result<ValueId> {
        conformed(self.value(place.variable, state), &place.ty)
    }

    fn run(&self, block: &Block<'_>, state: &mut State) -> Result<()> {
        for statement in &block.statements {
            let values =
                statement.reads.iter().map(|place| self.read(place, state)).collect::<Result<Vec<_>>>()?;
            for (&variable, value) in statement.writes.iter().zip((statement.compute)(&values)?) {
                state.insert(variable, conformed(value, &self.program.variables[variable].ty)?);
            }
        }
        Ok(())
    }

    /// The shared variables that these items use.
    fn variables(&self, items: &[Item<'_>]) -> Variables {
        let statements = || items.iter().flat_map(Item::blocks).flat_map(|block| &block.statements);
        let is_shared = |variable: &usize| self.shared.contains(variable);
        let written =
            BTreeSet::from_iter(statements().flat_map(|own| &own.writes).copied().filter(is_shared));
        let read = statements().flat_map(|own| &own.reads).map(|place| place.variable).filter(is_shared);
        Variables { all: read.chain(written.iter().copied()).chain([FUEL]).collect(), written }
    }

    /// Adds a region with a graph for each of the `changes`. A `test` gives its predicate.
    fn region(
        &self,
        control: Control,
        test: Option<Test<'_>>,
        Variables { all, written }: &Variables,
        state: &mut State,
        changes: &[Change<'_>],
    ) -> Result<()> {
        let feed =
            |result: Option<usize>| result.filter(|_| control.is_loop()).map_or(Feed::Fixed, Feed::Carried);
        let results = FxHashMap::from_iter(written.iter().zip(0..));
        let predicate =
            test.map(|test| test(state)).transpose()?.map(|test| (test, feed(Some(written.len()))));
        let others =
            all.iter().map(|variable| (self.value(*variable, state), feed(results.get(variable).copied())));
        let wires = Vec::from_iter(predicate.into_iter().chain(others));
        let graphs = changes.iter().map(|change| {
            graph_for(&wires, |inputs| {
                let mut state = State::from_iter(all.iter().rev().copied().zip(inputs.iter().rev().copied()));
                change(&mut state)?;
                let condition = test.filter(|_| control.is_loop()).map(|test| test(&state)).transpose()?;
                Ok(written.iter().map(|variable| state[variable]).chain(condition).collect())
            })
        });
        let results = push_region(control, graphs.collect::<Result<_>>()?, &wires)?;
        state.extend(written.iter().copied().zip(results));
        Ok(())
    }

    fn repeat_while(
        &self,
        bound: Option<usize>,
        variables: &Variables,
        state: &mut State,
        test: Test<'_>,
        step: Change<'_>,
    ) -> Result<()> {
        self.region(Control::While { bound }, Some(test), variables, state, &[step])?;
        let is_exact = with_builder(|builder| {
            builder.nodes.owner(state[&COUNTER]).region().is_some_and(|region| !may_stop_elsewhere(region))
        });
        ensure!(is_exact, "a second run of the nest could take other steps than the first");
        Ok(())
    }

    /// Makes a number of passes through the body of a loop.
    fn repeat(&self, body: &[Item<'_>], count: usize, state: &mut State) -> Result<()> {
        if count == 1 {
            return self.pass(body, state);
        }
        self.region(
            Control::scan(count),
            None,
            &self.variables(body),
            state,
            &[&|state| self.pass(body, state)],
        )
    }

    fn pass(&self, items: &[Item<'_>], state: &mut State) -> Result<()> {
        items.iter().try_for_each(|item| match item {
            Item::Loop { body, .. } => self.repeat(body, passes(work(items), body), state),
            Item::Block(block) => {
                let is_due = |state: &State| match pause(items) {
                    Some(pause) if pause.label == block.label => {
                        apply_to_values(Operator::And, &[is_at(block, state)?, has_fuel(state)?])
                    }
                    _ => is_at(block, state),
                };
                let variables = self.variables(std::slice::from_ref(item));
                let arms: [Change<'_>; 2] = [&|state| self.run(block, state), &|_| Ok(())];
                self.region(Control::Cond, Some(&is_due), &variables, state, &arms)
            }
        })
    }
}
