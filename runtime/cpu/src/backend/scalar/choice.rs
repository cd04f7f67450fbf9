//! Estimates whether scalar code or procedures run a loop faster. All costs are in ops of bytecode.

use primula_ir::loops::{Schedule, Statement};
use primula_ir::prelude::*;
use primula_ir::ssa::Purpose;
use primula_ir::{Binary, Control, Instr, Module, Node, Region, Unary};

use crate::backend::words;
use crate::options::Thresholds;

/// The assumed trip count of a loop whose count is unknown.
const GUESSED_TURNS: f64 = 8.0;

/// Most steps of a block are idle if its loop is short. Scalar code passes them far faster than procedures do.
const BLOCK_FAVOUR: f64 = 3.0;

/// What a plain statement costs, and a math function, and a micro-op that has no dedicated function.
type Costs = [f64; 3];

pub(super) const BYTECODE: Costs = [1.0, 12.0, 12.0];
pub(super) const MACHINE_CODE: Costs = [0.25, 6.0, 2.0];

/// The highest cost of scalar code that still beats procedures, or `None` if the region is not a candidate.
pub(super) fn budget(region: &Region, thresholds: Thresholds) -> Option<f64> {
    if thresholds.is_all_scalar {
        return Some(f64::INFINITY);
    }
    let is_cut = |node: &Node| is_indexing(node) || node.region().is_some();
    let is_candidate = region.control.is_loop() && region.graphs[0].steps().any(is_cut);
    let is_block = matches!(region.control, Control::Scan { purpose: Purpose::Block, .. });
    is_candidate
        .then(|| thresholds.ops_per_step * steps_of(region) * if is_block { BLOCK_FAVOUR } else { 1.0 })
}

/// The estimated number of procedure steps that a region executes.
fn steps_of(region: &Region) -> f64 {
    let turns = match region.control {
        Control::Scan { length, .. } => length as f64,
        Control::While { bound, .. } => guess(bound),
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

pub(super) fn cost(schedule: &Schedule, block: &[Statement], costs @ [plain, math, other]: Costs) -> f64 {
    let program = &schedule.program;
    let each = block.iter().map(|statement| match statement {
        Statement::Let(reg) => match program.instrs[*reg] {
            (Instr::Input(_) | Instr::Select(..), _) => plain,
            (Instr::Unary(Unary::Math(_), _) | Instr::Binary(Binary::Pow, ..), _) => math,
            (instr, to) => {
                words::function(instr, program.dtype(instr.operands()[0]), to).map_or(other, |_| plain)
            }
        },
        Statement::Loop(repeated) => {
            let known = repeated.turns.filter(|_| repeated.condition.is_none());
            known.map_or(guess(repeated.turns), |turns| turns as f64)
                * (plain + cost(schedule, &repeated.body, costs))
        }
        _ => plain + statement.blocks().iter().map(|arm| cost(schedule, arm, costs)).sum::<f64>(),
    });
    each.sum()
}
