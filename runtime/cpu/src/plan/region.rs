//! Compiles a region: a procedure for each of its graphs, and the working memory of the driver that calls them.

use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::ssa::Purpose;
use primula_ir::{Body, Class, Control, Feed, Module, Node, Region};

use super::verify;
use crate::backend::{Loop, Motion, Repetition, Target};
use crate::lower::{Caller, Dataflow, Origin, Rounded};
use crate::memory::{ArrayId, LINE};
use crate::run::{Driver, LongSum, Procedure, RegionOperand, RegionResult, Step, Sweeps};

/// For each result, the operand that a loop carries to it, or whose array it shares for an in-place update.
pub(crate) fn shared_operands(region: &Region, [reads, writes]: [&[ArrayId]; 2]) -> Vec<Option<usize>> {
    let operands = FxHashMap::from_iter(reads.iter().copied().zip(0..));
    let results = region.sources().into_iter().zip(writes);
    results.map(|(source, array)| source.or(operands.get(array).copied())).collect()
}

impl Driver {
    pub fn new(
        region: &Region,
        [reads, writes]: [&[ArrayId]; 2],
        parts: &[Option<Range<usize>>],
        inputs: Option<&[Rounded]>,
        flow: &mut Dataflow,
        target: &mut Target,
    ) -> Result<Self> {
        let sources = shared_operands(region, [reads, writes]);
        let in_place =
            Vec::from_iter((0..).zip(&sources).filter_map(|(result, &operand)| Some((operand?, result))));
        let caller =
            Caller { in_place: &in_place, is_loop: region.control.is_loop(), inputs, ..Caller::default() };
        let procedures = region.graphs.iter().map(|module| Procedure::new(module, &caller, target));
        let procedures = procedures.collect::<Result<Vec<_>>>()?;
        procedures
            .iter()
            .try_for_each(|procedure| verify::call(flow, region, [reads, writes], parts, procedure))?;
        let operands = (0..reads.len()).map(|at| RegionOperand {
            array: reads[at],
            start: parts.get(at).and_then(|part| Some(part.as_ref()?.start)),
            feed: region.feeds[at],
            bytes: procedures[0].input_types[at].bytes(),
        });
        let operands = operands.collect();
        let mut end = procedures.iter().map(|procedure| procedure.arena_bytes).max().unwrap_or(0);
        let mut reserve = |ty: &Type| {
            let start = end.min(isize::MAX as usize).next_multiple_of(LINE);
            end = start.saturating_add(ty.bytes());
            start..end
        };
        let sums = region.long_sums().into_iter().filter_map(|(_, sum)| {
            LongSum::new(&sum, &procedures[0].outputs[sum.output].1, region, &mut reserve)
        });
        let sums = Vec::from_iter(sums);
        let block_mask =
            sums.iter().fold(usize::MAX, |mask, sum| mask & ((1 << sum.period.trailing_zeros()) - 1));
        let kernel = procedures[0].as_scalars().filter(|_| region.control.is_loop()).and_then(|runner| {
            target
                .assembly
                .as_mut()?
                .add_repeated(&runner.body, &repetition(region, &procedures[0], &runner.body))
        });
        let chunks = match region.control {
            Control::Scan { length, .. } if sources.iter().all(Option::is_none) => {
                let work = procedures[0].steps.iter().map(Step::work).fold(1, usize::saturating_add);
                (length / target.thresholds.chunk_work.div_ceil(work)).max(1)
            }
            _ => 1,
        };
        let mut results = Vec::new();
        for (result, ((_, ty), operand)) in procedures[0].outputs.iter().zip(sources).enumerate() {
            let is_in_place =
                |operand| procedures.iter().all(|procedure| procedure.runs_in_place(operand, result));
            let spare =
                operand.filter(|&operand| kernel.is_none() && !is_in_place(operand)).map(|_| reserve(ty));
            results.push(RegionResult { array: writes[result], bytes: ty.bytes(), operand, spare });
        }
        let ty = Type::bool([end]);
        ty.check_size()?;
        let working = flow.add_array(ty, Origin::Computed);
        let lends = flow.lends && kernel.is_none() && matches!(region.control, Control::Scan { .. });
        Ok(Self {
            lends,
            control: region.control,
            procedures,
            working,
            operands,
            results,
            sums,
            block_mask,
            kernel,
            chunks,
        })
    }
}

