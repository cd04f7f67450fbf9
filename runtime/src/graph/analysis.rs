//! Small analyses that several passes share.

use primula_ir::{Class, Operation};

use super::{Body, Control, Graph, Node};
use crate::prelude::*;

impl Graph {
    pub(crate) fn has_regions(&self) -> bool {
        self.steps().any(|node| node.region().is_some())
    }

    /// Whether a backward pass may compute values again, as it does for a checkpoint and for a `while_loop`.
    pub(crate) fn recomputes(&self) -> bool {
        self.steps().any(|node| match (node.region(), node.call().map(|call| &call.body)) {
            (Some(region), _) => {
                matches!(region.control, Control::Checkpoint { .. })
                    || region.last_sweep() > 0
                    || region.graphs.iter().any(Self::recomputes)
            }
            (_, Some(Body::Composite(body))) => body.recomputes(),
            _ => false,
        })
    }

    /// Whether it has the gradient of a loop with no bound, which cannot be emitted or run on a foreign runtime.
    pub(crate) fn has_growing_residuals(&self) -> bool {
        self.steps().any(|node| match (node.region(), node.call().map(|call| &call.body)) {
            (Some(region), _) => {
                region.control.is_unbounded() && region.last_sweep() > 0
                    || region.graphs.iter().any(Self::has_growing_residuals)
            }
            (_, Some(Body::Composite(body))) => body.has_growing_residuals(),
            _ => false,
        })
    }

    pub(super) fn has_distinct_calls(&self) -> bool {
        self.steps().any(|node| node.def.meta.is_distinct)
    }

    /// For each input, whether a node reads it or it is an output.
    pub(crate) fn used_inputs(&self) -> Vec<bool> {
        let uses = self.use_counts();
        self.inputs().map(|input| uses[input] > 0).collect()
    }

    /// The values to save so that the `late` nodes and `outputs` can be computed separately from the rest of the graph.
    ///
    /// A value that `is_available` is not saved. Constants, and views that are no smaller than their operands, are
    /// rematerialized instead of saved.
    pub(crate) fn frontier(
        &self,
        late: &IdVec<ValueId, bool>,
        outputs: impl Iterator<Item = ValueId>,
        is_available: impl Fn(ValueId) -> bool,
    ) -> Vec<ValueId> {
        let late_nodes = self.steps().filter(|node| node.results().any(|result| late[result]));
        let mut pending = Vec::from_iter(late_nodes.flat_map(|node| &node.operands).copied().chain(outputs));
        let (mut is_seen, mut kept) = (late.clone(), Vec::new());
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_seen[value], true) && !is_available(value) {
                match self.nodes.owner(value) {
                    node if is_free_to_rematerialize(node) => pending.extend(&node.operands),
                    _ => kept.push(value),
                }
            }
        }
        kept.sort_unstable();
        kept
    }

    /// Whether the graph could fail or loop forever on some input.
    pub(crate) fn may_fail(&self) -> bool {
        self.steps().any(Node::may_fail)
    }
}

#[easy_ext::ext(NodeExt)]
pub(crate) impl Node {
    fn may_fail(&self) -> bool {
        match &self.def.operation {
            Operation::Input | Operation::Splat(_) | Operation::Constant(_) => false,
            Operation::Region(region) => {
                matches!(region.control, Control::While { .. }) || region.graphs.iter().any(Graph::may_fail)
            }
            Operation::Call(call) => match &call.body {
                Body::Elementwise(program) => !program.calls.is_empty(),
                Body::Composite(body) => body.may_fail(),
                Body::Linearized(_) => true,
                Body::Array { class, .. } => {
                    matches!(class, None | Some(Class::Gather(_) | Class::Scatter(_)))
                }
            },
        }
    }
}

/// Whether a node costs nothing to recompute, and saving its result instead of its operands would save no memory.
pub(crate) fn is_free_to_rematerialize(node: &Node) -> bool {
    match &node.def.operation {
        Operation::Splat(_) | Operation::Constant(_) => true,
        Operation::Call(call) => {
            let Body::Array { class: Some(class), .. } = &call.body else { return false };
            matches!(class, Class::View(_) | Class::Sliding(_) | Class::Reshape | Class::Iota(_))
                && call.operands.iter().all(|operand| operand.size() <= node.def.results[0].size())
        }
        Operation::Input | Operation::Region(_) => false,
    }
}
