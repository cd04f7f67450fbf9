//! Makes a matrix product write its result directly to the destination of a copy, or in the order of its only reader.

use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use super::contract::outermost_first;
use super::dataflow::{Dataflow, Task, TaskId, View, Work};
use crate::backend::routine::{Matrices, Routine};
use crate::memory::ArrayId;

/// The tasks must be sorted, and stay sorted.
pub(super) fn redirect_products(flow: &mut Dataflow) {
    let mut readers = flow.arrays.table(0);
    let read = flow.tasks.values().flat_map(|task| &task.reads).filter_map(View::array);
    read.chain(flow.outputs.iter().copied()).for_each(|array| readers[array] += 1);
    let mut is_changed = false;
    for copy in flow.tasks.ids() {
        let Task { work: Work::Send(to, None), reads, writes, .. } = &flow.tasks[copy] else { continue };
        let (view, to, target) = (reads[0].clone(), to.clone(), writes[0]);
        if !view.is_conjugate
            && let Some(writer) = redirect(flow, &readers, &view, &to)
        {
            is_changed = true;
            // Do not redirect this product again: that needs a result that fills its array in order.
            readers[target] += 1;
            flow.tasks[writer].writes[0] = target;
            for task in flow.arrays[target].writers.iter_mut().filter(|task| **task == copy) {
                *task = writer;
            }
        }
    }
    for map in flow.tasks.ids() {
        for read in 0..flow.tasks[map].reads.len() {
            let Task { work, reads, .. } = &flow.tasks[map];
            if matches!(work, Work::Map(_)) && flow.whole(&reads[read]).is_none() {
                let (view, in_order) = (reads[read].clone(), Layout::row_major(&reads[read].layout.shape()));
                if redirect(flow, &readers, &view, &in_order).is_some() {
                    flow.tasks[map].reads[read].layout = in_order;
                }
            }
        }
    }
    if is_changed {
        flow.sort();
    }
}

/// If `view` covers a product's result and is its only use, makes the product write through `to`, and returns its task.
fn redirect(flow: &mut Dataflow, readers: &IdVec<ArrayId, u32>, view: &View, to: &Layout) -> Option<TaskId> {
    let array =
        view.array().filter(|&array| readers[array] == 1 && view.layout.size() == flow.size(array))?;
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
