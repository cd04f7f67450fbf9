//! Decides whether a map's result is stored for later loops, or rematerialized in each of them.

use primula_ir::prelude::*;

use crate::lower::{Dataflow, TaskId, Work};
use crate::memory::ArrayId;

/// What it costs to load an element, in additions.
const LOAD: usize = 3;
/// The highest cost per element, loads included, at which a value is rematerialized in the same nest, and in another
/// nest. Storing it would only touch the cache in the first case, but costs a pass over memory in the second.
const MOST_RECOMPUTED: [usize; 2] = [LOAD + 3, 2 * LOAD + 4];

/// Returns whether each array is stored. `homes` gives the loop and the nest of each task.
pub(super) fn choose(flow: &Dataflow, homes: &IdVec<TaskId, [TaskId; 2]>) -> IdVec<ArrayId, bool> {
    let mut is_stored: IdVec<ArrayId, bool> =
        flow.arrays.ids().map(|array| flow.map_of(array).is_none()).collect();
    flow.outputs.iter().for_each(|&output| is_stored[output] = true);
    // How far away each array's farthest reader is: 0 for another loop of the same nest, and 1 for another nest.
    let mut distances = flow.arrays.table(None);
    for (reader, task) in flow.tasks.iter() {
        for (view, array) in task.reads.iter().filter_map(|view| Some((view, view.array()?))) {
            match flow.map_in_step(view).filter(|_| flow.length(task).is_some()) {
                Some(writer) if homes[writer] == homes[reader] => {}
                Some(writer) => {
                    distances[array] =
                        distances[array].max(Some(usize::from(homes[writer][1] != homes[reader][1])));
                }
                None => is_stored[array] = true,
            }
        }
    }

    let mut costs = flow.arrays.table(0_usize);
    for task in flow.tasks.values() {
        let Work::Map(formula) = task.work else { continue };
        let distinct =
            task.reads.iter().enumerate().filter(|&(index, view)| !task.reads[..index].contains(view));
        let operands = distinct.filter_map(|(_, view)| match view.array()? {
            array if !is_stored[array] => Some(costs[array]),
            _ => (view.layout.distinct_size() == view.layout.size()).then_some(LOAD),
        });
        let cost = operands.fold(flow.formulas[formula].cost.max(1), usize::saturating_add);
        for &array in &task.writes {
            costs[array] = cost;
            is_stored[array] |= distances[array].is_some_and(|distance| cost > MOST_RECOMPUTED[distance]);
        }
    }
    is_stored
}
