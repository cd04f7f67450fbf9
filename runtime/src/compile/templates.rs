//! Gives an eager op on a new shape its tape, from the template of its [`Outline`].
//!
//! Whether a shape takes a template, and which, depends on that shape alone. So a call has the same bits whatever ran before it.

use std::rc::Rc;

use primula_cpu::{Tape, Template, Usage};

use super::outline::Outline;
use super::{Cache, Limits, signatures};
use crate::graph::Graph;
use crate::prelude::*;

thread_local! {
    /// `None` for an outline whose plan would depend on its extents.
    static TEMPLATES: Cache<Outline, Option<Rc<Template>>> = Cache::new(Limits::bytes(16 << 20));
}

/// `None` if the graph must be compiled for its own shapes.
pub(super) fn tape(graph: &Graph, usage: &Usage) -> Option<Result<Tape>> {
    let (outline, particulars) = Outline::new(graph, &usage.layouts)?;
    let known = TEMPLATES.with(|templates| templates.entries().get(&outline).cloned());
    let template = known.unwrap_or_else(|| {
        let usage = Usage { layouts: outline.layouts.clone(), ..usage.clone() };
        // Any error that the real extents share is reported by their own compilation.
        let template = outline.module(&particulars).and_then(|module| Template::new(&module, &usage));
        let template = template.ok().flatten().map(Rc::new).inspect(|_| signatures::count_compilation());
        let bytes = graph.cached_bytes(&mut |_| true);
        let _evicted =
            TEMPLATES.with(|templates| templates.entries().insert(outline, template.clone(), bytes));
        template
    })?;
    let constants = particulars.constants.iter().map(|&(value, dtype)| Tensor::of_literal(value, dtype));
    Some(template.tape(&particulars.extents, &SmallVec::<[_; 4]>::from_iter(constants), usage))
}
