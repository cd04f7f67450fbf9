//! Has a matrix product write straight to where its result would only be copied.

use crate::tape::dataflow::{Dataflow, Task, TaskId, View, Work};
use crate::tape::layout::{Axis, Layout};
use crate::tape::routine::{Matrices, Routine};

/// Takes sorted tasks, and leaves them so.
pub(super) fn redirect_products(flow: &mut Dataflow) {
    let mut readers = flow.arrays.table(0);
    let read = flow.tasks.values().flat_map(|task| &task.reads).filter_map(View::array);
    read.chain(flow.outputs.iter().copied()).for_each(|array| readers[array] += 1);
    let mut is_changed = false;
    for copy in flow.tasks.ids() {
        let Task { work: Work::Send(to, None), reads, writes, .. } = &flow.tasks[copy] else { continue };
        let Some(array) = reads[0].array().filter(|&array| readers[array] == 1 && !reads[0].is_conjugate)
        else {
            continue;
        };
        let (&[writer], target): (&[TaskId], _) = (&flow.arrays[array].writers[..], writes[0]) else {
            continue;
        };
        let Some(layout) =
            destinations(&reads[0].layout, to).filter(|layout| layout.size() == flow.size(array))
        else {
            continue;
        };
        if let Work::Routine(Routine::Product(product)) = &mut flow.tasks[writer].work
            && let Some(result) = as_matrices(&layout, product.sizes())
        {
            (product.result, is_changed) = (result, true);
            // Its result is no longer all of an array in order, which a second copy would count on.
            readers[target] += 1;
            flow.tasks[writer].writes[0] = target;
            flow.arrays[target]
                .writers
                .iter_mut()
                .filter(|task| **task == copy)
                .for_each(|task| *task = writer);
        }
    }
    if is_changed {
        flow.sort();
    }
}

/// Where the first elements of an array go, in their order, if a copy takes each of them once.
fn destinations(from: &Layout, to: &Layout) -> Option<Layout> {
    let shape = Layout::common_shape(from.size(), [from, to])?;
    let (from, to) = (from.reshaped(&shape)?, to.reshaped(&shape)?);
    let mut order = Vec::from_iter(0..shape.rank());
    order.sort_by_key(|&axis| std::cmp::Reverse(from.axes[axis].stride));
    (from.start == 0 && from.select(&order).is_contiguous()).then(|| to.select(&order))
}

/// A layout as a batch of matrices, if each has its rows or its columns in order.
fn as_matrices(layout: &Layout, [m, n, _]: [usize; 3]) -> Option<Matrices> {
    let axes = [(layout.size() / (m * n), 1), (m, 0), (n, 1)].map(|(extent, stride)| Axis { extent, stride });
    let shape = Layout::common_shape(layout.size(), [layout, &Layout { start: 0, axes: axes[..].into() }])?;
    let mut batch = layout.reshaped(&shape)?;
    let (columns, rows) = (batch.axes.pop()?, batch.axes.pop()?);
    let fits = [rows.extent, columns.extent] == [m, n] && (rows.stride == 1 || columns.stride == 1);
    fits.then(|| Matrices { batch: batch.merged(), rows, columns, is_conjugate: false })
}
