//! The public, read-only view of a graph's nodes.

use std::fmt;
use std::ops::Range;

use primula_ir::Operation as Stored;

use crate::declare::{OpSet, Primitive, Rule};
use crate::graph::{self, Body, Builder, Control, Feed, Graph};
use crate::prelude::*;
use crate::transform::{RegionMap, as_scans};

impl Graph {
    /// The nodes, in topological order.
    ///
    /// Values are numbered from 0: first the inputs, and then the results of each node in turn.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<'_>> + DoubleEndedIterator {
        self.steps().map(|node| Node { graph: self, node })
    }

    /// The numbers of the values that are the outputs.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator {
        self.outputs.iter().map(|output| output.index())
    }
}

/// One step of a [`Graph`].
#[derive(Clone, Copy)]
pub struct Node<'g> {
    pub(super) graph: &'g Graph,
    pub(super) node: &'g graph::Node,
}

/// What a [`Node`] computes. Each nested graph has an input for each operand, and an output for each result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operation<'g> {
    /// An array filled with this scalar.
    Fill(Tensor),
    /// A constant array.
    Constant(&'g Tensor),
    /// An op.
    Call(Call<'g>),
    /// A nested graph to run, as for a checkpoint, or for a product that must keep a zero tangent zero.
    Graph(Graph),
    /// A branch: operand 0 chooses which graph runs.
    #[non_exhaustive]
    Cond {
        /// The graph that runs if operand 0 is true.
        if_true: &'g Graph,
        /// The graph that runs if operand 0 is false.
        if_false: &'g Graph,
    },
    /// A loop over the first axis of some operands. An output that is not carried is stacked along a new first axis.
    #[non_exhaustive]
    Scan {
        /// The body.
        step: &'g Graph,
        /// One for each operand.
        feeds: &'g [Feed],
        /// The number of steps.
        length: usize,
        /// Whether the slices are read, and the stacks written, from the last to the first.
        is_reversed: bool,
    },
    /// A loop that continues while input 0 of its body is true. That input and every output are carried.
    #[non_exhaustive]
    While {
        /// The body.
        step: &'g Graph,
        /// One for each operand.
        feeds: &'g [Feed],
        /// The limit on the number of steps, if any. It is an error if the condition still holds after that many.
        bound: Option<usize>,
    },
}

impl<'g> Node<'g> {
    /// The numbers of the values that it reads.
    pub fn operands(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + use<'g> {
        self.node.operands.iter().map(|operand| operand.index())
    }

    /// The numbers of the values that it gives.
    pub fn results(&self) -> Range<usize> {
        self.node.first.index()..self.node.first.index() + self.node.def.results.len()
    }

    /// The types of those values.
    pub fn result_types(&self) -> &'g [Type] {
        &self.node.def.results
    }

    /// What the node computes. It is an error if expressing that needs a rule which an op lacks.
    pub fn operation(&self) -> Result<Operation<'g>> {
        let Some(guarded) = self.expansions().first() else { return self.unguarded() };
        Ok(Operation::Graph(guarded.clone()))
    }

    pub(super) fn unguarded(&self) -> Result<Operation<'g>> {
        Ok(match &self.node.def.operation {
            Stored::Input => unreachable!("inputs are not among a graph's steps"),
            Stored::Splat(value) => {
                Operation::Fill(Tensor::of_literal(*value, self.result_types()[0].dtype()))
            }
            Stored::Constant(tensor) => Operation::Constant(tensor),
            Stored::Call(call) => match &call.body {
                Body::Linearized(linearized) => {
                    Operation::Graph(linearized.forward().map_err(|e| call.blame(e))?)
                }
                _ => Operation::Call(Call { node: *self, call }),
            },
            Stored::Region(region) => {
                let (step, feeds) = (&region.graphs[0], &region.feeds[..]);
                match region.control {
                    Control::Cond => Operation::Cond { if_true: step, if_false: &region.graphs[1] },
                    Control::Scan { length, is_reversed, .. } => {
                        Operation::Scan { step, feeds, length, is_reversed }
                    }
                    Control::While { .. } if region.last_sweep() > 0 => {
                        Operation::Graph(as_scans(region, self.node.site)?)
                    }
                    Control::While { bound, .. } => Operation::While { step, feeds, bound },
                    Control::Checkpoint { .. } => Operation::Graph(step.clone()),
                    Control::Map { .. } => Operation::Graph(region.batched()?),
                }
            }
        })
    }
}

/// An op with its parameters and types. It prints as in `reduce_sum(f32[2, 3], axes=[0])`.
///
/// The operands have been promoted. Those of a lane or scalar op are still to be broadcast, by NumPy's rule.
#[derive(Clone, Copy)]
pub struct Call<'g> {
    node: Node<'g>,
    call: &'g graph::Call,
}

impl<'g> Call<'g> {
    /// The op's name, form and rules.
    pub fn rule(&self) -> &'static Rule {
        self.call.op.rule()
    }

    /// The op as a member of a set, to `match` on. An op outside the set gives `None`, even if it has a member's name.
    pub fn kind<S: OpSet>(&self) -> Option<S> {
        S::from_rule(self.rule())
    }

    /// The op with its parameters as fields, or an error if it is not a `P`.
    pub fn params<P: Primitive>(&self) -> Result<&'g P> {
        ensure!(self.rule() == P::RULE, "this op is `{}`, not `{}`", self.rule().name(), P::RULE.name());
        Ok(self.call.op.get())
    }

    /// The types of the operands.
    pub fn operand_types(&self) -> &'g [Type] {
        &self.call.operands
    }

    /// The types of the results.
    pub fn result_types(&self) -> &'g [Type] {
        self.node.result_types()
    }

    /// For a composite, the same function in other ops.
    pub fn body(&self) -> Option<&'g Graph> {
        if let Body::Composite(body) = &self.call.body { Some(body) } else { None }
    }

    /// A graph that holds only this call, so that Primula can run an op that the runtime lacks.
    pub fn to_graph(&self) -> Graph {
        let Node { graph, node } = self.node;
        Builder::graph(graph.roles, self.operand_types().to_vec(), |builder, inputs| {
            builder.push(&node.def, inputs.into())
        })
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.call.op.call(self.operand_types()))
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Node");
        fields.field("operation", &self.operation()).field("operands", &Vec::from_iter(self.operands()));
        fields.field("results", &self.results()).finish()
    }
}
