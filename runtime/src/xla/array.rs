//! An array that stays on the devices.

use std::fmt;
use std::sync::Arc;

use primula_emit::Port;
use primula_pjrt::{Buffer, Client};

use crate::closures::{HasType, Typed};
use crate::prelude::*;
use crate::trace::structure::leaf;

/// An array in the memory of a client's devices. Either each device has all of it, or it is split over them along one axis.
///
/// It never changes. Clones share the memory, which is freed with the last of them.
#[derive(Clone)]
pub struct Array {
    pub(super) client: Arc<Client>,
    ty: Type,
    pub(super) axis: Option<usize>,
    /// One for each device.
    pub(super) buffers: Arc<[Buffer]>,
}

leaf!([] Array);

impl Typed for Array {}

impl HasType for Array {
    fn type_of(&self) -> Type {
        self.ty()
    }
}

impl Array {
    pub(super) fn new(client: &Arc<Client>, port: &Port, buffers: Vec<Buffer>) -> Self {
        Self { client: client.clone(), ty: port.ty.clone(), axis: port.axis, buffers: buffers.into() }
    }

    /// Copies a tensor of the port's type to the devices.
    pub(super) fn upload(client: &Arc<Client>, port: &Port, tensor: &Tensor) -> Result<Self> {
        let shard = port.shard("tensor", client.devices())?;
        let step = port.axis.map_or(0, |axis| shard.shape()[axis] * tensor.shape().strides()[axis]);
        let buffers = (0..client.devices())
            .map(|device| Buffer::upload(client, device, tensor, device * step, shard.shape()));
        Ok(Self::new(client, port, buffers.collect::<Result<_>>()?))
    }

    /// The element type and shape of the whole array.
    pub fn ty(&self) -> Type {
        self.ty.clone()
    }

    /// Copies the array to the host.
    pub fn tensor(&self) -> Result<Tensor> {
        let Some(axis) = self.axis.filter(|_| self.buffers.len() > 1 && self.ty.size() > 0) else {
            return self.buffers[0].download(&self.ty);
        };
        let (shape, devices) = (self.ty.shape(), self.buffers.len());
        let shard = self.ty.with_shape(shape.with_extent(axis, shape[axis] / devices)?);
        let run = Shape::from(&shard.shape()[axis..]).size() * self.ty.dtype().size();
        Tensor::from_bytes(&self.ty, |bytes| {
            self.buffers.iter().enumerate().try_for_each(|(device, buffer)| {
                let (part, places) =
                    (buffer.download(&shard)?, bytes.chunks_mut(run).skip(device).step_by(devices));
                places
                    .zip(part.data().bytes().chunks(run))
                    .for_each(|(place, run)| place.copy_from_slice(run));
                Ok(())
            })
        })
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}, {}", self.ty, count(self.buffers.len(), "device"), placement(self.axis))
    }
}

pub(super) fn placement(axis: Option<usize>) -> String {
    axis.map_or("not split".into(), |axis| format!("split along axis {axis}"))
}
