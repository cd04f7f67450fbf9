//! Decides which tasks share a loop.
//!
//! An edge is *fusible* if its reader takes a map's result whole and in order, so that both can work
//! on one position at a time. Each task gets a stage, which rises along every other edge. Tasks of one
//! stage and one length then form a loop, and no two loops can need each other.

use std::collections::BTreeMap;

use super::dataflow::{Dataflow, Task, TaskId, Work};
use crate::ids::IdVec;

struct Edge {
    writer: TaskId,
    reader: TaskId,
    is_fusible: bool,
}

/// The groups of tasks in the order in which they run. A routine is alone in its group.
pub(super) fn groups(flow: &Dataflow<'_>) -> Vec<Vec<TaskId>> {
    let edges = edges(flow);
    let mut stages = flow.tasks.table(0_usize);
    for edge in &edges {
        stages[edge.reader] = stages[edge.reader].max(stages[edge.writer] + usize::from(!edge.is_fusible));
    }
    sink(&edges, &mut stages);

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (id, task) in flow.tasks.iter() {
        groups.entry((stages[id], length(flow, task).ok_or(id))).or_default().push(id);
    }
    groups.into_values().collect()
}

/// The number of positions, for a task that runs in a loop.
pub(super) fn length(flow: &Dataflow<'_>, task: &Task<'_>) -> Option<usize> {
    match &task.work {
        Work::Map(_) => Some(flow.arrays[task.writes[0]].ty.size()),
        Work::Send(to, _) => Some(to.size()),
        Work::Routine(_) => None,
    }
}

/// In the order of their readers.
fn edges(flow: &Dataflow<'_>) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (reader, task) in flow.tasks.iter() {
        for view in &task.reads {
            let in_step = !matches!(task.work, Work::Routine(_)) && flow.whole(view).is_some();
            for &writer in view.array().iter().flat_map(|&array| &flow.arrays[array].writers) {
                edges.push(Edge {
                    writer,
                    reader,
                    is_fusible: in_step && matches!(flow.tasks[writer].work, Work::Map(_)),
                });
            }
        }
    }
    edges
}

/// Delays each cluster of fused tasks if that fuses it with its first reader, which saves an array.
fn sink(edges: &[Edge], stages: &mut IdVec<TaskId, usize>) {
    let mut parents: IdVec<TaskId, TaskId> = stages.ids().collect();
    let (inner, outer): (Vec<_>, Vec<_>) =
        edges.iter().partition(|edge| stages[edge.writer] == stages[edge.reader]);
    for edge in inner {
        let (writer, reader) = (root(&mut parents, edge.writer), root(&mut parents, edge.reader));
        parents[reader] = writer;
    }
    let clusters: IdVec<TaskId, TaskId> = stages.ids().map(|task| root(&mut parents, task)).collect();

    let mut leaving = BTreeMap::<_, Vec<_>>::new();
    for edge in outer {
        leaving.entry((stages[edge.writer], clusters[edge.writer])).or_default().push(edge);
    }
    // Readers settle before their writers.
    for ((_, cluster), edges) in leaving.into_iter().rev() {
        let limits =
            edges.iter().map(|e| (stages[clusters[e.reader]] - usize::from(!e.is_fusible), !e.is_fusible));
        if let Some((latest, false)) = limits.min() {
            stages[cluster] = latest;
        }
    }
    *stages = clusters.values().map(|&cluster| stages[cluster]).collect();
}

fn root(parents: &mut IdVec<TaskId, TaskId>, mut task: TaskId) -> TaskId {
    while parents[task] != task {
        parents[task] = parents[parents[task]];
        task = parents[task];
    }
    task
}
