//! Reads `take(take(table, i, 0), j, 0)` as one element of the flattened table. The row between the two would cost its
//! whole length at each step of a loop, and again in the gradient.

use primula_ir::{Class, Operation, Site};

use super::regions::origin;
use crate::declare::Operator;
use crate::graph::{Body, Graph, Node};
use crate::prelude::*;
use crate::trace::{apply_to_values, build, convert, declare, reshape, roles, type_of, with_builder, zeros};

/// A row is skipped if it is this many times as large as what is read from it.
const RATIO: usize = 16;

/// A `take` in the new graph.
#[derive(Clone, Copy)]
struct Read {
    table: ValueId,
    index: ValueId,
    axis: usize,
    /// The table in the old graph, before any reshape.
    root: ValueId,
}

impl Graph {
    /// The same function and derivatives. It is the same graph if the op set lacks a role that is needed.
    pub(crate) fn with_flat_reads(self) -> Self {
        let is_take = |node: &Node| self.take_axis(node).is_some();
        let reads_row = |node: &Node| is_take(node) && is_take(self.nodes.owner(node.operands[0]));
        if self.steps().any(reads_row) { self.flattened().unwrap_or(self) } else { self }
    }

    fn take_axis(&self, node: &Node) -> Option<usize> {
        match &node.call().filter(|call| self.roles.is_take(&call.op))?.body {
            Body::Array { class: Some(Class::Gather(indexing)), .. } => Some(indexing.axis),
            _ => None,
        }
    }

    fn root(&self, mut value: ValueId) -> ValueId {
        while self.is_reshape(self.nodes.owner(value)) {
            value = self.nodes.owner(value).operands[0];
        }
        value
    }

    fn is_reshape(&self, node: &Node) -> bool {
        node.call().is_some_and(|call| self.roles.is_reshape(&call.op))
    }

    fn flattened(&self) -> Result<Self> {
        // A table that is read after its update could not be updated in place.
        let (mut rows, mut updated) = (FxHashMap::<ValueId, Read>::default(), FxHashSet::default());
        build(self.roles, || {
            self.walk(&declare(self.input_types()), |node, operands| {
                let copy = with_builder(|builder| builder.visit(node).push(&node.def, operands.into()));
                let Some(axis) = self.take_axis(node) else {
                    let sources =
                        (0..copy.len()).filter(|_| !self.is_reshape(node)).filter_map(|at| origin(node, at));
                    updated.extend(sources.map(|at| self.root(node.operands[at])));
                    return Ok(copy);
                };
                let own =
                    Read { table: operands[0], index: operands[1], axis, root: self.root(node.operands[0]) };
                let is_sparse = type_of(own.table).size() / RATIO >= node.def.results[0].size().max(1);
                let row = rows.get(&node.operands[0]).filter(|row| is_sparse && !updated.contains(&row.root));
                // A constant index must stay apart from an unknown one, or a sparsity pattern would lose it.
                let row = row.filter(|row| is_constant(row.index) == is_constant(own.index));
                let sites = [self.nodes.owner(node.operands[0]).site, node.site];
                let merged = row.map(|&row| merged(row, own, sites)).transpose()?.flatten();
                rows.insert(node.first, merged.unwrap_or(own));
                let Some(Read { table, index, axis, .. }) = merged else { return Ok(copy) };
                Ok(smallvec![apply_to_values(roles().take((axis,))?, &[table, index])?])
            })
        })
    }
}

fn is_constant(value: ValueId) -> bool {
    with_builder(|builder| {
        matches!(builder.nodes.owner(value).def.operation, Operation::Splat(_) | Operation::Constant(_))
    })
}

/// One read in place of two, if their axes are neighbours in the table and one of the indices is a scalar.
fn merged(row: Read, part: Read, sites: [Site; 2]) -> Result<Option<Read>> {
    let (shape, rank) = (type_of(row.table).shape().clone(), type_of(row.index).rank());
    let (axis, other) = match part.axis {
        _ if rank > 0 && type_of(part.index).rank() > 0 => return Ok(None),
        own if own == row.axis + rank => (row.axis, row.axis + 1),
        own if own + 1 == row.axis => (own, own),
        _ => return Ok(None),
    };
    let Ok(extent @ 1..) = i32::try_from(shape[axis] * shape[axis + 1]) else { return Ok(None) };
    let mut indices = [checked(row, shape[row.axis], sites[0])?, checked(part, shape[other], sites[1])?];
    if other < row.axis {
        indices.reverse();
    }
    let stride =
        with_builder(|builder| builder.splat(Literal::Integer(shape[axis + 1] as i64), Type::i32([])));
    let start = apply_to_values(Operator::Mul, &[indices[0], stride])?;
    let index = apply_to_values(Operator::Add, &[start, indices[1]])?;
    let table = reshape(row.table, [&shape[..axis], &[extent as usize], &shape[axis + 2..]].concat())?;
    Ok(Some(Read { table, index, axis, root: row.root }))
}

/// The index as an `i32`. It comes through a `take` of zeros, which fails where the read would, with the same axis and extent.
fn checked(Read { index, axis, .. }: Read, extent: usize, site: Site) -> Result<ValueId> {
    with_builder(|builder| builder.site = site);
    let table = zeros(&Type::i32([vec![1; axis], vec![extent]].concat()));
    let zero = reshape(apply_to_values(roles().take((axis,))?, &[table, index])?, type_of(index).shape())?;
    apply_to_values(Operator::Add, &[convert(index, DType::I32)?, zero])
}
