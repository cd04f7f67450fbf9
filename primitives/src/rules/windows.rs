//! Sliding windows, and the geometry that convolution and pooling share.

use super::positions::{for_each_position, offset};
use crate::Operands;
use crate::lower::{Class, Sliding};
use crate::ops::Pad;
use crate::prelude::*;

/// Every window of `size` elements that fits along an axis. The axis then counts the windows, which are `stride` apart,
/// and a new last axis runs within one, in steps of `dilation`. It copies nothing.
#[primitive]
pub fn windows<T: AnyScalar>(
    x: In<T>,
    y: Out<T>,
    #[axis] axis: usize,
    #[param] size: usize,
    #[param] stride: usize,
    #[param] dilation: usize,
) {
    shape!({
        let slide = Slide::new(axis, x.shape().extent(axis)?, size, stride, (0, 0), dilation)?;
        x.with_shape([&x.shape().with_extent(axis, slide.count)?[..], &[size]].concat())
    });
    lower!(Class::Sliding(Sliding { axis, stride, dilation }));
    transpose!(|ct| {
        let sources = windows(Var::lift(iota(DType::I64, [x.shape()[axis]], 0)), 0, size, stride, dilation);
        let order = (0..=axis).chain([x.rank()]).chain(axis + 1..x.rank());
        index_add(x.zero_tangent(), sources, transpose(ct, Vec::from_iter(order)), axis)
    });
    batch!(|_| (windows(x, axis + 1, size, stride, dilation), 0));
    check!(axis = [0, 1], size = [2], stride = [1, 2], dilation = [1, 2]);
    for_each_position(y.shape(), &mut |index, at| {
        let along = stride * at[axis] + dilation * at[at.len() - 1];
        y[index] = x[offset(x.shape(), |own| if own == axis { along } else { at[own] })];
    });
}

/// How windows move along one axis. A step that is never taken is shortened, so no number here exceeds the padded extent.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub extent: usize,
    /// The padding before and after.
    pub low: usize,
    pub high: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The number of windows.
    pub count: usize,
}

impl Slide {
    fn new(
        axis: usize,
        extent: usize,
        size: usize,
        stride: usize,
        (low, high): (usize, usize),
        dilation: usize,
    ) -> Result<Self> {
        for (name, number) in [("size of a window", size), ("stride", stride), ("dilation", dilation)] {
            ensure!(number > 0, "the {name} on axis {axis} is 0");
        }
        let (padded, span) =
            (extent.saturating_add(low).saturating_add(high), (size - 1).saturating_mul(dilation));
        ensure!(padded < 1 << 62, "the padding on axis {axis} overflows");
        let span = span.saturating_add(1);
        ensure!(
            span <= padded,
            "a window that spans {span} elements does not fit the {padded} of axis {axis}"
        );
        let count = (padded - span) / stride + 1;
        let (stride, dilation) = (stride.min(padded - span + 1), dilation.min(span));
        Ok(Self { extent, low, high, size, stride, dilation, count })
    }

    /// One for each of the last axes of a shape.
    pub fn all(
        shape: &[usize],
        sizes: &[usize],
        stride: &[usize],
        padding: &[(usize, usize)],
        dilation: &[usize],
    ) -> Result<Vec<Self>> {
        let n = sizes.len();
        ensure!(n <= shape.len(), "a window has {n} axes, but `x` has only {}", shape.len());
        for (name, length) in
            [("stride", stride.len()), ("padding", padding.len()), ("dilation", dilation.len())]
        {
            ensure!(length == n, "`{name}` has length {length}, but a window has {n} axes");
        }
        let slide = |(at, axis): (usize, usize)| {
            Self::new(axis, shape[axis], sizes[at], stride[at], padding[at], dilation[at])
        };
        (shape.len() - n..shape.len()).enumerate().map(slide).collect()
    }

    /// The elements from the first of a window to its last.
    pub fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// The padding, as [`pad_last`] takes it.
    pub fn margins(&self) -> [isize; 3] {
        [self.low as isize, self.high as isize, 0]
    }
}

/// Whether an adjoint does far less by pairing each element with every window, than with the `nearby` ones on each axis.
pub(super) fn are_few(slides: &[Slide], nearby: impl Fn(&Slide) -> usize) -> bool {
    slides.iter().map(|slide| nearby(slide) as f64 / slide.count as f64).product::<f64>() >= 2.0
}

/// Pads the last axes of an array of this rank, each by an amount before, after and between its elements.
pub(super) fn pad_last<X>(x: X, rank: usize, amounts: impl ExactSizeIterator<Item = [isize; 3]>) -> X
where
    (X,): Operands<Pad, Output = X>,
{
    let amounts = Vec::from_iter(vec![[0; 3]; rank - amounts.len()].into_iter().chain(amounts));
    let [low, high, interior] =
        [0, 1, 2].map(|kind| Vec::from_iter(amounts.iter().map(|amount| amount[kind])));
    pad(x, low, high, Vec::from_iter(interior.into_iter().map(isize::cast_unsigned)))
}

/// Takes windows along the last axes of a padded array of this rank. The axes within a window follow, in the same order.
pub(super) fn patches<X>(x: X, rank: usize, slides: &[Slide]) -> X
where
    (X,): Operands<Windows, Output = X>,
{
    let axes = slides.iter().zip(rank - slides.len()..);
    axes.fold(x, |x, (slide, axis)| windows(x, axis, slide.size, slide.stride, slide.dilation))
}

/// Some leading extents, and then some for each slide.
pub(super) fn extents<S, const N: usize>(
    leading: &[usize],
    slides: &[S],
    own: impl Fn(&S) -> [usize; N],
) -> Vec<usize> {
    leading.iter().copied().chain(slides.iter().flat_map(own)).collect()
}
