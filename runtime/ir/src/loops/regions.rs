//! Lowers regions: loops, branches and checkpoints.

use super::lower::{LongSum, Lowering};
use super::value::{Recipe, Regs, UNROLLED, Value};
use super::{Failure, LONGEST, Offset, Read, Statement, VariableId};
use crate::lane::{Instr, Unary};
use crate::module::Region;
use crate::passes::indexed_values;
use crate::prelude::*;
use crate::ssa::{Control, Feed};

/// Where a result is kept while a region runs.
enum Storage {
    /// One variable for each part of each element.
    Variables(Type, Vec<VariableId>),
    Array(Value),
    /// A stacked result, of which a loop writes one slice in each turn.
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
        ensure!(region.last_sweep() == 0, "scalar loops cannot hold the residuals of a `while_loop`");
        let label = self.builder.label;
        let turns = match region.control {
            Control::Map { .. } => unreachable!("flattening has batched it"),
            Control::Checkpoint { .. } => return self.body(&region.graphs[0], operands, sums),
            Control::Cond => return self.branch(region, operands, types, sums),
            Control::Scan { length, .. } => Some(length),
            Control::While { bound, .. } => bound,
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
            let still_holds = self.element(&results[condition], &[])[0];
            let has_ended = self.builder.push(Instr::Unary(Unary::Not, still_holds), DType::Bool);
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
        // An arm may overwrite an operand that nothing else reads. A result that updates such an operand stays in
        // place.
        let is_owned = Vec::from_iter(operands.iter().map(Value::is_owned));
        let (mut is_free, mut storages) = (is_owned.clone(), Vec::new());
        for (ty, origin) in types.iter().zip(region.lineages()) {
            let origin = origin.map(|lineage| lineage.input);
            storages.push(match origin.filter(|&operand| std::mem::take(&mut is_free[operand])) {
                Some(operand) => Storage::Array(operands[operand].clone().reshaped(ty.clone())),
                None if ty.size() > UNROLLED => Storage::Array(self.allocate(ty)),
                None => {
                    let parts = 0..ty.size() * ty.dtype().parts();
                    let variables = parts.map(|_| self.builder.declare(ty.dtype().real(), None));
                    Storage::Variables(ty.clone(), variables.collect())
                }
            });
        }
        let mut arms = [Vec::new(), Vec::new()];
        for (arm, module) in arms.iter_mut().zip(&region.graphs) {
            self.builder.open_arm();
            let input =
                |(value, &is_owned): (&Value, &bool)| if is_owned { value.lend() } else { value.clone() };
            let outputs = self.body(module, operands.iter().zip(&is_owned).map(input).collect(), sums)?;
            self.set(&storages, outputs, &Offset::default());
            *arm = self.builder.close();
        }
        self.builder.add(Statement::Branch(condition, arms));
        Ok(storages.into_iter().map(|storage| self.result(storage)).collect())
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
        let (mut storages, mut invariants) = (Vec::from_iter(types.iter().map(|_| None)), Vec::new());
        for ((input, operand), feed) in module.inputs().zip(operands).zip(&region.feeds) {
            let ty = operand.ty.clone();
            match *feed {
                Feed::Carried(result) if ty.size() > UNROLLED || ty.size() > 1 && is_indexed[input] => {
                    storages[result] = Some(Storage::Array(self.owned(operand)));
                }
                Feed::Carried(result) => {
                    let parts = self.registers(&operand).into_iter();
                    let variables = parts.map(|part| self.builder.declare(ty.dtype().real(), Some(part)));
                    storages[result] = Some(Storage::Variables(ty.clone(), variables.collect()));
                }
                Feed::Fixed => invariants.push(self.defer_if_costly(operand)),
                Feed::Sliced => invariants.push(operand),
                Feed::Swept { .. } => unreachable!("`region` has refused it"),
            }
        }
        let or_stack = |(storage, ty): (Option<Storage>, _)| {
            storage.unwrap_or_else(|| Storage::Stack(self.allocate(ty)))
        };
        let storages = Vec::from_iter(storages.into_iter().zip(types).map(or_stack));
        let condition = region.condition().map(|result| match &storages[result] {
            Storage::Variables(_, variables) => variables[0],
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
            Feed::Carried(result) | Feed::Swept { result, .. } => Some(self.current(&storages[result])),
        });
        let inputs = inputs.collect();
        self.loops.push((region.control, opened.counter));
        let outputs = self.body(module, inputs, &sums)?;
        self.loops.pop();
        self.set(&storages, outputs, &index);
        self.builder.close_loop(opened);
        Ok(storages.into_iter().map(|storage| self.result(storage)).collect())
    }

    /// The current contents of a storage, which the region's body may overwrite.
    fn current(&mut self, storage: &Storage) -> Value {
        match storage {
            Storage::Array(array) | Storage::Stack(array) => array.lend(),
            Storage::Variables(ty, variables) => {
                let elements = variables.chunks(ty.dtype().parts());
                let elements =
                    elements.map(|parts| Regs::from_iter(parts.iter().map(|&part| self.builder.get(part))));
                Value::new(ty.clone(), Recipe::Registers(elements.collect()))
            }
        }
    }

    fn result(&mut self, storage: Storage) -> Value {
        match storage {
            Storage::Array(array) | Storage::Stack(array) => array,
            Storage::Variables(..) => self.current(&storage),
        }
    }

    /// Writes the next value to each storage, as a parallel move: every value is computed from the old contents.
    fn set(&mut self, storages: &[Storage], values: Vec<Value>, slice: &Offset) {
        let (mut assignments, mut moves) = (Vec::new(), Vec::new());
        for (storage, value) in storages.iter().zip(values) {
            match storage {
                Storage::Variables(_, variables) => {
                    assignments.extend(variables.iter().zip(self.registers(&value)))
                }
                Storage::Array(array) => moves.push((array, value)),
                Storage::Stack(stack) => self.copy(stack, std::slice::from_ref(slice), &value),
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
