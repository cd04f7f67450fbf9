//! Concrete arrays.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::{AnyScalar, Data, Stored, with_elements, with_scalar};
use crate::prelude::*;

/// A row-major array. Clones share their elements, which are copied on write.
///
/// It converts from a number, a slice, an array, a `Vec`, rows or an iterator, and prints as NumPy's arrays do.
///
/// ```
/// # use primula::Tensor;
/// let m = Tensor::new([2, 2], vec![1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(m.shape(), [2, 2]);
/// assert_eq!(m.as_slice::<f64>()?[2], 3.0);
/// # Ok::<(), primula::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Tensor {
    ty: Type,
    data: Arc<Data>,
}

impl Tensor {
    /// A tensor of these elements in row-major order, or an error if they do not fill the shape.
    pub fn new<T: AnyScalar>(shape: impl Into<Shape>, elements: Vec<T>) -> Result<Self> {
        let ty = Type::new(T::DTYPE, shape);
        ty.check_size()?;
        ensure!(
            ty.size() == elements.len(),
            "a tensor of type {ty} takes {}, but was given {}",
            count(ty.size(), "element"),
            elements.len()
        );
        Ok(Self::from_data(ty, T::wrap(elements)))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: AnyScalar>(value: T) -> Self {
        Self::from_data(Type::new(T::DTYPE, []), T::wrap(vec![value]))
    }

    /// A tensor of zeros, or an error if it is too large.
    pub fn zeros(ty: impl Borrow<Type>) -> Result<Self> {
        let ty = ty.borrow();
        ty.check_size()?;
        Ok(Self::from_data(ty.clone(), Data::zeros(ty)?))
    }

    /// A tensor filled by calling `element` at each position, or an error if it is too large.
    ///
    /// ```
    /// # use primula::Tensor;
    /// let identity = Tensor::from_fn([2, 2], |at| f64::from(at[0] == at[1]))?;
    /// assert_eq!(identity.to_string(), "[[1. 0.]\n [0. 1.]]");
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn from_fn<T: AnyScalar>(
        shape: impl Into<Shape>,
        mut element: impl FnMut(&[usize]) -> T,
    ) -> Result<Self> {
        let shape = shape.into();
        let mut tensor = Self::zeros(Type::new(T::DTYPE, &shape))?;
        let mut position = vec![0; shape.rank()];
        for slot in tensor.as_mut_slice()? {
            *slot = element(&position);
            for (index, extent) in position.iter_mut().zip(shape.iter()).rev() {
                *index = (*index + 1) % extent;
                if *index > 0 {
                    break;
                }
            }
        }
        Ok(tensor)
    }

    /// A `u32` vector that holds these bytes four to a word, the first in the lowest bits. Zeros fill the last word.
    pub fn packed(bytes: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
        Vec::from_iter(bytes.chunks(4).map(word)).into()
    }

    /// The element type and shape.
    #[inline]
    pub fn ty(&self) -> Type {
        self.ty.clone()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The extents.
    pub fn shape(&self) -> &Shape {
        self.ty.shape()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.ty.rank()
    }

    /// The elements in row-major order, or an error if they are not of type `T`.
    pub fn as_slice<T: AnyScalar>(&self) -> Result<&[T]> {
        T::unwrap(&self.data)
            .ok_or_else(|| Error::new(format!("cannot read a tensor of type {} as {}", self.ty, T::DTYPE)))
    }

    /// The elements as a mutable slice. They are copied first if a clone shares them.
    pub fn as_mut_slice<T: AnyScalar>(&mut self) -> Result<&mut [T]> {
        self.as_slice::<T>()?;
        Ok(self.data_mut().slice_mut())
    }

    /// The elements in row-major order, with no copy unless a clone shares them.
    pub fn into_vec<T: AnyScalar>(mut self) -> Result<Vec<T>> {
        self.as_slice::<T>()?;
        Ok(std::mem::take(T::unwrap_mut(self.data_mut()).expect("the type was checked")))
    }

    /// The same elements in another shape, or an error if they do not fill it.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let ty = self.ty.with_shape(shape);
        ty.check_size()?;
        ensure!(ty.size() == self.ty.size(), "cannot reshape {} to {}", self.ty, ty.shape());
        Ok(self.reshaped(&ty))
    }

    /// The only element, or an error if there is not exactly one or it is not of type `T`.
    pub fn item<T: AnyScalar>(&self) -> Result<T> {
        match self.as_slice()? {
            &[item] => Ok(item),
            _ => bail!("`item` needs a tensor of one element, but this one has type {}", self.ty),
        }
    }

    /// A copy with each element converted by [`AnyScalar::cast`], as the op `convert` does.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        let ty = self.ty.with_dtype(dtype);
        let mut data = Data::zeros(&ty)?;
        for index in 0..ty.size() {
            data.set(index, self.data.get(index));
        }
        Ok(Self::from_data(ty, data))
    }
}

