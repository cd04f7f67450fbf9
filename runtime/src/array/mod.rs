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

pub use data::Data;
pub(crate) use data::{out_of_memory, with_elements, with_scalar};
pub use dtype::{DType, Kind};
pub use literal::Literal;
pub(crate) use scalar::Stored;
pub use scalar::{AnyScalar, FieldScalar, IntegerScalar, OrderedScalar, RealScalar, Scalar};
pub use shape::Shape;
pub use tensor::Tensor;
pub use ty::Type;
