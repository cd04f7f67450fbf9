//! Dead code elimination: drops the statements that no output or check depends on.

use super::{Home, Loop, Outcome, Place, Read, Schedule, Statement};
use crate::lane::Reg;
use crate::prelude::*;

struct Liveness<'a> {
    schedule: &'a Schedule,
    regs: IdVec<Reg, bool>,
    places: FxHashSet<Place>,
}

impl Schedule {
    pub(super) fn pruned(mut self) -> Self {
        let mut body = std::mem::take(&mut self.body);
        self.drop_unread(&mut body);
        while self.drop_last_stores(&mut body, &mut self.results()) {
            self.drop_unread(&mut body);
        }
        Self { body, ..self }
    }

    /// The arrays that are read after the code has run.
    fn results(&self) -> FxHashSet<Place> {
        let external = self.arrays.ids().filter(|&array| !matches!(self.arrays[array].home, Home::Local));
        external.chain(self.outcomes.iter().filter_map(Outcome::array)).map(Place::Array).collect()
    }

    /// Drops each store that no load of its array follows, and returns whether any was dropped. Arrays are reused for
    /// several values, so even an array that is read somewhere may have dead stores.
    fn drop_last_stores(&self, block: &mut Vec<Statement>, read_later: &mut FxHashSet<Place>) -> bool {
        let (mut has_dropped, before) = (false, block.len());
        block.reverse();
        block.retain_mut(|statement| {
            if let Statement::Store(array, ..) = statement {
                return read_later.contains(&Place::Array(*array));
            }
            if let Statement::Branch(_, [yes, no]) = statement {
                let mut other = read_later.clone();
                has_dropped |= self.drop_last_stores(yes, read_later) | self.drop_last_stores(no, &mut other);
                read_later.extend(other);
                return true;
            }
            // Every load in a loop may follow every store there.
            self.note_loads(statement, read_later);
            if let Statement::Loop(Loop { body, .. }) = statement {
                has_dropped |= self.drop_last_stores(body, read_later);
            }
            true
        });
        block.reverse();
        has_dropped || block.len() < before
    }

    fn note_loads(&self, statement: &Statement, arrays: &mut FxHashSet<Place>) {
        if let Statement::Let(reg) = *statement
            && let Some(&Read::Element(array, _)) = self.source(reg)
        {
            arrays.insert(Place::Array(array));
        }
        statement.blocks().iter().flatten().for_each(|inner| self.note_loads(inner, arrays));
    }

    /// Drops the statements that no output or check depends on. The analysis of variables and arrays is
    /// flow-insensitive.
    fn drop_unread(&self, body: &mut Vec<Statement>) {
        let mut live = Liveness { schedule: self, regs: self.facts.table(false), places: self.results() };
        for &reg in self.outcomes.iter().flat_map(Outcome::registers) {
            live.regs[reg] = true;
        }
        // A loop may read a place before it writes it, so marking repeats until the set of live places stops growing.
        let mut known = None;
        while known.replace(live.places.len()) != Some(live.places.len()) {
            live.mark(body);
        }
        live.sweep(body);
    }
}

impl Liveness<'_> {
    /// Marks what the block's live statements read, and returns whether the block has any live statement.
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
                    self.places.extend(self.schedule.source(reg).and_then(Read::place));
                }
                Statement::Loop(Loop { condition, .. }) => self.places.extend(condition.map(Place::Variable)),
                _ => {}
            }
        }
        has_any
    }

    /// Whether the statement is live in itself, apart from any statements nested in it.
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