#[easy_ext::ext(TensorExt)]
#[doc(hidden)]
pub impl Tensor
where
    Self: Sized,
{
    #[inline]
    fn from_data(ty: Type, data: Data) -> Self {
        Self { ty, data: Arc::new(data) }
    }

    /// A tensor with an empty buffer. The caller must fill the buffer before anything reads the tensor.
    #[inline(always)]
    fn unfilled(ty: &Type) -> Self {
        Self { data: Arc::new(with_scalar!(ty.dtype(), T => T::wrap(Vec::new()))), ty: ty.clone() }
    }

    /// A tensor whose bytes `fill` writes, in the processor's own order. Any byte but 0 is a true bool.
    fn from_bytes(ty: &Type, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut tensor = Self::zeros(ty)?;
        match tensor.data_mut() {
            Data::Bool(elements) => {
                let mut bytes = vec![0; elements.len()];
                fill(&mut bytes)?;
                elements.iter_mut().zip(bytes).for_each(|(element, byte)| *element = byte != 0);
            }
            Data::I32(elements) => fill(cast_slice_mut(elements))?,
            Data::I64(elements) => fill(cast_slice_mut(elements))?,
            Data::U32(elements) => fill(cast_slice_mut(elements))?,
            Data::F32(elements) => fill(cast_slice_mut(elements))?,
            Data::F64(elements) => fill(cast_slice_mut(elements))?,
            Data::C32(elements) => fill(cast_slice_mut(elements))?,
            Data::C64(elements) => fill(cast_slice_mut(elements))?,
        }
        Ok(tensor)
    }

    fn repeating<T: AnyScalar>(shape: Shape, element: impl FnMut() -> T) -> Self {
        let elements = std::iter::repeat_with(element).take(shape.size()).collect();
        Self::from_data(Type::new(T::DTYPE, shape), T::wrap(elements))
    }

    fn splat(ty: &Type, value: Literal) -> Result<Self> {
        let mut data = Data::zeros(ty)?;
        with_elements!(&mut data, elements => elements.fill(Stored::from_literal(value)));
        Ok(Self::from_data(ty.clone(), data))
    }

    #[inline]
    fn of_literal(value: Literal, dtype: DType) -> Self {
        with_scalar!(dtype, T => Self::scalar(T::from_literal(value)))
    }

    /// The slice at an index of the first axis.
    fn row(&self, index: usize) -> Self {
        let ty = self.ty.unstacked();
        self.part(index * ty.size(), &ty)
    }

    /// The elements from offset `first` on, as many as this type has. All of them are shared, and fewer are copied.
    fn part(&self, first: usize, ty: &Type) -> Self {
        if ty.size() == self.ty.size() {
            return self.reshaped(ty);
        }
        Self::from_data(
            ty.clone(),
            with_scalar!(self.dtype(), T => T::wrap(self.data.slice::<T>()[first..][..ty.size()].to_vec())),
        )
    }

    /// Whether no other tensor has the same elements.
    #[inline]
    fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.data) == 1
    }

    /// Sets the slice at an index of the first axis.
    fn set_row(&mut self, index: usize, row: &Self) {
        let size = row.ty.size();
        with_scalar!(self.dtype(), T => {
            self.data_mut().slice_mut::<T>()[index * size..][..size].copy_from_slice(row.data.slice());
        });
    }

    /// The same elements under a type of the same size.
    fn reshaped(&self, ty: &Type) -> Self {
        Self { ty: ty.clone(), data: self.data.clone() }
    }

    #[inline]
    fn data(&self) -> &Data {
        &self.data
    }

    /// The elements, after copying them if a clone shares them.
    #[inline]
    fn data_mut(&mut self) -> &mut Data {
        Arc::make_mut(&mut self.data)
    }

    #[inline]
    fn type_ref(&self) -> &Type {
        &self.ty
    }

    #[inline]
    fn has_type(&self, ty: &Type) -> bool {
        self.ty == *ty
    }

    /// The common value of the elements, if the tensor is not empty and they all have the same bits.
    fn uniform_value(&self) -> Option<Literal> {
        let mut elements = (0..self.ty.size()).map(|index| self.data.get(index));
        elements.next().filter(|&first| elements.all(|element| element == first))
    }

    /// Checks the tensors given to a graph or a tape against its input types.
    fn check_all(tensors: &[&Self], types: &[Type]) -> Result<()> {
        ensure!(
            tensors.len() == types.len(),
            "expected {} ({}), but got {} ({})",
            count(types.len(), "input"),
            list(types),
            tensors.len(),
            list(tensors.iter().map(|tensor| &tensor.ty))
        );
        for (position, (tensor, ty)) in tensors.iter().zip(types).enumerate() {
            ensure!(tensor.ty == *ty, "input {position} was traced as {ty}, but the tensor is {}", tensor.ty);
        }
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        write!(f, "{} ", self.ty)?;
        let mut entries = f.debug_list();
        let element =
            |at: usize| with_elements!(self.data(), all => all.get(at).map(|x| x as &dyn fmt::Debug));
        entries.entries((0..SHOWN).map_while(element));
        if self.ty.size() > SHOWN { entries.finish_non_exhaustive() } else { entries.finish() }
    }
}
