//! What the batching rules share. The batch axis of a mapped input is always its first.

use crate::prelude::*;

/// A parameter that has an entry per axis, with one more for the batch.
pub fn preceded<T: Copy>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

/// Axes of one example, as axes of the batch.
pub fn shifted(axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|axis| axis + 1).collect()
}

/// The size of the batch.
pub fn examples(inputs: &[Var], axes: &[Option<usize>]) -> usize {
    inputs.iter().zip(axes).find_map(|(input, axis)| Some(input.shape()[(*axis)?])).unwrap_or(1)
}

/// The shape of one example.
pub fn example(x: Var, axis: Option<usize>) -> Shape {
    x.shape()[axis.map_or(0, |_| 1)..].into()
}

/// An input for each of `n` examples, broadcast to a shape.
pub fn spread_to(x: Var, axis: Option<usize>, n: usize, shape: &Shape) -> Var {
    let own = 1 + shape.rank() - example(x, axis).rank()..=shape.rank();
    broadcast_in_dim(x, preceded(n, shape), Vec::from_iter(axis.into_iter().chain(own)))
}

/// An input for each of `n` examples.
pub fn spread(x: Var, axis: Option<usize>, n: usize) -> Var {
    spread_to(x, axis, n, &example(x, axis))
}

/// An input with a batch axis, along which it broadcasts if it is shared.
pub fn lifted(x: Var, axis: Option<usize>) -> Var {
    if axis.is_some() { x } else { reshape(x, preceded(1, &x.shape())) }
}
