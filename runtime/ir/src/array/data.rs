//! Storage for the elements of an array, of any element type.

use num_complex::Complex;

use super::{AnyScalar, Stored};
use crate::prelude::*;

/// A vector of elements, tagged with their type.
#[derive(Clone, PartialEq)]
pub enum Data {
    Bool(Vec<bool>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    U32(Vec<u32>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    C32(Vec<Complex<f32>>),
    C64(Vec<Complex<f64>>),
}

/// Evaluates an expression with a type alias for the Rust type of a `DType`.
#[macro_export]
macro_rules! with_scalar {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_scalar!(@arms $dtype, $T, $body; Bool bool, I32 i32, I64 i64, U32 u32, F32 f32,
            F64 f64, C32 $crate::Complex<f32>, C64 $crate::Complex<f64>)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($variant:ident $scalar:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $scalar;
                $body
            })*
            #[allow(unreachable_patterns, reason = "`DType` is non-exhaustive to other crates")]
            _ => unreachable!("every element type is listed"),
        }
    };
}

/// Evaluates an expression with a name bound to the typed vector inside a `Data`.
#[macro_export]
macro_rules! with_elements {
    ($data:expr, $elements:ident => $body:expr) => {
        $crate::with_elements!(@arms $data, $elements, $body; Bool I32 I64 U32 F32 F64 C32 C64)
    };
    (@arms $data:expr, $elements:ident, $body:expr; $($variant:ident)*) => {
        match $data {
            $($crate::Data::$variant($elements) => $body,)*
        }
    };
}

pub fn out_of_memory(ty: &Type) -> Error {
    Error::new(format!("cannot allocate memory for {ty}")).with_kind(ErrorKind::OutOfMemory)
}

impl Data {
    /// Zeros for an array of this type, or an error if the allocation fails.
    pub fn zeros(ty: &Type) -> Result<Self> {
        let data = with_scalar!(ty.dtype(), T => bytemuck::try_zeroed_vec::<T>(ty.size()).map(T::wrap));
        data.map_err(|()| out_of_memory(ty))
    }

    /// Makes sure that the vector has the capacity for an array of type `ty`.
    #[inline]
    pub fn reserve(&mut self, ty: &Type) -> Result<()> {
        with_elements!(self, elements => elements.try_reserve_exact(ty.size().saturating_sub(elements.len())))
            .map_err(|_| out_of_memory(ty))
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        fn of<T: AnyScalar>(_: &[T]) -> DType {
            T::DTYPE
        }
        with_elements!(self, elements => of(elements))
    }

    /// The elements, whose type the caller has established.
    pub fn slice<T: AnyScalar>(&self) -> &[T] {
        T::unwrap(self).expect("element types were checked while tracing")
    }

    /// The elements, whose type the caller has established.
    pub fn slice_mut<T: AnyScalar>(&mut self) -> &mut [T] {
        T::unwrap_mut(self).expect("element types were checked while tracing")
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        with_elements!(self, elements => bytemuck::cast_slice(elements))
    }

    pub fn get(&self, index: usize) -> Literal {
        with_elements!(self, elements => elements[index].to_literal())
    }

    pub fn set(&mut self, index: usize, value: Literal) {
        with_elements!(self, elements => elements[index] = Stored::from_literal(value));
    }
}
