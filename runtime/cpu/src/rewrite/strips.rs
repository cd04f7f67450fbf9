//! Strip mining: each phase of a [group](super::groups) becomes a scan over strips of its axis.
//!
//! The strips stay in the cache, so attention takes memory in proportion to its length. An exit that sums over the axis
//! is an accumulator of the scan, and any other is stacked. The scan's step is cut again if it is still large.
//! Strips that share no accumulator are independent, so threads can share them.

use std::collections::BTreeMap;

use primula_ir::prelude::*;
use primula_ir::ssa::Purpose;
use primula_ir::{Body, Class, Control, Feed, Module, Node, Operation, Region, Values};

use super::Rewriter;
use super::axes::{copy_narrowed, narrowed, operand_axes};
use super::builder::{Builder, with_extents};
use super::epilogues::is_looped;
use super::groups::{Group, Groups};

/// A value as a step needs it: a strip along an axis, or all of it.
type Part = (ValueId, Option<usize>);

/// The exits of one group that run in one scan.
struct Phase<'m> {
    module: &'m Module,
    group: &'m Group,
    /// Each exit, with its axis.
    exits: Vec<(ValueId, usize)>,
    /// What a step needs, in order. It is computed there if it has a node, and is an input otherwise.
    parts: BTreeMap<Part, Option<&'m Node>>,
}

impl Rewriter {
    pub(super) fn in_strips(&mut self, module: Module) -> Module {
        match Groups::new(&module, self.thresholds) {
            Some(groups) => {
                self.recomputes = true;
                self.strip_mined(&module, &groups)
            }
            None => module,
        }
    }

    pub(super) fn strip_mined(&mut self, module: &Module, groups: &Groups) -> Module {
        // A phase's scans come after the nodes that are ready for it.
        let mut order = BTreeMap::<_, Vec<_>>::new();
        for node in module.steps().filter(|node| node.results().all(|result| !groups.is_wide[result])) {
            let timing = groups.timings[node.first];
            let group = timing.within.filter(|_| timing.is_exit).map(|(group, _)| group);
            order
                .entry((if timing.is_exit { timing.phase } else { timing.ready() }, group))
                .or_default()
                .push(node);
        }
        let (mut builder, sources, uses) = (Builder::default(), source_sizes(module), module.use_counts());
        let mut started = FxHashSet::default();
        let mut values = module.table(builder.inputs(module.input_types()));
        for ((phase, group), nodes) in order {
            let Some(group) = group else {
                for node in nodes {
                    let results = builder.copy(node, node.map_operands(|operand| values[operand]));
                    node.results().zip(results).for_each(|(value, result)| values[value] = result);
                }
                continue;
            };
            builder.site = nodes[0].site;
            let phase = Phase::new(
                module,
                groups,
                &sources,
                &uses,
                (phase, group),
                &nodes,
                self.thresholds.strip_bytes,
            );
            self.recomputes |= !started.insert(group) || phase.borrows_arithmetic();
            phase.add(self, &mut builder, &mut values);
        }
        builder.finish(&Vec::from_iter(module.outputs.iter().map(|&output| values[output])))
    }
}

/// The most shares that the strips of a sum are cut into.
const MOST_SHARES: usize = 8;

/// The accumulators of a transposed scan do not drift.
fn scan_of(step: Module, length: usize, feeds: Vec<Feed>) -> Region {
    let control =
        Control::Scan { length, is_reversed: false, is_transposed: true, purpose: Purpose::Internal };
    Region { control, graphs: vec![step], feeds }
}

