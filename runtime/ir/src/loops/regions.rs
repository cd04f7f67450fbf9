//! Lowers the loops and branches of a graph.

use super::lower::{LongSum, Lowering};
use super::value::{Recipe, Regs, UNROLLED, Value};
use super::{Failure, LONGEST, Offset, Read, Statement, VariableId};
use crate::lane::{Instr, Unary};
use crate::module::Region;
use crate::passes::indexed_values;
use crate::prelude::*;
use crate::ssa::{Control, Feed};

/// Where a result is kept while a region runs.
enum Cell {
    /// One for each part of each element.
    Variables(Type, Vec<VariableId>),
    Array(Value),
    /// A loop writes one slice in each turn.
    Stack(Value),
}

impl Lowering {
    pub fn region(
        &mut self,
        region: &Region,
        operands: Vec<Value>,
        types: &[Type],
        sums: &[LongSum],
    ) -> Result<Vec<Value>> {
        let label = self.builder.label;
        let turns = match region.control {
            Control::Map { .. } => unreachable!("flattening has batched it"),
            Control::Checkpoint { .. } => return self.body(&region.graphs[0], operands, sums),
            Control::Cond => return self.branch(region, operands, types, sums),
            Control::Scan { length, .. } => Some(length),
            Control::While { bound } => bound,
        };
        ensure!(
            turns.is_none_or(|turns| turns <= LONGEST),
            ErrorKind::TooLarge => "{} has more than {LONGEST} steps",
            region.control
        );
        let results = if turns == Some(0) {
            let results = region.sources().into_iter().zip(types);
            let result = |(source, ty): (Option<usize>, _)| {
                source.map_or_else(|| self.splat(Literal::ZERO, ty), |at| operands[at].clone())
            };
            results.map(result).collect()
        } else {
            self.repeat(region, turns, operands, types, sums.to_vec())?
        };
        self.builder.label = label;
        if let Some(condition) = region.condition().filter(|_| turns.is_some()) {
            let goes_on = self.element(&results[condition], &[])[0];
            let has_ended = self.builder.push(Instr::Unary(Unary::Not, goes_on), DType::Bool);
            self.require(has_ended, Failure::Unfinished(region.control));
        }
        Ok(results)
    }

    fn branch(
        &mut self,
        region: &Region,
        operands: Vec<Value>,
        types: &[Type],
        sums: &[LongSum],
    ) -> Result<Vec<Value>> {
        let condition = self.element(&operands[0], &[])[0];
        // Each arm may overwrite what nothing else reads, and leaves an array that it updates where it is.
        let is_owned = Vec::from_iter(operands.iter().map(Value::is_owned));
        let (mut is_free, mut cells) = (is_owned.clone(), Vec::new());
        for (ty, origin) in types.iter().zip(region.lineages()) {
            cells.push(
                match origin
                    .map(|lineage| lineage.input)
                    .filter(|&operand| std::mem::take(&mut is_free[operand]))
                {
                    Some(operand) => Cell::Array(operands[operand].clone().reshaped(ty.clone())),
                    None if ty.size() > UNROLLED => Cell::Array(self.allocate(ty)),
                    None => {
                        let parts = (0..ty.size() * ty.dtype().parts())
                            .map(|_| self.builder.declare(ty.dtype().real(), None));
                        Cell::Variables(ty.clone(), parts.collect())
                    }
                },
            );
        }
        let mut arms = [Vec::new(), Vec::new()];
        for (arm, module) in arms.iter_mut().zip(&region.graphs) {
            self.builder.open_arm();
            let inputs = operands
                .iter()
                .zip(&is_owned)
                .map(|(value, &is)| if is { value.lend() } else { value.clone() });
            let outputs = self.body(module, inputs.collect(), sums)?;
            self.set(&cells, outputs, &Offset::default());
            *arm = self.builder.close();
        }
        self.builder.add(Statement::Branch(condition, arms));
        Ok(cells.into_iter().map(|cell| self.result(cell)).collect())
    }

