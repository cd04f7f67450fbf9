//! Joins the tasks of a loop into one lane program.

use std::collections::BinaryHeap;

use primula_ir::prelude::*;
use primula_ir::{Instr, Layout, ProgramBuilder, Reduction, Reg, Unary};

use crate::backend::{Fold, Load, Loop, Port, Ports, Sink};
use crate::lower::{Base, Dataflow, ElementRegs, TaskId, View, Work};
use crate::memory::ArrayId;

/// An `f64` sum of more terms than this is compensated.
const LONGEST_PLAIN_SUM: usize = 1 << 13;

#[derive(Default)]
struct Splicer {
    builder: ProgramBuilder,
    computed: FxHashMap<ArrayId, ElementRegs>,
    loaded: FxHashMap<View, ElementRegs>,
    ports: Ports,
    loads: Vec<Load>,
    sinks: Vec<Sink>,
    outputs: Vec<Reg>,
}

/// Builds the loop for the sorted tasks `own`, unless they store nothing. The unstored maps that they read are inlined.
pub(crate) fn splice(flow: &Dataflow, own: &[TaskId], is_stored: &IdVec<ArrayId, bool>) -> Option<Loop> {
    let is_own = |task: &TaskId| own.binary_search(task).is_ok();
    let stores = |task: &TaskId| flow.tasks[*task].writes.iter().any(|&array| is_stored[array]);
    let (mut pending, mut needed) = (BinaryHeap::from_iter(own.iter().copied().filter(stores)), Vec::new());
    let length = flow.length(&flow.tasks[*pending.peek()?])?;
    // A task comes after the maps that it reads, so the tasks leave the heap in reverse order.
    while let Some(task) = pending.pop() {
        if needed.last() != Some(&task) {
            needed.push(task);
            let reads = flow.tasks[task].reads.iter();
            let unstored = reads.filter(|view| view.array().is_some_and(|array| !is_stored[array]));
            pending.extend(unstored.filter_map(|view| flow.map_in_step(view)));
        }
    }
    needed.reverse();

    let mut splicer = Splicer::default();
    for (id, task) in needed.iter().map(|id| (id, &flow.tasks[*id])) {
        let inputs: Vec<Reg> = task.reads.iter().flat_map(|view| splicer.read(view)).collect();
        match &task.work {
            Work::Map(formula) => {
                let mut results =
                    splicer.builder.splice(&flow.formulas[*formula].program, &inputs).into_iter();
                for &array in &task.writes {
                    let view = flow.view(array);
                    let parts: ElementRegs = results.by_ref().take(view.dtype.parts()).collect();
                    if is_stored[array] && is_own(id) {
                        splicer.store(&parts, array, &view.layout);
                    }
                    // Load what another loop stores, since this loop may also read it at other positions.
                    if !is_stored[array] || is_own(id) {
                        splicer.computed.insert(array, parts);
                    }
                }
            }
            Work::Send(to, None) => splicer.store(&inputs, task.writes[0], to),
            Work::Send(to, Some(reduction)) => {
                let keeps_errors = *reduction == Reduction::Sum
                    && task.reads[0].dtype.real() == DType::F64
                    && length / flow.size(task.writes[0]) > LONGEST_PLAIN_SUM;
                splicer.fold(&inputs, task.writes[0], to, *reduction, keeps_errors);
            }
            Work::Scalars(_) | Work::Routine(_) | Work::Region(..) => {
                unreachable!("these are alone in their groups")
            }
        }
    }
    let Splicer { builder, ports, loads, sinks, outputs, .. } = splicer;
    let program = builder.finish(outputs);
    let ops = needed.iter().flat_map(|&task| &flow.tasks[task].ops).copied().collect();
    Some(Loop { length, program: program.into(), ports: ports.list, loads, sinks, hints: Vec::new(), ops })
}

impl Splicer {
    fn read(&mut self, view: &View) -> ElementRegs {
        let plain = View::new(view.base, view.dtype, view.layout.merged());
        let known =
            view.array().and_then(|array| self.computed.get(&array)).or_else(|| self.loaded.get(&plain));
        let mut parts = known.cloned().unwrap_or_else(|| {
            let parts = self.fetch(&plain);
            self.loaded.insert(plain, parts.clone());
            parts
        });
        if view.is_conjugate {
            parts[1] = self.builder.push(Instr::Unary(Unary::Neg, parts[1]), view.dtype.real());
        }
        parts
    }

    fn fetch(&mut self, View { base, dtype, layout, .. }: &View) -> ElementRegs {
        let (real, count) = (dtype.real(), dtype.parts());
        match *base {
            Base::Splat(value) => value.parts().map(|part| self.builder.constant(part, real)).collect(),
            Base::Count => {
                let is_narrow = real != DType::I64 && layout.offset_range().end <= i32::MAX.into();
                let dtype = if is_narrow { DType::I32 } else { DType::I64 };
                let offset = self.load(Load { port: None, layout: layout.clone(), is_paired: false }, dtype);
                let re = self.builder.push(Instr::Convert(offset), real);
                [re, self.builder.constant(Literal::ZERO, real)][..count].into()
            }
            Base::Array(array) => {
                let (port, is_paired) = (Some(self.ports.number(Port::Array(array))), count == 2);
                let loads = (0..count).map(|part| Load { port, layout: layout.part(part, count), is_paired });
                loads.map(|load| self.load(load, real)).collect()
            }
            Base::Scalars { .. } => unreachable!("scalars are stored before a task reads them"),
        }
    }

    fn load(&mut self, load: Load, dtype: DType) -> Reg {
        self.loads.push(load);
        self.builder.push(Instr::Input(self.loads.len() as u32 - 1), dtype)
    }

    fn store(&mut self, parts: &[Reg], array: ArrayId, to: &Layout) {
        let port = self.ports.number(Port::Array(array));
        let layouts = (0..parts.len()).map(|part| to.merged().part(part, parts.len()));
        self.sinks.extend(layouts.map(|layout| Sink { port, layout, fold: None }));
        self.outputs.extend(parts);
    }

    fn fold(&mut self, parts: &[Reg], array: ArrayId, to: &Layout, reduction: Reduction, keeps_errors: bool) {
        for part in 0..parts.len() {
            let port = self.ports.number(Port::Totals(array, part));
            let errors = keeps_errors.then(|| self.ports.number(Port::Errors(array, part)));
            let fold = Some(Fold { reduction, errors, partials: None });
            self.sinks.push(Sink { port, layout: to.merged(), fold });
        }
        self.outputs.extend(parts);
    }
}
