//! Classes, their loss, and attention.

use super::normalization::{log_total, peak, unmasked};
use super::positions::long;
use super::reductions::restore;
use crate::prelude::*;

/// With a new last axis of `classes` elements, which is 1 at each index and 0 elsewhere. An index out of range is an error.
#[primitive]
pub fn one_hot(#[index] indices: Var, #[param] dtype: DType, #[param] classes: usize) -> Var {
    jvp!(zero);
    convert(is_class(indices, classes), dtype)
}

/// The marks of [`one_hot()`]. A shape-polymorphic op may call this with an extent, which it could not pass as a parameter.
fn is_class(indices: Var, classes: usize) -> Var {
    let all = iota(indices.dtype(), [classes], 0);
    expand_dims(take(&all, indices, 0), indices.rank()).eq(&all)
}

/// For each example, minus the [`log_softmax()`] of its label. The last axis of `logits` has the classes, and `labels`
/// has the other axes. A label out of range is an error.
#[primitive(residuals = inputs | output(0), shape_polymorphic)]
pub fn cross_entropy(logits: Var, #[index] labels: Var) -> Result<Var> {
    // The label's own slope is its probability less 1, which the loss gives without cancellation.
    jvp!(|dlogits| {
        let axis = labels.rank();
        let own = restore(expm1(-output), logits, &[axis])?;
        let slopes = select(is_class(labels, logits.shape()[axis]), own, softmax(logits, axis));
        reduce_sum(unmasked(dlogits, slopes) * slopes, [axis])
    });
    let (shape, axis) = (logits.shape(), labels.rank());
    ensure!(
        shape.split_last().is_some_and(|(_, examples)| *examples == *labels.shape()),
        "`labels` must have the shape of `logits` without its last axis"
    );
    let (peak, picked) = (peak(logits, axis)?, gather(logits, expand_dims(labels, axis), axis));
    let log_total = maximum(log_total(logits - restore(peak, logits, &[axis])?, axis), 0);
    Ok(log_total + (peak - reshape(picked, labels.shape())))
}

/// `softmax(q·kᵀ / √d)·v` on the last two axes, which are the position and the `d` features. The other axes broadcast. If
/// it is causal, a query sees no later key, and the last query is at the position of the last key. That suits a cache, while PyTorch and JAX
/// align the first ones.
#[primitive(shape_polymorphic)]
pub fn attention(q: Var, k: Var, v: Var, #[param] is_causal: bool) -> Result<Var> {
    let (&[.., queries, width], &[.., keys, features], &[.., values, _]) =
        (&*q.shape(), &*k.shape(), &*v.shape())
    else {
        bail!("`q`, `k` and `v` each need an axis of positions and an axis of features")
    };
    ensure!(width == features, "`q` has {width} features, but `k` has {features}");
    ensure!(keys == values, "`k` has {keys} positions, but `v` has {values}");
    let q = q * (width.max(1) as f64).sqrt().recip();
    Ok(match is_causal {
        false => attend(q, k, v, None),
        true if queries <= SMALLEST_BLOCK => attend(q, k, v, Some(Var::lift(long(keys)) - long(queries))),
        true => blocks::attend_in_blocks(q, k, v),
    })
}

/// This is an op of its own because it cuts the extents into blocks, and so is not shape-polymorphic.
mod blocks {
    use super::super::positions::slice_along;
    use super::{MOST_BLOCKS, SMALLEST_BLOCK, attend};
    use crate::prelude::*;

    /// Causal attention without the scale. Each block of queries leaves out the keys that none of them sees.
    #[primitive]
    pub fn attend_in_blocks(q: Var, k: Var, v: Var) -> Var {
        check!(skip);
        let rows = |x: Var| x.rank() - 2;
        let (queries, keys) = (q.shape()[rows(q)], k.shape()[rows(k)]);
        let size = queries.div_ceil(MOST_BLOCKS).next_multiple_of(SMALLEST_BLOCK);
        let blocks = Vec::from_iter((0..queries).step_by(size).map(|first| {
            let end = queries.min(first + size);
            let seen = |x: Var| slice_along(x, rows(x), 0..(end + keys).saturating_sub(queries), 1);
            let latest = Var::lift(Tensor::scalar((first + keys) as i64 - queries as i64));
            attend(slice_along(q, rows(q), first..end, 1), seen(k), seen(v), Some(latest))
        }));
        let axis = rows(blocks[0]);
        concatenate(blocks, axis)
    }
}

/// More blocks would skip little more, and each is compiled on its own.
const MOST_BLOCKS: usize = 8;
const SMALLEST_BLOCK: usize = 128;

/// Attention without the scale. If it is causal, the first query sees the keys up to `latest`.
fn attend(q: Var, k: Var, v: Var, latest: Option<Var>) -> Var {
    let mut scores = matmul(q, swap_axes(k, -1, -2));
    if let Some(latest) = latest {
        let positions = |x: Var| iota(DType::I64, [x.shape()[x.rank() - 2]], 0);
        scores = select(positions(k).le(positions(q).expand_dims(1) + latest), scores, f64::NEG_INFINITY);
    }
    matmul(softmax(scores, scores.rank().saturating_sub(1)), v)
}
