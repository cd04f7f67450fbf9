//! Helpers with which the engine adds its own nodes to the innermost graph: inputs, regions, and the ops that play
//! roles.

use super::{apply_to_values, build, with_builder};
use crate::declare::Roles;
use crate::graph::{Control, Graph, Region, Values, Wire};
use crate::prelude::*;

pub(crate) fn roles() -> &'static Roles {
    with_builder(|builder| builder.roles)
}

pub(crate) fn type_of(value: ValueId) -> Type {
    with_builder(|builder| builder.nodes.ty(value).clone())
}

/// Adds an input of each type.
pub(crate) fn declare(types: impl IntoIterator<Item = Type>) -> Vec<ValueId> {
    with_builder(|builder| types.into_iter().map(|ty| builder.input(ty)).collect())
}

pub(crate) fn zeros(ty: &Type) -> ValueId {
    with_builder(|builder| builder.splat(Literal::ZERO, ty.clone()))
}

/// Traces `body` on inputs of these types into a separate graph, with the current roles.
pub(crate) fn graph_of(
    types: Vec<Type>,
    body: impl FnOnce(&[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Graph> {
    build(roles(), || body(&declare(types)))
}

/// Like [`graph_of`], with the input types of a region that has these operands.
pub(crate) fn graph_for(
    wires: &[Wire],
    body: impl FnOnce(&[ValueId]) -> Result<Vec<ValueId>>,
) -> Result<Graph> {
    graph_of(wires.iter().map(|&(operand, feed)| feed.input_type(&type_of(operand))).collect(), body)
}

pub(crate) fn push_region(control: Control, graphs: Vec<Graph>, wires: &[Wire]) -> Result<Values> {
    let (operands, feeds) = wires.iter().copied().unzip();
    let region = Region { control, graphs, feeds };
    region.result_types().iter().try_for_each(Type::check_size)?;
    Ok(with_builder(|builder| builder.region(region, operands)))
}

/// Converts a value to an element type.
pub(crate) fn convert(value: ValueId, dtype: DType) -> Result<ValueId> {
    let (ty, splat) = with_builder(|builder| (builder.nodes.ty(value).clone(), builder.nodes.splat(value)));
    match splat {
        _ if ty.dtype() == dtype => Ok(value),
        Some(literal) => Ok(with_builder(|builder| builder.splat(literal, ty.with_dtype(dtype)))),
        None => apply_to_values(roles().convert((dtype,))?, &[value]),
    }
}

/// Broadcasts a value to a shape, by NumPy's rule.
pub(crate) fn broadcast(value: ValueId, to: &Type) -> Result<ValueId> {
    place_axes(value, to.shape().clone(), (to.rank() - type_of(value).rank()..to.rank()).collect())
}

/// Broadcasts a value to `shape`, with axis `i` of the value becoming axis `places[i]` of the result.
pub(crate) fn place_axes(value: ValueId, shape: Shape, places: Vec<usize>) -> Result<ValueId> {
    if *type_of(value).shape() == shape && places.is_sorted() {
        return Ok(value);
    }
    apply_to_values(roles().broadcast((shape, places))?, &[value])
}

pub(crate) fn move_axis(value: ValueId, from: usize, to: usize) -> Result<ValueId> {
    let mut extents = type_of(value).shape().to_vec();
    let mut places = Vec::from_iter((0..extents.len()).filter(|&place| place != to));
    let moved = extents.remove(from);
    extents.insert(to, moved);
    places.insert(from, to);
    place_axes(value, extents.into(), places)
}

pub(crate) fn reshape(value: ValueId, shape: impl Into<Shape>) -> Result<ValueId> {
    apply_to_values(roles().reshape((shape.into(),))?, &[value])
}
