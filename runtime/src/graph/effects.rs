//! Effects, which are prints: nodes that must run although nothing reads their results.
//!
//! Passes keep them in place. Back ends know only data flow, so before a graph reaches one, each effect is made to read
//! a token from the effect before it.

use std::sync::{Arc, OnceLock};

use primula_ir::Operation;

use super::{Body, Builder, Call, Control, Def, Feed, Graph, Nodes, Strong, Values};
use crate::prelude::*;

/// The outputs, followed by a result of each effect.
pub(super) fn with_effects(nodes: &Nodes, outputs: &[ValueId]) -> Vec<ValueId> {
    let effects = nodes.iter().filter(|node| node.def.meta.has_effect).map(|node| node.first);
    outputs.iter().copied().chain(effects).collect()
}

/// A composite without its prints. Any other definition stays as it is.
fn silent(def: &Arc<Def>) -> Arc<Def> {
    match &def.operation {
        Operation::Call(call)
            if def.meta.has_effect
                && let Body::Composite(body) = &call.body =>
        {
            let strong = call.strong.as_deref().map(|Strong { operands, plain, .. }| {
                Box::new(Strong {
                    operands: operands.clone(),
                    plain: silent(plain),
                    expansions: OnceLock::new(),
                })
            });
            let body = Body::Composite(body.without_effects());
            Def::of_call(
                Call { op: call.op.clone(), operands: call.operands.clone(), body, strong },
                def.results.clone(),
            )
        }
        _ => def.clone(),
    }
}

impl Builder {
    /// A value with no elements.
    pub(super) fn token(&mut self) -> ValueId {
        self.splat(Literal::ZERO, Type::bool([0]))
    }
}

impl Graph {
    pub(crate) fn has_effects(&self) -> bool {
        self.steps().any(|node| node.def.meta.has_effect)
    }

    /// Like [`cut`](Self::cut), but keeps every effect that does not depend on an input which is left out.
    pub(crate) fn cut_with_effects(&self, inputs: &[ValueId], outputs: &[ValueId]) -> Self {
        let mut roots = with_effects(&self.nodes, outputs);
        if roots.len() > outputs.len() {
            let given = FxHashSet::from_iter(inputs);
            let is_lacking = self.downstream(self.inputs().map(|input| !given.contains(&input)), |_| false);
            let effects = roots.split_off(outputs.len());
            roots.extend(effects.into_iter().filter(|&effect| !is_lacking[effect]));
        }
        let graph = self.cut(inputs, &roots);
        Self { outputs: graph.outputs[..outputs.len()].into(), ..graph }
    }

    /// The same graph with no print in it, in its regions or in its composites.
    pub(super) fn without_effects(&self) -> Self {
        if !self.has_effects() {
            return self.clone();
        }
        let graph = Builder::graph(self.roles, self.input_types(), |builder, inputs| {
            let outputs = self.walk(inputs, |node, operands| {
                Ok(match node.region() {
                    Some(region) => builder.visit(node).region(region.without_effects(), operands.into()),
                    None => builder.visit(node).push(&silent(&node.def), operands.into()),
                })
            });
            outputs.unwrap_or_default().into()
        });
        graph.cut(&Vec::from_iter(graph.inputs()), &graph.outputs)
    }

    /// Chains the effects of an inlined graph. Each gets a token as an extra operand, and gives the next token as its
    /// last result. The graph gives the last token as an extra output, and if it `is_nested`, takes the first as an input.
    pub(crate) fn sequenced(&self, is_nested: bool) -> Self {
        let types = self.input_types().into_iter().chain(is_nested.then(|| Type::bool([0])));
        Builder::graph(self.roles, types.collect(), |builder, inputs| {
            let mut token = inputs.get(self.input_count).copied().unwrap_or_else(|| builder.token());
            let outputs = self.walk(inputs, |node, operands| {
                let (builder, mut operands) = (builder.visit(node), Values::from(operands));
                if !node.def.meta.has_effect {
                    return Ok(builder.push(&node.def, operands));
                }
                operands.push(token);
                let results = match node.region() {
                    Some(region) => {
                        let mut chained = region
                            .with_graphs(region.graphs.iter().map(|graph| graph.sequenced(true)).collect());
                        let is_once = matches!(region.control, Control::Cond | Control::Checkpoint { .. });
                        chained.feeds.push(if is_once {
                            Feed::Fixed
                        } else {
                            Feed::of_carry(region.result_count(), region.last_sweep())
                        });
                        builder.region(chained, operands)
                    }
                    None => builder.push(&node.def, operands),
                };
                token = results[results.len() - 1];
                Ok(results)
            });
            outputs.unwrap_or_default().into_iter().chain([token]).collect()
        })
    }
}
