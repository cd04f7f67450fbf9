//! Builds the loop that runs basic blocks. A *pass* goes through the blocks in order, and a `cond` runs each one if the
//! program counter names it.
//!
//! The loop works in *rounds*. A round makes enough passes to repay a copy of the tables, and then finishes the current step of the
//! outer loop with ordinary inner loops. So short inner loops cost no copy, and long ones keep their own residuals and compensated sums.

use std::collections::{BTreeMap, BTreeSet};

use primula_ir::ssa::Purpose;

use super::blocks::{Block, COUNTER, Item, Place, Program, Storage};
use super::lower::address;
use crate::declare::Operator;
use crate::graph::{Control, Feed};
use crate::prelude::*;
use crate::trace::{apply_to_values, graph_for, push_region, reshape, type_of, with_builder, zeros};
use crate::transform::regions::footprint::{bytes, total};

/// The passes of a round do this many times as much work as its copies of the tables.
const ROUND_WORK: usize = 2;
/// Fewer passes than this do not repay a scan.
const FEWEST_PASSES: usize = 4;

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
    let mut state = State::from_iter((COUNTER + 1..).zip(operands.iter().copied()));
    dispatcher.run(entry, &mut state)?;

    // A round copies its carries once, and once more for each inner loop.
    let variables = dispatcher.variables(body);
    let carried = bytes(variables.written.iter().map(|&at| &program.variables[at].ty));
    let copies = 1 + body.iter().filter(|item| matches!(item, Item::Loop { .. })).count();
    let needed = most_passes(body, *bound);
    let passes =
        (carried.saturating_mul(copies * ROUND_WORK) / work(body)).min(needed.unwrap_or(usize::MAX)).max(1);
    // Each round makes all its passes, and finishes at least one outer step.
    let rounds = needed.zip(*bound).map(|(needed, steps)| needed.div_ceil(passes).min(steps));

    let is_running = |state: &State| apply_to_values(Operator::Not, &[is_at(exit, state)?]);
    let round = |state: &mut State| {
        dispatcher.repeat(body, passes, state)?;
        dispatcher.finish_step(body, state)
    };
    dispatcher.region(
        Control::While { bound: rounds, is_coalesced: true },
        Some(&is_running),
        &variables,
        &mut state,
        &[&round],
    )?;
    program.results.iter().map(|result| dispatcher.read(result, &state)).collect()
}

fn is_at(block: &Block<'_>, state: &State) -> Result<ValueId> {
    apply_to_values(Operator::Eq, &[state[&COUNTER], address(block.label)])
}

fn is_within(item: &Item<'_>, state: &State) -> Result<ValueId> {
    let mut tests = item.blocks().map(|block| is_at(block, state));
    let first = tests.next().expect("a loop has a block")?;
    tests.try_fold(first, |any, test| apply_to_values(Operator::Or, &[any, test?]))
}

fn work(items: &[Item<'_>]) -> usize {
    total(items.iter().map(Item::work))
}

/// How many passes an inner loop gets within each pass through the `outer` body.
///
/// A pass saves residuals for every block, whether that runs or not. A light inner loop therefore gets several passes, which keeps
/// those residuals within a few times the work that is done.
fn inner_passes(outer: &[Item<'_>], body: &[Item<'_>]) -> usize {
    Some(work(outer) / work(body)).filter(|&passes| passes >= FEWEST_PASSES).unwrap_or(1)
}

/// The most passes through its body that a loop needs to finish, if it and its inner loops are bounded.
fn most_passes(body: &[Item<'_>], bound: Option<usize>) -> Option<usize> {
    let mut each = 1_usize;
    for item in body {
        if let Item::Loop { body: inner, bound } = item {
            each = each.saturating_add(most_passes(inner, *bound)? / inner_passes(body, inner));
        }
    }
    Some(each.saturating_mul(bound?))
}

fn conformed(value: ValueId, ty: &Type) -> Result<ValueId> {
    // A zero tangent must stay a constant, or it would not count as linear.
    if let Some(literal) = with_builder(|builder| builder.nodes.splat(value)) {
        return Ok(with_builder(|builder| builder.splat(literal, ty.clone())));
    }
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
        Variables { all: read.chain(written.iter().copied()).collect(), written }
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

    fn run_if_due(&self, item: &Item<'_>, block: &Block<'_>, state: &mut State) -> Result<()> {
        let arms: [Change<'_>; 2] = [&|state| self.run(block, state), &|_| Ok(())];
        let variables = self.variables(std::slice::from_ref(item));
        self.region(Control::Cond, Some(&|state| is_at(block, state)), &variables, state, &arms)
    }

    /// Makes a number of passes through the body of a loop.
    fn repeat(&self, body: &[Item<'_>], length: usize, state: &mut State) -> Result<()> {
        let pass = |state: &mut State| {
            body.iter().try_for_each(|item| match item {
                Item::Loop { body: inner, .. } => self.repeat(inner, inner_passes(body, inner), state),
                Item::Block(block) => self.run_if_due(item, block, state),
            })
        };
        let control =
            Control::Scan { length, is_reversed: false, is_transposed: false, purpose: Purpose::Internal };
        if length == 1 {
            pass(state)
        } else {
            self.region(control, None, &self.variables(body), state, &[&pass])
        }
    }

    /// Makes one pass in which each inner loop runs to its end.
    fn finish_step(&self, body: &[Item<'_>], state: &mut State) -> Result<()> {
        body.iter().try_for_each(|item| match item {
            &Item::Loop { ref body, bound } => {
                let (control, test) =
                    (Control::While { bound, is_coalesced: true }, |state: &State| is_within(item, state));
                self.region(
                    control,
                    Some(&test),
                    &self.variables(body),
                    state,
                    &[&|state| self.finish_step(body, state)],
                )
            }
            Item::Block(block) => self.run_if_due(item, block, state),
        })
    }
}
