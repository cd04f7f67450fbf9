//! Finds the maps and the reductions that can run on each strip of a large product or gather, while that strip is in the cache.
//!
//! They are its *epilogue*: a bias, an activation or a running total. Unlike the exits of other [groups](super::groups), their
//! results may be as large as the source, and nothing is computed twice.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Module, Node};

use super::axes::{axis_of, operand_axes};
use super::groups::{Group, Groups, strip_extent};
use crate::options::Thresholds;

/// The fewest strips that pay for a gather, and for a product, whose arithmetic hides more of its traffic.
const FEWEST_STRIPS: [usize; 2] = [4, 16];

/// Whether a node runs in a loop, which fuses with its neighbours. A product does if it has one term, or if a factor is a vector.
pub(super) fn is_looped(node: &Node) -> bool {
    match node.call().map(|call| (call, &call.body)) {
        Some((call, Body::Array(Class::Contract(axes)))) => {
            let size =
                |axes: &[usize]| axes.iter().map(|&axis| call.operands[0].shape()[axis]).product::<usize>();
            let (batch, terms) = (size(&axes.batch[0]), size(&axes.contract[0]));
            terms == 1 || call.operands.iter().any(|factor| factor.size() == batch * terms)
        }
        other => matches!(other, Some((_, Body::Map(_) | Body::Array(Class::Reduce(..))))),
    }
}

/// The group of just this node, along its first long axis.
fn source(node: &Node, thresholds: Thresholds) -> Option<Group> {
    let (call, ty) = (node.call()?, node.def.results.first()?);
    let (fewest, least) = match call.body {
        Body::Array(Class::Gather(_)) => (FEWEST_STRIPS[0], 1),
        // The strips of a factor are stored, which for the windows of a convolution could take far more memory than the result.
        Body::Array(Class::Contract(ref axes))
            if !is_looped(node) && call.operands.iter().all(|factor| factor.size() <= ty.size()) =>
        {
            (FEWEST_STRIPS[1], if axes.batch[0].is_empty() { 4 * thresholds.unrolled } else { 1 })
        }
        _ => return None,
    };
    let axis = ty.shape().iter().position(|&extent| extent > 1)?;
    (ty.bytes() / thresholds.strip_bytes >= fewest && operand_axes(node, axis).is_some()).then_some(())?;
    let (extent, strip) = (ty.shape()[axis], strip_extent(ty, axis, least, thresholds)?);
    Some(Group {
        axes: FxHashMap::from_iter([(node.first, axis)]),
        wide: FxHashSet::default(),
        extent,
        strip,
        bytes: ty.bytes(),
    })
}

impl Groups {
    /// Returns `None` if there are no epilogues.
    pub fn of_epilogues(module: &Module, thresholds: Thresholds) -> Option<Self> {
        module.steps().find_map(|node| source(node, thresholds))?;
        // For each value, the latest group that it depends on, and its axis if it is a strip in that group.
        let (mut latest, mut axes) = (module.table::<Option<usize>>([]), module.table::<Option<usize>>([]));
        let (mut list, mut inner_uses) = (Vec::<Group>::new(), module.table::<u32>([]));
        for node in module.steps() {
            let mut group = node.operands.iter().filter_map(|&operand| latest[operand]).max();
            let follows = || {
                (is_looped(node) || matches!(node.body()?, Body::Array(Class::Reshape))).then_some(())?;
                let is_own = |operand: ValueId| group.is_some() && latest[operand] == group;
                let at = node.operands.iter().position(|&operand| is_own(operand))?;
                let axis = axis_of(node, at, axes[node.operands[at]]?)?;
                let mut operands = node.operands.iter().zip(operand_axes(node, axis)?);
                operands
                    .all(|(&operand, own)| !is_own(operand) || own.is_some() && own == axes[operand])
                    .then_some(axis)
            };
            let mut axis = follows();
            if let Some((number, axis)) = group.zip(axis) {
                list[number].axes.insert(node.first, axis);
                node.operands
                    .iter()
                    .filter(|&&operand| latest[operand] == group)
                    .for_each(|&operand| inner_uses[operand] += 1);
            } else if let Some(new) = source(node, thresholds) {
                (group, axis) = (Some(list.len()), Some(new.axes[&node.first]));
                list.push(new);
            }
            for (result, ty) in node.results().zip(&node.def.results) {
                (latest[result], axes[result]) = (group, axis.filter(|&axis| axis < ty.rank()));
            }
        }
        let uses = module.use_counts();
        list.retain_mut(|group| {
            let nodes = || group.axes.keys().map(|&first| module.nodes.owner(first));
            let is_wide = |node: &&Node| {
                node.results().all(|result| uses[result] == inner_uses[result] && axes[result].is_some())
            };
            let stored =
                nodes().filter(|node| !is_wide(node)).flat_map(|node| &node.def.results).map(Type::bytes);
            let computes = nodes().any(is_looped);
            // Without strips, the source and one result are stored, and whatever else is cheap is rematerialized.
            let pays = computes && stored.fold(0, usize::saturating_add) / 2 <= group.bytes;
            group.wide = nodes().filter(is_wide).map(|node| node.first).collect();
            pays
        });
        Self::paying(module, list, |_, phases| phases == 1)
    }
}
