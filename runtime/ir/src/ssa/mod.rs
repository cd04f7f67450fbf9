//! The SSA structure that the front end's `Graph` and the back ends' `Module` share.
//!
//! Both are a flat list of nodes in topological order, and both nest through regions. They differ in what a call is.
//!
//! `nodes` has the arena, `region` the control flow and `site` the source locations. `sums` finds the accumulators of
//! loops, `sweeps` splits a transposed `while_loop`, and `listing` prints either form.

mod listing;
mod nodes;
mod region;
mod site;
mod sums;
mod sweeps;

use std::sync::Arc;

pub use self::listing::write_listing;
pub use self::nodes::{Node, Nodes, ValueId, Values};
pub use self::region::{Control, Feed, FeedExt, Purpose, Region, marked};
pub use self::site::{Label, Site};
pub use self::sums::{Accumulations, BLOCK, Chain, ELEMENTS_PER_TERM};
pub use self::sweeps::Sweep;
use crate::prelude::*;

/// A function from arrays to arrays in SSA form.
pub trait Ssa: Sized {
    /// What a call node runs.
    type Call;
    /// Extra data that this form keeps with each definition.
    type Meta: Default;

    /// The nodes, the number of leading values that are inputs, and the outputs.
    fn parts(&self) -> (&Nodes<Self>, usize, &[ValueId]);

    /// Whether the call's result is this operand plus terms that do not depend on it. The two differ at most by a reshape.
    fn adds_to(&self, call: &Self::Call, operand: usize) -> bool;

    fn inputs(&self) -> impl Iterator<Item = ValueId> + use<Self> {
        (0..self.parts().1).map(ValueId::new)
    }

    fn input_types(&self) -> Vec<Type> {
        self.inputs().map(|input| self.parts().0.ty(input).clone()).collect()
    }

    fn output_types(&self) -> Vec<Type> {
        let (nodes, _, outputs) = self.parts();
        outputs.iter().map(|&output| nodes.ty(output).clone()).collect()
    }

    /// The nodes after the inputs.
    fn steps(&self) -> std::slice::Iter<'_, Node<Self>> {
        let (nodes, input_count, _) = self.parts();
        nodes.iter().as_slice()[input_count..].iter()
    }

    /// A table with these entries for the inputs, and the default for every other value.
    fn table<T: Clone + Default>(&self, inputs: impl IntoIterator<Item = T>) -> IdVec<ValueId, T> {
        let mut table = self.parts().0.table(T::default());
        self.inputs().zip(inputs).for_each(|(input, entry)| table[input] = entry);
        table
    }

    /// How often each value is an operand or an output.
    fn use_counts(&self) -> IdVec<ValueId, u32> {
        let mut uses = self.table([]);
        for &value in self.steps().flat_map(|node| &node.operands).chain(self.parts().2) {
            uses[value] += 1;
        }
        uses
    }
}

/// What a node computes, apart from its operands. Nodes share a definition, so an op is checked and its kernel recorded
/// only once per signature.
pub struct Def<G: Ssa> {
    pub operation: Operation<G>,
    pub results: SmallVec<[Type; 1]>,
    pub meta: G::Meta,
}

pub enum Operation<G: Ssa> {
    Input,
    /// An array filled with one number.
    Splat(Literal),
    Constant(Tensor),
    Call(Box<G::Call>),
    Region(Box<Region<G>>),
}

impl<G: Ssa> Def<G> {
    pub fn new(operation: Operation<G>, results: SmallVec<[Type; 1]>) -> Arc<Self> {
        Arc::new(Self { operation, results, meta: G::Meta::default() })
    }

    pub fn input(ty: Type) -> Arc<Self> {
        Self::new(Operation::Input, smallvec![ty])
    }

    pub fn region(&self) -> Option<&Region<G>> {
        if let Operation::Region(region) = &self.operation { Some(region) } else { None }
    }

    pub fn call(&self) -> Option<&G::Call> {
        if let Operation::Call(call) = &self.operation { Some(call) } else { None }
    }
}
