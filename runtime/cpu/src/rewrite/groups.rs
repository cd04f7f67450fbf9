//! Finds the values that need never be stored whole, and decides when each part of them is computed.
//!
//! A product with few terms may be far larger than its factors, as the scores of attention are. It and its elementwise
//! descendants are *wide*. A *group* is a connected set of wide values whose other readers, its *exits*, all give small
//! results. A group runs in strips along one axis.
//!
//! An exit may need all the strips of another, as a backward pass needs the loss. So exits run in *phases*, and each
//! phase computes the wide values that it needs again.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Module, Node, Reduction};

use super::axes::{axis_of, operand_axes};
use super::products::contraction;
use crate::options::Thresholds;

/// A product with more terms costs more to compute again than to store.
const MOST_TERMS: usize = 128;
/// The fewest strips that pay for a group with one phase, and with two. More phases would repeat too much work.
const FEWEST_STRIPS: [usize; 2] = [3, 32];

pub(super) struct Group {
    /// The axis of each wide node and each exit, keyed by its first result.
    pub axes: FxHashMap<ValueId, usize>,
    /// The wide nodes among those.
    pub wide: FxHashSet<ValueId>,
    /// The extent of that axis, and how much of it a strip has.
    pub extent: usize,
    pub strip: usize,
    /// The size of the value that the group starts from.
    pub bytes: usize,
}

/// When a value is computed.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub phase: usize,
    /// The group and the axis, if that phase's loop computes the value in strips. Otherwise it is ready before the loop.
    pub within: Option<(usize, usize)>,
    pub is_exit: bool,
}

impl Timing {
    /// The first phase in which the whole value is ready.
    pub fn ready(self) -> usize {
        self.phase + usize::from(self.within.is_some())
    }
}

pub(super) struct Groups {
    pub list: Vec<Group>,
    pub timings: IdVec<ValueId, Timing>,
    /// Marks the wide values of the groups.
    pub is_wide: IdVec<ValueId, bool>,
}

struct Finder<'m> {
    module: &'m Module,
    thresholds: Thresholds,
    is_wide: IdVec<ValueId, bool>,
    /// The readers of each wide value, each with the position of that operand.
    readers: FxHashMap<ValueId, Vec<(&'m Node, usize)>>,
}

/// The number of terms, if the node is a product whose result is worth computing in strips.
fn cheap_terms(node: &Node, thresholds: Thresholds) -> Option<usize> {
    let (axes, factors, result) = (contraction(node)?, &node.call()?.operands, &node.def.results[0]);
    let terms = axes.contract[0].iter().map(|&axis| factors[0].shape()[axis]).product();
    let is_large = result.bytes() / thresholds.strip_bytes >= FEWEST_STRIPS[0];
    (is_large && terms <= MOST_TERMS && factors.iter().all(|ty| ty.size() <= result.size() / 2))
        .then_some(terms)
}

impl Groups {
    /// Returns `None` if there are no groups.
    pub fn new(module: &Module, thresholds: Thresholds) -> Option<Self> {
        module.steps().find_map(|node| cheap_terms(node, thresholds))?;
        Self::paying(module, Finder::new(module, thresholds).groups(), |group, phases| {
            FEWEST_STRIPS
                .get(phases.wrapping_sub(1))
                .is_some_and(|&fewest| group.bytes / thresholds.strip_bytes >= fewest)
        })
    }

    /// Keeps the groups that pay, given their number of phases. Returns `None` if none does.
    pub fn paying(module: &Module, list: Vec<Group>, pays: impl Fn(&Group, usize) -> bool) -> Option<Self> {
        let all = Self::timed(module, list);
        let mut phases = vec![FxHashSet::default(); all.list.len()];
        for timing in all.timings.values().filter(|timing| timing.is_exit) {
            phases[timing.within?.0].insert(timing.phase);
        }
        let list = all.list.into_iter().zip(phases).filter(|(group, phases)| pays(group, phases.len()));
        let list = Vec::from_iter(list.map(|(group, _)| group));
        (!list.is_empty()).then(|| Self::timed(module, list))
    }

