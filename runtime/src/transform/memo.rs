//! Memoizes the nodes that a rule emits, so that a long graph with few distinct ops does not retrace their rules.
//!
//! A rule sees only types and parameters. It therefore emits the same nodes for every call of the same op with the same
//! arguments absent.

use std::sync::Arc;

use super::tangents::Tangents;
use crate::graph::{Body, Def, Graph};
use crate::prelude::*;
use crate::trace::{graph_of, type_of, with_builder};

/// A rule is recorded once it has been run this often, since recording costs several runs.
const RECORD_AFTER: u32 = 8;

/// Keyed by the address of the call's `Def`, and a bitmask of the arguments that are present.
#[derive(Default)]
pub(super) struct Memo(FxHashMap<(*const Def, u64), MemoEntry>);

struct MemoEntry {
    /// Keeps the `Def` alive, so that its address is not reused.
    _def: Arc<Def>,
    runs: u32,
    /// The result of [`record`], once the rule has run often enough.
    recording: Option<(Graph, Vec<bool>)>,
}

impl Memo {
    /// Emits the nodes of `rule` for these arguments, by running the rule or by replaying its recording.
    pub fn run(
        &mut self,
        def: &Arc<Def>,
        arguments: &[Option<ValueId>],
        rule: impl Fn(&[Option<ValueId>]) -> Result<Tangents>,
    ) -> Result<Tangents> {
        if !def.call().is_some_and(|call| matches!(call.body, Body::Elementwise(_))) {
            return rule(arguments);
        }
        // An elementwise op has at most twelve inputs and twelve outputs, so the mask fits in 64 bits.
        let present = arguments.iter().fold(0, |bits, argument| bits << 1 | u64::from(argument.is_some()));
        let entry = self.0.entry((Arc::as_ptr(def), present));
        let entry = entry.or_insert_with(|| MemoEntry { _def: def.clone(), runs: 0, recording: None });
        if entry.runs < RECORD_AFTER {
            entry.runs += 1;
            return rule(arguments);
        }
        let (graph, is_present) = match &mut entry.recording {
            Some(recording) => recording,
            empty => empty.insert(record(arguments, &[], rule)?),
        };
        let mut values = SmallVec::<[ValueId; 16]>::new();
        arguments.iter().flatten().for_each(|&argument| values.push(argument));
        with_builder(|builder| builder.replay(graph, &mut values));
        let (mut outputs, mut results) = (graph.outputs.iter(), Tangents::new());
        for &is_present in &*is_present {
            results.push(is_present.then(|| outputs.next()).flatten().map(|&output| values[output.index()]));
        }
        Ok(results)
    }
}

/// Traces a rule into a graph from its present arguments to its present results, with a mask of the present results.
///
/// The rule sees an argument that has an entry in `splats` as that constant.
pub(super) fn record(
    arguments: &[Option<ValueId>],
    splats: &[Option<Literal>],
    rule: impl FnOnce(&[Option<ValueId>]) -> Result<Tangents>,
) -> Result<(Graph, Vec<bool>)> {
    let types = arguments.iter().flatten().copied().map(type_of).collect();
    let mut is_present = Vec::new();
    let graph = graph_of(types, |inputs| {
        let mut inputs = inputs.to_vec();
        for (input, &splat) in inputs.iter_mut().zip(splats) {
            if let Some(value) = splat {
                *input = with_builder(|builder| builder.splat(value, builder.nodes.ty(*input).clone()));
            }
        }
        let mut inputs = inputs.into_iter();
        let results =
            rule(&Vec::from_iter(arguments.iter().map(|argument| argument.and_then(|_| inputs.next()))))?;
        is_present.extend(results.iter().map(Option::is_some));
        Ok(results.into_iter().flatten().collect())
    })?;
    Ok((graph, is_present))
}
