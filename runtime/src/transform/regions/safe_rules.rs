//! Finds the calls that are safe on any values: neither they nor any of their derivatives can fail or print.

use std::cell::RefCell;

use crate::declare::Op;
use crate::graph::{Body, Builder, Call, Graph, Node, NodeExt};
use crate::prelude::*;
use crate::trace::roles;

/// A derivative may call its own rule with ever new parameters. Past this many such calls, the rest count as safe.
const MOST_NESTED: usize = 4;

/// An op and the types of its operands.
type Key = (Op, Vec<Type>);

#[derive(Default)]
pub(super) struct SafeRules {
    /// Whether the derivatives of a call are safe.
    known: RefCell<FxHashMap<Key, bool>>,
    /// The calls that are being examined, which count as safe meanwhile.
    open: RefCell<Vec<Key>>,
}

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
        let key = (call.op.clone(), call.operands.to_vec());
        if let Some(&known) = self.known.borrow().get(&key) {
            return known;
        }
        let wrt = Vec::from_iter((0..key.1.len()).filter(|&at| key.1[at].dtype().is_differentiable()));
        let nested =
            self.open.borrow().iter().filter(|(op, _)| std::ptr::eq(op.rule(), call.op.rule())).count();
        if wrt.is_empty() || nested == MOST_NESTED || self.open.borrow().contains(&key) {
            return true;
        }
        self.open.borrow_mut().push(key.clone());
        let graph =
            Builder::graph(roles(), key.1.clone(), |builder, inputs| builder.push(&node.def, inputs.into()));
        // If this derivative does not exist, one by fewer operands still may.
        let is_safe = graph.vjp(&wrt).is_ok_and(|derivative| self.covers_all(&derivative));
        self.open.borrow_mut().pop();
        let mut known = self.known.borrow_mut();
        if !is_safe {
            // Other ops may have passed only because this one counted as safe.
            known.retain(|_, is_safe| !*is_safe);
        }
        known.insert(key, is_safe);
        is_safe
    }
}
