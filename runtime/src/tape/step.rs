//! What a tape runs: fused loops, and routines.

use std::fmt;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dataflow::{ArrayId, Base, Dataflow, Origin, Routine, Task, TaskId, View, Work};
use super::fuse;
use super::layout::Layout;
use super::tile::{Load, Loop, Scratch, Sink, TileLoop};
use crate::array::{DType, Data, Literal};
use crate::error::{Result, list};
use crate::graph::{Body, Call};
use crate::ids::IdVec;
use crate::lane::{Builder, Instr, Reg};
use crate::primitive::Reduction;
use crate::simd::Level;

pub(super) struct Step {
    pub reads: Vec<ArrayId>,
    pub writes: Vec<ArrayId>,
    action: Action,
}

enum Action {
    Loop(Box<TileLoop>),
    Routine(Routine),
}

/// Makes a step of each group. An array that is read only inside its own loop is never stored.
pub(super) fn steps(flow: &Dataflow<'_>, groups: &[Vec<TaskId>], level: Level) -> Vec<Step> {
    let mut group_of = flow.tasks.table(0);
    groups
        .iter()
        .enumerate()
        .for_each(|(index, group)| group.iter().for_each(|&task| group_of[task] = index));
    let mut escapes = flow.arrays.table(false);
    flow.outputs.iter().for_each(|&output| escapes[output] = true);
    for (reader, task) in flow.tasks.iter() {
        for array in task.reads.iter().filter_map(View::array) {
            escapes[array] |=
                flow.arrays[array].writers.iter().any(|&writer| group_of[writer] != group_of[reader]);
        }
    }
    let steps = groups.iter().map(|group| match &flow.tasks[group[0]] {
        task @ Task { work: Work::Routine(routine), .. } => Step {
            reads: task.reads.iter().filter_map(View::array).collect(),
            writes: task.writes.to_vec(),
            action: Action::Routine(routine.clone()),
        },
        _ => Splicer::default().splice(flow, group, &escapes, level),
    });
    steps.filter(|step| !step.writes.is_empty()).collect()
}

/// The registers of one element: two if it is complex.
type Parts = SmallVec<[Reg; 2]>;

/// Joins the tasks of a group into one lane program.
#[derive(Default)]
struct Splicer {
    builder: Builder,
    computed: FxHashMap<ArrayId, Parts>,
    loaded: FxHashMap<View, Parts>,
    reads: Numbering,
    writes: Numbering,
    loads: Vec<Load>,
    sinks: Vec<Sink>,
    outputs: Vec<Reg>,
}

#[derive(Default)]
struct Numbering {
    arrays: Vec<ArrayId>,
    numbers: FxHashMap<ArrayId, usize>,
}

impl Numbering {
    fn number(&mut self, array: ArrayId) -> usize {
        *self.numbers.entry(array).or_insert_with(|| {
            self.arrays.push(array);
            self.arrays.len() - 1
        })
    }
}

impl Splicer {
    fn splice(
        mut self,
        flow: &Dataflow<'_>,
        group: &[TaskId],
        escapes: &IdVec<ArrayId, bool>,
        level: Level,
    ) -> Step {
        for task in group.iter().map(|&task| &flow.tasks[task]) {
            let inputs: Vec<Reg> = task.reads.iter().flat_map(|view| self.read(view)).collect();
            match &task.work {
                Work::Map(program) => {
                    let mut results = self.builder.splice(program, &inputs).into_iter();
                    for &array in &task.writes {
                        let ty = &flow.arrays[array].ty;
                        let parts: Parts = results.by_ref().take(ty.dtype().parts()).collect();
                        if escapes[array] {
                            self.write(flow, &parts, array, &Layout::row_major(ty.shape()), None);
                        }
                        self.computed.insert(array, parts);
                    }
                }
                Work::Send(to, reduction) => self.write(flow, &inputs, task.writes[0], to, *reduction),
                Work::Routine(_) => unreachable!("a routine is alone in its group"),
            }
        }
        let length = fuse::length(flow, &flow.tasks[group[0]]).unwrap_or_default();
        let body =
            Loop { length, program: self.builder.finish(self.outputs), loads: self.loads, sinks: self.sinks };
        let action = Action::Loop(Box::new(TileLoop::new(body, level)));
        Step { reads: self.reads.arrays, writes: self.writes.arrays, action }
    }

