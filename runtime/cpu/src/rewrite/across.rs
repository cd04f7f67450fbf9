//! Vectorizes a batch of tiny matrices or short rows across the batch.
//!
//! A loop over rows of six elements fills no vector. So an array of shape `[n, rest…]` is copied to the shape
//! `[n / LANES, rest…, LANES]`, and the work that follows stays in that form. A nest fuses the copies with that work.

use std::collections::VecDeque;

use primula_ir::prelude::*;
use primula_ir::{
    AxisMap, Binary, Body, Class, Contraction, IndexMap, Instr, Module, Node, Operation, ProgramBuilder,
    Reduction, Values,
};

use super::Rewriter;
use super::axes::operand_axes;
use super::builder::{Builder, with_extents};

const LANES: usize = 32;
const VECTOR_BYTES: usize = 32;
/// The most elements of one example.
const LARGEST: usize = 160;
/// The most terms of a sum that is unrolled.
const MOST_TERMS: usize = 16;
/// The extents that are too long to be unrolled already, and too short for a loop.
const SHORT: std::ops::RangeInclusive<usize> = 5..=12;

struct Across<'m> {
    module: &'m Module,
    has_fma: bool,
    builder: Builder,
    /// Each value in its own shape, and with the batch across the lanes, as far as it has been needed so.
    plain: IdVec<ValueId, Option<ValueId>>,
    across: IdVec<ValueId, Option<ValueId>>,
}

fn terms(node: &Node, axes: &Contraction) -> Shape {
    let left = node.call().map(|call| call.operands[0].shape());
    axes.contract[0].iter().filter_map(|&axis| Some(left?[axis])).collect()
}

/// The extents that a real reduction runs over, if it is short enough to unroll.
fn few_terms(node: &Node, axes: &[usize]) -> Option<Shape> {
    let ty = &node.call()?.operands[0];
    let terms: Shape = axes.iter().map(|&axis| ty.shape()[axis]).collect();
    (ty.dtype().kind() == Kind::Real && (1..=MOST_TERMS).contains(&terms.size())).then_some(terms)
}

/// If the node can run with its first axis across the lanes, which operands have that axis.
fn batched_operands(node: &Node) -> Option<SmallVec<[bool; 4]>> {
    let (call, result) = (node.call()?, &node.def.results[0]);
    let batch = *result.shape().first().filter(|&&batch| batch > 1)?;
    let is_tiny = |ty: &Type| (1..=LARGEST).contains(&(ty.size() / batch));
    if let Body::Array(Class::Contract(axes)) = &call.body {
        (result.dtype().kind() == Kind::Real && (1..=MOST_TERMS).contains(&terms(node, axes).size()))
            .then_some(())?;
    }
    let axes = operand_axes(node, 0)
        .filter(|axes| is_tiny(result) && axes.contains(&Some(0)) && !call.is_indexing())?;
    let is_batched = |(axis, ty): (&Option<usize>, &Type)| match axis {
        Some(axis) => (*axis == 0 && is_tiny(ty)).then_some(true),
        None => Some(false),
    };
    axes.iter().zip(&call.operands).map(is_batched).collect()
}

/// Whether a node is so much faster across the batch that this pays for the copies.
fn gains(node: &Node, fewest: usize) -> bool {
    let Some(call) = node.call().filter(|_| node.def.results[0].shape().first() >= Some(&fewest)) else {
        return false;
    };
    let is_short = match &call.body {
        Body::Array(Class::Contract(axes)) if !axes.batch[0].is_empty() => {
            let extents = node.def.results[0].shape()[1..].iter().copied().chain([terms(node, axes).size()]);
            // Shorter extents are unrolled, but the rows of the result may still fill no vector.
            let (longest, ty) = (extents.max().unwrap_or(0), &node.def.results[0]);
            let row =
                ty.shape()[1..].iter().rfind(|&&extent| extent > 1).filter(|_| terms(node, axes).size() > 1);
            SHORT.contains(&longest)
                || longest < *SHORT.start() && row.is_some_and(|row| row * ty.dtype().size() < VECTOR_BYTES)
        }
        Body::Array(Class::Reduce(_, axes)) => {
            let (ty, Some(&last)) = (&call.operands[0], axes.iter().max()) else { return false };
            match ty.shape()[last + 1..].iter().product::<usize>() {
                1 => SHORT.contains(&ty.shape()[last]),
                row => row <= *SHORT.end() && !(row * ty.dtype().size()).is_multiple_of(VECTOR_BYTES),
            }
        }
        _ => false,
    };
    is_short && batched_operands(node).is_some()
}

