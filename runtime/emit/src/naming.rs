//! Decides which registers get a `let`. The others are printed inline where they are used.
//!
//! A value with one use is inlined, to a bounded depth. A read of a variable, or of an element at a constant index, is
//! inlined at every use. No computation moves into a loop, and no read moves past a write to its place.

use primula_ir::Reg;
use primula_ir::loops::{Place, Read, Schedule, Statement};
use primula_ir::prelude::*;

/// The deepest nesting of operations in one expression.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Copy, Default)]
struct Uses {
    count: usize,
    /// The time at which the last use is evaluated.
    time: usize,
    /// The depth of a use within its expression, if the use is in the block that defines the register.
    depth: Option<usize>,
}

/// Scans the statements backwards, so an earlier statement has a greater time.
struct BackwardScan<'a> {
    schedule: &'a Schedule,
    uses: IdVec<Reg, Uses>,
    is_named: IdVec<Reg, bool>,
    time: usize,
    /// The time at which each open block ends, except for the outermost.
    ends: Vec<usize>,
    next_writes: FxHashMap<Place, usize>,
}

/// For each register, whether it needs a name. A loop counter needs one if it is used.
pub(crate) fn named(schedule: &Schedule) -> IdVec<Reg, bool> {
    let (uses, is_named) = (schedule.facts.table(Uses::default()), schedule.facts.table(false));
    let mut walk = BackwardScan {
        schedule,
        uses,
        is_named,
        time: 0,
        ends: Vec::new(),
        next_writes: FxHashMap::default(),
    };
    for outcome in &schedule.outcomes {
        let regs = outcome.registers();
        let depth = if schedule.outcomes.len() * regs.len() > 1 { MAX_DEPTH - 1 } else { 0 };
        regs.iter().for_each(|&reg| walk.note(reg, 0, depth));
    }
    walk.block(&schedule.body);
    walk.is_named
}

impl BackwardScan<'_> {
    fn note(&mut self, reg: Reg, time: usize, depth: usize) {
        let (end, uses) = (self.ends.get(self.schedule.facts[reg].level), &mut self.uses[reg]);
        let time = end.copied().unwrap_or(time);
        let time = if uses.count == 0 { time } else { time.min(uses.time) };
        *uses = Uses { count: uses.count + 1, time, depth: end.is_none().then_some(depth) };
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block.iter().rev() {
            self.time += 1;
            self.ends.push(self.time);
            statement.blocks().iter().rev().for_each(|inner| self.block(inner));
            self.ends.pop();
            self.time += 1;
            statement.for_each_operand(|operand| self.note(operand, self.time, 0));
            self.next_writes.extend(statement.write().map(|(place, _)| (place, self.time)));
            match statement {
                Statement::Let(reg) => self.define(*reg),
                Statement::Loop(turns) => self.is_named[turns.counter] = self.uses[turns.counter].count > 0,
                _ => {}
            }
        }
    }

    fn define(&mut self, reg: Reg) {
        let (Uses { count, time, depth }, source) = (self.uses[reg], self.schedule.source(reg));
        let next_write = source.and_then(Read::place).and_then(|place| self.next_writes.get(&place));
        let is_plain = match source {
            Some(Read::Element(_, offset)) => offset.as_fixed().is_some(),
            other => other.is_some(),
        };
        let is_inlined = next_write.is_none_or(|&write| write <= time)
            && (is_plain || count == 1 && depth.is_some_and(|depth| depth < MAX_DEPTH || source.is_some()));
        self.is_named[reg] = !is_inlined;
        let (time, depth) = if is_inlined { (time, depth.unwrap_or(0)) } else { (self.time, 0) };
        self.schedule.for_each_operand(reg, |operand| self.note(operand, time, depth + 1));
    }
}
