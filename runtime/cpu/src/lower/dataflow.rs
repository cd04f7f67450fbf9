//! The result of lowering: tasks that read strided views and write arrays, with no ops left.

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Def, Label, Layout, Program, Reduction, define_id};

use super::Rounded;
use crate::backend::routine::Routine;
use crate::backend::{Loop, Port};
use crate::memory::ArrayId;
use crate::run::distinct;

define_id! {
    /// A task. After lowering, tasks are numbered in topological order.
    TaskId, "t"
}

define_id! {
    /// A lane program that maps share.
    FormulaId, "f"
}

#[derive(Default)]
pub(crate) struct Dataflow {
    pub arrays: IdVec<ArrayId, Array>,
    pub tasks: IdVec<TaskId, Task>,
    pub formulas: IdVec<FormulaId, Formula>,
    pub outputs: Vec<ArrayId>,
    /// Arrays whose writers must run for their errors, even if nothing reads an element.
    pub checked: Vec<ArrayId>,
    /// Whether an input may lie in the memory of an output.
    pub lends: bool,
    /// The most terms of a contraction that became straight-line code. Nothing else is unrolled along an extent of over 32.
    pub unrolled_terms: usize,
}

pub(crate) struct Array {
    pub ty: Type,
    pub origin: Origin,
    /// The writers store disjoint elements, except that a writer that also reads the array updates it in place.
    pub writers: SmallVec<[TaskId; 1]>,
}

#[derive(Clone)]
pub(crate) enum Origin {
    Input(usize),
    Constant(Tensor),
    /// Its writers set every element.
    Computed,
    /// Its writers start from zeros.
    Zeros,
    /// It has an element of its type for each step of a `while_loop`, in memory that grows as the loop runs.
    Stack,
}

pub(crate) struct Formula {
    pub program: Program,
    /// As in [`Program::cost`].
    pub cost: usize,
}

/// A value of the graph as a strided view. It is copied only when a task needs a row-major array.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub base: Base,
    pub dtype: DType,
    pub layout: Layout,
    pub is_conjugate: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    Array(ArrayId),
    Splat(Literal),
    /// The element at each offset is that offset.
    Count,
    /// Unrolled elements, whose registers are listed from `first` on. No task reads this kind of view.
    Scalars {
        first: usize,
        depth: u32,
    },
}

pub(crate) struct Task {
    pub work: Work,
    pub reads: SmallVec<[View; 2]>,
    pub writes: SmallVec<[ArrayId; 1]>,
    /// The nodes that the task was lowered from.
    pub ops: SmallVec<[Label; 2]>,
}

pub(crate) enum Work {
    /// Runs a formula on each position of views that have the results' shape.
    Map(FormulaId),
    /// Stores each element of a view at the offset that the layout gives, and reduces elements that share an offset.
    Send(Layout, Option<Reduction>),
    /// Straight-line code on single elements of the arrays behind its views.
    Scalars(Box<Loop>),
    /// Work that does not fuse. The routine accesses the arrays behind the task's views directly.
    Routine(Routine),
    /// A loop or a branch on whole arrays, with the `inputs` to pass to [`lower`](super::lower()) for its graphs.
    Region(Arc<Def>, Option<Vec<Rounded>>),
}

impl View {
    pub fn new(base: Base, dtype: DType, layout: Layout) -> Self {
        Self { base, dtype, layout, is_conjugate: false }
    }

    /// A constant broadcast to the shape of `ty`.
    pub fn splat(value: Literal, ty: &Type) -> Self {
        Self::new(Base::Splat(value.cast(ty.dtype())), ty.dtype(), Layout::uniform(ty.shape()))
    }

    pub fn array(&self) -> Option<ArrayId> {
        if let Base::Array(array) = self.base { Some(array) } else { None }
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }
}

impl Dataflow {
    pub fn add_array(&mut self, ty: Type, origin: Origin) -> ArrayId {
        self.arrays.push(Array { ty, origin, writers: SmallVec::new() })
    }

    pub fn size(&self, array: ArrayId) -> usize {
        self.arrays[array].ty.size()
    }

    /// The number of elements behind a port, and the size of one.
    pub fn extent(&self, port: Port) -> (usize, usize) {
        let ty = &self.arrays[port.array()].ty;
        match port {
            Port::Array(_) => (ty.size() * ty.dtype().parts(), ty.dtype().real().size()),
            Port::Totals(..) | Port::Errors(..) => (ty.size(), 8),
            Port::Partials(..) => (ty.size(), 4),
        }
    }