    fn repeat(
        &mut self,
        region: &Region,
        turns: Option<usize>,
        operands: Vec<Value>,
        types: &[Type],
        mut sums: Vec<LongSum>,
    ) -> Result<Vec<Value>> {
        let (module, is_indexed) = (&region.graphs[0], indexed_values(&region.graphs[0]));
        let (mut cells, mut invariants) = (Vec::from_iter(types.iter().map(|_| None)), Vec::new());
        for ((input, operand), feed) in module.inputs().zip(operands).zip(&region.feeds) {
            let ty = operand.ty.clone();
            match *feed {
                Feed::Carried(result) if ty.size() > UNROLLED || ty.size() > 1 && is_indexed[input] => {
                    cells[result] = Some(Cell::Array(self.owned(operand)));
                }
                Feed::Carried(result) => {
                    let parts = self.registers(&operand).into_iter();
                    let variables = parts.map(|part| self.builder.declare(ty.dtype().real(), Some(part)));
                    cells[result] = Some(Cell::Variables(ty.clone(), variables.collect()));
                }
                Feed::Fixed => invariants.push(self.settled(operand)),
                Feed::Sliced => invariants.push(operand),
            }
        }
        let cells = cells
            .into_iter()
            .zip(types)
            .map(|(cell, ty)| cell.unwrap_or_else(|| Cell::Stack(self.allocate(ty))));
        let cells = Vec::from_iter(cells);
        let condition = region.condition().map(|result| match &cells[result] {
            Cell::Variables(_, variables) => variables[0],
            _ => unreachable!("a predicate is one bool"),
        });
        for (operand, sum) in region.long_sums() {
            if sums.iter().all(|&(known, _)| known != operand) {
                sums.push((operand, self.zeros(&types[sum.output])));
            }
        }

        self.force_all();
        let opened = self.builder.open_loop(turns, condition);
        let index = match region.control {
            _ if turns == Some(1) => Offset::default(),
            Control::Scan { length, is_reversed: true, .. } => {
                Offset::of(opened.counter) * -1 + &Offset::fixed(length - 1)
            }
            _ => Offset::of(opened.counter),
        };
        let mut fixed = invariants.iter().cloned();
        let inputs = region.feeds.iter().filter_map(|feed| match *feed {
            Feed::Fixed => fixed.next(),
            Feed::Sliced => Some(fixed.next()?.row(index.clone())),
            Feed::Carried(result) => Some(self.current(&cells[result])),
        });
        let inputs = inputs.collect();
        self.loops.push((region.control, opened.counter));
        let outputs = self.body(module, inputs, &sums)?;
        self.loops.pop();
        self.set(&cells, outputs, &index);
        self.builder.close_loop(opened);
        Ok(cells.into_iter().map(|cell| self.result(cell)).collect())
    }

    /// What a cell holds now, which a body may overwrite.
    fn current(&mut self, cell: &Cell) -> Value {
        match cell {
            Cell::Array(array) | Cell::Stack(array) => array.lend(),
            Cell::Variables(ty, variables) => {
                let elements = variables.chunks(ty.dtype().parts());
                let elements =
                    elements.map(|parts| Regs::from_iter(parts.iter().map(|&part| self.builder.get(part))));
                Value::new(ty.clone(), Recipe::Registers(elements.collect()))
            }
        }
    }

    fn result(&mut self, cell: Cell) -> Value {
        match cell {
            Cell::Array(array) | Cell::Stack(array) => array,
            Cell::Variables(..) => self.current(&cell),
        }
    }

    /// Gives each cell its next value, all of which are computed from the present ones.
    fn set(&mut self, cells: &[Cell], values: Vec<Value>, slice: &Offset) {
        let (mut assignments, mut moves) = (Vec::new(), Vec::new());
        for (cell, value) in cells.iter().zip(values) {
            match cell {
                Cell::Variables(_, variables) => {
                    assignments.extend(variables.iter().zip(self.registers(&value)))
                }
                Cell::Array(array) => moves.push((array, value)),
                Cell::Stack(stack) => self.copy(stack, std::slice::from_ref(slice), &value),
            }
        }
        self.assign(moves);
        for (&variable, value) in assignments {
            if self.builder.schedule.source(value) != Some(&Read::Variable(variable)) {
                self.builder.add(Statement::Assign(variable, value));
            }
        }
    }
}
