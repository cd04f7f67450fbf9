//! Decides which tasks share a loop, and which loops share a nest.
//!
//! Tasks of one length share a loop if every edge between them is in step, that is, elementwise. Loops share a nest if
//! both can be cut into the same rows, so that a row of one needs only that row of the other, as in a softmax. Both
//! passes go backwards, so that a task joins the first reader that needs it.
//!
//! [`edges`] classifies the dependencies, and [`clusters`] merges tasks without creating cycles. [`storage`] then
//! chooses between storing and rematerializing each value, and [`splice`](mod@splice) builds each loop's lane program.

mod clusters;
mod edges;
mod splice;
mod storage;

use num_integer::Integer;
use primula_ir::prelude::*;

use self::clusters::Clusters;
use self::edges::{Link, Readers};
pub(crate) use self::splice::splice;
use crate::lower::{Dataflow, Task, TaskId, View, Work};
use crate::memory::ArrayId;
use crate::options::Thresholds;

/// The most large temporaries that one step may need at once. Without a limit, a sum of a thousand matrix
/// products would become one loop over a thousand arrays.
const MOST_HELD: usize = 10;
/// The most readers with which a task tries to merge.
const MOST_TRIES: usize = 8;
/// A shorter run fills no vector.
const SHORT_RUN: usize = 8;
/// A row of more elements would not stay in the cache.
const LONGEST_ROW: usize = 1 << 16;

pub(crate) struct Fusion {
    /// In execution order.
    pub groups: Vec<Group>,
    /// Whether each array is written to memory. A map's result that is not stored is rematerialized in each reader.
    pub is_stored: IdVec<ArrayId, bool>,
}

/// The tasks of one step. A routine, a region or a stage of scalar code is alone in its group.
pub(crate) struct Group {
    pub loops: Vec<Vec<TaskId>>,
    /// The number of rows into which all the loops can be cut, or `None` if the loops are independent.
    pub rows: Option<usize>,
}

/// The properties of a cluster that decide whether it may merge.
struct Summary {
    /// The length of the longest loop, or 0 for a task that does not run in a loop.
    length: usize,
    /// The number of rows common to the loops, or 0 if they are independent neighbours.
    rows: usize,
    is_nest: bool,
    /// The shortest innermost run of any load or store.
    run: usize,
    /// The large temporaries that are live while the cluster runs.
    held: SmallVec<[ArrayId; 4]>,
}

impl Summary {
    fn of(flow: &Dataflow, task: &Task) -> Self {
        let length = flow.length(task).unwrap_or(0);
        let to = if let Work::Send(to, _) = &task.work { Some(to) } else { None };
        let layouts = task.reads.iter().map(|view| &view.layout).chain(to).filter(|_| length > 0);
        let runs = layouts.filter_map(|layout| layout.merged().axes.last().map(|axis| axis.extent));
        let run = runs.fold(length, usize::min);
        Self { length, rows: length.max(1), is_nest: false, run, held: SmallVec::new() }
    }
}

/// Decides whether two clusters may merge across a link. If so, returns the merged cluster's `rows` and `is_nest`.
type MergeRule<'a> = &'a dyn Fn(Link, &Summary, &Summary) -> Option<(usize, bool)>;

struct Fuser<'a> {
    flow: &'a Dataflow,
    large: usize,
    readers: Readers,
    clusters: Clusters,
    summaries: IdVec<TaskId, Summary>,
    is_output: IdVec<ArrayId, bool>,
}

pub(crate) fn fuse(flow: &Dataflow, thresholds: Thresholds) -> Fusion {
    let (readers, mut is_output) = (edges::readers(flow), flow.arrays.table(false));
    flow.outputs.iter().for_each(|&output| is_output[output] = true);
    let summaries = flow.tasks.values().map(|task| Summary::of(flow, task)).collect();
    let clusters = Clusters::new(readers.clone());
    let mut fuser = Fuser { flow, large: thresholds.large, readers, clusters, summaries, is_output };

    fuser.form_loops();
    let loops: IdVec<TaskId, _> = flow.tasks.ids().map(|task| fuser.clusters.place(task)).collect();
    fuser.form_nests();
    fuser.join_neighbours();
    let nests: IdVec<TaskId, _> = flow.tasks.ids().map(|task| fuser.clusters.place(task)).collect();

    let mut order = Vec::from_iter(flow.tasks.ids());
    order.sort_unstable_by_key(|&task| (nests[task], loops[task], task));
    let groups = order.chunk_by(|&a, &b| nests[a] == nests[b]).map(|tasks| Group {
        loops: tasks.chunk_by(|&a, &b| loops[a] == loops[b]).map(<[_]>::to_vec).collect(),
        rows: Some(fuser.summaries[nests[tasks[0]].1].rows).filter(|&rows| rows > 0),
    });
    let homes = flow.tasks.ids().map(|task| [loops[task].1, nests[task].1]).collect();
    Fusion { groups: groups.collect(), is_stored: storage::choose(flow, &homes) }
}

