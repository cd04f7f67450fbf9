//! Makes a matrix product write its result directly to the destination of a copy, or in the order of all its readers.

use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use super::contract::outermost_first;
use super::dataflow::{Dataflow, Task, TaskId, View, Work};
use crate::backend::product::Matrices;
use crate::backend::routine::Routine;

/// The tasks must be sorted, and stay sorted.
pub(super) fn redirect_products(flow: &mut Dataflow) {
    let is_product = |task: &Task| matches!(task.work, Work::Routine(Routine::Product(_)));
    if !flow.tasks.values().any(is_product) {
        return;
    }
    let (mut readers, mut is_fixed) =
        (flow.arrays.table(SmallVec::<[_; 1]>::new()), flow.arrays.table(false));
    for (id, task) in flow.tasks.iter() {
        let arrays = task.reads.iter().enumerate().filter_map(|(read, view)| Some((read, view.array()?)));
        arrays.for_each(|(read, array)| readers[array].push((id, read)));
    }
    flow.outputs.iter().for_each(|&output| is_fixed[output] = true);
    let mut is_changed = false;
    for copy in flow.tasks.ids() {
        let Task { work: Work::Send(to, None), reads, writes, .. } = &flow.tasks[copy] else { continue };
        let (view, to, target) = (reads[0].clone(), to.clone(), writes[0]);
        if let Some(array) = view.array().filter(|&array| !is_fixed[array] && readers[array].len() == 1)
            && !view.is_conjugate
            && let Some(writer) = redirect(flow, &view, &to)
        {
            is_changed = true;
            // Do not redirect this product again: that needs a result that fills its array in order.
            (is_fixed[array], is_fixed[target]) = (true, true);
            flow.tasks[writer].writes[0] = target;
            for task in flow.arrays[target].writers.iter_mut().filter(|task| **task == copy) {
                *task = writer;
            }
        }
    }
    for array in flow.arrays.ids() {
        let Some(&(task, read)) = readers[array].first() else { continue };
        let view = flow.tasks[task].reads[read].clone();
        let is_alike = |&(task, read): &(TaskId, usize)| {
            let task = &flow.tasks[task];
            flow.length(task).is_some() && task.reads[read].layout == view.layout
        };
        let in_order = Layout::row_major(&view.layout.shape());
        if !is_fixed[array]
            && flow.whole(&view).is_none()
            && readers[array].iter().all(is_alike)
            && redirect(flow, &view, &in_order).is_some()
        {
            readers[array]
                .iter()
                .for_each(|&(task, read)| flow.tasks[task].reads[read].layout = in_order.clone());
        }
    }
    if is_changed {
        flow.sort();
    }
}

/// If `view` covers a product's result, makes the product write through `to`, and returns its task.
fn redirect(flow: &mut Dataflow, view: &View, to: &Layout) -> Option<TaskId> {
    let array = view.array().filter(|&array| view.layout.size() == flow.size(array))?;
    let &[writer] = &flow.arrays[array].writers[..] else { return None };
    let Work::Routine(Routine::Product(product)) = &mut flow.tasks[writer].work else { return None };
    product.result = as_matrices(&destinations(&view.layout, to)?, product.sizes())?;
    Some(writer)
}

/// For a copy that reads each element of its source once, the destination of each element, in the source's order.
fn destinations(from: &Layout, to: &Layout) -> Option<Layout> {
    let shape = Layout::common_shape(from.size(), [from, to])?;
    let (from, to) = (from.reshaped(&shape)?, to.reshaped(&shape)?);
    let order = outermost_first(&from, (0..shape.rank()).collect());
    (from.start == 0 && from.select(&order).is_contiguous()).then(|| to.select(&order))
}

/// A layout as a batch of matrices, if their rows or their columns are contiguous.
fn as_matrices(layout: &Layout, [m, n, _]: [usize; 3]) -> Option<Matrices> {
    let axes = [(layout.size() / (m * n), 1), (m, 0), (n, 1)].map(|(extent, stride)| Axis { extent, stride });
    let shape = Layout::common_shape(layout.size(), [layout, &Layout { start: 0, axes: axes[..].into() }])?;
    let mut batch = layout.reshaped(&shape)?;
    let (columns, rows) = (batch.axes.pop()?, batch.axes.pop()?);
    let fits = [rows.extent, columns.extent] == [m, n] && (rows.stride == 1 || columns.stride == 1);
    fits.then(|| Matrices { batch: batch.merged(), rows, columns })
}