impl Rewriter {
    /// Adds a scan over strips, whose accumulators are its last operands. If it has any, it becomes a scan over independent
    /// shares, which each have their own.
    fn in_shares(
        &mut self,
        builder: &mut Builder,
        step: Module,
        length: usize,
        feeds: Vec<Feed>,
        operands: Values,
    ) -> Values {
        let (step, read) = (self.in_strips(step), feeds.iter().filter(|feed| feed.carry().is_none()).count());
        let Some(shares) = (2..=MOST_SHARES.min(length / 2))
            .rfind(|&shares| read < feeds.len() && length.is_multiple_of(shares))
        else {
            return self.with_panels(builder, scan_of(step, length, feeds), operands);
        };
        let (mut inner, mut outer, mut own) = (Builder::default(), Values::new(), Values::new());
        for (&operand, &feed) in operands.iter().zip(&feeds) {
            let ty = builder.ty(operand);
            match feed {
                Feed::Sliced => outer
                    .push(builder.reshape(operand, with_extents(ty.shape(), 0, &[shares, length / shares]))),
                Feed::Fixed => outer.push(operand),
                _ => {}
            }
            own.push(match feed.carry() {
                Some(_) => inner.splat(Literal::ZERO, ty),
                None => inner.input(feed.input_type(&builder.ty(outer[outer.len() - 1]))),
            });
        }
        let share = scan_of(step, length / shares, feeds.clone());
        let (sources, results) = (share.sources(), self.with_panels(&mut inner, share, own));
        let stacks = builder.region(scan_of(inner.finish(&results), shares, feeds[..read].to_vec()), outer);
        let results = stacks.into_iter().zip(sources).map(|(stack, source)| match source {
            Some(first) => {
                let total = builder.total(stack);
                builder.add(operands[first], total)
            }
            None => builder.reshape(stack, with_extents(builder.ty(stack).unstacked().shape(), 0, &[length])),
        });
        results.collect()
    }
}

/// For each value, the size of the largest array that it expands. A mask of positions, for example, expands two vectors.
/// A value that is no expansion has its own size.
fn source_sizes(module: &Module) -> IdVec<ValueId, usize> {
    let mut sizes = module.table(module.input_types().iter().map(Type::size));
    for node in module.steps() {
        let largest = node.operands.iter().map(|&operand| sizes[operand]).max().unwrap_or(0);
        let expands = matches!(node.def.operation, Operation::Splat(_))
            || matches!(node.body(), Some(Body::Map(_) | Body::Array(Class::View(_) | Class::Iota(_))));
        for (result, ty) in node.results().zip(&node.def.results) {
            sizes[result] = if expands && largest <= ty.size() / 4 { largest } else { ty.size() };
        }
    }
    sizes
}

impl<'m> Phase<'m> {
    fn new(
        module: &'m Module,
        groups: &'m Groups,
        sources: &IdVec<ValueId, usize>,
        uses: &IdVec<ValueId, u32>,
        (phase, number): (usize, usize),
        exits: &[&Node],
        strip_bytes: usize,
    ) -> Self {
        let group = &groups.list[number];
        let strip_size = group.bytes / group.extent * group.strip / size_of::<f32>();
        let exit = |first: &ValueId| Some(groups.timings[*first]).filter(|timing| timing.is_exit);
        let is_only_phase = group.axes.keys().filter_map(exit).all(|exit| exit.phase == phase);
        let exits = exits.iter().flat_map(|exit| exit.results());
        let exits = Vec::from_iter(exits.filter_map(|exit| Some((exit, groups.timings[exit].within?.1))));
        let (mut pending, mut parts) =
            (Vec::from_iter(exits.iter().map(|&(exit, axis)| (exit, Some(axis)))), BTreeMap::new());
        while let Some(part @ (value, axis)) = pending.pop() {
            if parts.contains_key(&part) {
                continue;
            }
            let (node, size, timing) =
                (module.nodes.owner(value), module.nodes.ty(value).size(), groups.timings[value]);
            let is_own = groups.is_wide[value] || timing.within.is_some() && timing.phase == phase;
            let is_free = matches!(node.def.operation, Operation::Splat(_))
                || matches!(node.body(), Some(Body::Array(Class::View(_) | Class::Sliding(_))));
            // An expansion that every strip shares is computed once, unless it is so large that it needs strips too,
            // and each strip is larger still.
            let is_expanded =
                sources[value] < size && (axis.is_some() || (strip_bytes + 1..=strip_size).contains(&size));
            // A large loop or gather that only this step reads would otherwise be stored for it. Only a map or a gather
            // is sure to have the same bits in each phase.
            let is_prologue = axis.is_some()
                && uses[value] == 1
                && node.def.results.len() == 1
                && module.nodes.ty(value).bytes() > strip_bytes
                && match node.body() {
                    Some(Body::Map(_) | Body::Array(Class::Gather(_))) => true,
                    _ => is_only_phase && is_looped(node),
                };
            let axes = axis
                .map_or_else(|| Some(smallvec![None; node.operands.len()]), |axis| operand_axes(node, axis));
            let axes = axes.filter(|_| is_own || !timing.is_exit && (is_free || is_expanded || is_prologue));
            parts.insert(part, axes.is_some().then_some(node));
            pending.extend(node.operands.iter().copied().zip(axes.into_iter().flatten()));
        }
        Self { module, group, exits, parts }
    }

