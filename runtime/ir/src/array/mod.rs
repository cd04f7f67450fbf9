//! Arrays at rest: element types, shapes and tensors.

mod data;
mod dtype;
mod interop;
mod literal;
mod print;
mod scalar;
mod shape;
mod tensor;
mod ty;

use crate::with_scalar;
pub use data::Data;
pub use data::out_of_memory;
pub use dtype::{DType, Kind};
pub use dtype::{DTypeExt, KindExt};
pub use literal::Literal;
pub use scalar::Stored;
pub use scalar::{AnyScalar, FieldScalar, IntegerScalar, OrderedScalar, RealScalar, Scalar};
pub use shape::Shape;
pub use shape::ShapeExt;
pub use tensor::Tensor;
pub use tensor::TensorExt;
pub use ty::Type;
pub use ty::TypeExt;
