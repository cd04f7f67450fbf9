//! Follows an axis through a node, so that the node can run on a range of that axis.
//!
//! The axes of a node are those of its result, followed by those that it sums over.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, IndexMap, Indexing, Node, Operation, Reduction, Values};

use super::builder::{Builder, with_extents};

/// For each operand, its own axis that follows an axis of the node, or `None` if it is the same all along that.
pub(super) type OperandAxes = SmallVec<[Option<usize>; 4]>;

/// Returns `None` if a range of this axis needs more than the same range of each operand.
pub(super) fn operand_axes(node: &Node, axis: usize) -> Option<OperandAxes> {
    let Some(call) = node.call() else {
        return matches!(node.def.operation, Operation::Splat(_)).then(OperandAxes::new);
    };
    let (shape, first) = (node.def.results[0].shape(), || call.operands[0].shape());
    Some(match &call.body {
        Body::Map(program) if program.calls.is_empty() => {
            let own =
                |ty: &Type| (axis + ty.rank()).checked_sub(shape.rank()).filter(|&own| ty.shape()[own] > 1);
            call.operands.iter().map(own).collect()
        }
        Body::Array(Class::View(map)) => smallvec![follower(map, first(), axis, shape[axis])?],
        Body::Array(Class::Gather(Indexing { array, indices, .. })) => {
            let maps = [array, indices].into_iter().zip(&call.operands);
            maps.map(|(map, ty)| follower(map, ty.shape(), axis, shape[axis])).collect::<Option<_>>()?
        }
        Body::Array(Class::Reshape) => {
            let place = |shape: &Shape, axis: usize| (shape[..axis].iter().product::<usize>(), shape[axis]);
            smallvec![Some((0..first().rank()).find(|&own| place(first(), own) == place(shape, axis))?)]
        }
        Body::Array(Class::Iota(along)) if *along != axis => smallvec![],
        Body::Array(Class::Reduce(reduction, reduced)) => match axis.checked_sub(shape.rank()) {
            None => smallvec![(0..first().rank()).filter(|own| !reduced.contains(own)).nth(axis)],
            Some(at) => smallvec![Some((*reduction == Reduction::Sum).then_some(reduced[at])?)],
        },
        Body::Array(Class::Contract(axes)) => {
            let (_, dims) = axes.spread(&call.operands, &node.def.results[0]);
            dims.iter().map(|own| own.iter().position(|&dim| dim == axis)).collect()
        }
        _ => return None,
    })
}

/// The axis of an operand that a map takes whole along an axis of this extent, or `Some(None)` if the map ignores that axis.
fn follower(map: &IndexMap, operand: &Shape, axis: usize, extent: usize) -> Option<Option<usize>> {
    let mut followers = map.0.iter().enumerate().filter(|(_, own)| own.axis == Some(axis) && own.step != 0);
    match (followers.next(), followers.next()) {
        (None, _) => Some(None),
        (Some((own, map)), None) if map.step == 1 && operand[own] == extent => Some(Some(own)),
        _ => None,
    }
}

/// The axis of a node that an axis of one of its operands follows.
pub(super) fn axis_of(node: &Node, operand: usize, own: usize) -> Option<usize> {
    let summed = match node.body()? {
        Body::Array(Class::Reduce(_, reduced)) => reduced.len(),
        Body::Array(Class::Contract(axes)) => axes.contract[0].len(),
        _ => 0,
    };
    (0..node.def.results.first()?.rank() + summed)
        .find(|&axis| operand_axes(node, axis).is_some_and(|axes| axes[operand] == Some(own)))
}

/// The type of `extent` indices of an axis. A result lacks an axis that was summed over, and keeps its type.
pub(super) fn narrowed(ty: &Type, axis: usize, extent: usize) -> Type {
    if axis < ty.rank() { ty.with_shape(with_extents(ty.shape(), axis, &[extent])) } else { ty.clone() }
}

/// Copies a node for `extent` indices of an axis that [`operand_axes`] can follow.
pub(super) fn copy_narrowed(
    builder: &mut Builder,
    node: &Node,
    operands: Values,
    axis: usize,
    extent: usize,
) -> Values {
    let mut types: SmallVec<_> = node.def.results.iter().map(|ty| narrowed(ty, axis, extent)).collect();
    match (&node.def.operation, node.body()) {
        (Operation::Splat(value), _) => smallvec![builder.splat(*value, types.remove(0))],
        (_, Some(Body::Map(program))) => builder.call_like(node, Body::Map(program.clone()), operands, types),
        (_, Some(Body::Array(Class::Gather(indexing)))) => {
            let class = Class::Gather(Indexing { domain: types[0].shape().clone(), ..indexing.clone() });
            builder.part_of(node, Body::Array(class), operands, types)
        }
        (_, Some(Body::Array(class))) => builder.call_like(node, Body::Array(class.clone()), operands, types),
        _ => unreachable!("no axis of any other node can be followed"),
    }
}

/// Turns an iota of several axes into the broadcast of a vector, so that each of its axes can be followed.
pub(super) fn broadcast_iota(builder: &mut Builder, node: &Node) -> Option<Values> {
    let (&Body::Array(Class::Iota(axis)), [ty]) = (node.body()?, &node.def.results[..]) else { return None };
    (ty.size() > ty.shape()[axis]).then_some(())?;
    let line = smallvec![ty.with_shape([ty.shape()[axis]])];
    let line = builder.call_like(node, Body::Array(Class::Iota(0)), Values::new(), line)[0];
    Some(smallvec![builder.view(line, IndexMap::following([Some(axis)]), ty.shape().clone())])
}
