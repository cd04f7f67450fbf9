//! The front end's IR: a flat list of nodes in SSA form, in topological order.
//!
//! `node` defines what a node computes, and `region` adds helpers for control flow. `builder` constructs graphs with
//! CSE, and `strong` guards the calls that take tangents. `analysis` and `flow` answer queries for the passes,
//! `effects` keeps and orders prints, `drawing` makes pictures, and `pairwise` helps evaluators with long sums.

mod analysis;
mod builder;
pub(crate) mod drawing;
mod effects;
mod flow;
mod node;
mod pairwise;
mod reach;
mod region;
mod strong;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use primula_ir::ssa;

pub(crate) use self::analysis::{NodeExt, is_free_to_rematerialize};
pub(crate) use self::builder::Builder;
pub(crate) use self::flow::{Fixpoint, Fixpoints, Need, RegionFlow, add_marks};
use self::node::Identity;
pub(crate) use self::node::{ArrayKernel, Body, Call, DefExt, Linearized, Strong, Types};
pub(crate) use self::pairwise::PartialSums;
pub(crate) use self::reach::SEARCH_ROUND;
pub(crate) use self::region::{Marks, RegionExt, Wire, ranks};
pub(crate) use self::strong::Positions;
use crate::declare::{Operator, Roles};
use crate::prelude::*;
pub(crate) use primula_ir::{Control, Feed, Values, marked};

pub(crate) type Def = ssa::Def<Graph>;
pub(crate) type Node = ssa::Node<Graph>;
pub(crate) type Nodes = ssa::Nodes<Graph>;
pub(crate) type Region = ssa::Region<Graph>;

/// A function from arrays to arrays, with static shapes.
///
/// A graph comes from `trace` or from a transform of another graph, and prints as a listing. Equal computations appear
/// once, and unused ones not at all. `{:#}` adds the source line of each node. Clones are cheap.
///
/// ```
/// # use primula::prelude::*;
/// let cube = trace([Type::f64([])], |[x]| x * x * x)?;
/// let curvature = cube.grad(&[0])?.grad(&[0])?.compile()?;
/// assert_eq!(curvature.run(&[&2.0.into()])?, [12.0.into()]);
/// # Ok::<(), primula::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    pub(crate) nodes: Arc<Nodes>,
    /// The first values are the inputs.
    pub(crate) input_count: usize,
    pub(crate) outputs: Arc<[ValueId]>,
    pub(crate) roles: &'static Roles,
}

impl Graph {
    /// The types of the inputs.
    pub fn input_types(&self) -> Vec<Type> {
        Ssa::input_types(self)
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> Vec<Type> {
        Ssa::output_types(self)
    }

    /// The number of ops. Inputs and constants are not counted, a composite counts as one, and the body of
    /// a loop counts once.
    pub fn op_count(&self) -> usize {
        let nested = self.steps().filter_map(Node::region).flat_map(|region| &region.graphs);
        self.steps().filter(|node| node.call().is_some()).count() + nested.map(Self::op_count).sum::<usize>()
    }

    /// The graph that has only these outputs, in this order, and so does not compute the others.
    pub fn select_outputs(&self, outputs: &[usize]) -> Result<Self> {
        let total = self.outputs.len();
        if let Some(index) = outputs.iter().find(|&&index| index >= total) {
            bail!("select_outputs: there is no output {index}; the graph has {}", count(total, "output"));
        }
        Ok(self.with_outputs(&Vec::from_iter(outputs.iter().map(|&index| self.outputs[index]))))
    }

    /// Interprets the graph over any domain `T`. `visit` maps the operands of each node to its results.
    pub(crate) fn walk<T: Clone + Default, R: IntoIterator<Item = T>>(
        &self,
        inputs: &[T],
        mut visit: impl FnMut(&Node, &[T]) -> Result<R>,
    ) -> Result<Vec<T>> {
        let (mut values, mut operands) = (self.table(inputs.iter().cloned()), Vec::new());
        for node in self.steps() {
            operands.clear();
            operands.extend(node.operands.iter().map(|&operand| values[operand].clone()));
            node.results().zip(visit(node, &operands)?).for_each(|(value, result)| values[value] = result);
        }
        Ok(self.outputs.iter().map(|&output| values[output].clone()).collect())
    }

    /// The graph that computes these values from the same inputs.
    pub(crate) fn with_outputs(&self, outputs: &[ValueId]) -> Self {
        self.cut_with_effects(&Vec::from_iter(self.inputs()), outputs)
    }

    /// The graph that also takes these values as inputs, in place of computing them.
    pub(crate) fn with_extra_inputs(&self, values: &[ValueId]) -> Self {
        self.cut_with_effects(&Vec::from_iter(self.inputs().chain(values.iter().copied())), &self.outputs)
    }

    /// Structural equality: whether both graphs have the same nodes in the same order.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let are_same = |(a, b): (&Node, &Node)| a.operands == b.operands && a.def.is_same(&b.def);
        self.outputs == other.outputs
            && self.steps().len() == other.steps().len()
            && self.input_types() == other.input_types()
            && self.steps().zip(other.steps()).all(are_same)
    }

    /// A structural hash that is consistent with [`is_same`](Self::is_same).
    pub(crate) fn hash_nodes(&self, state: &mut impl Hasher) {
        self.steps().for_each(|node| (node.def.meta.hash, &node.operands).hash(state));
        self.outputs.hash(state);
    }

    /// The graph that computes `outputs` from `inputs`, which may be any values. It drops each effect that they do not need.
    pub(crate) fn cut(&self, inputs: &[ValueId], outputs: &[ValueId]) -> Self {
        let (nodes, outputs) = self.nodes.cut(inputs, outputs);
        Self { nodes: Arc::new(nodes), input_count: inputs.len(), outputs, roles: self.roles }
    }
}

impl Ssa for Graph {
    type Call = Call;
    type Meta = Identity;

    fn parts(&self) -> (&Nodes, usize, &[ValueId]) {
        (&self.nodes, self.input_count, &self.outputs)
    }

    fn adds_to(&self, call: &Call, _: usize) -> bool {
        self.roles.plays(&call.op, Operator::Add) && call.operands[0] == call.operands[1]
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ssa::write_listing(f, "graph", self, |call, operands| {
            let text = call.op.call(operands);
            if call.is_linearized() { format!("linearized {text}") } else { text }
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
