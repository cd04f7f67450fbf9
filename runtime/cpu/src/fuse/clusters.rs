//! A union-find structure that merges tasks into clusters and keeps the graph of clusters acyclic.
//!
//! Each cluster has a level, and levels increase along every edge. So a path between two clusters can only pass through
//! the levels between them, and sorting by level gives a topological order.

use primula_ir::prelude::*;

use super::edges::{Link, Readers};
use crate::lower::TaskId;

/// How many edges a merge may look at. This keeps fusion linear in the size of the graph.
const BUDGET: usize = 512;
/// The distance between the levels of consecutive tasks, which leaves room to move others between them.
const GAP: u64 = 1 << 30;

pub(super) struct Clusters {
    parents: IdVec<TaskId, TaskId>,
    /// `levels` and `readers` are valid only for roots.
    levels: IdVec<TaskId, u64>,
    readers: Readers,
}

impl Clusters {
    /// Puts each task in its own cluster. The tasks must be in topological order.
    pub fn new(readers: Readers) -> Self {
        let levels = readers.ids().map(|task| task.index() as u64 * GAP).collect();
        Self { parents: readers.ids().collect(), levels, readers }
    }

    pub fn root(&mut self, mut task: TaskId) -> TaskId {
        while self.parents[task] != task {
            self.parents[task] = self.parents[self.parents[task]];
            task = self.parents[task];
        }
        task
    }

    /// A key that sorts clusters topologically.
    pub fn place(&mut self, task: TaskId) -> (u64, TaskId) {
        let root = self.root(task);
        (self.levels[root], root)
    }

    /// Merges two roots at the level of the later one, if `accepts` allows the edges between them and no path joins
    /// them through a third cluster. Returns the remaining root and the link that those edges make up.
    pub fn merge(&mut self, a: TaskId, b: TaskId, accepts: impl Fn(Link) -> bool) -> Option<(TaskId, Link)> {
        let (early, late) = if self.levels[a] <= self.levels[b] { (a, b) } else { (b, a) };
        let (mut link, mut looked) = (Link::FREE, 0);
        let (mut between, mut seen) = (vec![early], FxHashSet::default());
        let mut next = 0;
        while let Some(&cluster) = between.get(next) {
            looked += self.readers[cluster].len();
            (looked <= BUDGET).then_some(())?;
            for index in 0..self.readers[cluster].len() {
                let (reader, edge) = self.readers[cluster][index];
                match self.root(reader) {
                    reader if reader == late && cluster == early => link = link.and(edge),
                    reader if reader == late => return None,
                    reader if self.levels[reader] <= self.levels[late] && seen.insert(reader) => {
                        between.push(reader)
                    }
                    _ => {}
                }
            }
            accepts(link).then_some(())?;
            next += 1;
        }
        self.postpone(between.split_off(1), self.levels[late])?;

        self.parents[early] = late;
        for (reader, edge) in std::mem::take(&mut self.readers[early]) {
            let reader = self.root(reader);
            let readers = &mut self.readers[late];
            match readers.iter_mut().rev().take(8).find(|(other, _)| *other == reader) {
                _ if reader == late => {}
                Some((_, known)) => *known = known.and(edge),
                None => readers.push((reader, edge)),
            }
        }
        Some((late, link))
    }

    /// Moves clusters, in order, to free levels just after `level` and before their readers. Fails if there is no room.
    fn postpone(&mut self, mut clusters: Vec<TaskId>, level: u64) -> Option<()> {
        clusters.sort_unstable_by_key(|&cluster| self.levels[cluster]);
        let mut end = level + GAP / 2;
        for &cluster in &clusters {
            for index in 0..self.readers[cluster].len() {
                let (theirs, _) = self.place(self.readers[cluster][index].0);
                end = if theirs > level { end.min(theirs) } else { end };
            }
        }
        let step = (end - level) / (clusters.len() as u64 + 1);
        (step > 0).then_some(())?;
        for (cluster, count) in clusters.into_iter().zip(1..) {
            self.levels[cluster] = level + count * step;
        }
        Some(())
    }
}
