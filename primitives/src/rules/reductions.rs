//! Reductions. The listed axes leave the result, so an empty list reduces nothing.

use super::arithmetic::normal_range;
use super::batching::shifted;
use super::positions::{for_each_position, long, offset};
use super::total::Total;
use crate::Comparison::{Eq, Gt, Lt, Ne};
use crate::lower::{Class, Reduction};
use crate::prelude::*;

/// The sum over these axes. A long sum does not drift, and the sum of nothing is 0.
#[primitive(shape_polymorphic)]
pub fn reduce_sum<T: Scalar>(x: In<T>, y: Out<T>, #[axis] axes: Vec<usize>) {
    shape!(reduced(&x, &axes));
    lower!(Class::Reduce(Reduction::Sum, axes));
    transpose!(|ct| restore_tangent(ct, &x.shape(), &axes)?);
    batch!(|_| (reduce_sum(x, shifted(&axes)), 0));
    let mut totals = vec![Total::default(); y.len()];
    for_each_term(x.shape(), &axes, &mut |from, to| totals[to].add(x[from]));
    y.iter_mut().zip(totals).for_each(|(y, total)| *y = total.value());
}

/// The sum of every element.
#[primitive(shape_polymorphic)]
pub fn sum(x: Var) -> Var {
    transpose!(|ct| broadcast_in_dim(ct, x.shape(), []));
    reduce_sum(x, Vec::from_iter(0..x.rank()))
}

/// The sum of `x·x` over these axes.
#[primitive(residuals = input(0))]
pub fn reduce_sum_squares(x: Var, #[axis] axes: Vec<usize>) -> Var {
    jvp!(|dx| 2 * reduce_sum(dx * x, axes));
    reduce_sum(x * x, axes)
}

/// The mean over these axes, of real or complex elements. The mean of nothing is NaN.
#[primitive(shape_polymorphic)]
pub fn mean(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    transpose!(|ct| restore_tangent(ct / terms(&x.shape(), &axes)?, &x.shape(), &axes)?);
    ensure!(x.dtype().is_differentiable(), "it is not defined on {}; convert to a float first", x.dtype());
    let n = terms(&x.shape(), &axes)?;
    // Dividing last is exact more often. Dividing first serves where the sum overflows.
    let plain = reduce_sum(x, &axes[..]) / n;
    let (mut half, most) = (reduce_sum(x * half_over(n, x.dtype())?, axes), normal_range(x.dtype()).1 / 2.0);
    if x.dtype().kind() == Kind::Real {
        // Rounding may take the mean of finite numbers past the largest one.
        half = select(half.abs().lt(f64::INFINITY), clamp(half, -most, most), half);
    }
    Ok(select(compare(abs(plain), f64::INFINITY, Lt) | (n == 0.0), plain, half + half))
}

/// The largest element over these axes, or NaN if there is one. Ties split the slope evenly, and
/// with a NaN every element ties.
#[primitive(residuals = input(0) | output(0), shape_polymorphic)]
pub fn reduce_max<T: OrderedScalar>(x: In<T>, y: Out<T>, #[axis] axes: Vec<usize>) {
    shape!(reduced_from_some(&x, &axes));
    lower!(Class::Reduce(Reduction::Max, axes));
    jvp!(|dx| mean_where(!compare(x, restore(output, x, &axes)?, Lt), dx, &axes));
    batch!(|_| (reduce_max(x, shifted(&axes)), 0));
    extreme(&x, &mut y, &axes, T::gt);
}

/// The smallest element over these axes, or NaN if there is one. Ties split the slope evenly, and
/// with a NaN every element ties.
#[primitive(residuals = input(0) | output(0), shape_polymorphic)]
pub fn reduce_min<T: OrderedScalar>(x: In<T>, y: Out<T>, #[axis] axes: Vec<usize>) {
    shape!(reduced_from_some(&x, &axes));
    lower!(Class::Reduce(Reduction::Min, axes));
    jvp!(|dx| mean_where(!compare(x, restore(output, x, &axes)?, Gt), dx, &axes));
    batch!(|_| (reduce_min(x, shifted(&axes)), 0));
    extreme(&x, &mut y, &axes, T::lt);
}

