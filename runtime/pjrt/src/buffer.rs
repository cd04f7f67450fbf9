//! An array on one device.

use std::ffi::c_int;
use std::sync::Arc;

use primula_ir::prelude::*;

use crate::Client;
use crate::abi::{self, Handle, List, TiledLayout};

/// An array in the memory of one device.
pub struct Buffer {
    pub(crate) client: Arc<Client>,
    pub(crate) handle: Handle,
}

impl Buffer {
    /// Copies the block of a tensor that has this shape to a device. The block starts at element `first`, in row-major order.
    pub fn upload(
        client: &Arc<Client>,
        device: usize,
        tensor: &Tensor,
        first: usize,
        shape: &Shape,
    ) -> Result<Self> {
        let (strides, size) = (tensor.shape().strides(), tensor.dtype().size());
        let last = || shape.iter().zip(&strides).map(|(extent, stride)| (extent - 1) * stride).sum::<usize>();
        assert!(
            shape.rank() == tensor.rank()
                && shape.iter().zip(tensor.shape().iter()).all(|(part, whole)| part <= whole)
        );
        let bytes = if shape.size() == 0 {
            &[]
        } else {
            &tensor.data().bytes()[first * size..(first + last() + 1) * size]
        };
        let extents = Vec::from_iter(shape.iter().map(|&extent| extent as i64));
        let byte_strides = Vec::from_iter(strides.iter().map(|stride| (stride * size) as i64));
        let arguments = abi::BufferFromHost {
            client: client.handle,
            data: bytes.as_ptr(),
            element: element_type(tensor.dtype()),
            extents: List::of(&extents),
            byte_strides: if shape == tensor.shape() || bytes.is_empty() {
                List::default()
            } else {
                List::of(&byte_strides)
            },
            device: client.devices[device],
            ..Default::default()
        };
        // SAFETY: the block lies in `bytes`. With the default semantics, the plugin has copied it when the call returns.
        unsafe {
            let made = client.plugin.call(arguments)?;
            let buffer = Self { client: client.clone(), handle: made.buffer };
            client.plugin.wait(made.done).map(|()| buffer)
        }
    }

    /// Copies the array, which has this type, to the host.
    pub fn download(&self, ty: &Type) -> Result<Tensor> {
        let axes = Vec::from_iter((0..ty.rank() as i64).rev());
        let (layout, plugin) = (TiledLayout::new(&axes), self.client.plugin);
        Tensor::from_bytes(ty, |bytes| {
            if bytes.is_empty() {
                return Ok(());
            }
            let (data, size) = (bytes.as_mut_ptr(), bytes.len());
            // SAFETY: the plugin refuses to write more than `size` bytes, and has written them when the event is over.
            unsafe {
                plugin.wait(
                    plugin
                        .call(abi::BufferToHost {
                            buffer: self.handle,
                            layout: &raw const layout,
                            data,
                            size,
                            done: Handle::default(),
                        })?
                        .done,
                )
            }
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this owns the handle, and every call that used it has ended.
        _ = unsafe { self.client.plugin.call(abi::BufferDestroy { buffer: self.handle }) };
    }
}

fn element_type(dtype: DType) -> c_int {
    match dtype {
        DType::Bool => 1,
        DType::I32 => 4,
        DType::I64 => 5,
        DType::U32 => 8,
        DType::F32 => 11,
        DType::F64 => 12,
        DType::C32 => 14,
        DType::C64 => 15,
        _ => unreachable!("every element type is listed"),
    }
}
