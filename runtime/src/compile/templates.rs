//! Gives an eager op on a new shape its tape, from the template of its [`Outline`].
//!
//! Whether a shape takes a template, and which, depends on that shape alone. So a call has the same bits whatever ran before it.

use std::rc::Rc;
use std::sync::Arc;

use primula_cpu::{Tape, Template, Usage};
use primula_ir::Layout;

use super::extents::{Extents, varies};
use super::outline::{Outline, Particulars};
use super::{Cache, Limits, signatures};
use crate::graph::Graph;
use crate::prelude::*;

/// The layouts are as in [`Usage`], with stand-ins.
type Key = (Arc<Outline>, Vec<Option<Layout>>);

thread_local! {
    /// `None` for an outline whose plan would depend on its extents.
    static TEMPLATES: Cache<Key, Option<Rc<Template>>> = Cache::new(Limits::bytes(16 << 20));
}

/// `None` if the graph must be compiled for its own shapes.
pub(super) fn graph_tape(graph: &Graph, usage: &Usage) -> Option<Result<Tape>> {
    let mut ends = graph.inputs().chain(graph.outputs.iter().copied());
    ends.any(|value| graph.nodes.ty(value).shape().iter().copied().any(varies)).then_some(())?;
    let (outline, particulars) = Outline::new(graph, Extents::default())?;
    tape(Arc::new(outline), &particulars, usage)
}

/// Likewise for a graph that has been outlined.
pub(super) fn tape(outline: Arc<Outline>, particulars: &Particulars, usage: &Usage) -> Option<Result<Tape>> {
    let Particulars { extents, constants } = particulars;
    let layouts = usage.layouts.iter().enumerate().map(|(input, layout)| match layout {
        Some(layout) => extents.outlined_layout(layout, outline.input_shape(input)).map(Some),
        None => Some(None),
    });
    let layouts = layouts.collect::<Option<Vec<_>>>()?;
    let make = || {
        let usage = Usage { layouts: layouts.clone(), ..usage.clone() };
        // Any error that the real extents share is reported by their own compilation.
        let template =
            outline.module(particulars).and_then(|module| Template::new(&module, &extents.resize(), &usage));
        let template = template.ok().flatten().map(Rc::new).inspect(|_| signatures::count_compilation());
        Ok((template, outline.bytes()))
    };
    let key = (outline.clone(), layouts.clone());
    let template = TEMPLATES.with(|templates| templates.get_or_weigh(key, make)).ok()??;
    template.suits(&extents.resize()).then_some(())?;
    let constants = constants.iter().map(|&(value, dtype)| Tensor::of_literal(value, dtype));
    Some(template.tape(&extents.resize(), &SmallVec::<[_; 4]>::from_iter(constants), usage))
}