    /// Puts each exit in the earliest phase that has its operands.
    fn timed(module: &Module, list: Vec<Group>) -> Self {
        let members = list.iter().enumerate().flat_map(|(group, Group { axes, .. })| {
            axes.iter().map(move |(&first, &axis)| (first, (group, axis)))
        });
        let members = FxHashMap::from_iter(members);
        let (mut timings, mut is_wide) = (module.table::<Timing>([]), module.table([]));
        for node in module.steps() {
            let operands = || node.operands.iter().map(|&operand| timings[operand]);
            let earliest = |(group, axis): (usize, usize)| {
                let usable = |(timing, own): (Timing, Option<usize>)| match own {
                    Some(own) if timing.within == Some((group, own)) => timing.phase,
                    _ => timing.ready(),
                };
                Some(operands().zip(operand_axes(node, axis)?).map(usable).max().unwrap_or(0))
            };
            let whole =
                Timing { phase: operands().map(Timing::ready).max().unwrap_or(0), ..Timing::default() };
            // Small work between two exits, such as scaling a row's total, runs in their loop too.
            let between = || {
                let (at, latest) = operands().enumerate().max_by_key(|(_, timing)| timing.ready())?;
                let (group, own) = latest.within.filter(|_| contraction(node).is_none())?;
                let axis = axis_of(node, at, own).filter(|&axis| axis < node.def.results[0].rank())?;
                (earliest((group, axis))? == latest.phase).then_some((group, axis))
            };
            let member = members.get(&node.first).copied();
            let is_exit = member.is_some_and(|(group, _)| !list[group].wide.contains(&node.first));
            let timing = match member.or_else(between) {
                Some(within) => {
                    // A sum that ran again whole could be added in another order, so its strips are kept.
                    let is_sum = matches!(node.body(), Some(Body::Array(Class::Reduce(Reduction::Sum, _))));
                    let is_exit = is_exit || member.is_none() && is_sum;
                    Timing { phase: earliest(within).unwrap_or(0), within: Some(within), is_exit }
                }
                None => whole,
            };
            for result in node.results() {
                (timings[result], is_wide[result]) = (timing, member.is_some() && !is_exit);
            }
        }
        Self { list, timings, is_wide }
    }
}

/// How much of an axis a strip of this array has, unless there would be only one strip.
pub(super) fn strip_extent(ty: &Type, axis: usize, least: usize, thresholds: Thresholds) -> Option<usize> {
    let extent = ty.shape()[axis];
    let wanted = (thresholds.strip_bytes / (ty.bytes() / extent)).max(least);
    // A remainder takes a second scan and a copy of the results, which costs more than shorter strips do.
    let mut choices = (wanted..wanted + wanted / 2).chain((least.max(wanted.div_ceil(3))..wanted).rev());
    let strip = choices.find(|&strip| extent.is_multiple_of(strip)).unwrap_or(wanted);
    (extent / strip >= 2).then_some(strip)
}

/// Whether no wide operand of a node is at least twice as large as its result.
fn keeps_size(module: &Module, node: &Node, is_wide: &dyn Fn(ValueId) -> bool) -> bool {
    let size = node.def.results.first().map_or(0, Type::size);
    node.operands.iter().all(|&operand| !is_wide(operand) || size > module.nodes.ty(operand).size() / 2)
}

impl<'m> Finder<'m> {
    fn new(module: &'m Module, thresholds: Thresholds) -> Self {
        let (mut is_wide, mut readers) = (module.table([]), FxHashMap::<_, Vec<_>>::default());
        for node in module.steps() {
            let mut reads_wide = false;
            for (at, &operand) in node.operands.iter().enumerate().filter(|(_, operand)| is_wide[**operand]) {
                readers.entry(operand).or_default().push((node, at));
                reads_wide = true;
            }
            let wide = match node.body() {
                Some(Body::Map(_) | Body::Array(Class::View(_) | Class::Reshape)) => {
                    reads_wide && keeps_size(module, node, &|value| is_wide[value])
                }
                _ => !reads_wide && cheap_terms(node, thresholds).is_some(),
            };
            node.results().for_each(|result| is_wide[result] = wide);
        }
        Self { module, thresholds, is_wide, readers }
    }

