//! Index arithmetic for the bodies of array ops.
//!
//! A body is compiled for every element type, and a tape runs the op's class in its place. So what walks
//! positions takes a `dyn` closure, and is compiled once.

use std::ops::Range;

use super::batching::preceded;
use crate::Constant;
use crate::prelude::*;

/// Visits each position of a shape in row-major order, with its offset.
pub fn for_each_position(shape: &[usize], visit: &mut dyn FnMut(usize, &[usize])) {
    let mut position = vec![0; shape.len()];
    for index in 0..Shape::from(shape).size() {
        visit(index, &position);
        for axis in (0..shape.len()).rev() {
            position[axis] += 1;
            if position[axis] < shape[axis] {
                break;
            }
            position[axis] = 0;
        }
    }
}

/// The row-major offset of the position that has this index on each axis.
pub fn offset(shape: &[usize], index: impl Fn(usize) -> usize) -> usize {
    (0..shape.len()).fold(0, |offset, axis| offset * shape[axis] + index(axis))
}

/// The elements of `x` broadcast to a shape.
pub fn stretched<T: Copy>(x: In<T>, shape: &Shape) -> Vec<T> {
    let (own, mut elements) = (x.shape(), Vec::new());
    for_each_position(shape, &mut |_, at| {
        elements.push(x[offset(own, |axis| at[shape.rank() - own.rank() + axis].min(own[axis] - 1))])
    });
    elements
}

/// The adjoint of broadcasting from a shape.
pub fn summed_to(ct: Tangent, shape: &Shape) -> Tangent {
    let (wide, added) = (ct.shape(), ct.rank() - shape.rank());
    reshape(
        reduce_sum(
            ct,
            Vec::from_iter(
                (0..wide.rank()).filter(|&axis| axis < added || shape[axis - added] != wide[axis]),
            ),
        ),
        shape,
    )
}

/// Checks that a parameter has an entry for each axis of `x`.
pub fn per_axis<'a, T>(x: &Type, name: &str, entries: &'a [T]) -> Result<&'a [T]> {
    ensure!(entries.len() == x.rank(), "`{name}` has length {}, but the rank is {}", entries.len(), x.rank());
    Ok(entries)
}

/// The permutation that undoes `perm`.
pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// A position or an extent as an `i64` operand.
pub fn long(number: usize) -> Tensor {
    Tensor::scalar(number as i64)
}

/// Every `step`th element of a range along one axis.
pub fn slice_along(x: Var, axis: usize, range: Range<usize>, step: usize) -> Var {
    let (mut start, mut stop, mut steps) = (vec![0; x.rank()], x.shape().to_vec(), vec![1; x.rank()]);
    (start[axis], stop[axis], steps[axis]) = (range.start, range.end, step);
    slice(x, start, stop, steps)
}

/// An error unless the operand with this name and shape broadcasts to `target`.
pub fn check_broadcasts(name: &str, shape: &Shape, target: &Shape) -> Result<()> {
    ensure!(
        shape.broadcast(target).is_ok_and(|both| both == *target),
        "`{name}` does not broadcast to {target}"
    );
    Ok(())
}

/// The indices along one axis of a shape, which broadcast against it.
pub fn indices_along(shape: &[usize], axis: usize) -> Constant {
    iota(DType::I64, preceded(shape[axis], &vec![1; shape.len() - 1 - axis]), 0)
}
