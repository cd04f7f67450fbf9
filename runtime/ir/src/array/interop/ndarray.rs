//! Conversions between tensors and the arrays of `ndarray`.

use ndarray::{Array, ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, Dimension, IxDyn};

use super::tensor;
use crate::array::AnyScalar;
use crate::prelude::*;

fn dimension<D: Dimension>(tensor: &Tensor) -> Result<D> {
    D::from_dimension(&IxDyn(tensor.shape())).ok_or_else(|| {
        let rank = D::NDIM.unwrap_or_default();
        Error::new(format_args!("cannot read a tensor of type {} as an array of rank {rank}", tensor.ty()))
    })
}

impl<T: AnyScalar, D: Dimension> From<Array<T, D>> for Tensor {
    /// Takes over the array's memory if it is in row-major order, and otherwise copies it.
    fn from(array: Array<T, D>) -> Self {
        if !array.is_standard_layout() {
            return Self::from(&array);
        }
        let (shape, size) = (array.shape().to_vec(), array.len());
        // An array that was sliced in place still owns the elements around it.
        let (mut elements, first) = array.into_raw_vec_and_offset();
        elements.drain(..first.unwrap_or(0));
        elements.truncate(size);
        tensor(shape, elements)
    }
}

impl<T: AnyScalar, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    /// A copy of an array or a view, in any layout.
    fn from(array: &ArrayBase<S, D>) -> Self {
        Self::from(&**array)
    }
}

impl<T: AnyScalar, D: Dimension> From<&ArrayRef<T, D>> for Tensor {
    /// A copy, from any layout.
    fn from(array: &ArrayRef<T, D>) -> Self {
        tensor(array.shape(), array.iter().copied().collect())
    }
}

impl<T: AnyScalar, D: Dimension> From<ArrayView<'_, T, D>> for Tensor {
    /// A copy of a view, in any layout.
    fn from(view: ArrayView<'_, T, D>) -> Self {
        Self::from(&view)
    }
}

impl<'a, T: AnyScalar, D: Dimension> TryFrom<&'a Tensor> for ArrayView<'a, T, D> {
    type Error = Error;

    /// A view, or an error if the element type or the rank differs.
    fn try_from(tensor: &'a Tensor) -> Result<Self> {
        Self::from_shape(dimension::<D>(tensor)?, tensor.as_slice()?).map_err(Error::new)
    }
}

impl<'a, T: AnyScalar, D: Dimension> TryFrom<&'a mut Tensor> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    /// A mutable view, through [`Tensor::as_mut_slice`].
    fn try_from(tensor: &'a mut Tensor) -> Result<Self> {
        Self::from_shape(dimension::<D>(tensor)?, tensor.as_mut_slice()?).map_err(Error::new)
    }
}

impl<T: AnyScalar, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    /// An owned array, through [`Tensor::into_vec`].
    fn try_from(tensor: Tensor) -> Result<Self> {
        Self::from_shape_vec(dimension::<D>(&tensor)?, tensor.into_vec()?).map_err(Error::new)
    }
}
