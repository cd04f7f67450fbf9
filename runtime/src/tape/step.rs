//! What a tape runs: nests of fused loops, straight-line code on scalars, routines, and regions.

use std::collections::BTreeSet;

use super::array_id::ArrayId;
use super::backend::{Runner, Target};
use super::body::{Loop, Port};
use super::bytecode::Bytecode;
use super::control::Driver;
use super::dataflow::{Dataflow, Origin, View, Work};
use super::fuse::{Fusion, Group};
use super::memory::Span;
use super::nest::{Context, Nest};
use super::procedure::{Bindings, Procedure, Resources};
use super::routine::Routine;
use super::splice::splice;
use super::verify;
use crate::error::Result;
use crate::ids::IdVec;

pub(super) struct Step {
    pub action: Action,
    /// Whole arrays. What a nest keeps to itself is not among them.
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    /// Whether it only copies one whole array to another.
    pub is_copy: bool,
    /// Those that it must fill with zeros first.
    pub clears: Vec<ArrayId>,
    /// For each loop, or for the whole step if it has none, the names of the ops that it comes from.
    pub ops: Vec<Vec<&'static str>>,
    /// How many bytes of whole arrays it reads, and writes.
    pub traffic: [usize; 2],
    /// The memory that all threads share, that each needs for rows or totals, and that each needs for registers.
    pub working_bytes: [usize; 3],
}

pub(super) enum Action {
    Nest(Box<Nest>),
    Scalars(Box<Runner>),
    Routine(Routine),
    Control(Box<Driver>),
    Bytecode(Box<Bytecode>),
}

/// A step before its code is chosen.
struct Draft<'a> {
    group: &'a Group,
    loops: Vec<Loop>,
    reads: Vec<ArrayId>,
    writes: Vec<ArrayId>,
}

pub(super) fn steps(flow: &mut Dataflow, fusion: &Fusion, target: &mut Target) -> Result<Vec<Step>> {
    let drafts = Vec::from_iter(fusion.groups.iter().map(|group| Draft::new(flow, group, &fusion.is_stored)));
    let mut users = flow.arrays.table(0);
    for draft in &drafts {
        distinct(draft.reads.iter().chain(&draft.writes)).into_iter().for_each(|&array| users[array] += 1);
    }
    flow.outputs.iter().for_each(|&output| users[output] += 1);
    let drafts = drafts.into_iter().filter(|draft| !draft.writes.is_empty());
    drafts.map(|draft| draft.finish(flow, &users, target)).collect()
}

pub(super) fn distinct<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|&item| seen.insert(item)).collect()
}

impl<'a> Draft<'a> {
    fn new(flow: &Dataflow, group: &'a Group, is_stored: &IdVec<ArrayId, bool>) -> Self {
        let first = &flow.tasks[group.loops[0][0]];
        if flow.length(first).is_none() {
            let (reads, writes) =
                (first.reads.iter().filter_map(View::array).collect(), first.writes.to_vec());
            return Self { group, loops: Vec::new(), reads, writes };
        }
        let loops = Vec::from_iter(group.loops.iter().filter_map(|tasks| splice(flow, tasks, is_stored)));
        let reads = distinct(loops.iter().flat_map(Loop::reads));
        let writes = distinct(loops.iter().flat_map(Loop::writes));
        Self { group, loops, reads, writes }
    }

    fn finish(self, flow: &mut Dataflow, users: &IdVec<ArrayId, u32>, target: &mut Target) -> Result<Step> {
        let Self { group, loops, mut reads, mut writes } = self;
        let is_copy = matches!(&group.loops[..], [only] if only.len() == 1 && flow.copied(only[0]).as_slice() == reads && !reads.is_empty());
        let (action, working_bytes) = match &mut flow.tasks[group.loops[0][0]].work {
            Work::Scalars(body) => {
                let body = std::mem::take(&mut **body);
                verify::body(flow, &body)?;
                let runner = Runner::new(body, 1, target);
                let bytes = [0, 0, runner.scratch_bytes()];
                (Action::Scalars(Box::new(runner)), bytes)
            }
            Work::Routine(routine) => {
                let routine = routine.clone();
                let bytes = routine.working_bytes(&flow.arrays[writes[0]].ty);
                (Action::Routine(routine), [0, bytes, 0])
            }
            Work::Region(def) if let Some(code) = Bytecode::new(def, target.thresholds) => {
                let bytes = [0, 0, code.scratch_bytes()];
                (Action::Bytecode(Box::new(code)), bytes)
            }
            Work::Region(def) => {
                let def = def.clone();
                let driver =
                    Driver::new(def.region().expect("it is a region"), [&reads, &writes], flow, target)?;
                let needs = driver.procedures.iter().map(Procedure::working_bytes);
                let bytes =
                    needs.fold([0; 3], |most, own| std::array::from_fn(|kind| own[kind].max(most[kind])));
                (Action::Control(Box::new(driver)), bytes)
            }
            Work::Map(_) | Work::Send(..) => {
                let is_private =
                    |array| users[array] == 1 && matches!(flow.arrays[array].origin, Origin::Computed);
                let nest = Nest::new(flow, loops, group.rows, is_private, target)?;
                nest.passes.iter().try_for_each(|pass| verify::body(flow, &pass.runner.body))?;
                let kept = nest.kept();
                reads.retain(|array| !kept.contains(array));
                writes.retain(|array| !kept.contains(array));
                let [shared, rows] = nest.working_bytes();
                let registers = nest.passes.iter().map(|pass| pass.runner.scratch_bytes()).max().unwrap_or(0);
                (Action::Nest(Box::new(nest)), [shared, rows, registers])
            }
        };
        let ops = match &action {
            Action::Nest(nest) => {
                nest.passes.iter().map(|pass| distinct(pass.runner.body.ops.iter().copied())).collect()
            }
            Action::Bytecode(code) => vec![distinct(code.op_names())],
            _ => vec![distinct(flow.tasks[group.loops[0][0]].ops.iter().copied())],
        };
        let traffic = [&reads, &writes].map(|arrays| {
            distinct(arrays.iter().copied())
                .into_iter()
                .fold(0_usize, |total, array| total.saturating_add(flow.arrays[array].ty.bytes()))
        });
        Ok(Step { action, reads, writes, is_copy, clears: Vec::new(), ops, traffic, working_bytes })
    }
}

impl Step {
    /// The arrays that must be in memory while it runs.
    pub fn arrays(&self) -> impl Iterator<Item = ArrayId> {
        let working = if let Action::Control(driver) = &self.action { Some(driver.working) } else { None };
        self.reads.iter().chain(&self.writes).copied().chain(working)
    }

    #[inline]
    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        nested: &mut [Bindings],
        resources: &mut Resources<'_>,
    ) -> Result<()> {
        let Resources { executable, shared, workers } = resources;
        self.clears.iter().for_each(|&array| arrays[array].clear());
        match &self.action {
            Action::Nest(nest) => {
                nest.run(Context { arrays, executable }, shared.span(self.working_bytes[0])?, workers)
            }
            Action::Scalars(runner) => {
                let scratch = &mut workers.own().scratch;
                scratch.ports.clear();
                scratch.ports.extend(runner.body.ports.iter().map(|&port| arrays[Port::array(port)]));
                runner.run(0..1, executable, scratch)
            }
            Action::Routine(routine) => routine.run(arrays, &self.reads, &self.writes, workers),
            Action::Control(driver) => driver.run(arrays, nested, resources),
            Action::Bytecode(code) => {
                code.run(arrays, [&self.reads, &self.writes], &mut workers.own().scratch)
            }
        }
    }
}
