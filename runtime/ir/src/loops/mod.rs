//! A graph as scalar code: loops, branches, loads and stores around the micro-ops of lane programs.
//!
//! The emitters print a [`Schedule`], and the tape interprets one for a loop that mostly moves single elements. So
//! the order of every load and store is decided once, here.
//!
//! [`lower`] walks a graph in an order that lets updates happen in place. It keeps each array as a lazy [`value`]
//! until that has to be in [`memory`], and fills a [`fuse`]d group of arrays in one loop. It hands micro-ops to a [`builder`],
//! which [`fold`]s, shares and hoists them. [`prune`] then drops what nothing reads.

mod bounds;
mod builder;
mod classes;
mod fold;
mod fuse;
mod indexing;
mod lower;
mod memory;
mod offset;
mod prune;
mod regions;
mod total;
mod value;

use std::fmt;
use std::sync::Arc;

pub use self::bounds::Bounds;
pub use self::offset::Offset;
use crate::define_id;
use crate::lane::{Instr, Program, Reg};
use crate::module::Def;
use crate::prelude::*;
use crate::ssa::{Control, Label, Site};

define_id! {
    /// A flat array. The first ones are the inputs.
    ArrayId, "t"
}

define_id! {
    /// A scalar that can be assigned.
    VariableId, "s"
}

/// Indices and counters are `i32`, which every target has. This is the longest array, and the longest counted loop.
pub const LONGEST: usize = i32::MAX as usize;

#[derive(Default)]
pub struct Schedule {
    /// Every register. `Input(k)` stands for entry `k` of `sources`, and there are no calls.
    pub program: Program,
    pub sources: Vec<Read>,
    pub facts: IdVec<Reg, Facts>,
    pub arrays: IdVec<ArrayId, Array>,
    pub variables: IdVec<VariableId, DType>,
    pub body: Vec<Statement>,
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy)]
pub struct Facts {
    /// How many blocks lie around its definition.
    pub level: usize,
    pub bounds: Bounds,
    /// The node that first needed it, if any did.
    pub label: Option<Label>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Read {
    /// The offset is always in range.
    Element(ArrayId, Offset),
    Variable(VariableId),
    /// How many turns a loop has taken.
    Counter,
}

/// What a statement can change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Array(ArrayId),
    Variable(VariableId),
}

/// A complex array holds the two parts of each element in turn.
pub struct Array {
    pub dtype: DType,
    pub length: usize,
    pub home: Home,
}

#[derive(Clone)]
pub enum Home {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    Local,
}

pub enum Statement {
    /// Computes a register. Constants and counters have no such statement.
    Let(Reg),
    /// Introduces a variable. Without a first value, both arms of the next branch assign it.
    Declare(VariableId, Option<Reg>),
    Assign(VariableId, Reg),
    Store(ArrayId, Offset, Reg),
    Check(Box<Check>),
    Branch(Reg, [Vec<Statement>; 2]),
    Loop(Loop),
}

/// Runs its body at most `turns` times, and only while `condition` holds. It has one of the two, or both.
pub struct Loop {
    pub counter: Reg,
    pub turns: Option<usize>,
    pub condition: Option<VariableId>,
    pub body: Vec<Statement>,
}

/// Fails unless a register holds. What follows is safe even then.
pub struct Check {
    pub holds: Reg,
    pub failure: Failure,
    pub site: Site,
    /// The loops of the graph that lie around it, outermost first, with their counters.
    pub loops: Vec<(Control, Reg)>,
}

pub enum Failure {
    /// An index is out of range.
    Index { index: Reg, def: Arc<Def>, axis: usize },
    /// A loop has reached its bound.
    Unfinished(Control),
}

/// Where the caller wants an output.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// Wherever it happens to be.
    Value,
    /// In an array of the caller's.
    Memory,
    /// In place of this input, which has its type.
    Input(usize),
}

/// Where an output is at the end.
pub enum Outcome {
    Registers(Vec<Reg>),
    Array(ArrayId),
    /// At a destination other than [`Destination::Value`].
    Delivered,
}