/// For each value, whether its node starts to run across the lanes. That is a node that gains, or else the broadcasts
/// that lead to it, whose smaller operands are cheaper to copy.
fn starts(module: &Module, fewest: usize) -> IdVec<ValueId, bool> {
    let (mut is_spread, mut starts) = (module.nodes.table(false), module.nodes.table(false));
    for node in
        module.steps().filter(|node| matches!(node.body(), Some(Body::Map(_) | Body::Array(Class::View(_)))))
    {
        let is_smaller = |&operand: &ValueId| module.nodes.ty(operand).size() < node.def.results[0].size();
        let spreads =
            node.operands.iter().all(is_smaller) || node.operands.iter().any(|&operand| is_spread[operand]);
        is_spread[node.first] = spreads && batched_operands(node).is_some();
    }
    for node in module.steps().rev().filter(|node| !node.def.results.is_empty()) {
        starts[node.first] |= gains(node, fewest);
        if starts[node.first] {
            node.operands.iter().for_each(|&operand| starts[operand] |= is_spread[operand]);
        }
    }
    starts
}

/// If the node reduces over the batch, and no lane is padding, the class that does so for operands across the lanes.
fn over_lanes_too(node: &Node) -> Option<Class> {
    let call = node.call()?;
    let with_lanes = |side: usize, axes: &[usize]| {
        let shape = call.operands[side].shape();
        (axes.contains(&0) && shape[0].is_multiple_of(LANES)).then(|| [axes, &[shape.rank()]].concat())
    };
    match &call.body {
        Body::Array(Class::Reduce(reduction, axes)) => Some(Class::Reduce(*reduction, with_lanes(0, axes)?)),
        Body::Array(Class::Contract(axes))
            if node.def.results[0].rank() == 0 && axes.contract[0] == axes.contract[1] =>
        {
            let contract = [with_lanes(0, &axes.contract[0])?, with_lanes(1, &axes.contract[1])?];
            Some(Class::Contract(Contraction { contract, ..axes.clone() }))
        }
        _ => None,
    }
}

fn across_shape(shape: &[usize]) -> Shape {
    [&[shape[0].div_ceil(LANES)], &shape[1..], &[LANES]].concat().into()
}

fn following(axis: usize) -> AxisMap {
    AxisMap { start: 0, step: 1, axis: Some(axis) }
}

fn fixed(index: usize) -> AxisMap {
    AxisMap { start: index, step: 0, axis: None }
}

impl Rewriter {
    pub(super) fn across_batches(&self, module: Module) -> Module {
        let fewest = (self.thresholds.large / 4).max(2);
        if !module.steps().any(|node| gains(node, fewest)) {
            return module;
        }
        let (mut builder, starts) = (Builder::default(), starts(&module, fewest));
        let plain = module.table(builder.inputs(module.input_types()).into_iter().map(Some));
        let mut pass =
            Across { module: &module, has_fma: self.has_fma, builder, plain, across: module.table([]) };
        for node in module.steps() {
            pass.builder.site = node.site;
            // A value that was computed across the lanes draws its readers along.
            let is_drawn = node.operands.iter().any(|&operand| pass.across[operand].is_some());
            let batched = (is_drawn || node.results().any(|result| starts[result]))
                .then(|| batched_operands(node))
                .flatten();
            let (results, is_across) = match batched {
                Some(batched) => (pass.node(node, &batched), true),
                None => (pass.other(node), false),
            };
            let table = if is_across { &mut pass.across } else { &mut pass.plain };
            node.results().zip(results).for_each(|(value, result)| table[value] = Some(result));
        }
        let outputs = Vec::from_iter(module.outputs.iter().map(|&output| pass.plain(output)));
        pass.builder.finish(&outputs)
    }
}

