//! Merges a sum of matrix products into one product with more terms.
//!
//! The gradient of a shared weight is such a sum, over a batch or over the steps of a loop. Each of its products is as
//! large as the weight and has few terms, so computing them one by one mostly moves memory.

use primula_ir::prelude::*;
use primula_ir::ssa::Accumulations;
use primula_ir::{
    AxisMap, Body, Class, Contraction, Control, Feed, IndexMap, Instr, Module, Node, Reduction, Region,
    Unary, Values, marked,
};

use super::Rewriter;
use super::builder::Builder;
use crate::options::Thresholds;

/// The factors that a loop saves may take twice the memory of its residuals, or this many bytes if that is more.
const LEAST_ALLOWANCE: usize = 16 << 20;

pub(super) fn contraction(node: &Node) -> Option<&Contraction> {
    if let Body::Array(Class::Contract(axes)) = node.body()? { Some(axes) } else { None }
}

/// Replaces a sum over batch axes of a product that nothing else reads. `operands` are values of the builder.
pub(super) fn sum_over_batch(
    builder: &mut Builder,
    node: &Node,
    operands: &[ValueId],
    uses: &IdVec<ValueId, u32>,
) -> Option<Values> {
    let Body::Array(Class::Reduce(Reduction::Sum, summed)) = node.body()? else { return None };
    let Node { def, operands: factors, first, site } = builder.nodes.owner(operands[0]);
    let product = Node { def: def.clone(), operands: factors.clone(), first: *first, site: *site };
    let Contraction { contract, batch } = contraction(&product)?;
    (uses[node.operands[0]] == 1 && summed.iter().all(|&axis| axis < batch[0].len())).then_some(())?;
    let part = |side: usize, is_summed: bool| {
        let flags = Vec::from_iter((0..batch[0].len()).map(|at| summed.contains(&at) == is_summed));
        Vec::from_iter(marked(batch[side].iter().copied(), &flags))
    };
    let axes = Contraction {
        contract: [0, 1].map(|side| [part(side, true), contract[side].clone()].concat()),
        batch: [0, 1].map(|side| part(side, false)),
    };
    let body = Body::Array(Class::Contract(axes));
    Some(builder.call_like(&product, body, product.operands.clone(), node.def.results.clone()))
}

/// Whether a node only adds, moves or negates the elements of its operands.
fn passes_terms(node: &Node) -> bool {
    let Some(call) = node.call() else { return false };
    let is_alike = matches!(&call.operands[..], [ty] if ty.size() == node.def.results[0].size());
    match &call.body {
        Body::Array(Class::View(_) | Class::Reshape) => is_alike,
        Body::Map(program) if call.operands[..] == node.def.results[..] && is_alike => {
            program.outputs.iter().zip(0..).all(|(&output, part)| {
                let plain =
                    if let Instr::Unary(Unary::Neg, x) = program.instrs[output].0 { x } else { output };
                program.instrs[plain].0 == Instr::Input(part)
            })
        }
        _ => node.is_sum(),
    }
}

/// The value that a factor is a view of, and the views from there on.
pub(super) fn origin(step: &Module, mut factor: ValueId) -> (ValueId, Vec<&Node>) {
    let mut views = Vec::new();
    loop {
        let node = step.nodes.owner(factor);
        match node.body().filter(|_| node.operands.len() == 1 && passes_terms(node)) {
            Some(Body::Array(Class::View(_))) => views.insert(0, node),
            Some(Body::Map(program)) if program.is_identity() => {}
            _ => return (factor, views),
        }
        factor = node.operands[0];
    }
}

/// What a transposed scan adds to its accumulators.
struct Terms {
    /// The values that only go into an accumulator, each with the result of the loop that it goes into.
    results: IdVec<ValueId, Option<usize>>,
    /// The terms that are products worth computing after the loop.
    products: FxHashSet<ValueId>,
    /// Each term that is added to a running total directly.
    roots: Vec<ValueId>,
    /// The values that each step must save for those products.
    saved: Vec<ValueId>,
}

