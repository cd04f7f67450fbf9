//! Finds the calls that are safe on any values: neither they nor any of their derivatives can fail or print.

use std::cell::RefCell;

use crate::declare::Rule;
use crate::graph::{Body, Builder, Call, Graph, Node, NodeExt};
use crate::prelude::*;
use crate::trace::roles;

/// Whether each op's derivatives are safe, by its rule and the type of its result. An op counts as safe while its own rules are examined.
#[derive(Default)]
pub(super) struct SafeRules(RefCell<FxHashMap<(*const Rule, DType), bool>>);

impl SafeRules {
    /// A `vjp!` is never safe, since it need not keep a zero cotangent zero.
    pub fn covers(&self, node: &Node) -> bool {
        !(node.may_fail() || node.def.meta.has_effect || node.def.meta.is_distinct)
            && match (node.region(), node.call()) {
                (Some(region), _) => region.graphs.iter().all(|graph| self.covers_all(graph)),
                (_, Some(Call { body: Body::Array { .. }, .. }) | None) => true,
                (_, Some(call)) => self.covers_derivative(node, call),
            }
    }

    fn covers_all(&self, graph: &Graph) -> bool {
        graph.steps().all(|node| self.covers(node))
    }

    fn covers_derivative(&self, node: &Node, call: &Call) -> bool {
        let key = (std::ptr::from_ref(call.op.rule()), node.def.results[0].dtype());
        if let Some(&known) = self.0.borrow().get(&key) {
            return known;
        }
        self.0.borrow_mut().insert(key, true);
        let graph = Builder::graph(roles(), call.operands.to_vec(), |builder, inputs| {
            builder.push(&node.def, inputs.into())
        });
        let wrt = Vec::from_iter(
            (0..call.operands.len()).filter(|&at| call.operands[at].dtype().is_differentiable()),
        );
        // If there is no derivative, none will run.
        let is_safe = graph.vjp(&wrt).ok().is_none_or(|derivative| self.covers_all(&derivative));
        if !is_safe {
            // Other ops may have passed only because this one counted as safe.
            let mut known = self.0.borrow_mut();
            known.retain(|_, is_safe| !*is_safe);
            known.insert(key, false);
        }
        is_safe
    }
}
