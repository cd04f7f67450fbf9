//! Builds a graph, interning each node so that equal computations are one value.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Call, Def, Graph, NodeId, Nodes, ValueId, Values};
use crate::array::{Literal, Type};
use crate::primitive::{Op, Roles};

pub(crate) struct Builder {
    pub nodes: Nodes,
    pub roles: &'static Roles,
    inputs: Vec<ValueId>,
    interned: HashTable<(u64, NodeId)>,
    calls: HashTable<Arc<Def>>,
}

impl Builder {
    pub fn new(roles: &'static Roles) -> Self {
        let (interned, calls) = (HashTable::new(), HashTable::new());
        Self { nodes: Nodes::default(), roles, inputs: Vec::new(), interned, calls }
    }

    pub fn input(&mut self, ty: Type) -> ValueId {
        let id = self.nodes.push(Def::input(ty), Values::new());
        let value = self.nodes.nodes[id].first;
        self.inputs.push(value);
        value
    }

    pub fn splat(&mut self, value: Literal, ty: Type) -> ValueId {
        self.push(&Def::splat(value, ty), Values::new())[0]
    }

    /// The results of this node, which is added unless the graph has it.
    pub fn push(&mut self, def: &Arc<Def>, operands: Values) -> Values {
        let hash = FxBuildHasher.hash_one((def.hash, &operands));
        let nodes = &mut self.nodes;
        let is_same = |&(other, id): &(u64, NodeId)| {
            other == hash && nodes.nodes[id].operands == operands && nodes.nodes[id].def.is_same(def)
        };
        let entry = self.interned.entry(hash, is_same, |&(hash, _)| hash);
        let (_, id) = *entry.or_insert_with(|| (hash, nodes.push(def.clone(), operands))).get();
        nodes.nodes[id].results().collect()
    }

    /// Copies in a graph with these values for its inputs, and returns its outputs.
    pub fn inline(&mut self, graph: &Graph, inputs: &[ValueId]) -> Vec<ValueId> {
        let mut values = graph.table(inputs.iter().copied());
        for node in graph.steps() {
            let results =
                self.push(&node.def, node.operands.iter().map(|&operand| values[operand]).collect());
            node.results().zip(results).for_each(|(old, new)| values[old] = new);
        }
        graph.outputs.iter().map(|&output| values[output]).collect()
    }

    /// The op as it was instantiated for operands of these types, if it has been.
    pub fn find_call(&self, op: &Op, operands: &[ValueId]) -> Option<Arc<Def>> {
        let types = || operands.iter().map(|&operand| self.nodes.ty(operand));
        let matches = |call: &Call| call.op == *op && call.operands.iter().eq(types());
        self.calls.find(Call::hash(op, types()), |def| def.call().is_some_and(matches)).cloned()
    }

    pub fn remember_call(&mut self, def: &Arc<Def>) {
        self.calls.insert_unique(def.hash, def.clone(), |def| def.hash);
    }

    pub fn finish(self, outputs: &[ValueId]) -> Graph {
        self.nodes.cut(&self.inputs, outputs, self.roles)
    }
}
