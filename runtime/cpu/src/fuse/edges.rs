//! The edges between tasks, and how much fusion each allows.

use num_integer::Integer;
use primula_ir::prelude::*;

use crate::lower::{Dataflow, TaskId, Work};

/// Beyond this many writers, readers depend only on the last writer, which depends on the others. This avoids a
/// quadratic number of edges.
const MOST_WRITERS: usize = 16;

/// The edges that leave each task.
pub(super) type Readers = IdVec<TaskId, Vec<(TaskId, Link)>>;

/// The fusion that an edge allows.
#[derive(Clone, Copy)]
pub(super) struct Link {
    /// The reader uses each element at the loop position at which the writer computes it.
    pub is_in_step: bool,
    /// Both tasks can be cut into this many rows, such that each row of the reader needs only that row of the writer.
    pub rows: usize,
}

impl Link {
    /// The link between tasks with no edge, which is the identity of [`and`](Self::and).
    pub const FREE: Self = Self { is_in_step: true, rows: 0 };
    pub const BARRIER: Self = Self { is_in_step: false, rows: 1 };

    pub fn and(self, other: Self) -> Self {
        Self { is_in_step: self.is_in_step && other.is_in_step, rows: self.rows.gcd(&other.rows) }
    }
}

pub(super) fn readers(flow: &Dataflow) -> Readers {
    let mut readers = flow.tasks.table(Vec::new());
    for array in flow.arrays.values().filter(|array| array.writers.len() > MOST_WRITERS) {
        if let [earlier @ .., last] = &array.writers[..] {
            earlier.iter().for_each(|&writer| readers[writer].push((*last, Link::BARRIER)));
        }
    }
    for (reader, task) in flow.tasks.iter() {
        for (view, array) in task.reads.iter().filter_map(|view| Some((view, view.array()?))) {
            let (writers, size) = (&flow.arrays[array].writers[..], flow.size(array));
            let is_crowded = writers.len() > MOST_WRITERS;
            let writers = if is_crowded { &writers[writers.len() - 1..] } else { writers };
            for &writer in writers.iter().filter(|&&writer| writer != reader) {
                let rows = || view.layout.rows_within(size);
                let link = match &flow.tasks[writer].work {
                    _ if is_crowded || flow.length(task).is_none() => Link::BARRIER,
                    Work::Map(_) => Link { is_in_step: flow.whole(view).is_some(), rows: rows() },
                    Work::Send(to, _) => Link { is_in_step: false, rows: to.rows_within(size).gcd(&rows()) },
                    Work::Scalars(_) | Work::Routine(_) | Work::Region(..) => Link::BARRIER,
                };
                readers[writer].push((reader, link));
            }
        }
    }
    readers
}

/// Counts, for each task, the most barriers (edges that no nest can contain) on any path to it and on any path from it.
///
/// The result says whether a writer and a reader are likely to end up in different nests, because both counts put a
/// barrier between them.
pub(super) fn separation(readers: &Readers) -> impl Fn(TaskId, TaskId) -> bool + use<> {
    let (mut before, mut after) = (readers.table(0_u32), readers.table(0_u32));
    for (writer, edges) in readers.iter() {
        for &(reader, link) in edges {
            before[reader] = before[reader].max(before[writer] + u32::from(link.rows == 1));
        }
    }
    for (writer, edges) in readers.iter().rev() {
        for &(reader, link) in edges.iter().rev() {
            after[writer] = after[writer].max(after[reader] + u32::from(link.rows == 1));
        }
    }
    move |writer, reader| before[writer] < before[reader] && after[writer] > after[reader]
}
