//! The graph: a flat list of nodes in SSA form, each after its operands.

mod analysis;
mod builder;
pub(crate) mod drawing;
mod flow;
mod listing;
mod node;
mod region;
mod strong;
mod sums;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use builder::Builder;
pub(crate) use flow::{Finding, Findings, Need, add_marks};
pub(crate) use node::{ArrayKernel, Body, Call, Def, Linearized, Node, Operation, Strong};
pub use region::Feed;
pub(crate) use region::{Control, Marks, Region, Wire, marked, ranks};
pub(crate) use strong::Positions;
pub(crate) use sums::{BLOCK, PartialSums};

use crate::array::{Literal, Type};
use crate::error::{Result, count};
use crate::ids::{Id, IdVec, define_id};
use crate::primitive::Roles;

define_id! {
    /// An input of a graph, or one result of a node.
    ValueId, "v"
}

define_id! {
    /// A node of a graph.
    NodeId, "n"
}

/// The operands or the results of one node.
pub(crate) type Values = SmallVec<[ValueId; 4]>;

/// A function from arrays to arrays, with static shapes.
///
/// It comes from `trace` or from a transform of another graph, and prints as a listing. Equal
/// computations appear once, and unused ones not at all. Clones are cheap.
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
        self.inputs().map(|input| self.nodes.ty(input).clone()).collect()
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|&output| self.nodes.ty(output).clone()).collect()
    }

    /// The number of ops. Inputs and constants are not counted, a composite counts as one, and the body of
    /// a loop counts once.
    pub fn op_count(&self) -> usize {
        let nested = self.steps().filter_map(Node::region).flat_map(|region| &region.graphs);
        self.steps().filter(|node| node.call().is_some()).count() + nested.map(Self::op_count).sum::<usize>()
    }

    /// The graph that has only these outputs, in this order, and so does not compute the others.
    pub fn select_outputs(&self, outputs: &[usize]) -> Result<Self> {
        let select = |&index: &usize| match self.outputs.get(index) {
            Some(&output) => Ok(output),
            None => bail!(
                "select_outputs: there is no output {index}; the graph has {}",
                count(self.outputs.len(), "output")
            ),
        };
        let outputs: Vec<_> = outputs.iter().map(select).collect::<Result<_>>()?;
        Ok(self.with_outputs(&outputs))
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.input_count).map(ValueId::new)
    }

    /// The nodes after the inputs.
    pub(crate) fn steps(&self) -> std::slice::Iter<'_, Node> {
        self.nodes.iter().as_slice()[self.input_count..].iter()
    }

    /// A table with these entries for the inputs, and the default for every other value.
    pub(crate) fn table<T: Clone + Default>(&self, inputs: impl IntoIterator<Item = T>) -> IdVec<ValueId, T> {
        let mut table = self.nodes.owners.table(T::default());
        self.inputs().zip(inputs).for_each(|(input, entry)| table[input] = entry);
        table
    }

    /// Follows the graph from what stands for its inputs to what stands for its outputs. `visit` does so for each node.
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
        self.cut(&Vec::from_iter(self.inputs()), outputs)
    }

    /// The graph that also takes these values as inputs, in place of computing them.
    pub(crate) fn given(&self, values: &[ValueId]) -> Self {
        self.cut(&Vec::from_iter(self.inputs().chain(values.iter().copied())), &self.outputs)
    }

    /// Whether both have the same nodes in the same order.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let are_same = |(a, b): (&Node, &Node)| a.operands == b.operands && a.def.is_same(&b.def);
        self.outputs == other.outputs
            && self.steps().len() == other.steps().len()
            && self.input_types() == other.input_types()
            && self.steps().zip(other.steps()).all(are_same)
    }

    /// Agrees with [`is_same`](Self::is_same).
    fn hash_nodes(&self, state: &mut impl Hasher) {
        self.steps().for_each(|node| (node.def.hash, &node.operands).hash(state));
        self.outputs.hash(state);
    }

    /// The graph that computes `outputs` from `inputs`, which may be any values.
    pub(crate) fn cut(&self, inputs: &[ValueId], outputs: &[ValueId]) -> Self {
        self.nodes.cut(inputs, outputs, self.roles)
    }
}

