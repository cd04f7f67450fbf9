//! Turns each group of tasks into a step, and chooses its code.

use std::ops::Range;

use primula_ir::Site;
use primula_ir::prelude::*;

use super::region::shared_operands;
use super::verify;
use crate::backend::routine::{Routine, Transpose};
use crate::backend::scalar::ScalarRegion;
use crate::backend::{Loop, Runner, Target};
use crate::fuse::{Fusion, Group, splice};
use crate::lower::{Dataflow, Origin, Task, TaskId, View, Work};
use crate::memory::{ArrayId, WorkingBytes};
use crate::nest::Nest;
use crate::run::{Action, Driver, Step, Sweeps, distinct};

/// A step before its code is chosen.
struct Draft<'a> {
    group: &'a Group,
    loops: Vec<Loop>,
    reads: Vec<ArrayId>,
    writes: Vec<ArrayId>,
}

/// Compiles each fused group that writes anything to a step.
pub(crate) fn steps(flow: &mut Dataflow, fusion: &Fusion, target: &mut Target) -> Result<Vec<Step>> {
    let drafts = Vec::from_iter(fusion.groups.iter().map(|group| Draft::new(flow, group, &fusion.is_stored)));
    let mut users = flow.arrays.table(0);
    for draft in &drafts {
        distinct(&[&draft.reads[..], &draft.writes].concat()).into_iter().for_each(|array| users[array] += 1);
    }
    flow.outputs.iter().for_each(|&output| users[output] += 1);
    let drafts = drafts.into_iter().filter(|draft| !draft.writes.is_empty());
    drafts.map(|draft| draft.finish(flow, &users, target)).collect()
}

/// The routine for a task that fills a large array with the transpose of another.
fn as_transpose(flow: &Dataflow, task: TaskId, target: &Target) -> Option<Transpose> {
    let Task { work: Work::Send(to, None), reads, writes, .. } = &flow.tasks[task] else { return None };
    let is_large = to.size() == flow.size(writes[0]) && to.size() >= 8 * target.thresholds.large;
    let from = Some(&reads[0]).filter(|view| is_large && view.array().is_some() && !view.is_conjugate)?;
    Transpose::new(from.dtype, [from.layout.clone(), to.clone()])
}

/// For each operand of a region, the bytes that it takes up, unless it is all of its array.
fn parts(flow: &Dataflow, task: TaskId) -> Vec<Option<Range<usize>>> {
    let part = |view: &View| {
        let (start, size) = (view.layout.start, view.dtype.size());
        let is_part = view.array().is_some_and(|array| view.layout.size() < flow.size(array));
        is_part.then(|| start * size..(start + view.layout.size()) * size)
    };
    flow.tasks[task].reads.iter().map(part).collect()
}

impl<'a> Draft<'a> {
    fn new(flow: &Dataflow, group: &'a Group, is_stored: &IdVec<ArrayId, bool>) -> Self {
        let first = &flow.tasks[group.loops[0][0]];
        if flow.length(first).is_none() {
            let reads = first.reads.iter().filter_map(View::array).collect();
            return Self { group, loops: Vec::new(), reads, writes: first.writes.to_vec() };
        }
        let loops = Vec::from_iter(group.loops.iter().filter_map(|tasks| splice(flow, tasks, is_stored)));
        let reads = distinct(&Vec::from_iter(loops.iter().flat_map(Loop::reads)));
        let writes = distinct(&Vec::from_iter(loops.iter().flat_map(Loop::writes)));
        Self { group, loops, reads, writes }
    }

    fn finish(self, flow: &mut Dataflow, users: &IdVec<ArrayId, u32>, target: &mut Target) -> Result<Step> {
        let Self { group, loops, mut reads, mut writes } = self;
        let first = group.loops[0][0];
        let is_alone = matches!(&group.loops[..], [only] if only.len() == 1);
        let is_copy = is_alone && flow.copied(first).is_some_and(|original| reads == [original]);
        let (mut ops, mut working_bytes) = (flow.tasks[first].ops.to_vec(), WorkingBytes::default());
        if let Some(transpose) = as_transpose(flow, first, target).filter(|_| is_alone) {
            flow.tasks[first].work = Work::Routine(Routine::Transpose(Box::new(transpose)));
        }
        let action = match &mut flow.tasks[first].work {
            Work::Scalars(body) => {
                let body = std::mem::take(&mut **body);
                verify::body(flow, &body)?;
                let runner = Runner::new(body, 1, target);
                working_bytes.registers = runner.scratch_bytes();
                Action::Scalars(runner.into())
            }
            Work::Routine(routine) => {
                working_bytes.rows = routine.working_bytes(&flow.arrays[writes[0]].ty);
                Action::Routine(routine.clone())
            }
            Work::Region(def, inputs) => {
                let (def, inputs) = (def.clone(), inputs.take());
                let (region, arrays) = (def.region().expect("it is a region"), [&reads[..], &writes]);
                let site = ops.first().map_or(Site::UNKNOWN, |label| label.site);
                let (sources, parts) = (shared_operands(region, arrays), parts(flow, first));
                if region.last_sweep() > 0 {
                    Action::Sweeps(Box::new(Sweeps::new(region, arrays, flow, target)?))
                } else if let Some(code) = ScalarRegion::new(&def, site, &sources, &parts, target) {
                    (ops, working_bytes.registers) = (code.labels().collect(), code.scratch_bytes());
                    Action::ScalarRegion(Box::new(code))
                } else {
                    Action::Control(Box::new(Driver::new(
                        region,
                        arrays,
                        &parts,
                        inputs.as_deref(),
                        flow,
                        target,
                    )?))
                }
            }
            Work::Map(_) | Work::Send(..) => {
                let is_private =
                    |array| users[array] == 1 && matches!(flow.arrays[array].origin, Origin::Computed);
                let nest = Nest::new(flow, loops, group.rows, is_private, target)?;
                verify::nest(flow, &nest)?;
                let kept = nest.kept();
                reads.retain(|array| !kept.contains(array));
                writes.retain(|array| !kept.contains(array));
                ops = nest.passes.iter().flat_map(|pass| &pass.runner.body.ops).copied().collect();
                working_bytes = nest.working_bytes();
                Action::Nest(Box::new(nest))
            }
        };
        let (ops, traffic) = (distinct(&ops), flow.traffic([&reads, &writes]));
        let step = Step { action, reads, writes, is_copy, clears: Vec::new(), ops, traffic, working_bytes };
        working_bytes.registers =
            step.drivers().iter().map(Driver::frame_bytes).fold(working_bytes.registers, usize::max);
        let inner = step.inner_steps().map(|inner| inner.working_bytes);
        Ok(Step { working_bytes: inner.fold(working_bytes, WorkingBytes::max), ..step })
    }
}
