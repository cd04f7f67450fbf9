//! Maxima and means over sliding windows of the last axes.

use super::normalization::real_only;
use super::positions::{indices_along, long};
use super::windows::{Slide, are_few, extents, pad_last, patches};
use crate::prelude::*;

/// The largest element of each window over the last `size.len()` axes, or NaN if it has one. `padding` is the number of
/// −∞ before and after. Ties split the slope evenly.
#[primitive(residuals = input(0) | output(0))]
pub fn max_pool(
    x: Var,
    #[param] size: Vec<usize>,
    #[param] stride: Vec<usize>,
    #[param] padding: Vec<(usize, usize)>,
) -> Result<Var> {
    jvp!(|dx| {
        let pool = Pool::new(x, &size, &stride, &padding)?;
        let padded = pad_last(dx, x.rank(), pool.slides.iter().map(Slide::margins));
        let moves = transpose(patches(padded, x.rank(), &pool.slides), pool.order());
        reduce_sum(select(pool.is_largest(output), moves, Tangent::ZERO), pool.axes()) / pool.ties(output)
    });
    // The transpose of the forward rule would store a cotangent for each element of each window.
    vjp!(|ct| {
        let pool = Pool::new(x, &size, &stride, &padding)?;
        let is_global = are_few(&pool.slides, |slide| slide.size.div_ceil(slide.stride));
        let collect = if is_global { Pool::collect_from_all } else { Pool::collect };
        collect(&pool, output, ct / pool.ties(output))
    });
    check!(
        size = [[2, 3], [1, 2]],
        stride = [[1, 2], [2, 1]],
        padding = [[(0, 0), (0, 0)], [(0, 0), (1, 1)]]
    );
    let pool = Pool::new(real_only(x)?, &size, &stride, &padding)?;
    Ok(reduce_max(pool.windows(), pool.axes()))
}

/// The mean of each window over the last `size.len()` axes. `padding` is the zeros before and after, which count.
#[primitive]
pub fn avg_pool(
    x: Var,
    #[param] size: Vec<usize>,
    #[param] stride: Vec<usize>,
    #[param] padding: Vec<(usize, usize)>,
) -> Result<Var> {
    transpose!(x);
    check!(
        size = [[2, 3], [1, 2]],
        stride = [[1, 2], [2, 1]],
        padding = [[(0, 0), (0, 0)], [(0, 0), (1, 1)]]
    );
    ensure!(x.dtype().is_differentiable(), "it is not defined on {}; convert to a float first", x.dtype());
    let Pool { leading, slides, .. } = Pool::new(x, &size, &stride, &padding)?;
    let images = reshape(x, extents(&[leading.iter().product(), 1], &slides, |slide| [slide.extent]));
    let ones = full(x.dtype(), extents(&[1, 1], &slides, |slide| [slide.size]), 1.0);
    let sums = conv(images, ones, stride, padding, vec![1; size.len()], 1);
    let area = size.iter().map(|&n| n as f64).product::<f64>();
    Ok(reshape(sums, extents(&leading, &slides, |slide| [slide.count])) / area)
}

struct Pool {
    x: Var,
    /// The extents of the axes that are not pooled.
    leading: Vec<usize>,
    slides: Vec<Slide>,
}

impl Pool {
    fn new(x: Var, size: &[usize], stride: &[usize], padding: &[(usize, usize)]) -> Result<Self> {
        let slides = Slide::all(&x.shape(), size, stride, padding, &vec![1; size.len()])?;
        Ok(Self { x, leading: x.shape()[..x.rank() - size.len()].to_vec(), slides })
    }

    /// The axes that run within a window. They come before the last axis of the result, along which a loop vectorizes.
    fn axes(&self) -> Vec<usize> {
        (self.x.rank().saturating_sub(1)..).take(self.slides.len()).collect()
    }

    /// The permutation that moves them there from the end.
    fn order(&self) -> Vec<usize> {
        let (rank, last) = (self.x.rank(), self.x.rank().saturating_sub(1));
        (0..last).chain(rank..rank + self.slides.len()).chain(last..rank).collect()
    }

    /// The windows of `x`, padded with −∞.
    fn windows(&self) -> Var {
        let (n, margins) = (self.slides.len(), || self.slides.iter().map(Slide::margins));
        let mut padded = pad_last(self.x, self.x.rank(), margins());
        if padded.shape() != self.x.shape() {
            let is_inside = Var::lift(broadcast_in_dim(true, &self.x.shape()[self.leading.len()..], []));
            padded = select(pad_last(is_inside, n, margins()), padded, f64::NEG_INFINITY);
        }
        transpose(patches(padded, self.x.rank(), &self.slides), self.order())
    }

