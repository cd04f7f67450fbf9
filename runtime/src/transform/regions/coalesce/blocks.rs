//! A nest of loops as basic blocks, which assign to variables and end by setting the program counter.

use std::sync::Arc;

use crate::graph::Def;
use crate::prelude::*;
use crate::transform::regions::footprint::total;

/// The variable that holds the label of the next block.
pub(super) const COUNTER: usize = 0;

pub(super) struct Program<'g> {
    /// The first is [`COUNTER`], and the operands of the nest come next.
    pub variables: Vec<Variable>,
    /// The first item is the entry block, and the last one the exit block.
    pub items: Vec<Item<'g>>,
    pub results: Vec<Place>,
}

pub(super) struct Variable {
    pub ty: Type,
    pub storage: Storage,
}

pub(super) enum Storage {
    /// Each block that reads it has its own copy of this node.
    Constant(Arc<Def>),
    /// An operand that no block assigns to.
    Fixed,
    /// `home` is the variable of the table that this one is an update of, or else this one. A table stays in place only if it
    /// passes from block to block in its home. Linear and primal values never share a variable.
    Assigned { home: usize, is_linear: bool },
}

/// A variable, read in any shape that has as many elements.
#[derive(Clone)]
pub(super) struct Place {
    pub variable: usize,
    pub ty: Type,
}

/// Adds nodes to the trace, given the values that a statement reads, and gives those that it writes.
pub(super) type Compute<'g> = Box<dyn Fn(&[ValueId]) -> Result<Vec<ValueId>> + 'g>;

/// It reads all its places before it writes any variable.
pub(super) struct Statement<'g> {
    pub reads: Vec<Place>,
    pub writes: Vec<usize>,
    pub compute: Compute<'g>,
}

pub(super) struct Block<'g> {
    pub label: usize,
    pub statements: Vec<Statement<'g>>,
    /// The bytes that it reads and writes.
    pub work: usize,
}

/// The blocks stand in the order of the source, so only the last one of a loop jumps backwards.
pub(super) enum Item<'g> {
    Block(Block<'g>),
    Loop { body: Vec<Item<'g>>, bound: Option<usize> },
}

impl<'g> Item<'g> {
    pub fn blocks(&self) -> Box<dyn Iterator<Item = &Block<'g>> + '_> {
        match self {
            Self::Block(block) => Box::new(std::iter::once(block)),
            Self::Loop { body, .. } => Box::new(body.iter().flat_map(Self::blocks)),
        }
    }

    pub fn work(&self) -> usize {
        total(self.blocks().map(|block| block.work))
    }
}
