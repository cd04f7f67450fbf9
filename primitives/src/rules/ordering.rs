//! Sorting and searching. NaN counts as the largest value, and equal values keep their order.

use super::lines::map_lines;
use super::positions::{long, slice_along};
use crate::prelude::*;
use crate::stablehlo::{self, tensor_type};

/// The elements in rising order along an axis, with NaN last. Ties keep their order, and so their own slopes.
#[primitive]
pub fn sort(x: Var, #[axis] axis: usize) -> Var {
    gather(x, argsort(x, axis), axis)
}

/// The `i64` indices that [`sort()`] takes its elements from.
#[primitive]
pub fn argsort(x: Var, #[axis] axis: usize) -> Result<Var> {
    jvp!(zero);
    Ok(first_in_order(x, x.shape().extent(axis)?, axis, false))
}

/// The `k` largest elements along an axis in falling order, and their `i64` indices. NaN is the largest, and the first of
/// a tie comes first.
#[primitive(residuals = output(1))]
pub fn top_k(x: Var, #[param] k: usize, #[axis] axis: usize) -> (Var, Var) {
    jvp!(|dx| (gather(dx, output.1, axis), Tangent::ZERO));
    let indices = first_in_order(x, k, axis, true);
    (gather(x, indices, axis), indices)
}

/// For each element of `x`, how many elements of a sorted vector are below it, as `i64`. NaN is the largest value.
#[primitive]
pub fn searchsorted(sorted: Var, x: Var) -> Result<Var> {
    jvp!(zero);
    let [mut length] = sorted.shape()[..] else { bail!("`sorted` must be a vector") };
    let mut count = Var::lift(broadcast_in_dim(long(0), x.shape(), []));
    while length > 0 {
        // The answer lies between `count` and `count + length`, and each step halves that range.
        let step = length.div_ceil(2);
        let probe = take(sorted, count + long(step - 1), 0);
        let is_below = probe.lt(x) | x.ne(x) & probe.eq(probe);
        length /= 2;
        count = select(is_below, count + long(step), count);
    }
    Ok(count)
}

/// The indices of the first `k` elements in rising or falling order along an axis.
#[primitive]
fn first_in_order<T: OrderedScalar>(
    x: In<T>,
    indices: Out<i64>,
    #[param] k: usize,
    #[param] axis: usize,
    #[param] is_falling: bool,
    #[scratch] pairs: &mut [i64],
) {
    shape!({
        let extent = x.shape().extent(axis)?;
        ensure!(k <= extent, "`k` is {k}, but axis {axis} has only {extent} elements");
        Type::new(DType::I64, x.shape().with_extent(axis, k)?)
    });
    prepare!(pairs = 2 * x.shape()[axis].min(x.shape().size()));
    jvp!(zero);
    batch!(|_| (first_in_order(x, k, axis + 1, is_falling), 0));
    stablehlo!(exported_order(x, axis, is_falling).map(|order| slice_along(order, axis, 0..k, 1)));
    let pairs = pairs.as_chunks_mut().0;
    map_lines(x, &mut indices, axis, &mut |line, indices| {
        for ((pair, &element), index) in pairs.iter_mut().zip(line).zip(0..) {
            *pair = [if is_falling { !key(element) } else { key(element) }, index];
        }
        least(pairs, indices);
    });
}

/// StableHLO's stable sort of the indices. Its total order of floats would tell the signs of zero and of NaN apart.
fn exported_order(x: Var, axis: usize, is_falling: bool) -> Result<Var> {
    let (keys, order) = match x.dtype().kind() {
        Kind::Real => (select(x.ne(x), f64::NAN, select(x.eq(0), 0, x)), ", TOTALORDER"),
        _ => (x, ""),
    };
    let (key, direction) = (tensor_type(&x.ty().with_shape([])), if is_falling { "GT" } else { "LT" });
    let details = format!(
        "({{ ^bb0(%a: {key}, %b: {key}, %i: tensor<i64>, %j: tensor<i64>): \
         %precedes = stablehlo.compare {direction}, %a, %b{order} : ({key}, {key}) -> tensor<i1> \
         stablehlo.return %precedes : tensor<i1> }}) {{dimension = {axis} : i64, is_stable = true}}"
    );
    let indices = Var::lift(iota(DType::I64, x.shape(), axis));
    Ok(stablehlo::op("stablehlo.sort", &[keys, indices], &details, [keys.ty(), indices.ty()])?[1])
}

/// An integer that has the element's order. With it, one instance of the sort serves every type.
fn key<T: OrderedScalar>(element: T) -> i64 {
    if T::DTYPE.kind() == Kind::Integer {
        return element.cast();
    }
    let real: f64 = element.cast();
    let size = real.abs().to_bits().cast_signed();
    if real.is_nan() {
        i64::MAX
    } else if real < 0.0 {
        -size
    } else {
        size
    }
}

/// Takes pairs of a key and an index, and writes the indices of the least pairs in order.
fn least(pairs: &mut [[i64; 2]], indices: &mut [i64]) {
    let rank = |&[key, index]: &[i64; 2]| i128::from(key) << 64 | i128::from(index);
    if indices.len() < pairs.len() {
        pairs.select_nth_unstable_by_key(indices.len(), rank);
    }
    pairs[..indices.len()].sort_unstable_by_key(rank);
    indices.iter_mut().zip(pairs).for_each(|(index, pair)| *index = pair[1]);
}
