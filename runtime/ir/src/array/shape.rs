//! The extents of an array.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use crate::prelude::*;

/// The extents of an array, outermost first. It dereferences to `[usize]`.
#[derive(Default, Eq)]
pub struct Shape(SmallVec<[usize; 4]>);

// `Clone` and `PartialEq` are written out for speed. Every op and every run copies and compares shapes, and the derived
// impls call `extend` and `memcmp`.
impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        match self.rank() {
            rank @ ..=4 => Self(SmallVec::from_buf_and_len(
                std::array::from_fn(|axis| *self.get(axis).unwrap_or(&0)),
                rank,
            )),
            _ => Self(self.0.clone()),
        }
    }
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank() && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl Hash for Shape {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.rank());
        self.iter().for_each(|&extent| state.write_usize(extent));
    }
}

impl Shape {
    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements, or `usize::MAX` if that overflows.
    #[inline]
    pub fn size(&self) -> usize {
        self.iter().fold(1, |size, &extent| size.saturating_mul(extent))
    }

    /// The extent of an axis, or an error if there is no such axis.
    pub fn extent(&self, axis: usize) -> Result<usize> {
        ensure!(axis < self.rank(), "axis {axis} is out of range for shape {self}");
        Ok(self[axis])
    }

    /// This shape with another extent on one axis, or an error if there is no such axis.
    pub fn with_extent(&self, axis: usize, extent: usize) -> Result<Self> {
        self.extent(axis)?;
        let mut shape = self.clone();
        shape.0[axis] = extent;
        Ok(shape)
    }

    /// The axes that are not listed, in order. An axis that is out of range or listed twice is an
    /// error.
    pub fn other_axes(&self, axes: &[usize]) -> Result<Vec<usize>> {
        for (position, &axis) in axes.iter().enumerate() {
            self.extent(axis)?;
            ensure!(!axes[..position].contains(&axis), "axis {axis} is repeated");
        }
        Ok((0..self.rank()).filter(|axis| !axes.contains(axis)).collect())
    }

    /// The shape to which both broadcast, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (long, short) = if self.rank() >= other.rank() { (self, other) } else { (other, self) };
        let mut shape = long.clone();
        for (extent, &theirs) in shape.0.iter_mut().rev().zip(short.iter().rev()) {
            if *extent == 1 {
                *extent = theirs;
            }
            ensure!(theirs == 1 || theirs == *extent, "shapes {self} and {other} do not broadcast");
        }
        Ok(shape)
    }

    /// The row-major stride of each axis, in elements.
    pub fn strides(&self) -> Vec<usize> {
        let mut strides = vec![1_usize; self.rank()];
        for axis in (1..self.rank()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(self[axis]);
        }
        strides
    }
}

#[easy_ext::ext(ShapeExt)]
#[doc(hidden)]
pub impl Shape {
    #[inline]
    fn mapped(&self, mut f: impl FnMut(usize) -> usize) -> Self {
        let mut shape = self.clone();
        shape.0.iter_mut().for_each(|extent| *extent = f(*extent));
        shape
    }

    fn broadcasts_to(&self, target: &Self) -> bool {
        self.broadcast(target).is_ok_and(|shape| shape == *target)
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(extents: I) -> Self {
        Self(extents.into_iter().collect())
    }
}

impl From<&[usize]> for Shape {
    fn from(extents: &[usize]) -> Self {
        Self(SmallVec::from_slice(extents))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(extents: [usize; N]) -> Self {
        extents[..].into()
    }
}

impl<const N: usize> From<&[usize; N]> for Shape {
    fn from(extents: &[usize; N]) -> Self {
        extents[..].into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(extents: Vec<usize>) -> Self {
        extents[..].into()
    }
}

impl From<&Vec<usize>> for Shape {
    fn from(extents: &Vec<usize>) -> Self {
        extents[..].into()
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl From<Shape> for Vec<usize> {
    fn from(shape: Shape) -> Self {
        shape.to_vec()
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, extents: &[usize; N]) -> bool {
        **self == *extents
    }
}

impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, extents: &[usize; N]) -> bool {
        **self == *extents
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
