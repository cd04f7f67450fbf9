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
pub use data::{Data, out_of_memory};
pub use dtype::{DType, DTypeExt, Kind, KindExt};
pub use literal::Literal;
pub use scalar::{AnyScalar, FieldScalar, IntegerScalar, OrderedScalar, RealScalar, Scalar, Stored};
pub use shape::{Shape, ShapeExt};
pub use tensor::{Tensor, TensorExt};
pub use ty::{Type, TypeExt};
