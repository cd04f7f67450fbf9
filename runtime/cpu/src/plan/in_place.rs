//! Drops the copy before an update if the original array is dead, so that the update runs in place.
//!
//! Each iteration of a loop can then write a few elements of a large carry without touching the others.

use primula_ir::prelude::*;
use primula_ir::{Footprint, readers_first};

use crate::lower::{Dataflow, Origin};
use crate::memory::ArrayId;
use crate::run::{Step, distinct};

/// Maps each alias to the array whose buffer it shares. A chain of updates shares the buffer of its last array.
pub(crate) type Aliases = FxHashMap<ArrayId, ArrayId>;

/// Removes needless copies from `steps`. `carries` pairs each input that may be overwritten with the output whose
/// buffer it then shares.
pub(crate) fn drop_copies(flow: &Dataflow, steps: &mut Vec<Step>, carries: &[(usize, usize)]) -> Aliases {
    let mut aliases = Aliases::default();
    if !steps.iter().any(|step| step.is_copy) {
        return aliases;
    }
    // An array that is returned several times is written to the buffer of the first such output.
    let firsts =
        FxHashMap::from_iter(flow.outputs.iter().enumerate().rev().map(|(output, &array)| (array, output)));
    let carries = carries.iter().filter(|&&(_, output)| firsts[&flow.outputs[output]] == output);
    let ends =
        FxHashMap::from_iter(carries.map(|&(input, output)| (ArrayId::new(input), flow.outputs[output])));
    let mut versions = FxHashSet::from_iter(ends.keys().copied());
    for step in steps.iter().filter(|step| step.is_copy) {
        if versions.contains(&step.reads[0]) {
            versions.extend(&step.writes);
        }
    }
    let copies_carry = |step: &Step| step.is_copy && versions.contains(&step.reads[0]);
    // Schedule the other readers of each version of a carry before its copy, so that it is dead at the update.
    if steps.iter().any(copies_carry) {
        let numbers = |arrays: &[ArrayId]| distinct(arrays).into_iter().map(Id::index).collect();
        let work = steps.iter().map(|step| Footprint {
            reads: numbers(&step.reads),
            writes: numbers(&step.writes),
            overwrites: copies_carry(step).then(|| numbers(&step.reads)),
        });
        let order = readers_first(&Vec::from_iter(work), flow.arrays.len());
        let mut unordered = Vec::from_iter(steps.drain(..).map(Some));
        steps.extend(order.into_iter().filter_map(|index| unordered[index].take()));
    }

    let (mut last_use, mut next_write) = (flow.arrays.table(0), flow.arrays.table(None));
    for (index, step) in steps.iter().enumerate() {
        step.arrays().for_each(|array| last_use[array] = index);
    }
    flow.outputs.iter().for_each(|&output| last_use[output] = usize::MAX);

    let mut is_kept = vec![true; steps.len()];
    for (index, step) in steps.iter().enumerate().rev() {
        if let (true, &[from], &[to]) = (step.is_copy, &step.reads[..], &step.writes[..]) {
            let end = aliases.get(&to).copied().unwrap_or(to);
            let is_writable = match flow.arrays[from].origin {
                Origin::Input(_) => ends.get(&from) == Some(&end),
                Origin::Constant(_) | Origin::Stack => false,
                Origin::Computed | Origin::Zeros => true,
            };
            if is_writable
                && next_write[to].is_some_and(|update| last_use[from] < update)
                && !aliases.contains_key(&from)
            {
                aliases.insert(from, end);
                is_kept[index] = false;
            }
        }
        step.writes.iter().for_each(|&array| next_write[array] = Some(index));
    }
    let mut is_kept = is_kept.into_iter();
    steps.retain(|_| is_kept.next() == Some(true));
    aliases
}