    fn is_largest(&self, maxima: Var) -> Var {
        let (windows, within) = (self.windows(), self.axes());
        let kept = Vec::from_iter((0..windows.rank()).filter(|axis| !within.contains(axis)));
        !windows.lt(broadcast_in_dim(maxima, windows.shape(), kept))
    }

    fn ties(&self, maxima: Var) -> Var {
        reduce_sum(convert(self.is_largest(maxima), maxima.dtype()), self.axes())
    }

    /// Like [`collect`](Self::collect), but it pairs each element with every window.
    fn collect_from_all(&self, maxima: Var, shares: Tangent) -> Tangent {
        let (Self { x, leading, slides }, rank) = (self, self.x.rank());
        let domain = extents(&x.shape(), slides, |slide| [slide.count]);
        let kept = Vec::from_iter((0..leading.len()).chain(rank..domain.len()));
        let own = broadcast_in_dim(*x, &domain[..], Vec::from_iter(0..rank));
        let mut wins = !own.lt(broadcast_in_dim(maxima, &domain[..], &kept[..]));
        for (at, slide) in slides.iter().enumerate() {
            let first = indices_along(&domain, rank + at) * long(slide.stride) - long(slide.low);
            let within = Var::lift(indices_along(&domain, leading.len() + at) - first);
            wins &= within.ge(0) & within.lt(long(slide.size));
        }
        let shares = broadcast_in_dim(shares, &domain[..], kept);
        reduce_sum(select(wins, shares, Tangent::ZERO), Vec::from_iter(rank..domain.len()))
    }

    /// Gives each element the shares of the windows in which it is the largest. Position `stride·row + phase` of the
    /// padded input lies in window `row − k` if `stride·k + phase` is below the size of a window.
    fn collect(&self, maxima: Var, shares: Tangent) -> Tangent {
        let (Self { x, leading, slides }, rank) = (self, self.x.rank());
        let rows = |slide: &Slide| (slide.low + slide.extent + slide.high).div_ceil(slide.stride);
        let covering = Vec::from_iter(slides.iter().map(|slide| Slide {
            low: (slide.size - 1) / slide.stride,
            high: rows(slide) - slide.count,
            size: slide.size.div_ceil(slide.stride),
            stride: 1,
            ..*slide
        }));
        let phases = extents(leading, slides, |slide| [rows(slide), slide.stride]);
        let domain = extents(&phases, &covering, |slide| [slide.size]);
        let phase_axis = |at: usize| leading.len() + 2 * at + 1;
        let kept = (0..domain.len()).filter(|&axis| (0..slides.len()).all(|at| axis != phase_axis(at)));
        let (kept, margins) = (Vec::from_iter(kept), || covering.iter().map(Slide::margins));
        let maxima = broadcast_in_dim(
            patches(pad_last(maxima, rank, margins()), rank, &covering),
            &domain[..],
            &kept[..],
        );
        let shares =
            broadcast_in_dim(patches(pad_last(shares, rank, margins()), rank, &covering), &domain[..], kept);

        let whole_rows =
            slides.iter().map(|s| [s.low as isize, (rows(s) * s.stride - s.low - s.extent) as isize, 0]);
        let own = reshape(pad_last(*x, rank, whole_rows), extents(&phases, slides, |_| [1]));
        let mut wins = !own.lt(maxima);
        for (at, slide) in slides.iter().enumerate().filter(|(_, slide)| slide.size % slide.stride != 0) {
            let earlier = long(covering[at].low) - indices_along(&domain, phases.len() + at);
            wins &= Var::lift(earlier * long(slide.stride) + indices_along(&domain, phase_axis(at)))
                .lt(long(slide.size));
        }
        let sums =
            reduce_sum(select(wins, shares, Tangent::ZERO), Vec::from_iter(phases.len()..domain.len()));
        let sums = reshape(sums, extents(leading, slides, |slide| [rows(slide) * slide.stride]));
        let start = extents(&vec![0; leading.len()], slides, |slide| [slide.low]);
        slice(sums, start, extents(leading, slides, |slide| [slide.low + slide.extent]), vec![1; rank])
    }
}
