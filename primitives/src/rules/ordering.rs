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
    let is_packed = size_of::<T>() == 4 && x.shape()[axis] <= 1 << SPARE_BITS;
    map_lines(x, &mut indices, axis, &mut |line, indices| {
        let keys = line.iter().map(|&element| if is_falling { !key(element) } else { key(element) }).zip(0..);
        if is_packed {
            let words = &mut pairs[..line.len()];
            words.iter_mut().zip(keys).for_each(|(word, (key, index))| *word = key & !INDEX_MASK | index);
            least_words(words, indices);
        } else {
            let pairs = pairs.as_chunks_mut().0;
            pairs.iter_mut().zip(keys).for_each(|(pair, both)| *pair = both.into());
            least_pairs(pairs, indices);
        }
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

/// The key of a 32-bit element does not need this many low bits, so they can hold its index.
const SPARE_BITS: u32 = 29;
const INDEX_MASK: i64 = (1 << SPARE_BITS) - 1;

/// An integer that has the element's order. With it, the sort need not be compiled for each element type.
fn key<T: OrderedScalar>(element: T) -> i64 {
    if T::DTYPE.kind() == Kind::Integer {
        return element.cast::<i64>() << if size_of::<T>() == 4 { SPARE_BITS } else { 0 };
    }
    let real: f64 = element.cast();
    // This negates the size of a negative number with no branch, which random signs would mispredict.
    let (size, sign) = (real.abs().to_bits().cast_signed(), real.to_bits().cast_signed() >> 63);
    if real.is_nan() { i64::MAX } else { (size ^ sign) - sign }
}

fn least_words(words: &mut [i64], indices: &mut [i64]) {
    least(words, indices, |&word| word, |word| word & INDEX_MASK);
}

fn least_pairs(pairs: &mut [[i64; 2]], indices: &mut [i64]) {
    least(pairs, indices, |&[key, index]| i128::from(key) << 64 | i128::from(index), |[_, index]| index);
}

/// Writes the indices of the least items in order.
fn least<I: Copy, R: Ord>(
    items: &mut [I],
    indices: &mut [i64],
    rank: impl Fn(&I) -> R,
    index: impl Fn(I) -> i64,
) {
    if indices.len() < items.len() {
        items.select_nth_unstable_by_key(indices.len(), &rank);
    }
    items[..indices.len()].sort_unstable_by_key(rank);
    indices.iter_mut().zip(items).for_each(|(target, item)| *target = index(*item));
}
