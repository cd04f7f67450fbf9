//! Builds a graph, with CSE by hash-consing: a node that equals an existing one is not added again.

use std::hash::BuildHasher;
use std::panic::Location;
use std::sync::Arc;

use hashbrown::HashTable;
use primula_ir::{Interner, Site};
use rustc_hash::FxBuildHasher;

use super::effects::with_effects;
use super::strong::GuardedCalls;
use super::{Call, Def, Graph, Node, Nodes, Region, Values};
use crate::declare::{Op, Operator, Roles};
use crate::prelude::*;

pub(crate) struct Builder {
    pub nodes: Nodes,
    pub roles: &'static Roles,
    /// Whether the graph will not be differentiated, so that even calls marked `is_distinct` may be merged.
    pub is_final: bool,
    /// The source location of the nodes that are added next.
    pub site: Site,
    /// Whether a rule or a composite is being expanded. Its nodes all get the site of its call.
    pub is_pinned: bool,
    inputs: Vec<ValueId>,
    interned: Interner,
    calls: HashTable<Arc<Def>>,
    operators: Vec<(Operator, Op)>,
    pub(super) guarded: GuardedCalls,
    /// The results that `save!` blocks are known to have, each with its graph, by the operands that the graph reads.
    pub saved: FxHashMap<Values, Vec<(Graph, Values)>>,
}

impl Builder {
    pub fn new(roles: &'static Roles) -> Self {
        let (nodes, inputs, interned, calls, operators, guarded, saved) = Default::default();
        Self {
            nodes,
            roles,
            is_final: false,
            site: Site::UNKNOWN,
            is_pinned: false,
            inputs,
            interned,
            calls,
            operators,
            guarded,
            saved,
        }
    }

    /// Builds a graph by running `body` on inputs of these types, without opening a trace.
    pub fn graph(
        roles: &'static Roles,
        types: Vec<Type>,
        body: impl FnOnce(&mut Self, &[ValueId]) -> Values,
    ) -> Graph {
        let mut builder = Self::new(roles);
        let inputs = Vec::from_iter(types.into_iter().map(|ty| builder.input(ty)));
        let outputs = body(&mut builder, &inputs);
        builder.finish(&outputs)
    }

    pub fn input(&mut self, ty: Type) -> ValueId {
        let value = self.nodes.push(Def::input(ty), Values::new(), Site::UNKNOWN).first;
        self.inputs.push(value);
        value
    }

    pub fn splat(&mut self, value: Literal, ty: Type) -> ValueId {
        self.push(&Def::splat(value, ty), Values::new())[0]
    }

    /// Like [`add`](Self::add), but returns the node's results.
    #[inline]
    pub fn push(&mut self, def: &Arc<Def>, operands: Values) -> Values {
        let mut results = Values::new();
        self.add(def, operands).results().for_each(|result| results.push(result));
        results
    }

    /// Adds a region and returns its results. A region with no results is dropped, unless it has effects.
    pub fn region(&mut self, region: Region, operands: Values) -> Values {
        if region.result_count() > 0 {
            return self.push(&Def::of_region(region), operands);
        }
        if region.has_effects() {
            // Every node needs a result.
            let graphs = region.graphs.iter().map(|graph| {
                Self::graph(self.roles, graph.input_types(), |builder, inputs| {
                    builder.inline(graph, inputs);
                    smallvec![builder.token()]
                })
            });
            self.push(&Def::of_region(region.with_graphs(graphs.collect())), operands);
        }
        Values::new()
    }

    /// Returns the existing node with this definition and these operands, or adds one.
    #[inline]
    pub fn add(&mut self, def: &Arc<Def>, operands: Values) -> &Node {
        let nodes = self.nodes.iter().as_slice();
        let is_same = |index: usize| {
            let node = &nodes[index];
            node.def.meta.hash == def.meta.hash && node.operands.iter().eq(&operands) && node.def.is_same(def)
        };
        let latest = operands.iter().max().map(|operand| operand.index());
        let hash = || FxBuildHasher.hash_one((def.meta.hash, &operands));
        let found = match def.meta.is_distinct && !self.is_final || def.meta.has_effect {
            true => None,
            false => self.interned.find_or_insert(nodes.len(), latest, hash, is_same),
        };
        match found {
            Some(index) => &self.nodes.iter().as_slice()[index],
            None => self.nodes.push(def.clone(), operands, self.site),
        }
    }

    /// Attributes the next nodes to the source location of the node that a pass is visiting, unless the site is pinned.
    #[inline]
    pub fn visit(&mut self, node: &Node) -> &mut Self {
        if !self.is_pinned {
            self.site = node.site;
        }
        self
    }

    /// Attributes the next nodes to a call in the user's code, unless the site is pinned.
    pub fn locate(&mut self, op: &'static str, location: &'static Location<'static>) {
        if !self.is_pinned {
            self.site = Site::new(op, location);
        }
    }

    /// Inlines a graph with these values for its inputs, and returns its outputs.
    pub fn inline(&mut self, graph: &Graph, inputs: &[ValueId]) -> Vec<ValueId> {
        let mut values = inputs.into();
        self.replay(graph, &mut values);
        graph.outputs.iter().map(|&output| values[output.index()]).collect()
    }

    /// Inlines a graph. `values` holds its inputs on entry, and the copy of each other value is appended in order.
    #[inline]
    pub fn replay(&mut self, graph: &Graph, values: &mut SmallVec<[ValueId; 16]>) {
        assert_eq!(values.len(), graph.input_count);
        let site = self.site;
        for node in graph.steps() {
            let copy = self.visit(node).add(&node.def, node.map_operands(|operand| values[operand.index()]));
            copy.results().for_each(|result| values.push(result));
        }
        self.site = site;
    }

    /// The op that plays a role.
    pub fn operator(&mut self, operator: Operator) -> Result<&Op> {
        let index = self.operators.iter().take_while(|&&(known, _)| known != operator).count();
        if index == self.operators.len() {
            self.operators.push((operator, self.roles.operator(operator)?));
        }
        Ok(&self.operators[index].1)
    }

    /// Looks up the cached instantiation of an op for the types of these operands.
    pub fn find_call(&self, op: &Op, operands: &[ValueId]) -> Option<Arc<Def>> {
        let types = || operands.iter().map(|&operand| self.nodes.ty(operand));
        let matches = |call: &Call| call.op == *op && call.operands.iter().eq(types());
        self.calls.find(Call::hash(op, types()), |def| def.call().is_some_and(matches)).cloned()
    }

    pub fn remember_call(&mut self, def: &Arc<Def>) {
        self.calls.insert_unique(def.meta.hash, def.clone(), |def| def.meta.hash);
    }

    pub fn finish(self, outputs: &[ValueId]) -> Graph {
        let roots = with_effects(&self.nodes, outputs);
        let (nodes, roots) = self.nodes.trimmed(&self.inputs, &roots);
        let outputs = if roots.len() == outputs.len() { roots } else { roots[..outputs.len()].into() };
        Graph { nodes: Arc::new(nodes), input_count: self.inputs.len(), outputs, roles: self.roles }
    }
}
