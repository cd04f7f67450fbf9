//! Keeps a transposed `while_loop` from stacking or copying large arrays that it only indexes.
//!
//! A cotangent that no step changes becomes a fixed operand. And where one sweep computes a sparse term of a sum that belongs to a later one,
//! as in a second reverse derivative, the term moves to that later sweep, so that only its indices and values are stacked.

use itertools::Itertools;
use primula_ir::Class;

use super::footprint::{RATIO, each_call, is_table, sparse_work};
use crate::graph::{Body, Builder, Control, Feed, Graph, Node, Region, Values};
use crate::prelude::*;

impl Graph {
    /// The same function. Its composites must have been inlined.
    pub(crate) fn with_late_terms(&self) -> Result<Self> {
        Ok(if self.sweeps_tables() { self.with_terms_moved()?.prune() } else { self.clone() })
    }

    fn with_terms_moved(&self) -> Result<Self> {
        self.with_regions_replaced(|builder, region, operands| {
            let graphs = region.graphs.iter().map(Self::with_terms_moved);
            let region = region.with_graphs(graphs.collect::<Result<_>>()?);
            Ok(if sweeps_table(&region) {
                push(builder, region, operands)
            } else {
                builder.region(region, operands.into())
            })
        })
    }

    fn sweeps_tables(&self) -> bool {
        let mut regions = self.steps().filter_map(Node::region);
        regions.any(|region| sweeps_table(region) || region.graphs.iter().any(Self::sweeps_tables))
    }
}

fn sweeps_table(region: &Region) -> bool {
    let mut inputs = region.feeds.iter().zip(region.graphs[0].input_types());
    inputs.any(|(feed, ty)| matches!(feed, Feed::Swept { .. }) && is_table(&ty))
}

/// Whether a node is a region in which no op touches more than a small part of an array of this type.
fn is_light_region(node: &Node, table: &Type) -> bool {
    node.region().is_some_and(|region| {
        let mut works = region.graphs.iter().flat_map(|graph| each_call(graph, &sparse_work));
        works.all(|work| work <= table.bytes() / RATIO)
    })
}

/// The operand and the result of each large cotangent that the steps only index.
fn unchanged(region: &Region) -> Vec<(usize, usize)> {
    let step = &region.graphs[0];
    let carries = region.carries().filter(|&(operand, result)| {
        let (input, ty) = (ValueId::new(operand), step.nodes.ty(ValueId::new(operand)));
        let only_indexes = |node: &Node| match node.call().map(|call| &call.body) {
            Some(Body::Array { class, .. }) => matches!(class, Some(Class::Gather(_) | Class::Window)),
            _ => is_light_region(node, ty),
        };
        region.is_transposed_carry(operand)
            && step.outputs[result] == input
            && is_table(ty)
            && step.steps().filter(|node| node.operands.contains(&input)).all(only_indexes)
    });
    carries.collect()
}

/// Adds the loop. Each unchanged cotangent gets a fixed twin, which the step reads in its place. Each later sweep gets a flag, which is
/// a carry that is always true. A branch on that flag belongs to its sweep, and so does whatever is computed from its results.
fn push(builder: &mut Builder, mut region: Region, operands: &[ValueId]) -> Values {
    let (unchanged, count, mut operands) =
        (unchanged(&region), region.result_count(), Values::from(operands));
    let (graph, sweeps) = (region.graphs[0].clone(), region.first_sweeps());
    let mut twins = FxHashMap::default();
    for &(operand, _) in &unchanged {
        twins.insert(ValueId::new(operand), operands.len());
        operands.push(operands[operand]);
        region.feeds.push(Feed::Fixed);
    }
    let step = Step { graph, sweeps, twins, first_flag: operands.len() };
    for sweep in 1..=region.last_sweep() {
        operands.push(builder.splat(Literal::Bool(true), Type::bool([])));
        region.feeds.push(Feed::of_carry(count + sweep - 1, sweep));
    }
    let types = Vec::from_iter(operands.iter().map(|&operand| builder.nodes.ty(operand).clone()));
    region.graphs[0] = Builder::graph(step.graph.roles, types, |builder, inputs| {
        let mut outputs = step.rebuild(builder, inputs);
        unchanged.iter().for_each(|&(operand, result)| outputs[result] = inputs[operand]);
        outputs.into_iter().chain(inputs[step.first_flag..].iter().copied()).collect()
    });
    let mut results = builder.region(region, operands.clone());
    unchanged.into_iter().for_each(|(operand, result)| results[result] = operands[operand]);
    results[..count].into()
}

