//! Convolution, as a contraction with sliding windows.

use super::windows::{Slide, are_few, extents, pad_last, patches};
use crate::prelude::*;

/// Cross-correlates `x`, of shape `[batch, in, space…]`, with `w`, of shape `[out, in / groups, window…]`, which gives
/// `[batch, out, space…]`. Each list has an entry per axis of space, and `padding` is the zeros before and after. The
/// channels form `groups` groups that do not mix.
#[primitive(residuals = inputs)]
pub fn conv(
    x: Var,
    w: Var,
    #[param] stride: Vec<usize>,
    #[param] padding: Vec<(usize, usize)>,
    #[param] dilation: Vec<usize>,
    #[param] groups: usize,
) -> Result<Var> {
    transpose!(x, |ct| {
        if x.shape().size() == 0 {
            return x.zero_tangent();
        }
        let slides = Slide::all(&x.shape(), &w.shape()[2..], &stride, &padding, &dilation)?;
        let (ct, slides) = without_dilated_strides(ct, slides);
        let adjoint = if are_few(&slides, |slide| Phases::new(slide).taps) { by_windows } else { by_phases };
        adjoint(ct, conj(w), &slides, groups)
    });
    transpose!(w);
    check!(
        x = |rng| rng.uniform([2, 2, 5, 4], -1.0..1.0),
        w = |rng| rng.uniform([4, 1, 3, 2], -1.0..1.0),
        stride = [[1, 3], [2, 1]],
        padding = [[(0, 0), (0, 0)], [(3, 0), (1, 2)]],
        dilation = [[1, 1], [2, 2], [1, 3]],
        groups = [2],
    );
    let (shape, filters) = (x.shape(), w.shape());
    let (&[batch, channels, ..], &[outputs, width, ref sizes @ ..], true) =
        (&*shape, &*filters, x.rank() == w.rank())
    else {
        bail!("`x` must have the shape [batch, in, space…], and `w` the shape [out, in / groups, window…]")
    };
    ensure!(groups > 0 && outputs.is_multiple_of(groups), "{outputs} filters do not form {groups} groups");
    ensure!(
        width.checked_mul(groups) == Some(channels),
        "`x` has {channels} channels, but `w` takes {width} in each of {groups} groups"
    );
    let slides = Slide::all(&shape, sizes, &stride, &padding, &dilation)?;

    let (n, grouped) = (slides.len(), reshape(x, [&[batch, groups, width], &shape[2..]].concat()));
    let windows = patches(pad_last(grouped, n + 3, slides.iter().map(Slide::margins)), n + 3, &slides);
    let summed = [(2, 2)].into_iter().chain((3..n + 3).map(|axis| (axis, axis + n)));
    let filters = reshape(w, [&[groups, outputs / groups, width], sizes].concat());
    let product = dot_general(filters, windows, Vec::from_iter(summed), [(0, 1)]);
    let in_order = transpose(product, Vec::from_iter([2, 0, 1].into_iter().chain(3..n + 3)));
    Ok(reshape(in_order, extents(&[batch, outputs], &slides, |slide| [slide.count])))
}

/// [`conv()`] without padding, in which a zero of either operand times an infinity or a NaN is 0. The adjoint of a
/// convolution fills out its filters with zeros, which must keep an infinite cotangent within its own window.
#[primitive]
pub fn strong_conv(
    x: Var,
    w: Var,
    #[param] stride: Vec<usize>,
    #[param] dilation: Vec<usize>,
    #[param] groups: usize,
) -> Result<Var> {
    transpose!(x);
    transpose!(w);
    check!(
        x = |rng| rng.uniform([2, 2, 5], -1.0..1.0),
        w = |rng| rng.uniform([4, 1, 2], -1.0..1.0),
        stride = [[1], [2]],
        dilation = [[2]],
        groups = [2],
    );
    let dtype = x.dtype().promote(w.dtype());
    ensure!(dtype.is_differentiable(), "it is not defined on {dtype}");
    let (x, w, padding) = (convert(x, dtype), convert(w, dtype), vec![(0, 0); stride.len()]);
    // The derivative of this product is the product of the tangents. Taking it only marks both operands' zeros as strong.
    Ok(jvp(x, x, |x| jvp(w, w, |w| conv(x, w, stride, padding, dilation, groups)).1).1)
}

/// Where the dilation exceeds the stride, puts zeros for the windows that the stride skips. Filling the gaps between the taps would cost more.
fn without_dilated_strides(ct: Tangent, mut slides: Vec<Slide>) -> (Tangent, Vec<Slide>) {
    let margins = Vec::from_iter(slides.iter_mut().map(|slide| {
        let stride = if slide.dilation > slide.stride { std::mem::replace(&mut slide.stride, 1) } else { 1 };
        slide.count = (slide.count - 1) * stride + 1;
        [0, 0, stride as isize - 1]
    }));
    (pad_last(ct, slides.len() + 2, margins.into_iter()), slides)
}

