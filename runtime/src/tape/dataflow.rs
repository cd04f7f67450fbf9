//! A graph with its ops forgotten: tasks that read strided views and write arrays.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::layout::Layout;
use super::product::Product;
use crate::array::{DType, Kind, Literal, Tensor, Type};
use crate::graph::Def;
use crate::ids::{IdVec, define_id};
use crate::lane::Program;
use crate::primitive::Reduction;

define_id! {
    /// A row-major array. It takes memory only if fusion leaves a step that writes it.
    ArrayId, "a"
}

define_id! {
    /// A task. Each comes after those that write what it reads.
    TaskId, "t"
}

#[derive(Default)]
pub(super) struct Dataflow<'g> {
    pub arrays: IdVec<ArrayId, Array>,
    pub tasks: IdVec<TaskId, Task<'g>>,
    pub outputs: Vec<ArrayId>,
}

pub(super) struct Array {
    pub ty: Type,
    pub origin: Origin,
    pub writers: SmallVec<[TaskId; 1]>,
}

pub(super) enum Origin {
    Input(usize),
    Constant(Tensor),
    /// Its writers set every element.
    Computed,
    /// An output that its one writer fills in order, so that nothing need clear it first.
    Appended,
    /// Its writers start from zeros.
    Zeros,
}

/// A value of the graph. No view is copied until something needs it in a row-major array.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub base: Base,
    pub dtype: DType,
    pub layout: Layout,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Base {
    Array(ArrayId),
    Splat(Literal),
    /// The element at each offset is that offset.
    Count,
}

pub(super) struct Task<'g> {
    pub work: Work<'g>,
    pub reads: SmallVec<[View; 2]>,
    pub writes: SmallVec<[ArrayId; 1]>,
}

pub(super) enum Work<'g> {
    /// Runs a program on each position of views that have the results' shape.
    Map(Cow<'g, Program>),
    /// Sends each element of a view to the offset that a layout gives, and folds those that meet.
    Send(Layout, Option<Reduction>),
    /// Work that does not fuse. It reads the arrays behind its views.
    Routine(Routine),
}

#[derive(Clone)]
pub(super) enum Routine {
    Product(Box<Product>),
    /// An array kernel that states no class.
    Kernel(Arc<Def>),
}

impl View {
    pub fn array(&self) -> Option<ArrayId> {
        if let Base::Array(array) = self.base { Some(array) } else { None }
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }
}

impl Dataflow<'_> {
    pub fn append_if_possible(&mut self, output: ArrayId) {
        let array = &mut self.arrays[output];
        let is_plain = matches!(array.ty.dtype().kind(), Kind::Integer | Kind::Real);
        if is_plain
            && matches!(array.writers[..], [writer] if matches!(self.tasks[writer].work, Work::Map(_)))
        {
            array.origin = Origin::Appended;
        }
    }

    /// The array that a view shows whole and in order, if it does.
    pub fn whole(&self, view: &View) -> Option<ArrayId> {
        let layout = &view.layout;
        let is_whole = |&id: &ArrayId| layout.size() == self.arrays[id].ty.size() && layout.is_contiguous();
        view.array().filter(is_whole)
    }
}