    /// The bytes of the arrays that a step reads, and of those that it writes.
    pub fn traffic(&self, arrays: [&[ArrayId]; 2]) -> [usize; 2] {
        let bytes = |array: ArrayId| self.arrays[array].ty.bytes();
        arrays.map(|arrays| distinct(arrays).into_iter().map(bytes).fold(0, usize::saturating_add))
    }

    /// A row-major view of a whole array.
    pub fn view(&self, array: ArrayId) -> View {
        let ty = &self.arrays[array].ty;
        View::new(Base::Array(array), ty.dtype(), Layout::row_major(ty.shape()))
    }

    /// The array behind a view, if the view covers all of it in row-major order.
    pub fn whole(&self, view: &View) -> Option<ArrayId> {
        view.array().filter(|&array| view.layout.size() == self.size(array) && view.layout.is_contiguous())
    }

    /// The map that writes an array, if one does.
    pub fn map_of(&self, array: ArrayId) -> Option<(TaskId, FormulaId)> {
        let &task = self.arrays[array].writers.first()?;
        if let Work::Map(formula) = self.tasks[task].work { Some((task, formula)) } else { None }
    }

    /// The map whose whole result a view reads in order, in which case the map can fuse into the reader's loop.
    pub fn map_in_step(&self, view: &View) -> Option<TaskId> {
        Some(self.map_of(self.whole(view)?)?.0)
    }

    /// The source array, if the task is a plain copy of one whole array to another.
    pub fn copied(&self, task: TaskId) -> Option<ArrayId> {
        let Task { work: Work::Send(to, None), reads, writes, .. } = &self.tasks[task] else { return None };
        let is_plain = to.size() == self.size(writes[0]) && to.is_contiguous() && !reads[0].is_conjugate;
        self.whole(&reads[0]).filter(|_| is_plain)
    }

    /// The number of positions, for a task that runs in a loop.
    pub fn length(&self, task: &Task) -> Option<usize> {
        match &task.work {
            Work::Map(_) => Some(self.size(task.writes[0])),
            Work::Send(to, _) => Some(to.size()),
            Work::Scalars(_) | Work::Routine(_) | Work::Region(..) => None,
        }
    }

    /// Removes dead tasks and sorts the rest topologically. Tasks keep their order, except that a writer moves ahead of
    /// its first reader.
    pub fn sort(&mut self) {
        let mut is_live = self.tasks.table(false);
        let roots = self.outputs.iter().chain(&self.checked);
        let mut pending = Vec::from_iter(roots.flat_map(|&array| &self.arrays[array].writers).copied());
        let mut is_needed = self.arrays.table(false);
        while let Some(task) = pending.pop() {
            if !std::mem::replace(&mut is_live[task], true) {
                let arrays = self.tasks[task].reads.iter().filter_map(View::array);
                for array in arrays.filter(|&array| !std::mem::replace(&mut is_needed[array], true)) {
                    pending.extend(&self.arrays[array].writers);
                }
            }
        }

        let mut order = Vec::new();
        let (mut is_seen, mut is_reached) = (self.tasks.table(false), self.arrays.table(false));
        let mut pending =
            Vec::from_iter(self.tasks.ids().rev().filter(|&task| is_live[task]).map(|task| (task, false)));
        while let Some((task, is_ready)) = pending.pop() {
            if is_ready {
                order.push(task);
            } else if !std::mem::replace(&mut is_seen[task], true) {
                pending.push((task, true));
                for array in self.tasks[task].reads.iter().filter_map(View::array) {
                    // The mark avoids quadratic time on an array with many readers and many writers.
                    let writers = &self.arrays[array].writers;
                    is_reached[array] = is_reached[array] || writers.iter().all(|&writer| is_seen[writer]);
                    if !is_reached[array] {
                        pending.extend(writers.iter().rev().map(|&writer| (writer, false)));
                    }
                }
            }
        }

        let mut old: IdVec<TaskId, _> = std::mem::take(&mut self.tasks).into_values().map(Some).collect();
        self.arrays.ids().for_each(|array| self.arrays[array].writers.clear());
        order.into_iter().filter_map(|task| old[task].take()).for_each(|task| self.push(task));
    }

    pub fn push(&mut self, task: Task) {
        let id = self.tasks.next_id();
        task.writes.iter().for_each(|&array| self.arrays[array].writers.push(id));
        self.tasks.push(task);
    }
}
