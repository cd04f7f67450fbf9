//! Drops the statements that neither an output nor a check depends on.

use rustc_hash::FxHashSet;

use super::{Home, Loop, Outcome, Place, Schedule, Source, Statement};
use crate::ids::IdVec;
use crate::lane::Reg;

struct Liveness<'a> {
    schedule: &'a Schedule,
    regs: IdVec<Reg, bool>,
    places: FxHashSet<Place>,
}

impl Schedule {
    pub(super) fn pruned(mut self) -> Self {
        let mut body = std::mem::take(&mut self.body);
        let outside = self.arrays.iter().filter(|(_, array)| !matches!(array.home, Home::Local));
        let places = outside.map(|(array, _)| Place::Array(array)).collect();
        let mut live = Liveness { schedule: &self, regs: self.facts.table(false), places };
        for outcome in &self.outcomes {
            match outcome {
                Outcome::Registers(regs) => regs.iter().for_each(|&reg| live.regs[reg] = true),
                Outcome::Array(array) => live.places.extend([Place::Array(*array)]),
                Outcome::Delivered => {}
            }
        }
        // A loop may read a place before it writes it, so this repeats until no place is new.
        let mut known = None;
        while known.replace(live.places.len()) != Some(live.places.len()) {
            live.mark(&body);
        }
        live.sweep(&mut body);
        Self { body, ..self }
    }
}

impl Liveness<'_> {
    /// Gives whether anything in the block is needed.
    fn mark(&mut self, block: &[Statement]) -> bool {
        let mut has_any = false;
        for statement in block.iter().rev() {
            let holds_any = statement.blocks().iter().fold(false, |any, inner| self.mark(inner) | any);
            if !holds_any && !self.is_needed(statement) {
                continue;
            }
            has_any = true;
            statement.for_each_operand(|operand| self.regs[operand] = true);
            match *statement {
                Statement::Let(reg) => {
                    self.schedule.for_each_operand(reg, |operand| self.regs[operand] = true);
                    self.places.extend(self.schedule.source(reg).and_then(Source::place));
                }
                Statement::Loop(Loop { condition, .. }) => self.places.extend(condition.map(Place::Variable)),
                _ => {}
            }
        }
        has_any
    }

    /// Whether it matters in itself.
    fn is_needed(&self, statement: &Statement) -> bool {
        match *statement {
            Statement::Let(reg) => self.regs[reg],
            Statement::Declare(variable, _) | Statement::Assign(variable, _) => {
                self.places.contains(&Place::Variable(variable))
            }
            Statement::Store(array, ..) => self.places.contains(&Place::Array(array)),
            Statement::Check(_) => true,
            Statement::Branch(..) | Statement::Loop(_) => false,
        }
    }

    fn sweep(&self, block: &mut Vec<Statement>) {
        block.retain_mut(|statement| {
            match statement {
                Statement::Branch(_, arms) => arms.iter_mut().for_each(|arm| self.sweep(arm)),
                Statement::Loop(Loop { body, .. }) => self.sweep(body),
                _ => {}
            }
            self.is_needed(statement) || statement.blocks().iter().any(|inner| !inner.is_empty())
        });
    }
}
