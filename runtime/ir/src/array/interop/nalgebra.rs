//! Conversions for `nalgebra`. Its storage is column-major, so a vector needs no copy, but a matrix does.
//!
//! There is no strided view of a matrix, because nalgebra 0.34 writes out of bounds when it multiplies a matrix whose
//! rows are not adjacent.

use nalgebra::{DMatrix, DVector, DVectorView, Dim, Matrix, RawStorage};

use super::tensor;
use crate::array::AnyScalar;
use crate::prelude::*;

fn extents<const N: usize>(tensor: &Tensor, noun: &str) -> Result<[usize; N]> {
    let refusal = |_| Error::new(format_args!("cannot read a tensor of type {} as a {noun}", tensor.ty()));
    tensor.shape()[..].try_into().map_err(refusal)
}

impl<T: AnyScalar, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&Matrix<T, R, C, S>> for Tensor {
    /// A copy of a matrix or a view, in any layout. It has rank 1 for a column vector type, and otherwise rank 2.
    fn from(matrix: &Matrix<T, R, C, S>) -> Self {
        let (rows, columns) = matrix.shape();
        let elements = (0..rows).flat_map(|row| (0..columns).map(move |column| matrix[(row, column)]));
        tensor(&[rows, columns][..if C::try_to_usize() == Some(1) { 1 } else { 2 }], elements.collect())
    }
}

impl<T: AnyScalar> From<DVector<T>> for Tensor {
    /// Takes over the vector's memory.
    fn from(vector: DVector<T>) -> Self {
        Vec::from(vector.data).into()
    }
}

impl<T: AnyScalar> From<DMatrix<T>> for Tensor {
    /// A copy in row-major order.
    fn from(matrix: DMatrix<T>) -> Self {
        Self::from(&matrix)
    }
}

impl<'a, T: AnyScalar> TryFrom<&'a Tensor> for DVectorView<'a, T> {
    type Error = Error;

    /// A view of a tensor of rank 1.
    fn try_from(tensor: &'a Tensor) -> Result<Self> {
        let [length] = extents(tensor, "vector")?;
        Ok(Self::from_slice(tensor.as_slice()?, length))
    }
}

impl<T: AnyScalar> TryFrom<Tensor> for DVector<T> {
    type Error = Error;

    /// Converts a tensor of rank 1, through [`Tensor::into_vec`].
    fn try_from(tensor: Tensor) -> Result<Self> {
        extents::<1>(&tensor, "vector")?;
        Ok(Self::from_vec(tensor.into_vec()?))
    }
}

impl<T: AnyScalar> TryFrom<Tensor> for DMatrix<T> {
    type Error = Error;

    /// A copy of a tensor of rank 2.
    fn try_from(tensor: Tensor) -> Result<Self> {
        let [rows, columns] = extents(&tensor, "matrix")?;
        Ok(Self::from_row_slice(rows, columns, tensor.as_slice()?))
    }
}
