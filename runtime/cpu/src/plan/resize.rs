//! Finds out whether a plan holds for other extents, and makes the procedure for those.

use itertools::Itertools;
use primula_ir::prelude::*;
use primula_ir::{Body, Class, IndexMap, Layout, Module, Node, Operation};

use super::in_place::Aliases;
use super::verify;
use crate::backend::{Loop, Target};
use crate::lower::Dataflow;
use crate::memory::WorkingBytes;
use crate::nest::Pass;
use crate::resize::Resize;
use crate::run::{Action, Procedure, Step};

/// A greater start, or a greater number of unrolled terms, may depend on a stand-in.
pub(crate) const LARGEST_FIXED: usize = 32;
/// With a greater stride between lanes, a loop is tiled by the divisors of its extents, and a stand-in has none.
const WIDEST_STEP: usize = 8;

/// Whether every node takes its operands whole, so that lowering only multiplies extents, and never adds them.
pub(crate) fn takes_whole_arrays(module: &Module) -> bool {
    let is_plain = |IndexMap(axes): &IndexMap| {
        axes.iter().all(|own| (own.start, own.step) == (0, 1))
            && axes.iter().filter_map(|own| own.axis).all_unique()
    };
    // A scatter at indices that rise evenly becomes a reduction, whose strides are sums.
    let has_iota = module.steps().any(|node| matches!(node.body(), Some(Body::Array(Class::Iota(_)))));
    let is_whole = |node: &Node| match node.body() {
        None => matches!(node.def.operation, Operation::Splat(_)),
        Some(Body::Map(program)) => program.calls.is_empty(),
        Some(Body::Array(Class::View(map))) => {
            let (from, to) = (module.nodes.ty(node.operands[0]).shape(), node.def.results[0].shape());
            let extents = map.0.iter().map(|own| own.axis.map_or(1, |axis| to[axis]));
            is_plain(map) && extents.eq(from.iter().copied())
        }
        Some(Body::Array(Class::Scatter(_))) if has_iota => false,
        Some(Body::Array(Class::Gather(indexing) | Class::Scatter(indexing))) => {
            is_plain(&indexing.array) && is_plain(&indexing.indices)
        }
        Some(Body::Array(Class::Reshape | Class::Iota(_) | Class::Reduce(..) | Class::Contract(_))) => true,
        Some(_) => false,
    };
    module.steps().all(is_whole) && module.nodes.iter().all(|node| node.def.results[0].size() > 0)
}

fn layouts(body: &Loop) -> impl Iterator<Item = &Layout> {
    body.loads.iter().map(|load| &load.layout).chain(body.sinks.iter().map(|sink| &sink.layout))
}

fn lane_step(layout: &Layout) -> usize {
    layout.axes.last().map_or(0, |lanes| lanes.stride.unsigned_abs())
}

impl Procedure {
    /// Whether some loop would be tiled if its extents had divisors.
    pub fn lacks_tiles(&self) -> bool {
        let is_wide = |pass: &Pass| layouts(&pass.runner.body).any(|layout| lane_step(layout) > WIDEST_STEP);
        self.steps
            .iter()
            .any(|step| matches!(&step.action, Action::Nest(nest) if nest.passes.iter().any(is_wide)))
    }

    /// Whether the procedure of a module that [`takes_whole_arrays`] can be [resized](Self::resized).
    pub fn is_resizable(&self, flow: &Dataflow, resize: &Resize<'_>) -> bool {
        // Machine code has the stride between lanes built in.
        let is_near = |layout: &Layout| layout.start <= LARGEST_FIXED && resize.keeps(lane_step(layout));
        let stays_near = |body: &Loop| layouts(body).all(is_near);
        let is_resizable = |step: &Step| match &step.action {
            Action::Nest(nest) => nest.passes.iter().all(|pass| {
                stays_near(&pass.runner.body) && pass.runner.body.length == pass.row_length * nest.cut.rows
            }),
            Action::Scalars(runner) => stays_near(&runner.body),
            Action::Routine(routine) => routine.farthest_start().is_some_and(|start| start <= LARGEST_FIXED),
            _ => false,
        };
        flow.unrolled_terms <= LARGEST_FIXED && self.aliases.is_empty() && self.steps.iter().all(is_resizable)
    }

    /// The same steps on the arrays of `flow`, which have the real extents. The result is verified as any other procedure is.
    pub fn resized(
        &self,
        flow: &Dataflow,
        input_count: usize,
        resize: &Resize<'_>,
        target: &mut Target,
    ) -> Result<Self> {
        let mut steps = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let mut working_bytes = WorkingBytes::default();
            let action = match &step.action {
                Action::Nest(nest) => {
                    let nest = nest.resized(resize, target);
                    verify::nest(flow, &nest)?;
                    working_bytes = nest.working_bytes();
                    Action::Nest(Box::new(nest))
                }
                Action::Scalars(runner) => {
                    verify::body(flow, &runner.body)?;
                    working_bytes.registers = runner.scratch_bytes();
                    Action::Scalars(runner.clone())
                }
                Action::Routine(routine) => {
                    let routine = routine.resized(resize);
                    working_bytes.rows = routine.working_bytes(&flow.arrays[step.writes[0]].ty);
                    Action::Routine(routine)
                }
                _ => unreachable!("the procedure is resizable"),
            };
            let (reads, writes) = (step.reads.clone(), step.writes.clone());
            let traffic = flow.traffic([&reads, &writes]);
            steps.push(Step {
                action,
                reads,
                writes,
                clears: Vec::new(),
                ops: Vec::new(),
                traffic,
                working_bytes,
                ..*step
            });
        }
        let types = self.outputs.iter().map(|(_, ty)| resize.ty(ty)).collect();
        Self::of_steps(flow, steps, Aliases::default(), input_count, types)
    }
}
