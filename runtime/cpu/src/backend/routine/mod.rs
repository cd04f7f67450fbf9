//! Steps that do not fuse: matrix [products](super::product), gathers (`indexed`), scatters (`scatter`),
//! dynamic slices (`window`), placements (`parts`), prefix sums (`sums`), transposing copies (`transpose`), and user-written array kernels.

mod indexed;
mod parts;
mod scatter;
mod sums;
mod transpose;
mod window;

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Body, Def, Kernel};

pub(crate) use self::indexed::Indexed;
pub(crate) use self::parts::PlacedParts;
pub(crate) use self::scatter::Scatter;
pub(crate) use self::sums::PrefixSum;
pub(crate) use self::transpose::Transpose;
pub(crate) use self::window::Window;
use super::product::Product;
use crate::memory::{ArrayId, Span};
use crate::resize::Resize;
use crate::threads::Workers;

/// The comment on each variant lists the arrays that it reads, in order.
#[derive(Clone)]
pub(crate) enum Routine {
    /// The factors.
    Product(Box<Product>),
    /// The array and the indices.
    Gather(Box<Indexed>),
    /// The array that it updates, the indices and the updates.
    Scatter(Box<Scatter>),
    /// The indices of an empty gather or scatter, which must still be bounds-checked.
    CheckIndices(Box<Indexed>),
    /// The array and the start.
    Window(Box<Window>),
    /// The array that it updates, the start and the update.
    Overwrite(Box<Window>),
    /// The array that it adds to, the start and the update.
    AddWindow(Box<Window>),
    /// Each part.
    CopyParts(PlacedParts),
    /// The array that it updates, and each part.
    AddParts(PlacedParts),
    /// The terms, in order.
    PrefixSum(PrefixSum),
    /// The array that it copies.
    Transpose(Box<Transpose>),
    /// The operands of an array kernel whose op has no `lower!` class, in order.
    Kernel(Arc<Def>),
}

/// Evaluates `$body` with `$T` aliased to a byte array of the size of `$dtype`.
macro_rules! with_bytes_of {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::with_type!($dtype, $T => $body;
            Bool [u8; 1], I32 | U32 | F32 [u8; 4], I64 | F64 | C32 [u8; 8], C64 [u8; 16]; "no element has another type")
    };
}
use with_bytes_of;

impl Routine {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Product(_) => "gemm",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::CheckIndices(_) => "check indices",
            Self::Window(_) => "window",
            Self::Overwrite(_) => "overwrite",
            Self::AddWindow(_) => "add window",
            Self::CopyParts(_) => "copy parts",
            Self::AddParts(_) => "add parts",
            Self::PrefixSum(_) => "prefix sum",
            Self::Transpose(_) => "transpose",
            Self::Kernel(_) => "kernel",
        }
    }

    /// The greatest start of its layouts, or `None` if it cannot be [resized](Self::resized).
    pub fn farthest_start(&self) -> Option<usize> {
        match self {
            Self::Product(product) => {
                let batches = product.factors.iter().map(|factor| &factor.batch);
                batches.chain([&product.result.batch]).map(|batch| batch.start).max()
            }
            Self::Gather(indexed) => indexed.starts().into_iter().max(),
            Self::Scatter(scatter) => scatter.indexed.starts().into_iter().max(),
            Self::Transpose(transpose) => transpose.starts().into_iter().max(),
            _ => None,
        }
    }

    pub fn resized(&self, resize: &Resize<'_>) -> Self {
        match self {
            Self::Product(product) => Self::Product(product.resized(resize).into()),
            Self::Gather(indexed) => Self::Gather(indexed.resized(resize).into()),
            Self::Scatter(scatter) => {
                Self::Scatter(Box::new(Scatter { indexed: scatter.indexed.resized(resize), ..**scatter }))
            }
            Self::Transpose(transpose) => Self::Transpose(transpose.resized(resize).into()),
            _ => unreachable!("only a routine with a farthest start is resized"),
        }
    }

    /// The scratch bytes that each thread needs, given the type of the result.
    pub fn working_bytes(&self, result: &Type) -> usize {
        match self {
            Self::Product(product) => product.working_bytes(),
            Self::Scatter(scatter) => scatter.working_bytes(),
            Self::PrefixSum(prefix_sum) => sums::bytes(result.dtype(), prefix_sum.width),
            Self::Transpose(transpose) => transpose.working_bytes(),
            Self::Kernel(def) => kernel(def).scratch_bytes,
            _ => 0,
        }
    }

    /// The estimated run time in `f32` additions, given the bytes that the routine reads and writes.
    pub fn work(&self, [read, written]: [usize; 2]) -> usize {
        match self {
            Self::Product(product) => product.multiplications() / 4,
            Self::Kernel(_) => read.saturating_add(written).saturating_mul(8),
            Self::Gather(_)
            | Self::Window(_)
            | Self::CopyParts(_)
            | Self::PrefixSum(_)
            | Self::Transpose(_) => written.saturating_mul(2),
            _ => 0,
        }
    }

    pub fn run(
        &self,
        arrays: &IdVec<ArrayId, Span>,
        reads: &[ArrayId],
        writes: &[ArrayId],
        workers: &mut Workers,
    ) -> Result<()> {
        let (read, result) = (|index: usize| arrays[reads[index]], arrays[writes[0]]);
        match self {
            Self::Product(product) => product.run([read(0), read(1)], result, workers)?,
            Self::Gather(indexed) => indexed.gather(read(0), read(1), result)?,
            Self::Scatter(scatter) => scatter.run(result, read(1), read(2), &mut workers.own().rows)?,
            Self::CheckIndices(indexed) => indexed.check(read(0))?,
            Self::Window(window) => window.read(read(0), read(1), result),
            Self::Overwrite(window) => window.write(result, read(1), read(2)),
            Self::AddWindow(window) => window.add(result, read(1), read(2)),
            Self::CopyParts(parts) => parts.copy((0..reads.len()).map(read), result),
            Self::AddParts(parts) => parts.add((1..reads.len()).map(read), result),
            Self::PrefixSum(prefix_sum) => prefix_sum.run(read(0), result, &mut workers.own().rows)?,
            Self::Transpose(transpose) => transpose.run(read(0), result, workers)?,
            Self::Kernel(def) => {
                let Kernel { scratch_bytes, run, .. } = kernel(def);
                let scratch = workers.own().rows.bytes(*scratch_bytes)?;
                if !scratch.is_empty() {
                    scratch.fill(0);
                }
                // A step of a loop may call a tiny kernel, and pushing is several times faster than collecting.
                let (mut inputs, mut outputs) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
                reads.iter().for_each(|&array| inputs.push(arrays[array].all()));
                writes.iter().for_each(|&array| outputs.push(arrays[array].all_mut()));
                run(&inputs, &mut outputs, scratch)?;
            }
        }
        Ok(())
    }
}

fn kernel(def: &Def) -> &Kernel {
    let Some(Body::Kernel(kernel)) = def.call().map(|call| &call.body) else {
        unreachable!("the node calls a kernel")
    };
    kernel
}
