//! Joins the functions of several eager calls into one.

use std::sync::Arc;

use super::model::{self, Derivation};
use super::{Cache, Function, Limits, Settings};
use crate::graph::{Builder, marked};
use crate::prelude::*;

const CACHED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Wire {
    /// The next input of the joined function.
    Input,
    /// A result of one of the calls, counted over them all.
    Result(usize),
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Wiring {
    /// The operands of each call in turn.
    pub operands: Vec<Wire>,
    /// Which results the joined function gives.
    pub is_wanted: Vec<bool>,
}

/// The joined function, and the functions that it came from, which are held so that their addresses are not reused.
type Fused = (Arc<Function>, Arc<[Arc<Function>]>);

thread_local! {
    /// Keyed by the addresses of the functions.
    static FUSED: Cache<(Vec<usize>, Arc<Wiring>), Fused> = Cache::new(Limits::entries(CACHED));
}

impl Wiring {
    /// The function that makes these calls. There must be at least one.
    pub fn fused(self, functions: Vec<Arc<Function>>) -> Result<Arc<Function>> {
        let (addresses, wiring) =
            (functions.iter().map(|own| Arc::as_ptr(own).addr()).collect(), Arc::new(self));
        let fuse = || {
            let fused = match functions.iter().map(|own| own.modelled()).collect::<Option<Vec<_>>>() {
                Some(parents) => model::derived(Derivation::Fusion(wiring.clone()), &parents),
                None => wiring.composed(&functions),
            };
            Ok((fused?, functions.into()))
        };
        Ok(FUSED.with(|cache| cache.get_or_make((addresses, wiring.clone()), fuse))?.0)
    }

    pub(super) fn composed(&self, functions: &[Arc<Function>]) -> Result<Arc<Function>> {
        let graphs = functions.iter().map(|function| function.graph()).collect::<Result<Vec<_>>>()?;
        let operands = graphs.iter().flat_map(|graph| graph.input_types()).zip(&self.operands);
        let types = operands.filter_map(|(ty, &wire)| (wire == Wire::Input).then_some(ty));
        let graph = Builder::graph(graphs[0].roles, types.collect(), |builder, inputs| {
            let (mut wires, mut inputs, mut results) = (self.operands.iter(), inputs.iter(), Vec::new());
            for graph in &graphs {
                let operands = wires.by_ref().take(graph.input_count).filter_map(|wire| match *wire {
                    Wire::Input => inputs.next().copied(),
                    Wire::Result(result) => Some(results[result]),
                });
                let operands = Vec::from_iter(operands);
                results.extend(builder.inline(graph, &operands));
            }
            marked(results, &self.is_wanted).collect()
        });
        let is_polymorphic = functions.iter().all(|function| function.is_polymorphic);
        Ok(Arc::new(Function::traced(graph, Settings::eager(), is_polymorphic)))
    }
}
