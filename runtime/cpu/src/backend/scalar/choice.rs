//! Estimates whether bytecode or procedures run a loop faster. Both costs are in ops of bytecode.

use primula_ir::loops::{Schedule, Statement};
use primula_ir::prelude::*;
use primula_ir::{Binary, Control, Instr, Module, Node, Region, Unary};

use crate::backend::words;
use crate::options::Thresholds;

/// The assumed trip count of a loop whose count is unknown.
const GUESSED_TURNS: f64 = 8.0;

/// The cost of a math function, or of a micro-op that has no dedicated function.
const SLOW_OP: f64 = 12.0;

/// The highest bytecode cost that still beats procedures, or `None` if the region is not a candidate.
pub(super) fn budget(region: &Region, thresholds: Thresholds) -> Option<f64> {
    if thresholds.is_all_bytecode {
        return Some(f64::INFINITY);
    }
    let is_cut = |node: &Node| is_indexing(node) || node.region().is_some();
    let is_candidate = region.control.is_loop() && region.graphs[0].steps().any(is_cut);
    is_candidate.then(|| thresholds.ops_per_step * steps_of(region))
}

/// The estimated number of procedure steps that a region executes.
fn steps_of(region: &Region) -> f64 {
    let turns = match region.control {
        Control::Scan { length, .. } => length as f64,
        Control::While { bound } => guess(bound),
        _ => 1.0,
    };
    2.0 + turns * region.graphs.iter().map(steps).sum::<f64>()
}

/// An indexing op is one step, and splits the scalar code around it into another. Other array work mostly fuses.
fn steps(module: &Module) -> f64 {
    let each = module.steps().map(|node| match node.region() {
        Some(region) => steps_of(region),
        None if is_indexing(node) => 1.5,
        None if node.call().is_some_and(|call| call.operands.iter().any(|ty| ty.size() > 16)) => 0.25,
        None => 0.0,
    });
    0.25 + each.sum::<f64>()
}

fn is_indexing(node: &Node) -> bool {
    node.call().is_some_and(|call| call.is_indexing())
}

fn guess(bound: Option<usize>) -> f64 {
    bound.map_or(GUESSED_TURNS, |bound| GUESSED_TURNS.min(bound as f64))
}

pub(super) fn cost(schedule: &Schedule, block: &[Statement]) -> f64 {
    let program = &schedule.program;
    let each = block.iter().map(|statement| match statement {
        Statement::Let(reg) => match program.instrs[*reg] {
            (Instr::Input(_) | Instr::Select(..), _) => 1.0,
            (Instr::Unary(Unary::Math(_), _) | Instr::Binary(Binary::Pow, ..), _) => SLOW_OP,
            (instr, to) => {
                words::function(instr, program.dtype(instr.operands()[0]), to).map_or(SLOW_OP, |_| 1.0)
            }
        },
        Statement::Loop(repeated) => {
            let known = repeated.turns.filter(|_| repeated.condition.is_none());
            known.map_or(guess(repeated.turns), |turns| turns as f64) * (1.0 + cost(schedule, &repeated.body))
        }
        _ => 1.0 + statement.blocks().iter().map(|arm| cost(schedule, arm)).sum::<f64>(),
    });
    each.sum()
}