    fn read(&mut self, view: &View) -> Parts {
        let view = view.with_layout(view.layout.merged());
        let known =
            view.array().and_then(|array| self.computed.get(&array)).or_else(|| self.loaded.get(&view));
        if let Some(parts) = known {
            return parts.clone();
        }
        let (real, count) = (view.dtype.real(), view.dtype.parts());
        let parts: Parts = match view.base {
            Base::Splat(value) => value.parts().map(|part| self.builder.constant(part, real)).collect(),
            Base::Count => {
                let offset = self.load(Load { source: None, layout: view.layout.clone() }, DType::I64);
                let parts = [
                    self.builder.push(Instr::Convert(offset), real),
                    self.builder.constant(Literal::ZERO, real),
                ];
                parts[..count].into()
            }
            Base::Array(array) => {
                let source = Some(self.reads.number(array));
                (0..count)
                    .map(|part| self.load(Load { source, layout: view.layout.part(part, count) }, real))
                    .collect()
            }
        };
        self.loaded.insert(view, parts.clone());
        parts
    }

    fn load(&mut self, load: Load, dtype: DType) -> Reg {
        self.loads.push(load);
        self.builder.push(Instr::Input(self.loads.len() as u32 - 1), dtype)
    }

    fn write(
        &mut self,
        flow: &Dataflow<'_>,
        parts: &[Reg],
        array: ArrayId,
        to: &Layout,
        reduction: Option<Reduction>,
    ) {
        let (target, appends) =
            (self.writes.number(array), matches!(flow.arrays[array].origin, Origin::Appended));
        for (part, &reg) in parts.iter().enumerate() {
            self.sinks.push(Sink {
                target,
                layout: to.merged(),
                part,
                parts: parts.len(),
                reduction,
                appends,
            });
            self.outputs.push(reg);
        }
    }
}

impl Step {
    /// Runs on the buffers of `reads` and `writes`, which may be longer than their arrays.
    pub fn run(&self, reads: &[&Data], writes: &mut [Data], scratch: &mut Scratch) -> Result<()> {
        match &self.action {
            Action::Loop(tiles) => tiles.run(reads, writes, scratch),
            Action::Routine(Routine::Product(product)) => {
                product.run(reads[0], reads[1], &mut writes[0]);
                Ok(())
            }
            Action::Routine(Routine::Kernel(def)) => match def.call() {
                Some(call @ Call { body: Body::Array { run, .. }, .. }) => {
                    run.call(call, reads.iter().copied(), writes.iter_mut().zip(&def.results))
                }
                _ => unreachable!("only array ops are lowered to kernels"),
            },
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = ", list(&self.writes))?;
        match &self.action {
            Action::Routine(Routine::Product(_)) => write!(f, "gemm({})", list(&self.reads)),
            Action::Routine(Routine::Kernel(def)) => {
                def.call().map_or(Ok(()), |call| f.write_str(&call.op.call(&self.reads)))
            }
            Action::Loop(tiles) => {
                let Loop { length, program, loads, sinks } = tiles.body();
                writeln!(f, "loop {length} {{")?;
                for (index, Load { source, layout }) in loads.iter().enumerate() {
                    let source = source.map_or("count".into(), |source| self.reads[source].to_string());
                    writeln!(f, "  input {index} <- {source}{layout}")?;
                }
                program.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
                for (sink, reg) in sinks.iter().zip(&program.outputs) {
                    let part = if sink.parts == 1 { "" } else { [".re", ".im"][sink.part] };
                    let how = sink.reduction.map(|reduction| format!("{reduction:?} ").to_lowercase());
                    writeln!(
                        f,
                        "  {}{}{part} <- {}{reg}",
                        self.writes[sink.target],
                        sink.layout,
                        how.unwrap_or_default()
                    )?;
                }
                f.write_str("}")
            }
        }
    }
}
