//! Runs emitted code, for the programs and the tests here: Rust through `rustc`, and WGSL through `wgpu`.
//!
//! An error is a [`primula::Error`] if Primula refused the graph, or if the code reported a failed check. Any
//! other means that the code is wrong, or that the tools are missing.

#[cfg(feature = "wgsl")]
mod gpu;
mod rustc;
mod tint;

use anyhow::Result;
use bytemuck::{cast_slice, pod_collect_to_vec};
use primula::prelude::{AnyScalar, Complex, DType, Tensor, Type};

#[cfg(feature = "wgsl")]
pub use self::gpu::Gpu;
pub use self::rustc::{Compiled, rustc};
pub use self::tint::check_with_tint;

/// The elements of a tensor in the processor's byte order, with a `u32` for each bool.
pub fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    Ok(match tensor.dtype() {
        DType::Bool => to_bytes(&tensor.convert(DType::U32)?)?,
        DType::I32 => cast_slice(tensor.as_slice::<i32>()?).into(),
        DType::I64 => cast_slice(tensor.as_slice::<i64>()?).into(),
        DType::U32 => cast_slice(tensor.as_slice::<u32>()?).into(),
        DType::F32 => cast_slice(tensor.as_slice::<f32>()?).into(),
        DType::F64 => cast_slice(tensor.as_slice::<f64>()?).into(),
        DType::C32 => cast_slice(tensor.as_slice::<Complex<f32>>()?).into(),
        _ => cast_slice(tensor.as_slice::<Complex<f64>>()?).into(),
    })
}

/// The inverse of [`to_bytes`].
pub fn from_bytes(ty: &Type, bytes: &[u8]) -> Result<Tensor> {
    fn read<T: AnyScalar + bytemuck::Pod>(ty: &Type, bytes: &[u8]) -> primula::Result<Tensor> {
        Tensor::new::<T>(ty.shape(), pod_collect_to_vec(bytes))?.convert(ty.dtype())
    }
    Ok(match ty.dtype() {
        DType::Bool | DType::U32 => read::<u32>(ty, bytes),
        DType::I32 => read::<i32>(ty, bytes),
        DType::I64 => read::<i64>(ty, bytes),
        DType::F32 => read::<f32>(ty, bytes),
        DType::F64 => read::<f64>(ty, bytes),
        DType::C32 => read::<Complex<f32>>(ty, bytes),
        _ => read::<Complex<f64>>(ty, bytes),
    }?)
}

/// What [`to_bytes`] gives for zeros.
fn blank(ty: &Type) -> Result<Vec<u8>> {
    to_bytes(&Tensor::zeros(ty)?)
}

fn check_types(inputs: &[&Tensor], types: &[Type]) -> primula::Result<()> {
    let given = Vec::from_iter(inputs.iter().map(|input| input.ty()));
    primula::ensure!(given == types, "expected the inputs {types:?}, but got {given:?}");
    Ok(())
}
