//! A module as scalar code: loops, branches, loads and stores around the micro-ops of lane programs.
//!
//! The emitters print a [`Schedule`], and the tape's scalar back end interprets one for a loop that mostly moves single
//! elements. So the order of every load and store is decided once, here.
//!
//! `lower` walks a module in an order that lets updates run in place, and hands its nodes to `classes`, `indexing`,
//! `total` and `regions`. Each array stays a lazy `value` until it must be in `memory`, and `fuse` fills arrays of one
//! shape in one loop. Micro-ops go to the `builder`, which does CSE and hoisting, and simplifies them with `fold` and
//! integer `bounds`. Indices are affine `offset`s. Last, `prune` removes dead code.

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
    /// A mutable scalar.
    VariableId, "s"
}

/// The limit on the length of an array and on the trip count of a loop. Indices and counters are `i32`, which every
/// target has.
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
    /// The nesting depth of the block that defines the register.
    pub level: usize,
    pub bounds: Bounds,
    /// The first node that needed the register, if any did.
    pub label: Option<Label>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Read {
    /// A load, whose offset is always in range.
    Element(ArrayId, Offset),
    Variable(VariableId),
    /// A loop's induction variable, which counts its turns from 0.
    Counter,
}

/// A location that a statement can write.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Array(ArrayId),
    Variable(VariableId),
}

/// A flat array. Complex elements are stored as interleaved real and imaginary parts.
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
    /// Declares a variable. If it has no initial value, both arms of the next branch assign it.
    Declare(VariableId, Option<Reg>),
    Assign(VariableId, Reg),
    Store(ArrayId, Offset, Reg),
    Check(Box<Check>),
    Branch(Reg, [Vec<Statement>; 2]),
    Loop(Loop),
}

/// Runs its body at most `turns` times, and only while `condition` is true. At least one of the two is present.
pub struct Loop {
    pub counter: Reg,
    pub turns: Option<usize>,
    pub condition: Option<VariableId>,
    pub body: Vec<Statement>,
}

/// Fails unless the register `holds` is true. The code that follows stays in bounds even after a failure.
pub struct Check {
    pub holds: Reg,
    pub failure: Failure,
    pub site: Site,
    /// The module's loops that enclose the check, outermost first, with their counters.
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
    /// In registers or in a local array, as lowering chooses.
    Value,
    /// In an array of the caller's.
    Memory,
    /// In place of this input, which has the same type.
    Input(usize),
}

/// Where an output is after the code has run.
pub enum Outcome {
    Registers(Vec<Reg>),
    Array(ArrayId),
    /// At a destination other than [`Destination::Value`].
    Delivered,
}

/// Finds a lane program to replace a micro-op that a target lacks, given the types of its first operand and its result.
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

    /// Every statement, including nested ones, in pre-order.
    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        let mut stack = Vec::from_iter(self.body.iter().rev());
        std::iter::from_fn(move || {
            let statement = stack.pop()?;
            stack.extend(statement.blocks().iter().flatten().rev());
            Some(statement)
        })
    }

    /// The arrays that some statement reads or writes.
    pub fn touched(&self) -> impl Iterator<Item = (ArrayId, &Array)> {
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
        self.arrays.iter().filter(move |&(array, _)| is_touched[array])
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

    /// The place that the statement writes, and the value written. Nested statements do not count.
    pub fn write(&self) -> Option<(Place, Reg)> {
        match *self {
            Self::Declare(variable, Some(value)) | Self::Assign(variable, value) => {
                Some((Place::Variable(variable), value))
            }
            Self::Store(array, _, value) => Some((Place::Array(array), value)),
            _ => None,
        }
    }

    /// Visits the registers that the statement reads. Nested statements and the operands of a `Let` do not count.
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
    /// The error to report. `subject` turns the register of an index into a phrase such as "index 7 is".
    pub fn error<S: fmt::Display>(&self, subject: impl FnOnce(Reg) -> S) -> Error {
        match self.failure {
            Failure::Index { index, ref def, axis } => {
                def.call().expect("only a call has indices").out_of_range(subject(index), axis)
            }
            Failure::Unfinished(control) => control.unfinished(),
        }
    }
}
