//! The arena of nodes, and dead code elimination on it.

use std::sync::Arc;

use super::{Def, Operation, Region, Site};
use crate::define_id;
use crate::prelude::*;

define_id! {
    /// An input of a graph, or one result of a node.
    ValueId, "v"
}

define_id! {
    /// A node of a graph.
    NodeId, "n"
}

/// The operands or the results of one node.
pub type Values = SmallVec<[ValueId; 4]>;

pub struct Node<G: Ssa> {
    pub def: Arc<Def<G>>,
    pub operands: Values,
    /// The first result. The others have the ids that follow.
    pub first: ValueId,
    pub site: Site,
}

impl<G: Ssa> Node<G> {
    pub fn results(&self) -> impl ExactSizeIterator<Item = ValueId> + Clone + use<G> {
        (self.first.index()..self.first.index() + self.def.results.len()).map(ValueId::new)
    }

    /// Maps each operand. One and two operands have fast paths, since every pass calls this for every node.
    #[inline]
    pub fn map_operands(&self, mut f: impl FnMut(ValueId) -> ValueId) -> Values {
        match self.operands[..] {
            [a] => Values::from_buf_and_len([f(a); 4], 1),
            [a, b] => Values::from_buf_and_len([f(a), f(b), a, a], 2),
            ref operands => operands.iter().copied().map(f).collect(),
        }
    }

    pub fn call(&self) -> Option<&G::Call> {
        self.def.call()
    }

    pub fn region(&self) -> Option<&Region<G>> {
        self.def.region()
    }
}

/// The nodes of a finished graph, or of one being built.
pub struct Nodes<G: Ssa> {
    nodes: IdVec<NodeId, Node<G>>,
    owners: IdVec<ValueId, NodeId>,
}

impl<G: Ssa> Default for Nodes<G> {
    fn default() -> Self {
        Self { nodes: IdVec::default(), owners: IdVec::default() }
    }
}

impl<G: Ssa> Nodes<G> {
    pub fn iter(&self) -> std::slice::Iter<'_, Node<G>> {
        self.nodes.values()
    }

    pub fn owner(&self, value: ValueId) -> &Node<G> {
        &self.nodes[self.owners[value]]
    }

    /// A table with `initial` for each value.
    pub fn table<T: Clone>(&self, initial: T) -> IdVec<ValueId, T> {
        self.owners.table(initial)
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        let node = self.owner(value);
        &node.def.results[value.index() - node.first.index()]
    }

    /// The number that fills this value, if the value is a splat constant.
    pub fn splat(&self, value: ValueId) -> Option<Literal> {
        if let Operation::Splat(literal) = self.owner(value).def.operation { Some(literal) } else { None }
    }

    #[inline]
    pub fn push(&mut self, def: Arc<Def<G>>, operands: Values, site: Site) -> &Node<G> {
        let (id, first) = (self.nodes.next_id(), self.owners.next_id());
        for _ in &def.results {
            self.owners.push(id);
        }
        self.nodes.push(Node { def, operands, first, site });
        &self.nodes[id]
    }

    /// Copies the nodes, and replaces each definition by its translation, which must have the same result types.
    pub fn translated<H: Ssa>(
        &self,
        mut translate: impl FnMut(&Node<G>) -> Result<Arc<Def<H>>>,
    ) -> Result<Nodes<H>> {
        let mut nodes = IdVec::default();
        nodes.reserve(self.nodes.len());
        for node in self.iter() {
            let operands = node.map_operands(|operand| operand);
            nodes.push(Node { def: translate(node)?, operands, first: node.first, site: node.site });
        }
        Ok(Nodes { nodes, owners: self.owners.clone() })
    }

    /// Marks the nodes that the outputs depend on. The search stops at values for which `is_given` holds.
    fn live(&self, is_given: impl Fn(ValueId) -> bool, outputs: &[ValueId]) -> IdVec<NodeId, bool> {
        let mut live = self.nodes.table(false);
        let need = |live: &mut IdVec<NodeId, bool>, values: &[ValueId]| {
            for &value in values.iter().filter(|&&value| !is_given(value)) {
                live[self.owners[value]] = true;
            }
        };
        need(&mut live, outputs);
        for (id, node) in self.nodes.iter().rev() {
            if live[id] {
                need(&mut live, &node.operands);
            }
        }
        live
    }

    /// Like [`cut`](Self::cut), but skips the copy if the inputs already come first and no node is dead.
    pub fn trimmed(self, inputs: &[ValueId], outputs: &[ValueId]) -> (Self, Arc<[ValueId]>) {
        let are_first = inputs.iter().enumerate().all(|(index, input)| input.index() == index);
        if are_first && self.live(|_| false, outputs).values().skip(inputs.len()).all(|&is_live| is_live) {
            (self, outputs.into())
        } else {
            self.cut(inputs, outputs)
        }
    }

    /// Copies the live nodes between `inputs` and `outputs` to a new arena. Returns that arena and the outputs' ids in
    /// it.
    pub fn cut(&self, inputs: &[ValueId], outputs: &[ValueId]) -> (Self, Arc<[ValueId]>) {
        let mut copy = Self::default();
        let mut renamed: IdVec<ValueId, Option<ValueId>> = self.owners.table(None);
        for &input in inputs {
            renamed[input] = Some(copy.owners.next_id());
            let owner = self.owner(input);
            let is_input = matches!(owner.def.operation, Operation::Input);
            // Residuals are many, and most have the type of the previous input, so they share its definition.
            let alike = copy.iter().next_back().filter(|last| last.def.results[0] == *self.ty(input));
            let def = is_input.then_some(owner).or(alike).map(|node| node.def.clone());
            let def = def.unwrap_or_else(|| Def::input(self.ty(input).clone()));
            copy.push(def, Values::new(), Site::UNKNOWN);
        }

        let live = self.live(|value| renamed[value].is_some(), outputs);
        copy.nodes.reserve(live.values().filter(|&&is_live| is_live).count());
        let rename = |renamed: &IdVec<_, Option<_>>, value| renamed[value].expect("operands come first");
        for (_, node) in self.nodes.iter().filter(|&(id, _)| live[id]) {
            let operands = node.map_operands(|operand| rename(&renamed, operand));
            let new = copy.push(node.def.clone(), operands, node.site);
            for (old, new) in node.results().zip(new.results()) {
                renamed[old].get_or_insert(new);
            }
        }
        let outputs = outputs.iter().map(|&output| rename(&renamed, output)).collect();
        (copy, outputs)
    }
}
