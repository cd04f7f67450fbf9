//! Results whose length depends on data. Eagerly they have that length. In a trace they are padded with zeros to a bound.

use super::positions::{indices_along, long};
use crate::prelude::*;
use crate::{Axis, ErrorKind, stablehlo};

/// An array with `count` elements along an axis, which is how to write an op whose length depends on its data. Also gives the count,
/// as an `i64`.
///
/// `compute` is given a length, and returns at least `count` elements, of which any further ones are ignored. Eagerly that length is the
/// count. In a trace it is `bound`, and the result is padded with zeros to it. A count above the bound is an error in both modes.
///
/// ```
/// use primula::prelude::*;
///
/// /// The integers from 0 up to `n`.
/// fn upto<V: Value>(n: &V, bound: usize) -> (V, V) {
///     primula::with_length(n, 0, bound, |length| V::lift(iota(DType::I32, [length], 0)))
/// }
///
/// let three = Tensor::scalar(3);
/// assert_eq!(upto(&Eager::from(&three), 5).0.tensor()?, [0, 1, 2].into());
/// assert_eq!(compile(&three, |n| upto(&n, 5).0)?.run(&three)?, [0, 1, 2, 0, 0].into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn with_length<V: Value>(
    count: impl Tree<V, Vars = V>,
    axis: impl Axis,
    bound: usize,
    compute: impl FnOnce(usize) -> V,
) -> (V, V) {
    match length_for(count.into_vars(), bound) {
        (count, Some(length)) => with_padding(compute(length), count, axis, length),
        (failed, None) => (failed.clone(), failed),
    }
}

/// The checked count, and the length of the result unless the count holds an error.
#[track_caller]
fn length_for<V: Value>(count: V, bound: usize) -> (V, Option<usize>) {
    let count = checked_count(count, bound);
    let length = count.__known().map_or(Some(bound), |count| Some(count.ok()?.item::<i64>().ok()? as usize));
    (count, length)
}

/// The first `count` elements along an axis, as in cutting an SVD to its rank. `bound` is at most the extent, which `None` stands for.
#[must_use]
#[track_caller]
pub fn truncate<V: Value>(
    x: impl Tree<V, Vars = V>,
    count: impl Tree<V, Vars = V>,
    axis: impl Axis,
    bound: impl Into<Option<usize>>,
) -> V {
    let (x, signed) = (x.into_vars(), axis.__signed());
    let position = usize::try_from(if signed < 0 { signed + x.rank() as i128 } else { signed }).ok();
    // With no extent, any count must pass, so that the error of `x` or of the axis is the one that is reported.
    let extent =
        x.__check().ok().and(position).and_then(|at| x.shape().get(at).copied()).unwrap_or(i32::MAX as usize);
    with_length(count, axis, bound.into().unwrap_or(extent), |_| x).0
}

/// The positions of the elements that are not zero, in row-major order, as an `i64` matrix with a row for each. Also gives their number.
/// A `bound` of `None` is the number of elements.
#[must_use]
#[track_caller]
pub fn nonzero<V: Value>(x: impl Tree<V, Vars = V>, bound: impl Into<Option<usize>>) -> (V, V) {
    let x = x.into_vars();
    let (shape, mask) = (x.shape(), x.ne(false));
    let [strides, extents] = [shape.strides(), shape.to_vec()]
        .map(|numbers| Tensor::from_iter(numbers.into_iter().map(|number| number as i64)));
    with_length(mask.convert(DType::I64).sum(), 0, bound.into().unwrap_or(shape.size()), |length| {
        offsets(&mask, length).expand_dims(1) / strides % extents
    })
}

/// NumPy's `x[mask]`: the parts of `x` where a mask over its first axes is true, along one new first axis. Also gives their number. A
/// `bound` of `None` is the size of the mask.
#[must_use]
#[track_caller]
pub fn masked_select<V: Value>(
    x: impl Tree<V, Vars = V>,
    mask: impl Tree<V, Vars = V>,
    bound: impl Into<Option<usize>>,
) -> (V, V) {
    let (x, mask) = (x.into_vars(), mask.into_vars());
    let count = mask.ne(false).convert(DType::I64).sum();
    // With no closure, an error in the mask has the caller's line.
    match length_for(count, bound.into().unwrap_or(mask.shape().size())) {
        (count, Some(length)) => with_padding(selected(x, mask, length), count, 0, length),
        (failed, None) => (failed.clone(), failed),
    }
}

