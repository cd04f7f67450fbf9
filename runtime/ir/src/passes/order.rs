//! Orders work so that the readers of an array run before its update, which then needs no copy.
//!
//! `loops` applies this order to the nodes of a module. The tape applies it to its steps, since fusion regroups the
//! nodes.

use std::collections::BTreeSet;

use crate::prelude::*;

/// How many ready updates are searched for one that is the last reader of the arrays that it overwrites.
const LOOKAHEAD: usize = 16;

/// The numbers of the arrays that one piece of work uses. No list has duplicates.
pub struct Footprint {
    pub reads: SmallVec<[usize; 4]>,
    pub writes: SmallVec<[usize; 4]>,
    /// The entries of `reads` that the work could overwrite in place, or `None` if the work is not an update.
    pub overwrites: Option<SmallVec<[usize; 4]>>,
}

/// Takes work in a topological order, and returns another in which updates wait as long as any other work is ready.
pub fn readers_first(work: &[Footprint], array_count: usize) -> Vec<usize> {
    let (mut writers, mut unread) = (vec![None::<usize>; array_count], vec![0; array_count]);
    let (mut followers, mut missing) = (vec![SmallVec::<[usize; 2]>::new(); work.len()], vec![0; work.len()]);
    for (index, Footprint { reads, writes, .. }) in work.iter().enumerate() {
        for writer in reads.iter().chain(writes).filter_map(|&array| writers[array]) {
            followers[writer].push(index);
            missing[index] += 1;
        }
        reads.iter().for_each(|&array| unread[array] += 1);
        writes.iter().for_each(|&array| writers[array] = Some(index));
    }
    let key = |index: usize| (work[index].overwrites.is_some(), index);
    let (mut ready, mut order) = (BTreeSet::new(), Vec::with_capacity(work.len()));
    ready.extend((0..work.len()).filter(|&index| missing[index] == 0).map(key));
    while let Some(&first) = ready.first() {
        let is_last_reader = |&(_, index): &(bool, usize)| {
            work[index].overwrites.iter().flatten().all(|&array| unread[array] == 1)
        };
        let (_, next) = ready.iter().copied().take(LOOKAHEAD).find(is_last_reader).unwrap_or(first);
        ready.remove(&key(next));
        work[next].reads.iter().for_each(|&array| unread[array] -= 1);
        for &follower in &followers[next] {
            missing[follower] -= 1;
            ready.extend((missing[follower] == 0).then(|| key(follower)));
        }
        order.push(next);
    }
    order
}
