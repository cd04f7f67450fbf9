//! The static type of an array.

use std::fmt;

use super::{DType, Kind, Shape};
use crate::prelude::*;

/// The limit on rank, which is also NumPy's.
const MOST_AXES: usize = 64;
/// Far beyond any memory, and small enough that no offset in bytes overflows.
const MOST_ELEMENTS: u64 = 1 << 48;

/// An element type and a shape: all that is known of a value while tracing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    dtype: DType,
    shape: Shape,
}

macro_rules! constructors {
    ($($name:ident $dtype:ident),*) => {$(
        #[doc = concat!("An array of `", stringify!($name), "`. The shape of a scalar is `[]`.")]
        pub fn $name(shape: impl Into<Shape>) -> Self {
            Self::new(DType::$dtype, shape)
        }
    )*};
}

impl Type {
    /// An array with this element type and shape.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    constructors!(bool Bool, i32 I32, i64 I64, u32 U32, f32 F32, f64 F64, c32 C32, c64 C64);

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.rank()
    }

    /// The same element type with another shape.
    pub fn with_shape(&self, shape: impl Into<Shape>) -> Self {
        Self::new(self.dtype, shape)
    }

    /// The same shape with another element type.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }
}

#[easy_ext::ext(TypeExt)]
#[doc(hidden)]
pub impl Type
where
    Self: Sized,
{
    /// This type with a new first axis.
    fn stacked(&self, extent: usize) -> Self {
        self.with_shape(Shape::from_iter([extent].into_iter().chain(self.shape.iter().copied())))
    }

    /// This type without its first axis.
    fn unstacked(&self) -> Self {
        self.with_shape(&self.shape[1..])
    }

    #[inline]
    fn size(&self) -> usize {
        self.shape.size()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.size().saturating_mul(self.dtype.size())
    }

    /// Checks the limits on rank and size. Empty axes count as 1, so that the strides of an empty array fit too.
    fn check_size(&self) -> Result<()> {
        let rank = self.rank();
        ensure!(rank <= MOST_AXES, ErrorKind::TooLarge => "an array of {} has {rank} axes, and the most is {MOST_AXES}", self.dtype);
        let size = self.shape.iter().fold(1_u64, |size, &extent| size.saturating_mul(extent.max(1) as u64));
        ensure!(size <= MOST_ELEMENTS, ErrorKind::TooLarge => "the element count of {self} overflows the limit of 2⁴⁸");
        ensure!(
            isize::try_from(size * self.dtype.size() as u64).is_ok(),
            ErrorKind::TooLarge => "{self} is too large for this processor"
        );
        Ok(())
    }

    /// Checks that `given` is the number of `types`. `noun` names the items in the error, such as "input" or "tangent".
    fn check_count(noun: &str, given: usize, types: &[Self]) -> Result<()> {
        let expected = types.len();
        ensure!(given == expected, "expected {} ({}), but got {given}", count(expected, noun), list(types));
        Ok(())
    }

    /// Checks that `given` equals this type. `noun` and `which` name the value in the error, as in "input 2".
    fn check_is(&self, noun: &str, which: impl fmt::Display, given: &Self) -> Result<()> {
        ensure!(given == self, "{noun} {which} must be {self}, not {given}");
        Ok(())
    }

    /// Checks that a function with these outputs has a gradient.
    fn check_is_loss(outputs: &[Self]) -> Result<()> {
        ensure!(
            matches!(outputs, [ty] if ty.rank() == 0 && ty.dtype().kind() == Kind::Real),
            "a gradient needs one output that is a real scalar, but the function gives ({}); reduce it, or use `vjp`",
            list(outputs)
        );
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