/// The adjoint of a convolution by its input, if there are few windows. It convolves the filters with the cotangent.
fn by_windows(ct: Tangent, w: Var, slides: &[Slide], groups: usize) -> Tangent {
    let (n, batch, outputs, width) = (slides.len(), ct.shape()[0], w.shape()[0] / groups, w.shape()[1]);
    let swapped = |first: [usize; 3]| Vec::from_iter(first.into_iter().chain(3..n + 3));
    let margins = slides.iter().map(|slide| {
        let (reach, low) = (((slide.count - 1) * slide.stride) as isize, slide.low as isize);
        [reach - low, low + slide.extent as isize - slide.span() as isize, slide.dilation as isize - 1]
    });
    let images = pad_last(swap_axes(w, 0, 1), n + 2, margins);

    let counts = |leading: &[usize]| extents(leading, slides, |slide| [slide.count]);
    let ct = reshape(reverse(ct, Vec::from_iter(2..n + 2)), counts(&[batch, groups, outputs]));
    let filters = reshape(transpose(ct, swapped([1, 0, 2])), counts(&[groups * batch, outputs]));
    let sums = strong_conv(images, filters, vec![1; n], extents(&[], slides, |slide| [slide.stride]), groups);

    let spaces = |leading: &[usize]| extents(leading, slides, |slide| [slide.extent]);
    let sums = transpose(reshape(sums, spaces(&[width, groups, batch])), swapped([2, 1, 0]));
    reshape(sums, spaces(&[batch, groups * width]))
}

/// One axis of the adjoint. Position `stride·row + phase` of the padded input meets the taps `stride·k + phase` of the
/// filter, in window `row − k`.
struct Phases {
    slide: Slide,
    /// The phases that meet any tap.
    phases: usize,
    /// The taps of each phase, and the rows between them.
    taps: usize,
    dilation: usize,
    /// The first row that is not all padding, and the number of rows.
    first: usize,
    rows: usize,
}

impl Phases {
    fn new(&slide: &Slide) -> Self {
        let (taps, dilation) = match slide.stride {
            1 => (slide.size, slide.dilation),
            stride => (slide.span().div_ceil(stride), 1),
        };
        let (first, end) = (slide.low / slide.stride, (slide.low + slide.extent).div_ceil(slide.stride));
        Self { slide, phases: slide.stride.min(slide.span()), taps, dilation, first, rows: end - first }
    }
}

/// The adjoint of a convolution by its input, which is one more convolution. That has a stride of 1 and a filter for each
/// phase, and its results are interleaved. So it stores nothing per tap, and skips the gaps that a stride leaves.
fn by_phases(ct: Tangent, w: Var, slides: &[Slide], groups: usize) -> Tangent {
    let (axes, n) = (Vec::from_iter(slides.iter().map(Phases::new)), slides.len());
    let (batch, outputs, width) = (ct.shape()[0], w.shape()[0] / groups, w.shape()[1]);
    let pairs = |first: usize| (0..n).map(move |axis| first + 2 * axis);

    let filled = axes.iter().map(|&Phases { slide, phases, taps, dilation, .. }| {
        let gaps = slide.dilation / dilation - 1;
        [0, (taps * phases - (slide.size - 1) * gaps - slide.size) as isize, gaps as isize]
    });
    let w = reshape(
        pad_last(w, n + 2, filled),
        extents(&[groups, outputs, width], &axes, |a| [a.taps, a.phases]),
    );
    let order = [0, 2].into_iter().chain(pairs(4)).chain([1]).chain(pairs(3));
    let w = transpose(reverse(w, Vec::from_iter(pairs(3))), Vec::from_iter(order));
    let filters = groups * width * axes.iter().map(|axis| axis.phases).product::<usize>();
    let w = reshape(w, extents(&[filters, outputs], &axes, |axis| [axis.taps]));

    let margins = axes.iter().map(|axis| {
        let (reach, first) = (((axis.taps - 1) * axis.dilation) as isize, axis.first as isize);
        [reach - first, first + axis.rows as isize - axis.slide.count as isize, 0]
    });
    let dilation = extents(&[], &axes, |axis| [axis.dilation]);
    let sums = strong_conv(pad_last(ct, n + 2, margins), w, vec![1; n], dilation, groups);

    let leading = [batch, groups * width];
    let sums =
        reshape(sums, extents(&extents(&leading, &axes, |axis| [axis.phases]), &axes, |axis| [axis.rows]));
    let sums = transpose(sums, Vec::from_iter((0..2).chain((2..n + 2).flat_map(|axis| [axis + n, axis]))));
    let unmet = axes.iter().flat_map(|axis| [[0; 3], [0, (axis.slide.stride - axis.phases) as isize, 0]]);
    let sums = pad_last(sums, 2 * n + 2, Vec::from_iter(unmet).into_iter());
    let sums = reshape(sums, extents(&leading, &axes, |axis| [axis.rows * axis.slide.stride]));
    let start = extents(&[0, 0], slides, |slide| [slide.low % slide.stride]);
    let stop = extents(&leading, slides, |slide| [slide.low % slide.stride + slide.extent]);
    slice(sums, start, stop, vec![1; n + 2])
}