impl Across<'_> {
    fn plain(&mut self, value: ValueId) -> ValueId {
        self.plain[value].unwrap_or_else(|| {
            let (shape, builder) = (self.module.nodes.ty(value).shape(), &mut self.builder);
            let moved = builder.move_axis(self.across[value].expect("operands come first"), shape.rank(), 1);
            let padded = builder.reshape(moved, with_extents(shape, 0, &[shape[0].next_multiple_of(LANES)]));
            *self.plain[value].insert(builder.slice(padded, 0, 0..shape[0]))
        })
    }

    fn across(&mut self, value: ValueId) -> ValueId {
        if let Some(known) = self.across[value] {
            return known;
        }
        let (ty, node) = (self.module.nodes.ty(value), self.module.nodes.owner(value));
        let shape = across_shape(ty.shape());
        match (&node.def.operation, node.body()) {
            (Operation::Splat(literal), _) => return self.builder.splat(*literal, ty.with_shape(shape)),
            (_, Some(Body::Array(Class::View(map)))) if map.0.iter().all(|own| own.axis != Some(0)) => {
                let shared = self.plain(node.operands[0]);
                return self.builder.view(shared, map.clone(), shape);
            }
            _ => {}
        }
        let (plain, builder, batch) = (self.plain(value), &mut self.builder, ty.shape()[0]);
        let zeros = ty.with_shape(with_extents(ty.shape(), 0, &[shape[0] * LANES - batch]));
        let zeros = (zeros.size() > 0).then(|| builder.splat(Literal::ZERO, zeros));
        let padded = builder.concatenate(&Vec::from_iter([plain].into_iter().chain(zeros)), 0);
        let split = builder.reshape(padded, with_extents(ty.shape(), 0, &[shape[0], LANES]));
        let moved = builder.move_axis(split, 1, ty.rank());
        // No strides describe the flat shape, so the elements are copied.
        let flat = builder.reshape(moved, [shape.size()].into());
        *self.across[value].insert(builder.reshape(flat, shape))
    }

    fn other(&mut self, node: &Node) -> Values {
        let is_only_across =
            |&operand: &ValueId| self.across[operand].is_some() && self.plain[operand].is_none();
        if node.operands.iter().any(is_only_across)
            && let Some(class) = over_lanes_too(node)
        {
            let operands = node.map_operands(|operand| self.across(operand));
            return self.builder.call_like(node, Body::Array(class), operands, node.def.results.clone());
        }
        let operands = node.map_operands(|operand| self.plain(operand));
        self.builder.copy(node, operands)
    }

    fn node(&mut self, node: &Node, batched: &[bool]) -> Values {
        let operands = node.operands.iter().zip(batched);
        let mut operands = Values::from_iter(operands.map(|(&operand, &is_batched)| {
            if is_batched { self.across(operand) } else { self.plain(operand) }
        }));
        let types = node.def.results.iter().map(|ty| ty.with_shape(across_shape(ty.shape()))).collect();
        let lanes = following(node.def.results[0].rank());
        let body = match node.body() {
            Some(Body::Map(program)) => {
                for (operand, _) in operands.iter_mut().zip(batched).filter(|(_, is_batched)| !**is_batched) {
                    *operand = self
                        .builder
                        .reshape(*operand, [self.builder.ty(*operand).shape(), &[1][..]].concat().into());
                }
                Body::Map(program.clone())
            }
            Some(Body::Array(Class::View(map))) => {
                Body::Array(Class::View(IndexMap([&map.0[..], &[lanes]].concat())))
            }
            Some(Body::Array(Class::Contract(axes))) => {
                self.unrolled_product(node, axes, batched, &mut operands)
            }
            Some(&Body::Array(Class::Reduce(reduction, ref axes)))
                if let Some(terms) = few_terms(node, axes) =>
            {
                self.unrolled_reduction(node, reduction, axes, &terms, &mut operands)
            }
            Some(Body::Array(class)) => Body::Array(class.clone()),
            _ => unreachable!("no axis of any other node can be followed"),
        };
        self.builder.call_like(node, body, operands, types)
    }

    /// A reduction as a map of one view for each term, which take the place of its `operands`. That needs no totals in memory.
    fn unrolled_reduction(
        &mut self,
        node: &Node,
        reduction: Reduction,
        axes: &[usize],
        terms: &Shape,
        operands: &mut Values,
    ) -> Body {
        let (ty, whole, strides) = (&node.def.results[0], operands.remove(0), terms.strides());
        let (mut program, mut regs) = (ProgramBuilder::default(), VecDeque::new());
        for term in 0..terms.size() {
            let mut kept = 0..;
            let map =
                (0..=ty.rank() + axes.len()).map(|axis| match axes.iter().position(|&own| own == axis) {
                    Some(at) => fixed(term / strides[at] % terms[at]),
                    None => following(kept.next().expect("the range has no end")),
                });
            operands.push(self.builder.view(whole, IndexMap(map.collect()), across_shape(ty.shape())));
            regs.push_back(program.push(Instr::Input(term as u32), ty.dtype()));
        }
        // Combining them in pairs rounds less often in a row.
        while let [a, b, ..] = *regs.make_contiguous() {
            regs.drain(..2);
            regs.push_back(program.push(Instr::Binary(reduction.into(), a, b), ty.dtype()));
        }
        Body::Map(program.finish(regs.into()))
    }

    /// A contraction as a map of two views for each term, which take the place of its `operands`.
    fn unrolled_product(
        &mut self,
        node: &Node,
        axes: &Contraction,
        batched: &[bool],
        operands: &mut Values,
    ) -> Body {
        let (call, ty) = (node.call().expect("a contraction is a call"), &node.def.results[0]);
        let ((_, dims), terms, dtype) = (axes.spread(&call.operands, ty), terms(node, axes), ty.dtype());
        let (factors, strides) = (std::mem::take(operands), terms.strides());
        let (mut program, mut total) = (ProgramBuilder::default(), None);
        for term in 0..terms.size() {
            let pair = [0, 1].map(|side| {
                let own = dims[side].iter().map(|&dim| match dim.checked_sub(ty.rank()) {
                    Some(at) => fixed(term / strides[at] % terms[at]),
                    None => following(dim),
                });
                let map = IndexMap(own.chain(batched[side].then(|| following(ty.rank()))).collect());
                operands.push(self.builder.view(factors[side], map, across_shape(ty.shape())));
                program.push(Instr::Input(operands.len() as u32 - 1), dtype)
            });
            let product = program.push(Instr::Binary(Binary::Mul, pair[0], pair[1]), dtype);
            let sum = match total {
                Some(total) if self.has_fma => program.push(Instr::MulAdd(pair[0], pair[1], total), dtype),
                Some(total) => program.push(Instr::Binary(Binary::Add, total, product), dtype),
                None => product,
            };
            let before = total.unwrap_or_else(|| program.constant(Literal::ZERO, dtype));
            total =
                Some(call.strong.iter().fold(sum, |sum, &side| program.guard(&[pair[side]], before, sum)));
        }
        Body::Map(program.finish(Vec::from_iter(total)))
    }
}