/// The nodes of a finished graph, or of one being built.
#[derive(Default)]
pub(crate) struct Nodes {
    nodes: IdVec<NodeId, Node>,
    owners: IdVec<ValueId, NodeId>,
}

impl Nodes {
    pub fn iter(&self) -> std::slice::Iter<'_, Node> {
        self.nodes.values()
    }

    pub fn owner(&self, value: ValueId) -> &Node {
        &self.nodes[self.owners[value]]
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        let node = self.owner(value);
        &node.def.results[value.index() - node.first.index()]
    }

    /// The number that fills this value, if it is such a constant.
    pub fn splat(&self, value: ValueId) -> Option<Literal> {
        if let Operation::Splat(literal) = self.owner(value).def.operation { Some(literal) } else { None }
    }

    #[inline]
    fn push(&mut self, def: Arc<Def>, operands: Values) -> NodeId {
        let (id, first) = (self.nodes.next_id(), self.owners.next_id());
        for _ in &def.results {
            self.owners.push(id);
        }
        self.nodes.push(Node { def, operands, first })
    }

    /// Marks the nodes that lie between the outputs and the values that are given.
    fn live(&self, is_given: impl Fn(ValueId) -> bool, outputs: &[ValueId]) -> IdVec<NodeId, bool> {
        let mut live = self.nodes.table(false);
        let need = |live: &mut IdVec<NodeId, bool>, values: &[ValueId]| {
            values
                .iter()
                .filter(|&&value| !is_given(value))
                .for_each(|&value| live[self.owners[value]] = true);
        };
        need(&mut live, outputs);
        for (id, node) in self.nodes.iter().rev() {
            if live[id] {
                need(&mut live, &node.operands);
            }
        }
        live
    }

    /// Like [`cut`](Self::cut), but with no copy if that would be the same.
    fn into_graph(self, inputs: &[ValueId], outputs: &[ValueId], roles: &'static Roles) -> Graph {
        let are_first = inputs.iter().enumerate().all(|(index, input)| input.index() == index);
        if are_first && self.live(|_| false, outputs).values().skip(inputs.len()).all(|&is_live| is_live) {
            Graph { nodes: Arc::new(self), input_count: inputs.len(), outputs: outputs.into(), roles }
        } else {
            self.cut(inputs, outputs, roles)
        }
    }

    /// Copies the nodes that lie between `inputs` and `outputs`, which leaves dead code behind.
    fn cut(&self, inputs: &[ValueId], outputs: &[ValueId], roles: &'static Roles) -> Graph {
        let mut copy = Self::default();
        let mut renamed: IdVec<ValueId, Option<ValueId>> = self.owners.table(None);
        for &input in inputs {
            renamed[input] = Some(copy.owners.next_id());
            let owner = self.owner(input);
            let is_input = matches!(owner.def.operation, Operation::Input);
            // Residuals are many, and mostly of the type of the one before.
            let alike = copy.iter().next_back().filter(|last| last.def.results[0] == *self.ty(input));
            let def = is_input.then_some(owner).or(alike).map(|node| node.def.clone());
            copy.push(def.unwrap_or_else(|| Def::input(self.ty(input).clone())), Values::new());
        }

        let live = self.live(|value| renamed[value].is_some(), outputs);
        copy.nodes.reserve(live.values().filter(|&&is_live| is_live).count());
        let rename = |renamed: &IdVec<_, Option<_>>, value| renamed[value].expect("operands come first");
        for (_, node) in self.nodes.iter().filter(|&(id, _)| live[id]) {
            let id = copy.push(node.def.clone(), node.map_operands(|operand| rename(&renamed, operand)));
            for (old, new) in node.results().zip(copy.nodes[id].results()) {
                renamed[old].get_or_insert(new);
            }
        }
        let outputs = outputs.iter().map(|&output| rename(&renamed, output)).collect();
        Graph { nodes: Arc::new(copy), input_count: inputs.len(), outputs, roles }
    }
}
