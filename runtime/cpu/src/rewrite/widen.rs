//! Keeps a long sparse gradient in double precision while its loop runs.
//!
//! In single precision it would need compensation every few steps, which is a pass over the whole array for a few new terms.

use primula_ir::prelude::*;
use primula_ir::ssa::{Accumulations, ELEMENTS_PER_TERM};
use primula_ir::{Body, Class, Module, Region, Values};

use super::builder::Builder;

/// A smaller accumulator is cheap to compensate, and a sum of fewer terms seldom needs it.
const LEAST: usize = 1 << 10;

/// The operands of a loop that are worth widening, each with its result.
///
/// Inside another loop, the conversions are repeated at each outer step. Only a scan is then sure to have enough terms to repay them.
pub(super) fn accumulators(region: &Region, is_in_loop: bool) -> Vec<(usize, usize)> {
    let sums = region.long_sums().into_iter().filter(|(operand, sum)| {
        let ty = region.graphs[0].nodes.ty(ValueId::new(*operand));
        let terms = (region.control.max_trips() / region.steps_per_turn()).saturating_mul(sum.terms());
        let pays = match is_in_loop {
            true => region.control.extent().is_some_and(|length| length >= ty.size() / ELEMENTS_PER_TERM),
            false => terms >= ty.size() / LEAST,
        };
        sum.is_sparse && ty.dtype().real() == DType::F32 && ty.size().min(terms) >= LEAST && pays
    });
    sums.map(|(operand, sum)| (operand, sum.output)).collect()
}

pub(super) fn wide(ty: &Type) -> Type {
    ty.with_dtype(ty.dtype().promote(DType::F64))
}

/// The same region, with double precision for these operands, which it only adds to.
pub(super) fn region(region: &Region, operands: &[usize]) -> Region {
    region.with_graphs(region.graphs.iter().map(|graph| module(graph, operands)).collect())
}

fn module(module: &Module, inputs: &[usize]) -> Module {
    let (mut builder, mut types, accumulations) =
        (Builder::default(), module.input_types(), Accumulations::new(module));
    inputs.iter().for_each(|&input| types[input] = wide(&types[input]));
    let chains = inputs.iter().filter_map(|&input| accumulations.chain(input));
    let additions = FxHashMap::from_iter(chains.flat_map(|chain| chain.additions));
    let mut values = module.table(builder.inputs(types));
    for node in module.steps() {
        builder.site = node.site;
        let mut operands = node.map_operands(|operand| values[operand]);
        let totals = Vec::from_iter(node.results().filter_map(|result| additions.get(&result).copied()));
        let results: Values = match (node.region(), node.body()) {
            (Some(inner), _) if !totals.is_empty() => builder.region(region(inner, &totals), operands),
            (_, Some(body)) if !totals.is_empty() => {
                let ty = wide(&node.def.results[0]);
                for operand in &mut operands {
                    if builder.ty(*operand).dtype() == node.def.results[0].dtype() {
                        *operand = builder.convert(*operand, ty.dtype());
                    }
                }
                let body = match body {
                    Body::Array(class @ (Class::Scatter(_) | Class::AddWindow | Class::Reshape)) => {
                        Body::Array(class.clone())
                    }
                    Body::AddParts(places) => Body::AddParts(places.clone()),
                    _ => unreachable!("no other call is a sparse addition"),
                };
                match body {
                    // Its errors must name the types that the user knows.
                    Body::Array(Class::Scatter(_)) => builder.part_of(node, body, operands, smallvec![ty]),
                    _ => builder.call_like(node, body, operands, smallvec![ty]),
                }
            }
            _ => builder.copy(node, operands),
        };
        node.results().zip(results).for_each(|(value, result)| values[value] = result);
    }
    builder.finish(&Vec::from_iter(module.outputs.iter().map(|&output| values[output])))
}
