//! Element types, shapes and concrete arrays.
//!
//! A [`Type`] is a [`DType`] and a [`Shape`], and a [`Tensor`] is a type with its [`Data`]. `scalar` has the traits of
//! the Rust element types, and [`Literal`] is one dynamically typed element. `print` formats tensors, and `interop`
//! converts them.

mod data;
mod dtype;
mod interop;
mod literal;
mod print;
mod scalar;
mod shape;
mod tensor;
mod ty;

use crate::{with_elements, with_scalar};
pub use data::{Data, out_of_memory};
pub use dtype::{DType, DTypeExt, Kind, KindExt};
pub use literal::Literal;
pub use scalar::{AnyScalar, FieldScalar, IntegerScalar, OrderedScalar, RealScalar, Scalar, Stored};
pub use shape::{Shape, ShapeExt};
pub use tensor::{Tensor, TensorExt};
pub use ty::{Type, TypeExt};
