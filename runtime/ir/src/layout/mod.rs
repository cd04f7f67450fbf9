//! Strided layouts, which map the positions of a view to offsets in memory.
//!
//! This file has the algebra of layouts, and `runs` iterates over their offsets.

mod runs;

use std::fmt;
use std::ops::Range;

use num_integer::Integer;

pub use self::runs::Run;
use crate::module::{IndexMap, Sliding};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    pub stride: isize,
}

/// Maps each position of a domain to the offset `start + Σ position[i]·stride[i]`.
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    pub start: usize,
    pub axes: SmallVec<[Axis; 4]>,
}

// The derived impl would clone the axes one by one.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { start: self.start, axes: SmallVec::from_slice(&self.axes) }
    }
}

impl Layout {
    pub fn row_major(shape: &Shape) -> Self {
        let (mut layout, mut stride) = (Self::uniform(shape), 1_usize);
        for axis in layout.axes.iter_mut().rev() {
            (axis.stride, stride) = (stride as isize, stride.saturating_mul(axis.extent));
        }
        layout
    }

    /// The layout that maps every position to offset 0.
    pub fn uniform(shape: &Shape) -> Self {
        let mut axes = SmallVec::new();
        shape.iter().for_each(|&extent| axes.push(Axis { extent, stride: 0 }));
        Self { start: 0, axes }
    }

    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.extent))
    }

    /// Composes this layout with `map`, which takes positions of `domain` to this layout's. `domain` must not be empty.
    pub fn through(&self, map: &IndexMap, domain: &Shape) -> Self {
        let mut layout = Self { start: self.start, ..Self::uniform(domain) };
        for (own, map) in self.axes.iter().zip(&map.0) {
            layout.start = layout.start.wrapping_add_signed(map.start as isize * own.stride);
            // Skip axes of extent 1: their step is never taken, and may be large enough to overflow.
            if let Some(axis) = map.axis.filter(|&axis| domain[axis] > 1) {
                layout.axes[axis].stride += map.step * own.stride;
            }
        }
        layout
    }

    /// The layout of sliding windows of this one, which have this shape. It must not be empty.
    pub fn sliding(&self, sliding: Sliding, shape: &Shape) -> Self {
        let (mut layout, axis) = (self.clone(), sliding.axis);
        let [between, within] = sliding.steps(shape).map(|step| step as isize * self.axes[axis].stride);
        layout.axes[axis] = Axis { extent: shape[axis], stride: between };
        layout.axes.push(Axis { extent: shape[shape.rank() - 1], stride: within });
        layout
    }

    /// The layout of the single element at offset `start`.
    pub fn point(start: usize) -> Self {
        Self { start, axes: smallvec![Axis { extent: 1, stride: 0 }] }
    }

    /// Broadcasts to a shape by NumPy's rule.
    pub fn broadcast(&self, shape: &Shape) -> Self {
        let mut layout = Self { start: self.start, ..Self::uniform(shape) };
        for (axis, own) in layout.axes.iter_mut().rev().zip(self.axes.iter().rev()) {
            axis.stride = if own.extent > 1 { own.stride } else { 0 };
        }
        layout
    }

    /// The offset of a position, counted in row-major order.
    pub fn offset(&self, mut position: usize) -> usize {
        self.axes.iter().rev().fold(self.start, |offset, axis| {
            let index;
            (position, index) = position.div_rem(&axis.extent);
            offset.wrapping_add_signed(index as isize * axis.stride)
        })
    }

    /// The range from the least offset to just past the greatest. The domain must not be empty.
    pub fn offset_range(&self) -> Range<i128> {
        let steps = self.axes.iter().map(|axis| (axis.extent as i128 - 1) * axis.stride as i128);
        steps.fold(self.start as i128..self.start as i128 + 1, |reach, step| {
            reach.start + step.min(0)..reach.end + step.max(0)
        })
    }

    /// This layout with each broadcast axis (stride 0) cut to extent 1.
    pub fn distinct(&self) -> Self {
        let once = |axis: &Axis| if axis.stride == 0 { Axis { extent: 1, stride: 0 } } else { *axis };
        Self { start: self.start, axes: self.axes.iter().map(once).collect() }
    }

    pub fn distinct_size(&self) -> usize {
        self.axes.iter().filter(|axis| axis.stride != 0).map(|axis| axis.extent).product()
    }

    /// Whether each stride exceeds the span of all the smaller ones, which ensures that no two positions alias.
    pub fn is_injective(&self) -> bool {
        let long_axes = || self.axes.iter().enumerate().filter(|(_, axis)| axis.extent > 1);
        let step = |axis: &Axis| axis.stride.unsigned_abs();
        long_axes().all(|(own, axis)| {
            let smaller = long_axes().filter(|&(at, other)| at != own && step(other) <= step(axis));
            let spans = smaller.map(|(_, other)| step(other).saturating_mul(other.extent - 1));
            step(axis) > spans.fold(0, usize::saturating_add)
        })
    }

    /// Composes two layouts: the offsets of `view` are row-major positions of `self`. Returns `None` if strides cannot
    /// express the result.
    pub fn composed_with(&self, view: &Self) -> Option<Self> {
        let own = self.merged();
        let mut result = Self { start: own.offset(view.start), ..Self::uniform(&view.shape()) };
        let mut unit = 1;
        for axis in own.axes.iter().rev() {
            // The view's effect on this axis's index alone, which must never carry into the next axis.
            let digit = |number: usize| number / unit % axis.extent;
            let steps = view.axes.iter().map(|viewed| Axis {
                stride: digit(viewed.stride.unsigned_abs()) as isize * viewed.stride.signum(),
                ..*viewed
            });
            let index = Self { start: digit(view.start), axes: steps.collect() };
            if index.offset_range().start < 0 || index.offset_range().end > axis.extent as i128 {
                return None;
            }
            for (total, step) in result.axes.iter_mut().zip(&index.axes).filter(|(_, step)| step.extent > 1) {
                total.stride += step.stride * axis.stride;
            }
            unit *= axis.extent;
        }
        Some(result)
    }

    /// The number of equal rows into which both the positions and an array of `size` elements can be split, so that
    /// each row of positions accesses only its own row of the array. Any divisor of the result is valid too.
    pub fn rows_within(&self, size: usize) -> usize {
        let mut inner = self.merged();
        let Axis { extent, stride } = inner.axes.remove(0);
        let is_aligned = stride as i128 * extent as i128 == size as i128
            && inner.offset_range().start >= 0
            && inner.offset_range().end <= stride as i128;
        if is_aligned { extent } else { 1 }
    }

    /// The shape with the fewest axes to which all these layouts, each of `length` positions, can be reshaped.
    pub fn common_shape<'a>(length: usize, layouts: impl IntoIterator<Item = &'a Self>) -> Option<Shape> {
        let mut sizes = vec![length];
        for layout in layouts {
            let merged = layout.merged();
            sizes.extend(merged.axes[1..].iter().rev().scan(1, |size, axis| {
                *size *= axis.extent;
                Some(*size)
            }));
        }
        sizes.sort_unstable();
        sizes.reverse();
        sizes.dedup();
        sizes.push(1);
        sizes.windows(2).map(|pair| pair[0].is_multiple_of(pair[1]).then(|| pair[0] / pair[1])).collect()
    }

    /// Reshapes layouts of one shape to their [`common_shape`](Self::common_shape).
    pub fn merged_together<const N: usize>(layouts: [Self; N]) -> [Self; N] {
        let shape = Self::common_shape(layouts[0].size(), &layouts).expect("their own shape is a common one");
        layouts.map(|layout| layout.reshaped(&shape).expect("the shape only splits its axes"))
    }

    /// The layout with only these axes, in this order.
    pub fn select(&self, axes: &[usize]) -> Self {
        Self { start: self.start, axes: axes.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// The same offsets in the same order, on as few axes as possible, but at least one.
    pub fn merged(&self) -> Self {
        let mut axes = SmallVec::<[Axis; 4]>::new();
        for &axis in self.axes.iter().filter(|axis| axis.extent != 1) {
            match axes.last_mut() {
                Some(outer) if axis.stride.checked_mul(axis.extent as isize) == Some(outer.stride) => {
                    *outer = Axis { extent: outer.extent * axis.extent, stride: axis.stride };
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { extent: 1, stride: 0 });
        }
        Self { start: self.start, axes }
    }

    /// The single axis that this layout merges to, if there is one.
    pub fn as_single_axis(&self) -> Option<Axis> {
        if let [axis] = self.merged().axes[..] { Some(axis) } else { None }
    }

    /// Whether the offsets count up by one.
    pub fn is_contiguous(&self) -> bool {
        self.as_single_axis().is_some_and(|axis| axis.stride == 1 || axis.extent == 1)
    }

    pub fn is_uniform(&self) -> bool {
        self.as_single_axis().is_some_and(|axis| axis.stride == 0)
    }

    /// The same offsets under another shape, if strides can express them.
    pub fn reshaped(&self, shape: &Shape) -> Option<Self> {
        let mut remaining = self.merged().axes;
        let mut layout = Self { start: self.start, ..Self::uniform(shape) };
        for axis in layout.axes.iter_mut().rev().filter(|axis| axis.extent > 1) {
            let inner = remaining.pop().filter(|inner| inner.extent % axis.extent == 0)?;
            axis.stride = inner.stride;
            if inner.extent > axis.extent {
                let stride = inner.stride * axis.extent as isize;
                remaining.push(Axis { extent: inner.extent / axis.extent, stride });
            }
        }
        Some(layout)
    }

    /// The layout of one component, such as the real part, where each element is `parts` adjacent components.
    pub fn part(&self, part: usize, parts: usize) -> Self {
        let axes = self.axes.iter().map(|axis| Axis { stride: axis.stride * parts as isize, ..*axis });
        Self { start: self.start * parts + part, axes: axes.collect() }
    }

    /// The offset of each position, in row-major order. The domain must not be empty.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let mut outer = self.merged();
        let Axis { extent, stride } = outer.axes.pop().expect("a merged layout has an axis");
        (0..outer.size())
            .flat_map(move |row| Run { lanes: 0..extent, start: outer.offset(row), stride }.offsets())
    }
}

impl fmt::Display for Layout {
    /// Prints nothing for a whole array in order, and otherwise `[start; extent×stride, …]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start == 0 && self.is_contiguous() {
            return Ok(());
        }
        let axes = self.axes.iter().map(|axis| format!("{}×{}", axis.extent, axis.stride));
        write!(f, "[{}; {}]", self.start, list(axes))
    }
}