struct Step {
    graph: Graph,
    sweeps: IdVec<ValueId, Option<usize>>,
    /// The position of each unchanged cotangent's twin among the new inputs.
    twins: FxHashMap<ValueId, usize>,
    first_flag: usize,
}

impl Step {
    fn rebuild(&self, builder: &mut Builder, inputs: &[ValueId]) -> Values {
        let sources = (0..self.graph.input_count).map(|at| *self.twins.get(&ValueId::new(at)).unwrap_or(&at));
        let mut values = self.graph.table(sources.map(|at| inputs[at]));
        for node in self.graph.steps() {
            builder.visit(node);
            let Some(sweep) = self.sweeps[node.first].filter(|&sweep| sweep > 0) else {
                let results = builder.push(&node.def, node.map_operands(|operand| values[operand]));
                node.results().zip(results).for_each(|(value, result)| values[value] = result);
                continue;
            };
            let flag = inputs[self.first_flag + sweep - 1];
            let operands = node.operands.iter().map(|&operand| match self.own_sweep(operand) {
                Some(earlier)
                    if earlier < sweep
                        && let Some(parts) = self.parts(operand) =>
                {
                    let body = self.graph.cut(&parts, &[operand]);
                    branch(builder, flag, &body, parts.iter().map(|&part| values[part]))[0]
                }
                _ => values[operand],
            });
            let operands = Values::from_iter(operands);
            let results = if node.operands.iter().any(|&operand| self.own_sweep(operand) == Some(sweep)) {
                builder.push(&node.def, operands)
            } else {
                // Only a twin held the node in its sweep. An earlier sweep would stack its results, and all that is computed from them.
                let parts = node.operands.iter().copied().zip(operands).unique();
                let (parts, operands): (Vec<_>, Vec<_>) =
                    parts.filter(|&(part, _)| self.graph.nodes.splat(part).is_none()).unzip();
                branch(builder, flag, &self.graph.cut(&parts, &Vec::from_iter(node.results())), operands)
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        self.graph.outputs.iter().map(|&output| values[output]).collect()
    }

    /// The first sweep that knows a value, or `None` if every sweep has it without a stack.
    fn own_sweep(&self, value: ValueId) -> Option<usize> {
        self.sweeps[value].filter(|_| !self.twins.contains_key(&value))
    }

    /// The values that a large term is computed from, if that takes little work and none of them is a large array to stack.
    fn parts(&self, term: ValueId) -> Option<Vec<ValueId>> {
        let (nodes, ty) = (&self.graph.nodes, Some(self.graph.nodes.ty(term)).filter(|ty| is_table(ty))?);
        let (mut pending, mut seen, mut parts) = (vec![term], FxHashSet::default(), Vec::new());
        while let Some(value) = pending.pop() {
            if nodes.splat(value).is_some() || !seen.insert(value) {
                continue;
            }
            if self.own_sweep(value).is_none() || nodes.ty(value).bytes() <= ty.bytes() / RATIO {
                parts.push(value);
                continue;
            }
            let node = nodes.owner(value);
            let is_light = match node.call() {
                Some(call) if let Body::Array { class, .. } = &call.body => {
                    matches!(
                        class,
                        Some(Class::Scatter(_) | Class::AddWindow | Class::Place(_) | Class::Reshape)
                    )
                }
                Some(call) => self.graph.adds_to(call, 0),
                None => is_light_region(node, ty),
            };
            (is_light && !node.def.meta.has_effect).then_some(())?;
            pending.extend(&node.operands);
        }
        Some(parts)
    }
}

/// Adds a `cond` on a sweep's flag, whose first arm is `body`.
fn branch(
    builder: &mut Builder,
    flag: ValueId,
    body: &Graph,
    operands: impl IntoIterator<Item = ValueId>,
) -> Values {
    let types = [vec![Type::bool([])], body.input_types()].concat();
    let feeds = vec![Feed::Fixed; types.len()];
    let taken = Builder::graph(body.roles, types.clone(), |builder, inputs| {
        builder.inline(body, &inputs[1..]).into()
    });
    let never = Builder::graph(body.roles, types, |builder, _| {
        body.output_types().into_iter().map(|ty| builder.splat(Literal::ZERO, ty)).collect()
    });
    let region = Region { control: Control::Cond, graphs: vec![taken, never], feeds };
    builder.region(region, [flag].into_iter().chain(operands).collect())
}