impl Terms {
    fn new(region: &Region, length: usize, thresholds: Thresholds) -> Self {
        let step = &region.graphs[0];
        let (uses, accumulations) = (step.use_counts(), Accumulations::new(step));
        let (mut results, mut roots) = (step.table([]), Vec::new());
        for (operand, result) in region.carries() {
            let chain = accumulations.chain(operand).filter(|chain| chain.output == result);
            for (sum, total) in chain.into_iter().flat_map(|chain| chain.additions) {
                let node = step.nodes.owner(sum);
                let is_alike = step.nodes.ty(sum) == step.nodes.ty(step.outputs[result]);
                if is_alike && node.is_sum() && uses[node.operands[1 - total]] == 1 {
                    roots.push(node.operands[1 - total]);
                    results[node.operands[1 - total]] = Some(result);
                }
            }
        }

        let feed = |value: ValueId| region.feeds.get(value.index()).copied();
        let bytes = |value: ValueId| step.nodes.ty(value).bytes().saturating_mul(length);
        let residuals = step.inputs().filter(|&input| feed(input) == Some(Feed::Sliced)).map(bytes);
        let mut allowance = residuals.fold(0, usize::saturating_add).saturating_mul(2).max(LEAST_ALLOWANCE);
        let (mut products, mut saved) = (FxHashSet::default(), FxHashSet::default());
        for node in step.steps().rev() {
            let Some(result) = results[node.first] else { continue };
            if passes_terms(node) {
                node.operands
                    .iter()
                    .filter(|&&term| uses[term] == 1)
                    .for_each(|&term| results[term] = Some(result));
            } else if contraction(node).is_some() {
                let factors = node.operands.iter().map(|&factor| origin(step, factor).0);
                let is_new = |factor: &ValueId| {
                    !matches!(feed(*factor), Some(Feed::Sliced | Feed::Fixed)) && !saved.contains(factor)
                };
                let new = Vec::from_iter(factors.filter(is_new));
                let needed = new.iter().copied().map(bytes).fold(0, usize::saturating_add);
                if node.def.results[0].size() > thresholds.unrolled
                    && needed / 2 <= bytes(node.first).min(allowance / 2)
                {
                    allowance = allowance.saturating_sub(needed);
                    products.insert(node.first);
                    saved.extend(new);
                }
            }
        }
        let saved = step.nodes.iter().flat_map(Node::results).filter(|value| saved.contains(value)).collect();
        Self { results, products, roots, saved }
    }
}

/// Runs a node on those of its operands that are present. It must pass terms, unless all are present.
fn without_missing(builder: &mut Builder, node: &Node, values: &mut IdVec<ValueId, Option<ValueId>>) {
    let present = Values::from_iter(node.operands.iter().filter_map(|&operand| values[operand]));
    let results = if present.len() == node.operands.len() { builder.copy(node, present) } else { present };
    node.results().zip(results).for_each(|(value, result)| values[value] = Some(result));
}

impl Rewriter {
    /// Replaces a transposed scan that accumulates products by one that stacks their factors, and one product for each.
    pub(super) fn sum_over_steps(
        &self,
        builder: &mut Builder,
        region: &Region,
        operands: &[ValueId],
    ) -> Option<Values> {
        let Control::Scan { length: length @ 2.., is_transposed: true, .. } = region.control else {
            return None;
        };
        let (step, terms) = (&region.graphs[0], Terms::new(region, length, self.thresholds));
        (!terms.products.is_empty()).then_some(())?;

        let mut inner = Builder::default();
        let mut values = step.table(inner.inputs(step.input_types()).into_iter().map(Some));
        for node in step.steps().filter(|node| !terms.products.contains(&node.first)) {
            without_missing(&mut inner, node, &mut values);
        }
        let outputs =
            Vec::from_iter(step.outputs.iter().chain(&terms.saved).filter_map(|&output| values[output]));
        let shorter = region.with_graphs(vec![inner.finish(&outputs)]);
        let idle =
            Vec::from_iter(region.carries().filter(|&(operand, result)| outputs[result].index() == operand));
        let mut results = self.with_panels(builder, shorter, operands.into());
        idle.into_iter().for_each(|(operand, result)| results[result] = operands[operand]);
        let stacks =
            FxHashMap::from_iter(terms.saved.iter().copied().zip(results.drain(step.outputs.len()..)));

        let mut late = step.table([]);
        for node in step.steps().filter(|node| terms.results[node.first].is_some()) {
            if terms.products.contains(&node.first) {
                let factors = node.map_operands(|factor| {
                    let (origin, views) = origin(step, factor);
                    let stack = stacks.get(&origin).copied().unwrap_or_else(|| {
                        let (operand, ty) = (operands[origin.index()], step.nodes.ty(origin));
                        match region.feeds[origin.index()] {
                            Feed::Sliced => operand,
                            _ => {
                                let map = IndexMap::following((1..=ty.rank()).map(Some));
                                builder.view(operand, map, ty.stacked(length).shape().clone())
                            }
                        }
                    });
                    views.into_iter().fold(stack, |stack, view| view_of_each(builder, stack, view, length))
                });
                let Contraction { contract, batch } = contraction(node)?;
                let later = |axes: &Vec<usize>| Vec::from_iter(axes.iter().map(|axis| axis + 1));
                let axes = Contraction {
                    contract: contract.each_ref().map(|axes| [vec![0], later(axes)].concat()),
                    batch: batch.each_ref().map(later),
                };
                let body = Body::Array(Class::Contract(axes));
                late[node.first] = Some(builder.call_like(node, body, factors, node.def.results.clone())[0]);
            } else if passes_terms(node) {
                without_missing(builder, node, &mut late);
            }
        }
        for (result, term) in terms.roots.iter().filter_map(|&root| terms.results[root].zip(late[root])) {
            results[result] = builder.add(results[result], term);
        }
        Some(results)
    }
}

/// Applies a view to each slice of a stack.
fn view_of_each(builder: &mut Builder, stack: ValueId, view: &Node, length: usize) -> ValueId {
    let Some(Body::Array(Class::View(map))) = view.body() else { unreachable!("`origin` lists only views") };
    let later = map.0.iter().map(|own| AxisMap { axis: own.axis.map(|axis| axis + 1), ..*own });
    let map = IndexMap(IndexMap::identity(1).0.into_iter().chain(later).collect());
    builder.view(stack, map, view.def.results[0].stacked(length).shape().clone())
}