/// The distinct elements in rising order, and their number. All NaNs count as one, which comes last. The first of equal elements gets
/// their slope. A `bound` of `None` is the number of elements.
#[must_use]
#[track_caller]
pub fn unique<V: Value>(x: impl Tree<V, Vars = V>, bound: impl Into<Option<usize>>) -> (V, V) {
    let x = x.into_vars();
    let (sorted, places) = (x.reshape([x.shape().size()]).sort(0), iota(DType::I64, [x.shape().size()], 0));
    let before = sorted.roll(1, 0);
    let is_new = sorted.ne(&before) & before.eq(&before) | places.eq(0);
    masked_select(sorted, is_new, bound)
}

/// The first `length` parts of `x` that a mask selects, or all its parts if there are fewer. Any that it does not fill repeat the first.
#[primitive]
fn selected(x: Var, #[no_derivative] mask: Var, #[param] length: usize) -> Result<Var> {
    check!(skip);
    let (shape, rank) = (x.shape(), mask.rank());
    ensure!(mask.dtype() == DType::Bool, "the mask must be of bools");
    ensure!(shape.starts_with(&mask.shape()), "the mask must have the shape of the first axes of `x`");
    Ok(x.reshape([&[mask.shape().size()], &shape[rank..]].concat()).take(offsets(mask, length), 0))
}

/// The offsets of the first `length` true elements, and then zeros. There are no more than the mask has elements.
#[primitive]
fn offsets(mask: Var, #[param] length: usize) -> Var {
    jvp!(zero);
    check!(skip);
    let (size, length) = (mask.shape().size(), length.min(mask.shape().size()));
    let mask = mask.reshape([size]);
    // Every other offset goes to one more place, which is cut off.
    let places = select(mask, mask.convert(DType::I64).cumsum(0) - 1, length).minimum(length);
    index_add(broadcast_in_dim(long(0), [length + 1], []), places, iota(DType::I64, [size], 0), 0)
        .at(..length)
}

/// The first `count` elements along an axis and then zeros, `length` in all. Also gives the count.
#[primitive]
fn with_padding(
    x: Var,
    #[no_derivative] count: Var,
    #[axis] axis: usize,
    #[param] length: usize,
) -> Result<(Var, Var)> {
    check!(skip);
    let (extent, zeros, mut missing) = (x.shape().extent(axis)?, vec![0; x.rank()], vec![0; x.rank()]);
    missing[axis] = isize::try_from(length).unwrap_or(isize::MAX) - extent as isize;
    let (count, x) = (
        if extent < length { within_bound(count, extent) } else { count },
        pad(x, zeros, missing, vec![0; x.rank()]),
    );
    Ok((select(indices_along(&x.shape(), axis).lt(count), x, false), count))
}

/// An integer scalar as an `i64`, if it lies between 0 and the bound.
#[primitive]
fn checked_count(#[index] count: Var, #[param] bound: usize) -> Result<Var> {
    jvp!(zero);
    check!(skip);
    ensure!(count.rank() == 0, "a count is a scalar");
    Ok(within_bound(count.convert(DType::I64), bound))
}

#[primitive]
fn within_bound(counts: In<i64>, same: Out<i64>, #[param] bound: usize) -> Result<()> {
    shape!(counts);
    batch!(|_| (within_bound(counts, bound), 0));
    stablehlo!(stablehlo::require(
        counts.ge(0) & counts.le(bound),
        "the count is negative, or exceeds the bound",
        counts
    ));
    check!(skip);
    for &count in counts {
        ensure!(count >= 0, "the count is {count}, which is negative");
        ensure!(count as u64 <= bound as u64, ErrorKind::TooLarge => "the count is {count}, which exceeds the bound of {bound}");
    }
    same.copy_from_slice(&counts);
    Ok(())
}