    fn groups(&self) -> Vec<Group> {
        let (mut seen, outputs) =
            (FxHashSet::default(), FxHashSet::from_iter(self.module.outputs.iter().copied()));
        let products = self.module.steps().filter(|node| node.results().any(|result| self.is_wide[result]));
        let groups = products.filter_map(|product| {
            let nodes = self.connected(product, &mut seen);
            let is_contained = |node: &&Node| match node.results().any(|result| self.is_wide[result]) {
                true => node.results().all(|result| !outputs.contains(&result)),
                false => !keeps_size(self.module, node, &|value| self.is_wide[value]),
            };
            (!nodes.is_empty() && nodes.iter().all(is_contained)).then(|| self.best(product, &nodes))?
        });
        groups.collect()
    }

    /// The wide nodes and their readers that are connected to a node, unless they have been seen.
    fn connected(&self, start: &'m Node, seen: &mut FxHashSet<ValueId>) -> Vec<&'m Node> {
        let (mut pending, mut nodes) = (vec![start], Vec::new());
        while let Some(node) = pending.pop() {
            if seen.insert(node.first) {
                let operands = node.operands.iter().filter(|&&operand| self.is_wide[operand]);
                pending.extend(operands.map(|&operand| self.module.nodes.owner(operand)));
                pending.extend(self.readers_of(node).map(|&(reader, _)| reader));
                nodes.push(node);
            }
        }
        nodes
    }

    fn readers_of(&self, node: &Node) -> impl Iterator<Item = &(&'m Node, usize)> {
        node.results().filter_map(|result| self.readers.get(&result)).flatten()
    }

    /// Takes the outermost axis of the product among those that the fewest reductions sum over.
    fn best(&self, product: &'m Node, nodes: &[&Node]) -> Option<Group> {
        let groups = (0..product.def.results[0].rank()).filter_map(|axis| self.along(product, axis));
        groups.min_by_key(|group| {
            let reductions = nodes.iter().filter(|node| contraction(node).is_none());
            reductions.filter(|node| group.axes[&node.first] >= node.def.results[0].rank()).count()
        })
    }

    fn along(&self, product: &'m Node, axis: usize) -> Option<Group> {
        let (ty, terms) = (&product.def.results[0], cheap_terms(product, self.thresholds)?);
        let extent = ty.shape()[axis];
        // Each strip of rows reads the other factor again. It also keeps the product on one method, and so keeps its bits.
        let is_batch = axis < contraction(product)?.batch[0].len();
        let least = if is_batch { 1 } else { self.thresholds.unrolled.max(2 * terms) };
        let strip = strip_extent(ty, axis, least, self.thresholds)?;
        let (mut pending, mut axes) = (vec![(product, axis)], FxHashMap::default());
        while let Some((node, axis)) = pending.pop() {
            if let Some(known) = axes.insert(node.first, axis) {
                (known == axis).then_some(())?;
                continue;
            }
            for (&operand, own) in node.operands.iter().zip(operand_axes(node, axis)?) {
                if self.is_wide[operand] {
                    pending.push((self.module.nodes.owner(operand), own?));
                }
            }
            for &(reader, at) in self.readers_of(node) {
                pending.push((reader, axis_of(reader, at, axis)?));
            }
        }
        let is_wide =
            |first: &ValueId| self.module.nodes.owner(*first).results().any(|result| self.is_wide[result]);
        Some(Group {
            wide: axes.keys().copied().filter(is_wide).collect(),
            axes,
            extent,
            strip,
            bytes: ty.bytes(),
        })
    }
}