/// How the ports of a scalar program move, when it is the whole step of a loop.
fn repetition(region: &Region, step: &Procedure, body: &Loop) -> Repetition {
    let (sources, outputs) =
        (region.sources(), FxHashMap::from_iter(step.computed.iter().map(|&(index, array)| (array, index))));
    let numbers = FxHashMap::from_iter(body.ports.iter().map(|port| port.array()).zip(0..));
    let sliced =
        |ty: &Type| Motion::Sliced(ty.bytes() as isize * if region.control.is_reversed() { -1 } else { 1 });
    let motions = body.ports.iter().map(|port| match outputs.get(&port.array()) {
        Some(&output) if let Some(operand) = sources[output] => {
            Motion::Carried { input: numbers.get(&ArrayId::new(operand)).copied() }
        }
        Some(&output) => sliced(&step.outputs[output].1),
        None if region.feeds.get(port.array().index()) == Some(&Feed::Sliced) => {
            sliced(&step.input_types[port.array().index()])
        }
        None => Motion::Fixed,
    });
    let condition = region
        .condition()
        .and_then(|result| body.ports.iter().position(|port| port.array() == step.outputs[result].0));
    Repetition { motions: motions.collect(), condition }
}

/// Whether a node is a view that is no smaller than its operand, so that stacking the operand is better.
fn is_free(node: &Node) -> bool {
    node.call().is_some_and(|call| {
        matches!(call.body, Body::Array(Class::View(_) | Class::Sliding(_) | Class::Reshape))
            && call.operands[0].size() <= node.def.results[0].size()
    })
}

impl Sweeps {
    pub fn new(
        region: &Region,
        [reads, writes]: [&[ArrayId]; 2],
        flow: &mut Dataflow,
        target: &mut Target,
    ) -> Result<Self> {
        let (step, sweeps) = (&region.graphs[0], region.sweeps(is_free)?);
        let (mut drivers, mut stacks, mut arrays) = (Vec::new(), Vec::new(), FxHashMap::default());
        for sweep in &sweeps {
            let [inputs, outputs] = sweep.ends(step);
            let (nodes, outputs) = step.nodes.cut(&inputs, &outputs);
            let graphs = vec![Module { nodes: nodes.into(), input_count: inputs.len(), outputs }];
            // A driver is compiled for the most steps, and told the real number when it runs.
            let control = if sweep.number == 0 {
                region.control
            } else {
                sweep.scan(region.control.max_trips(), Purpose::Loop)
            };
            let own = Region { control, graphs, feeds: sweep.feeds.clone() };
            let operands = sweep
                .operands
                .iter()
                .map(|&at| region.feeds[at].carry().map_or(reads[at], |(result, _)| writes[result]));
            let mut own_reads = Vec::from_iter(operands);
            let mut own_writes = Vec::from_iter(sweep.results.iter().map(|&result| writes[result]));
            own_reads.extend(sweep.reads.iter().map(|read| arrays[read]));
            for &saved in &sweep.saves {
                let (ty, array) =
                    (step.nodes.ty(saved), flow.add_array(step.nodes.ty(saved).clone(), Origin::Stack));
                arrays.insert(saved, array);
                stacks.push((array, ty.bytes()));
                own_writes.push(array);
            }
            drivers.push(Driver::new(&own, [&own_reads, &own_writes], &[], None, flow, target)?);
        }
        let carries = region.carries().map(|(operand, result)| [reads[operand], writes[result]]).collect();
        Ok(Self {
            control: region.control,
            steps_per_turn: region.steps_per_turn(),
            sweeps,
            drivers,
            carries,
            stacks,
        })
    }
}
