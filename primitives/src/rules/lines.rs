//! Runs a kernel on each line of an array along an axis.

use crate::prelude::*;

/// Lines that are not contiguous are copied this many at a time, so that each cache line is fetched once.
const BLOCK: usize = 16;

/// `x` and `y` differ only in their extents on the axis, and that of `x` is not 0 unless `y` is empty.
pub fn map_lines<A: Copy + Default, B: Copy + Default>(
    x: In<A>,
    y: &mut Out<B>,
    axis: usize,
    kernel: &mut dyn FnMut(&[A], &mut [B]),
) {
    if y.is_empty() {
        return;
    }
    let (from, to, width) = (x.shape()[axis], y.shape()[axis], x.shape()[axis + 1..].iter().product());
    let slabs = x.chunks(from * width).zip(y.chunks_mut(to * width));
    if width == 1 {
        return slabs.for_each(|(x, y)| kernel(x, y));
    }
    let most = BLOCK.min(width);
    let (mut inputs, mut outputs) = (vec![A::default(); most * from], vec![B::default(); most * to]);
    for (x, y) in slabs {
        for first in (0..width).step_by(BLOCK) {
            let count = BLOCK.min(width - first);
            for (at, row) in x.chunks(width).enumerate() {
                (0..count).for_each(|line| inputs[line * from + at] = row[first + line]);
            }
            inputs.chunks(from).zip(outputs.chunks_mut(to)).take(count).for_each(|(x, y)| kernel(x, y));
            for (at, row) in y.chunks_mut(width).enumerate() {
                (0..count).for_each(|line| row[first + line] = outputs[line * to + at]);
            }
        }
    }
}
