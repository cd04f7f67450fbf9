//! Lowers a `Graph` to a `Module`. This is the last pass that knows ops and their rules.

use std::cell::LazyCell;
use std::sync::Arc;

use primula_ir::{self as ir, Module, Operation, Program, accumulate_in_place};

use crate::declare::{Roles, Storage, Unread};
use crate::graph::{Body, Call, Control, Def, Graph};
use crate::prelude::*;
use crate::stablehlo::exporter;
use crate::transform::RegionMap;

/// Inlines composites, folds constants, replaces each op by its body, and runs the passes that every back end needs.
pub fn flatten(graph: &Graph) -> Result<Module> {
    flatten_with(graph, |graph| graph.in_blocks())
}

/// [`flatten`] for a target whose arrays cannot grow.
pub(crate) fn flatten_for_export(graph: &Graph) -> Result<Module> {
    flatten_with(graph, |graph| graph.without_sweeps())
}

/// [`flatten`], with a last pass over the inlined graph.
fn flatten_with(graph: &Graph, pass: fn(Graph) -> Result<Graph>) -> Result<Module> {
    let (count, inlined) = (graph.outputs.len(), graph.rebatched(&[])?.inlined().with_late_terms()?);
    let ordered = if inlined.has_effects() { inlined.sequenced(false) } else { inlined };
    let module = accumulate_in_place(&close(&pass(ordered)?, &mut FxHashMap::default())?);
    // The last token is no output. A tape runs a step with an empty result even if nothing reads that.
    Ok(Module { outputs: module.outputs[..count].into(), ..module })
}

/// The definitions translated so far, keyed by address and by the outputs that a kernel may skip.
type Closed = FxHashMap<(*const Def, Unread), Arc<ir::Def>>;

fn read_values(graph: &Graph) -> FxHashSet<ValueId> {
    graph.steps().flat_map(|node| &node.operands).chain(&*graph.outputs).copied().collect()
}

fn close(graph: &Graph, closed: &mut Closed) -> Result<Module> {
    let read = LazyCell::new(|| read_values(graph));
    let nodes = graph.nodes.translated(|node| {
        let mut unread = Unread::default();
        if node.def.results.len() > 1
            && node.call().is_some_and(|call| matches!(call.body, Body::Array { .. }))
        {
            node.results()
                .enumerate()
                .for_each(|(at, result)| unread.0 |= u16::from(!read.contains(&result)) << at);
        }
        let key = (Arc::as_ptr(&node.def), unread);
        if let Some(known) = closed.get(&key) {
            return Ok(known.clone());
        }
        let operation =
            operation(&node.def, unread, graph.roles, closed).map_err(|error| node.site.blame(error))?;
        let def = ir::Def::new(operation, node.def.results.clone());
        closed.insert(key, def.clone());
        Ok(def)
    })?;
    Ok(Module { nodes: Arc::new(nodes), input_count: graph.input_count, outputs: graph.outputs.clone() })
}

fn operation(
    def: &Arc<Def>,
    unread: Unread,
    roles: &'static Roles,
    closed: &mut Closed,
) -> Result<Operation<Module>> {
    Ok(match &def.operation {
        Operation::Input => Operation::Input,
        Operation::Splat(value) => Operation::Splat(*value),
        Operation::Constant(tensor) => Operation::Constant(tensor.clone()),
        Operation::Region(region) if matches!(region.control, Control::Map { .. }) => {
            return Err(region.batched().expect_err("it was inlined unless this fails"));
        }
        Operation::Region(region) => {
            let graphs = region.graphs.iter().map(|graph| close(graph, closed));
            Operation::Region(Box::new(region.with_graphs(graphs.collect::<Result<_>>()?)))
        }
        Operation::Call(call) => Operation::Call(Box::new(ir::Call {
            name: call.op.rule().name(),
            params: call.op.params(),
            operands: call
                .operands
                .iter()
                .cloned()
                .chain(def.meta.has_effect.then(|| Type::bool([0])))
                .collect(),
            strong: call.strong_operands().into(),
            body: body(def, call, unread, roles)?,
        })),
    })
}

fn body(def: &Arc<Def>, call: &Call, unread: Unread, roles: &'static Roles) -> Result<ir::Body> {
    Ok(match &call.body {
        Body::Composite(_) => unreachable!("composites were inlined"),
        Body::Linearized(linearized) => {
            return Err(call.blame(linearized.forward().expect_err("it was inlined unless this fails")));
        }
        Body::Elementwise(program) => ir::Body::Map(Program::clone(program)),
        Body::Array { class: Some(class), .. } => ir::Body::Array(class.clone()),
        Body::Array { class: None, run } => {
            let (export, def, kernel) = (exporter(def, roles), def.clone(), run.clone());
            let call = move |inputs: &[&[u8]], outputs: &mut [&mut [u8]], scratch: &mut [u8]| {
                let outputs = outputs.iter_mut().map(|bytes| Storage::Bytes(bytes)).zip(&def.results);
                kernel.call(def.call().expect("it is a call"), inputs, outputs, unread, scratch)
            };
            ir::Body::Kernel(ir::Kernel { scratch_bytes: run.scratch_bytes(), run: Box::new(call), export })
        }
    })
}