/// The index of the first largest element along an axis, or of the first NaN, as `i64`.
#[primitive(shape_polymorphic)]
pub fn argmax(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(zero);
    first_index(x, reduce_max(x, [axis]), axis)
}

/// The index of the first smallest element along an axis, or of the first NaN, as `i64`.
#[primitive(shape_polymorphic)]
pub fn argmin(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(zero);
    first_index(x, reduce_min(x, [axis]), axis)
}

/// The running sum along an axis. Single precision is added in double.
#[primitive]
pub fn cumsum<T: Scalar>(x: In<T>, y: Out<T>, #[axis] axis: usize) {
    shape!(x.shape().extent(axis).map(|_| x.clone()));
    lower!(Class::PrefixSum(axis));
    transpose!(|ct| reverse(cumsum(reverse(ct, [axis]), axis), [axis]));
    batch!(|_| (cumsum(x, axis + 1), 0));
    let (extent, width) = (x.shape()[axis].max(1), x.shape().strides()[axis].max(1));
    let mut totals = Vec::new();
    for (x, y) in x.chunks(extent * width).zip(y.chunks_mut(extent * width)) {
        totals.clear();
        totals.resize(width, Total::default());
        for ((&term, y), column) in x.iter().zip(y).zip((0..width).cycle()) {
            totals[column].add(term);
            *y = totals[column].value();
        }
    }
}

pub(super) fn reduced(x: &Type, axes: &[usize]) -> Result<Type> {
    Ok(x.with_shape(Shape::from_iter(x.shape().other_axes(axes)?.into_iter().map(|axis| x.shape()[axis]))))
}

fn reduced_from_some(x: &Type, axes: &[usize]) -> Result<Type> {
    ensure!(terms(x.shape(), axes)? > 0.0, "a reduced axis has no elements");
    reduced(x, axes)
}

/// How many elements go into each result.
pub(super) fn terms(shape: &Shape, axes: &[usize]) -> Result<f64> {
    shape.other_axes(axes)?;
    Ok(axes.iter().map(|&axis| shape[axis] as f64).product())
}

/// `0.5 / count` in the precision of `dtype`. The graph divides, so that its constant is the count, which follows the extents.
pub(super) fn half_over(count: f64, dtype: DType) -> Result<Var> {
    Ok(0.5 / Var::lift(Tensor::scalar(count).convert(dtype.real())?))
}

/// Broadcasts a reduction of `x` back to the shape of `x`.
pub(super) fn restore(reduction: Var, x: Var, axes: &[usize]) -> Result<Var> {
    Ok(broadcast_in_dim(reduction, x.shape(), x.shape().other_axes(axes)?))
}

/// Likewise for a tangent.
pub(super) fn restore_tangent(reduction: Tangent, shape: &Shape, axes: &[usize]) -> Result<Tangent> {
    Ok(broadcast_in_dim(reduction, shape, shape.other_axes(axes)?))
}

fn mean_where(is_chosen: Var, dx: Tangent, axes: &[usize]) -> Tangent {
    reduce_sum(select(is_chosen, dx, Tangent::ZERO), axes) / reduce_sum(convert(is_chosen, dx.dtype()), axes)
}

fn first_index(x: Var, extreme: Var, axis: usize) -> Result<Var> {
    let is_match = compare(x, restore(extreme, x, &[axis])?, Eq) | compare(x, x, Ne);
    let last = Var::lift(long(x.shape()[axis])) - 1;
    Ok(reduce_min(select(is_match, iota(DType::I64, x.shape(), axis), last), [axis]))
}

/// Visits the offset of each element with that of its result.
fn for_each_term(shape: &Shape, axes: &[usize], visit: &mut dyn FnMut(usize, usize)) {
    let kept =
        Vec::from_iter((0..shape.rank()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }));
    for_each_position(shape, &mut |from, at| visit(from, offset(&kept, |axis| at[axis].min(kept[axis] - 1))));
}

fn extreme<T: OrderedScalar>(x: &In<T>, y: &mut [T], axes: &[usize], beats: fn(&T, &T) -> bool) {
    for_each_term(x.shape(), axes, &mut |from, to| y[to] = x[from]);
    for_each_term(x.shape(), axes, &mut |from, to| {
        if beats(&x[from], &y[to]) || x[from].partial_cmp(&x[from]).is_none() {
            y[to] = x[from];
        }
    });
}
