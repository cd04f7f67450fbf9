//! Decides, for a whole module, whether its short arrays are unrolled into scalars or left to loops.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, MATH_COST, Module};

use super::formula::Formulas;

/// What it costs to start a loop, in additions.
const LOOP_COST: usize = 256;

/// Whether a map is cheap enough to unroll. A math function costs one call per scalar, so a vector loop wins even on a
/// few elements.
pub(super) fn is_cheap(size: usize, cost: usize) -> bool {
    size * cost <= 4 * (MATH_COST + 8)
}

/// For each size that could be unrolled, whether the maps of that size are faster as vector loops.
///
/// The choice is made for all of them together, since a mixture would pass its values through memory at every change.
pub(super) fn stay_vectors(module: &Module, formulas: &mut Formulas, unrolled: usize) -> Vec<bool> {
    // Any other work on an array ends a loop, while a costly map needs its loop anyway.
    let (mut costs, mut loops) = (vec![0; unrolled + 1], vec![1_isize; unrolled + 1]);
    for (node, call) in module.steps().filter_map(|node| Some((node, node.call()?))) {
        let is_short = |size: &usize| (5..=unrolled).contains(size);
        match (&call.body, Some(node.def.results[0].size()).filter(is_short)) {
            (Body::Map(_), Some(size)) if let Some((formula, _)) = formulas.of(&node.def) => {
                match formulas.list[formula].cost {
                    cost if is_cheap(size, cost) => costs[size] += cost,
                    _ => loops[size] -= 2,
                }
            }
            (Body::Map(_) | Body::Array(Class::View(_) | Class::Reshape), _) => {}
            (_, own) => {
                let read = call.operands.iter().map(Type::size).filter(is_short);
                own.into_iter().chain(read).for_each(|size| loops[size] += 1);
            }
        }
    }
    let saving = |size: usize| costs[size] * (size - size.div_ceil(4));
    (0..=unrolled).map(|size| saving(size) > LOOP_COST * loops[size].max(0).cast_unsigned()).collect()
}

/// The size up to which the step of a loop unrolls its arrays. That is four times the usual limit if the step is mostly
/// products of small matrices, each of which would otherwise start a loop whose rows fill no vector, or if it does less than
/// starting one loop would.
pub(super) fn unrolled_in_step(module: &Module, formulas: &mut Formulas, usual: usize) -> usize {
    let (mut work, mut loops) = (0_usize, 0);
    for (node, call) in module.steps().filter_map(|node| Some((node, node.call()?))) {
        let largest = call.operands.iter().chain(&node.def.results).map(Type::size).max().unwrap_or(0);
        match &call.body {
            _ if largest <= usual => {}
            Body::Array(Class::View(_) | Class::Reshape) | Body::Kernel(_) => {}
            _ if largest > 4 * usual => return usual,
            Body::Array(Class::Contract(axes)) => {
                work += axes.spread(&call.operands, &node.def.results[0]).0.size();
                loops += 1;
            }
            _ => {
                work += largest * formulas.of(&node.def).map_or(1, |(formula, _)| formulas.list[formula].cost)
            }
        }
    }
    if (1..=LOOP_COST * (2 * loops).max(1)).contains(&work) { 4 * usual } else { usual }
}
