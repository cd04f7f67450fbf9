//! Tensors from plain data, and to and from the arrays of other crates.

#[cfg(feature = "approx")]
mod approx;
#[cfg(feature = "nalgebra")]
mod nalgebra;
#[cfg(feature = "ndarray")]
mod ndarray;

use super::{AnyScalar, Shape, Tensor, Type};
use crate::prelude::*;

/// The caller guarantees that the shape matches the number of elements.
fn tensor<T: AnyScalar>(shape: impl Into<Shape>, elements: Vec<T>) -> Tensor {
    Tensor::from_data(Type::new(T::DTYPE, shape), T::wrap(elements))
}

impl<T: AnyScalar> From<T> for Tensor {
    /// A tensor of rank 0.
    fn from(value: T) -> Self {
        Self::scalar(value)
    }
}

impl<T: AnyScalar> From<Vec<T>> for Tensor {
    /// A tensor of rank 1, with no copy.
    fn from(elements: Vec<T>) -> Self {
        tensor([elements.len()], elements)
    }
}

impl<T: AnyScalar> From<&[T]> for Tensor {
    /// A tensor of rank 1.
    fn from(elements: &[T]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: AnyScalar> From<&Vec<T>> for Tensor {
    /// A tensor of rank 1.
    fn from(elements: &Vec<T>) -> Self {
        elements[..].into()
    }
}

impl From<&Self> for Tensor {
    /// A clone, which shares the elements.
    fn from(tensor: &Self) -> Self {
        tensor.clone()
    }
}

impl<T: AnyScalar, const N: usize> From<[T; N]> for Tensor {
    /// A tensor of rank 1.
    fn from(elements: [T; N]) -> Self {
        elements[..].into()
    }
}

impl<T: AnyScalar, const N: usize> From<Vec<[T; N]>> for Tensor {
    /// A matrix of these rows, with no copy.
    fn from(rows: Vec<[T; N]>) -> Self {
        tensor([rows.len(), N], rows.into_flattened())
    }
}

impl<T: AnyScalar, const M: usize, const N: usize> From<[[T; N]; M]> for Tensor {
    /// A matrix of these rows.
    fn from(rows: [[T; N]; M]) -> Self {
        rows.to_vec().into()
    }
}

impl<T> FromIterator<T> for Tensor
where
    Vec<T>: Into<Self>,
{
    /// A vector of numbers, or a matrix of rows that are arrays.
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}