    /// Whether a step computes floats from outside its group, which may be computed there too.
    fn borrows_arithmetic(&self) -> bool {
        let mut others =
            self.parts.values().flatten().filter(|node| !self.group.axes.contains_key(&node.first));
        others.any(|node| is_looped(node) && node.def.results.iter().any(|ty| ty.dtype().is_differentiable()))
    }

    fn is_summed(&self, &(exit, axis): &(ValueId, usize)) -> bool {
        axis >= self.module.nodes.ty(exit).rank()
    }

    /// The step for strips of this extent. It takes the parts that it does not compute, and then the accumulators.
    fn step(&self, extent: usize) -> Module {
        let (mut builder, mut known) = (Builder::default(), FxHashMap::default());
        for (&(value, axis), node) in &self.parts {
            let ty = self.module.nodes.ty(value);
            let Some(node) = node else {
                known.insert(
                    (value, axis),
                    builder.input(axis.map_or(ty.clone(), |axis| narrowed(ty, axis, extent))),
                );
                continue;
            };
            if known.contains_key(&(value, axis)) {
                continue;
            }
            let mut axes = axis.and_then(|axis| operand_axes(node, axis)).into_iter().flatten();
            let operands =
                node.operands.iter().map(|&operand| known[&(operand, axes.next().flatten())]).collect();
            let results = match axis {
                Some(axis) => copy_narrowed(&mut builder, node, operands, axis, extent),
                None => builder.copy(node, operands),
            };
            known.extend(node.results().map(|result| (result, axis)).zip(results));
        }
        let outputs = Vec::from_iter(self.exits.iter().map(|exit| {
            let part = known[&(exit.0, Some(exit.1))];
            let total = self.is_summed(exit).then(|| builder.input(builder.ty(part)));
            total.map_or(part, |total| builder.add(total, part))
        }));
        builder.finish(&outputs)
    }

    /// Adds the scan, and a second one with a longer last strip if the strips do not divide the axis.
    fn add(&self, rewriter: &mut Rewriter, builder: &mut Builder, values: &mut IdVec<ValueId, ValueId>) {
        let Group { extent, strip, .. } = *self.group;
        let even = extent / strip - usize::from(extent % strip > 0);
        let scans = [(0, even, strip), (even * strip, 1, extent - even * strip)];
        let mut pieces = vec![Vec::new(); self.exits.len()];
        for (start, length, strip) in scans.into_iter().filter(|&(.., strip)| strip > 0) {
            let (mut operands, mut feeds) = (Values::new(), Vec::new());
            for (&(value, axis), _) in self.parts.iter().filter(|(_, node)| node.is_none()) {
                operands.push(axis.map_or(values[value], |axis| {
                    let part = builder.slice(values[value], axis, start..start + length * strip);
                    let strips =
                        builder.reshape(part, with_extents(builder.ty(part).shape(), axis, &[length, strip]));
                    builder.move_axis(strips, axis, 0)
                }));
                feeds.push(if axis.is_some() { Feed::Sliced } else { Feed::Fixed });
            }
            for (result, exit) in self.exits.iter().enumerate().filter(|(_, exit)| self.is_summed(exit)) {
                let ty = self.module.nodes.ty(exit.0).clone();
                operands.push(pieces[result].pop().unwrap_or_else(|| builder.splat(Literal::ZERO, ty)));
                feeds.push(Feed::Carried(result));
            }
            let results = rewriter.in_shares(builder, self.step(strip), length, feeds, operands);
            for ((exit, pieces), result) in self.exits.iter().zip(&mut pieces).zip(results) {
                pieces.push(if self.is_summed(exit) {
                    result
                } else {
                    let strips = builder.move_axis(result, 0, exit.1);
                    builder.reshape(
                        strips,
                        narrowed(self.module.nodes.ty(exit.0), exit.1, length * strip).shape().clone(),
                    )
                });
            }
        }
        for (&(exit, axis), pieces) in self.exits.iter().zip(pieces) {
            values[exit] = builder.concatenate(&pieces, axis);
        }
    }
}