impl Fuser<'_> {
    fn form_loops(&mut self) {
        let flow = self.flow;
        let accepts = &|link: Link, a: &Summary, b: &Summary| {
            // Otherwise the loop would have no common axes, which machine code needs.
            let runs_agree = a.run.max(b.run).is_multiple_of(a.run.min(b.run));
            (link.is_in_step && a.length == b.length && runs_agree).then_some((a.rows, false))
        };
        for (id, task) in flow.tasks.iter().rev() {
            let loaded = task.reads.iter().filter(|view| flow.map_in_step(view).is_none());
            self.hold(id, loaded.filter_map(View::array));
            // Limit the results, since scalar code can have thousands of results and thousands of readers.
            let large = task.writes.iter().copied().filter(|&array| flow.size(array) >= self.large);
            let results: SmallVec<[_; 4]> = large.take(MOST_HELD + 1).collect();
            if self.readers[id].iter().any(|(_, link)| !link.is_in_step) {
                self.hold(id, results.iter().copied());
            }
            self.join_readers(id, |link| link.is_in_step, accepts);
            let root = self.clusters.root(id);
            for index in 0..self.readers[id].len() {
                let (reader, _) = self.readers[id][index];
                if self.clusters.root(reader) != root {
                    [id, reader].into_iter().for_each(|end| self.hold(end, results.iter().copied()));
                }
            }
        }
        // To share a load is not worth cutting one loop's long runs as short as the other's.
        let large = self.large;
        self.join_siblings(|length| length, &|link, a, b| {
            let shortens = a.run != b.run && a.run.min(b.run) < SHORT_RUN && a.length >= large;
            accepts(link, a, b).filter(|_| !shortens)
        });
    }

    fn form_nests(&mut self) {
        // An array that only passes between the loops of a nest takes just a few rows of memory, so it is not held.
        let are_apart = edges::separation(&self.readers);
        let mut is_local = self.flow.arrays.table(false);
        for (id, task) in self.flow.tasks.iter().filter(|(id, _)| self.summaries[*id].length > 0) {
            let can_nest = |&(reader, link): &(TaskId, Link)| link.rows > 1 && !are_apart(id, reader);
            let is_by_rows = self.readers[id].iter().all(can_nest);
            task.writes.iter().for_each(|&array| is_local[array] = is_by_rows);
        }
        self.flow.tasks.ids().for_each(|task| self.summaries[task].held.retain(|array| !is_local[*array]));

        let accepts = &|link: Link, a: &Summary, b: &Summary| {
            let rows = link.rows.gcd(&a.rows.gcd(&b.rows));
            (rows > 1 && a.length.max(b.length) / rows <= LONGEST_ROW).then_some((rows, true))
        };
        self.flow.tasks.ids().rev().for_each(|task| self.join_readers(task, |link| link.rows > 1, accepts));
    }

    /// Groups independent loops of nearly one length that read the same array, as in a stencil, to share the cache.
    fn join_neighbours(&mut self) {
        let large = 32 * self.large;
        let accepts = &|link: Link, a: &Summary, b: &Summary| {
            let (is_alike, is_free) = (a.length.abs_diff(b.length) <= a.length / 8, link.rows == 0);
            (is_alike && is_free && a.length >= large && !a.is_nest && !b.is_nest).then_some((0, false))
        };
        self.join_siblings(|_| 0, accepts);
    }

    /// Adds to the `held` list of the task's cluster each of `arrays` that is a temporary about as large as its loop.
    fn hold(&mut self, task: TaskId, arrays: impl Iterator<Item = ArrayId>) {
        let root = self.clusters.root(task);
        let Summary { length, held, .. } = &mut self.summaries[root];
        for array in arrays {
            let is_temporary = !self.is_output[array] && !self.flow.arrays[array].writers.is_empty();
            let is_large = self.flow.size(array) >= self.large.max(*length / 2);
            if is_temporary && is_large && held.len() <= MOST_HELD && !held.contains(&array) {
                held.push(array);
            }
        }
    }

    fn join_readers(&mut self, task: TaskId, is_candidate: fn(Link) -> bool, accepts: MergeRule<'_>) {
        let candidates = self.readers[task].iter().filter(|&&(_, link)| is_candidate(link));
        let places: SmallVec<[_; 8]> = candidates.map(|&(reader, _)| self.clusters.place(reader)).collect();
        let next = |last: &(u64, TaskId)| places.iter().copied().filter(|place| place > last).min();
        let ascending = std::iter::successors(places.iter().copied().min(), next);
        ascending.take(MOST_TRIES).for_each(|(_, reader)| self.join(task, reader, accepts));
    }

    /// Joins loops that read the same array and whose lengths have the same `key`, so that the array is fetched once.
    fn join_siblings(&mut self, key: fn(usize) -> usize, accepts: MergeRule<'_>) {
        let mut latest = FxHashMap::<_, SmallVec<[TaskId; 4]>>::default();
        for (id, task) in self.flow.tasks.iter() {
            let Some(length) = self.flow.length(task) else { continue };
            let arrays = task.reads.iter().filter_map(View::array);
            for array in arrays.filter(|&array| 2 * self.flow.size(array) >= length) {
                let siblings = latest.entry((array, key(length))).or_default();
                siblings.iter().rev().for_each(|&sibling| self.join(id, sibling, accepts));
                let root = self.clusters.root(id);
                siblings.retain(|sibling| self.clusters.root(*sibling) != root);
                siblings.drain(..siblings.len().saturating_sub(3));
                siblings.push(id);
            }
        }
    }

    fn join(&mut self, a: TaskId, b: TaskId, accepts: MergeRule<'_>) {
        let (a, b) = (self.clusters.root(a), self.clusters.root(b));
        let (first, second) = (&self.summaries[a], &self.summaries[b]);
        let mut held = first.held.clone();
        held.extend(second.held.iter().copied().filter(|array| !first.held.contains(array)));
        let merged = |link| accepts(link, first, second);
        if a != b
            && held.len() <= MOST_HELD
            && let Some((root, link)) = self.clusters.merge(a, b, |link| merged(link).is_some())
            && let Some((rows, is_nest)) = merged(link)
        {
            let (length, run) = (first.length.max(second.length), first.run.min(second.run));
            self.summaries[root] = Summary { length, rows, is_nest, run, held };
        }
    }
}
