//! Orders steps so that few large temporaries are alive at once.

use primula_ir::prelude::*;

use crate::lower::Dataflow;
use crate::memory::ArrayId;
use crate::run::{Step, distinct};

/// Keeps the order of the steps, except that one which writes more large temporaries than it reads waits until another
/// step needs it. Fusion may otherwise leave every term of a long sum ahead of its first addition.
pub(super) fn allocate_late(flow: &Dataflow, steps: Vec<Step>, large: usize) -> Vec<Step> {
    let outputs = FxHashSet::from_iter(flow.outputs.iter().copied());
    let bytes = |arrays: &[ArrayId]| {
        let is_temporary = |array: &ArrayId| {
            flow.size(*array) >= large && !flow.arrays[*array].writers.is_empty() && !outputs.contains(array)
        };
        let temporaries = Vec::from_iter(arrays.iter().copied().filter(is_temporary));
        distinct(&temporaries)
            .into_iter()
            .map(|array| flow.arrays[array].ty.bytes())
            .fold(0, usize::saturating_add)
    };
    let waits = Vec::from_iter(steps.iter().map(|step| bytes(&step.writes) > bytes(&step.reads)));
    if !waits.contains(&true) {
        return steps;
    }
    let mut writers = flow.arrays.table(None);
    let needs = Vec::from_iter(steps.iter().enumerate().map(|(index, step)| {
        let earlier = Vec::from_iter(step.arrays().filter_map(|array| writers[array]));
        step.writes.iter().for_each(|&array| writers[array] = Some(index));
        earlier
    }));

    let (mut order, mut is_placed) = (Vec::new(), vec![false; steps.len()]);
    for root in (0..steps.len()).filter(|&index| !waits[index]).chain(0..steps.len()) {
        let (first, mut pending) = (order.len(), vec![root]);
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_placed[index], true) {
                order.push(index);
                pending.extend(&needs[index]);
            }
        }
        order[first..].sort_unstable();
    }
    let mut steps = Vec::from_iter(steps.into_iter().map(Some));
    order.into_iter().filter_map(|index| steps[index].take()).collect()
}