/// A program to use in place of a micro-op that a target lacks, given the types of its first operand and its result.
pub type Formulas = fn(Instr, DType, DType) -> Option<Program>;

impl Schedule {
    pub fn source(&self, reg: Reg) -> Option<&Read> {
        let Instr::Input(index) = self.program.instrs[reg].0 else { return None };
        Some(&self.sources[index as usize])
    }

    /// Visits the registers that `reg` is computed from, or loaded through.
    pub fn for_each_operand(&self, reg: Reg, visit: impl FnMut(Reg)) {
        match self.source(reg) {
            Some(Read::Element(_, offset)) => offset.regs().for_each(visit),
            _ => self.program.for_each_operand(reg, visit),
        }
    }

    /// Every statement, each before those that it holds.
    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        let mut stack = Vec::from_iter(self.body.iter().rev());
        std::iter::from_fn(move || {
            let statement = stack.pop()?;
            stack.extend(statement.blocks().iter().flatten().rev());
            Some(statement)
        })
    }

    /// For each array, whether some statement reads or writes it.
    pub fn touched(&self) -> IdVec<ArrayId, bool> {
        let mut is_touched = self.arrays.table(false);
        for statement in self.statements() {
            match *statement {
                Statement::Store(array, ..) => is_touched[array] = true,
                Statement::Let(reg) if let Some(&Read::Element(array, _)) = self.source(reg) => {
                    is_touched[array] = true;
                }
                _ => {}
            }
        }
        is_touched
    }

    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.statements().filter_map(|statement| match statement {
            Statement::Check(check) => Some(&**check),
            _ => None,
        })
    }
}

impl Read {
    pub fn place(&self) -> Option<Place> {
        match *self {
            Self::Element(array, _) => Some(Place::Array(array)),
            Self::Variable(variable) => Some(Place::Variable(variable)),
            Self::Counter => None,
        }
    }
}

impl Outcome {
    pub fn registers(&self) -> &[Reg] {
        if let Self::Registers(regs) = self { regs } else { &[] }
    }

    pub fn array(&self) -> Option<ArrayId> {
        if let Self::Array(array) = *self { Some(array) } else { None }
    }
}

impl Array {
    /// The elements of a constant.
    pub fn elements(&self) -> Option<impl Iterator<Item = Literal>> {
        let Home::Constant(tensor) = &self.home else { return None };
        Some((0..tensor.shape().size()).flat_map(|index| tensor.data().get(index).parts()))
    }
}

impl Statement {
    pub fn blocks(&self) -> &[Vec<Self>] {
        match self {
            Self::Branch(_, arms) => arms,
            Self::Loop(Loop { body, .. }) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// What it changes itself, and to what.
    pub fn write(&self) -> Option<(Place, Reg)> {
        match *self {
            Self::Declare(variable, Some(value)) | Self::Assign(variable, value) => {
                Some((Place::Variable(variable), value))
            }
            Self::Store(array, _, value) => Some((Place::Array(array), value)),
            _ => None,
        }
    }

    /// Visits the registers that it reads itself, other than those of a `Let`.
    pub fn for_each_operand(&self, mut visit: impl FnMut(Reg)) {
        match self {
            Self::Store(_, offset, value) => offset.regs().chain([*value]).for_each(visit),
            Self::Declare(_, Some(reg)) | Self::Assign(_, reg) | Self::Branch(reg, _) => visit(*reg),
            Self::Check(check) => visit(check.holds),
            Self::Let(_) | Self::Declare(_, None) | Self::Loop(_) => {}
        }
    }
}

impl Check {
    /// `subject` gives words such as "index 7 is" for the register of an index.
    pub fn error<S: fmt::Display>(&self, subject: impl FnOnce(Reg) -> S) -> Error {
        match self.failure {
            Failure::Index { index, ref def, axis } => {
                def.call().expect("only a call has indices").out_of_range(subject(index), axis)
            }
            Failure::Unfinished(control) => control.unfinished(),
        }
    }
}
