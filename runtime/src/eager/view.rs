//! Eager views. A transpose, slice, reshape or broadcast only changes strides, and later ops read through those.

use std::sync::Arc;

use primula_cpu::TapeExt;
use primula_ir::{Class, Layout, Stored, with_scalar};

use super::array::Array;
use crate::compile::{Cache, Function, Limits, Settings};
use crate::declare::Roles;
use crate::graph::{Body, Builder, Graph};
use crate::prelude::*;

/// A smaller view is copied at once. That is quicker than compiling its readers for its layout, and lets its source go.
const SMALLEST: usize = 1 << 10;

thread_local! {
    /// The identity of each type, whose tapes copy views.
    static COPIES: Cache<Type, Arc<Function>> = Cache::new(Limits::entries(64));
}

/// Elements of a tensor, which are not all of them in order. It is never empty.
pub struct View {
    pub(super) source: Tensor,
    layout: Layout,
    pub(super) ty: Type,
}

impl View {
    /// A row-major copy.
    pub(super) fn tensor(self: &Arc<Self>) -> Result<Tensor> {
        let identity = || {
            let graph = Builder::graph(&Roles::NONE, vec![self.ty.clone()], |_, inputs| inputs.into());
            Ok(Arc::new(Function::new(graph, Settings::eager())))
        };
        let copy = COPIES.with(|copies| copies.get_or_make(self.ty.clone(), identity))?;
        Ok(run_through(&copy, &[&Array::View(self.clone())])?.remove(0))
    }
}

/// Where the elements of an array lie in its source.
fn layout_of(array: &Array) -> Layout {
    array.view().map_or_else(|| Layout::row_major(array.source().shape()), |view| view.layout.clone())
}

/// The result of a function that only rearranges its operand, or `None` for any other.
#[inline]
pub(super) fn rearranged(function: &Function, operands: &[&Array]) -> Option<Array> {
    let graph = function.only_rearranges.then(|| function.prototype())?;
    let ([operand], &[output]) = (operands, &*graph.outputs) else { return None };
    let layout = layout_after(function, graph, &|| layout_of(operand))?;
    let (source, ty) = (operand.source(), &function.resized(graph.nodes.ty(output)));
    Some(match ty.size() {
        size if layout.is_contiguous() && (size == source.shape().size() || size < SMALLEST) => {
            Array::Plain(source.part(layout.start, ty))
        }
        SMALLEST.. => Array::View(Arc::new(View { source: source.clone(), layout, ty: ty.clone() })),
        _ => Array::Plain(Tensor::from_data(
            ty.clone(),
            with_scalar!(ty.dtype(), T => {
                let elements = source.data().slice::<T>();
                T::wrap(layout.offsets().map(|offset| elements[offset]).collect())
            }),
        )),
    })
}

/// Follows a graph in the function's prototype that is a chain of views from its input, whose layout `first` gives.
fn layout_after(function: &Function, graph: &Graph, first: &dyn Fn() -> Layout) -> Option<Layout> {
    let (mut latest, mut layout) = (ValueId::new(0), None);
    for node in graph.steps() {
        let (call, [result]) =
            (node.call().filter(|_| node.operands[..] == [latest])?, &node.def.results[..])
        else {
            return None;
        };
        let before = || layout.clone().unwrap_or_else(first);
        let after = match &call.body {
            _ if result.size() == 0 => return None,
            Body::Composite(body) => layout_after(function, body, &before)?,
            Body::Elementwise(program) if call.operands[0] == *result && program.is_identity() => before(),
            Body::Array { class: Some(Class::View(map)), .. } => {
                before().through(map, function.resized(result).shape())
            }
            Body::Array { class: Some(Class::Sliding(sliding)), .. } => {
                before().sliding(*sliding, function.resized(result).shape())
            }
            Body::Array { class: Some(Class::Reshape), .. } => {
                before().reshaped(function.resized(result).shape())?
            }
            _ => return None,
        };
        (latest, layout) = (node.first, Some(after));
    }
    (graph.outputs[..] == [latest] && graph.nodes.ty(latest).size() > 0).then(|| layout.unwrap_or_else(first))
}

/// Runs a function on operands of which some are views. Its tape depends on their strides, but not on where they start.
pub(super) fn run_through(function: &Function, operands: &[&Array]) -> Result<Vec<Tensor>> {
    let parts = operands.iter().map(|operand| match operand.view() {
        Some(View { source, layout, .. }) => {
            let first = layout.offset_range().start as usize;
            (
                (source, first),
                (!layout.is_contiguous()).then(|| Layout { start: layout.start - first, ..layout.clone() }),
            )
        }
        None => ((operand.source(), 0), None),
    });
    let (parts, layouts): (Vec<_>, Vec<_>) = parts.unzip();
    if layouts.iter().all(Option::is_none) {
        function.tape()?.run_parts(&parts)
    } else {
        function.strided_tape(layouts)?.run_parts(&parts)
    }
}
