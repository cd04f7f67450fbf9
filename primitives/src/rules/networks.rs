//! Classes, their loss, and attention.

use super::normalization::{log_total, peak, unmasked};
use super::positions::slice_along;
use super::reductions::restore;
use crate::prelude::*;

/// With a new last axis of `classes` elements, which is 1 at each index and 0 elsewhere. An index out of range is an error.
#[primitive]
pub fn one_hot(#[index] indices: Var, #[param] dtype: DType, #[param] classes: usize) -> Var {
    jvp!(zero);
    let all = iota(indices.dtype(), [classes], 0);
    convert(expand_dims(take(&all, indices, 0), indices.rank()).eq(&all), dtype)
}

/// For each example, minus the [`log_softmax()`] of its label. The last axis of `logits` has the classes, and `labels`
/// has the other axes. A label out of range is an error.
#[primitive(residuals = inputs | output(0))]
pub fn cross_entropy(logits: Var, #[index] labels: Var) -> Result<Var> {
    // The label's own slope is its probability less 1, which the loss gives without cancellation.
    jvp!(|dlogits| {
        let axis = labels.rank();
        let own = restore(expm1(-output), logits, &[axis])?;
        let slopes = select(one_hot(labels, DType::Bool, logits.shape()[axis]), own, softmax(logits, axis));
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
#[primitive]
pub fn attention(q: Var, k: Var, v: Var, #[param] is_causal: bool) -> Result<Var> {
    let (&[.., queries, width], &[.., keys, features], &[.., values, _]) =
        (&*q.shape(), &*k.shape(), &*v.shape())
    else {
        bail!("`q`, `k` and `v` each need an axis of positions and an axis of features")
    };
    ensure!(width == features, "`q` has {width} features, but `k` has {features}");
    ensure!(keys == values, "`k` has {keys} positions, but `v` has {values}");
    let (q, rows) = (q * (width.max(1) as f64).sqrt().recip(), |x: Var| x.rank().saturating_sub(2));
    if !is_causal {
        return Ok(attend(q, k, v, None));
    }
    // Each block of queries leaves out the keys that none of them sees.
    let size = queries.div_ceil(MOST_BLOCKS).max(1).next_multiple_of(SMALLEST_BLOCK);
    let blocks = Vec::from_iter((0..queries.max(1)).step_by(size).map(|first| {
        let end = queries.min(first + size);
        let seen = |x: Var| slice_along(x, rows(x), 0..(end + keys).saturating_sub(queries), 1);
        attend(
            slice_along(q, rows(q), first..end, 1),
            seen(k),
            seen(v),
            Some(Tensor::scalar((first + keys) as i64 - queries as i64)),
        )
    }));
    let axis = rows(blocks[0]);
    Ok(concatenate(blocks, axis))
}

/// More blocks would skip little more, and each is compiled on its own.
const MOST_BLOCKS: usize = 8;
const SMALLEST_BLOCK: usize = 128;

/// Attention without the scale. If it is causal, the first query sees the keys up to `latest`.
fn attend(q: Var, k: Var, v: Var, latest: Option<Tensor>) -> Var {
    let mut scores = matmul(q, swap_axes(k, -1, -2));
    if let Some(latest) = latest {
        let positions = |x: Var| iota(DType::I64, [x.shape()[x.rank() - 2]], 0);
        scores = select(positions(k).le(positions(q).expand_dims(1) + latest), scores, f64::NEG_INFINITY);
    }
    matmul(softmax(scores, scores.rank().saturating_sub(1)), v)
}
