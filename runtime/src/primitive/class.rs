//! What the tape needs to know of an array op in order not to call its body.

use crate::array::{Shape, Type};

/// The class of one call of an array op, as its `lower!` block states it.
#[derive(Clone)]
pub enum Class {
    /// Each element of the result is the element of the operand that a map picks.
    View(IndexMap),
    /// The operand's elements in the same order.
    Reshape,
    /// Each element is its own index along an axis.
    Iota(usize),
    /// Zeros, with a part of each operand placed among them. No two parts overlap.
    Place(Vec<Placement>),
    /// The operand, folded over these axes.
    Reduce(Reduction, Vec<usize>),
    /// A batch of matrix products.
    Contract(Contraction),
    /// Of an array and indices: the elements that they name.
    Gather(Indexing),
    /// Of an array, indices and updates: the array, with each update added to the element that is named.
    /// The updates broadcast to the domain.
    Scatter(Indexing),
    /// Of an array and a start: the window there, moved as far as it must be to fit.
    Window,
    /// Of an array, an update and a start: the array, with the update in place of that window.
    Overwrite,
    /// The running sum along an axis.
    Scan(usize),
}

impl Class {
    /// Whether a call that has one operand, of its result's type, leaves every element where it is.
    pub(crate) fn keeps_positions(&self, shape: &Shape) -> bool {
        match self {
            Self::View(map) => map.is_identity(shape),
            Self::Reshape | Self::Reduce(..) => true,
            Self::Place(parts) => parts.iter().all(|part| {
                part.domain == *shape && part.from.is_identity(shape) && part.to.is_identity(shape)
            }),
            _ => false,
        }
    }
}

/// Maps a position in some domain to a position in an array, with one entry per axis of the array.
#[derive(Clone)]
pub struct IndexMap(pub(crate) Vec<AxisMap>);

/// The index `start + step * position[axis]`, or just `start` if it follows no axis.
#[derive(Clone, Copy)]
pub(crate) struct AxisMap {
    pub start: usize,
    pub step: isize,
    pub axis: Option<usize>,
}

impl IndexMap {
    /// Each axis of the array follows this axis of the domain, or stays at 0.
    pub fn following(axes: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self(axes.into_iter().map(|axis| AxisMap { start: 0, step: 1, axis }).collect())
    }

    /// Each axis of the array follows the same axis of the domain, with this start and step.
    pub fn strided(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        Self((0..).zip(axes).map(|(axis, (start, step))| AxisMap { start, step, axis: Some(axis) }).collect())
    }

    fn is_identity(&self, shape: &Shape) -> bool {
        let stays = |(axis, map): (usize, &AxisMap)| {
            map.start == 0 && (shape[axis] == 1 || map.step == 1 && map.axis == Some(axis))
        };
        self.0.iter().enumerate().all(stays)
    }

    /// From a shape to another that broadcasts to it by NumPy's rule.
    pub fn broadcasting(own: &Shape, domain: &Shape) -> Self {
        let axes = own.iter().zip(domain.rank() - own.rank()..);
        Self::following(axes.map(|(&extent, axis)| (extent > 1).then_some(axis)))
    }

    /// Each position maps to itself.
    pub fn identity(rank: usize) -> Self {
        Self::following((0..rank).map(Some))
    }
}

/// Copies `operand[from(p)]` to `result[to(p)]` for each position `p` of a domain.
#[derive(Clone)]
pub struct Placement {
    /// The extents of the domain.
    pub domain: Shape,
    /// Where a position lies in the operand.
    pub from: IndexMap,
    /// Where it lies in the result.
    pub to: IndexMap,
}

/// Names an element of an array at each position of a domain.
#[derive(Clone)]
pub struct Indexing {
    /// The extents of the domain.
    pub domain: Shape,
    /// Where a position lies in the array, but for `axis`, on which it stays at 0.
    pub array: IndexMap,
    /// Where it lies among the indices.
    pub indices: IndexMap,
    /// The axis of the array that an index moves along.
    pub axis: usize,
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
}

/// The paired axes of two operands. The result has the batch axes, then each operand's other axes.
#[derive(Clone)]
pub struct Contraction {
    /// The axes that are summed over.
    pub contract: [Vec<usize>; 2],
    /// The axes that are kept in step.
    pub batch: [Vec<usize>; 2],
}

impl Contraction {
    /// The result's axes and then the contracted ones, with the place there of each axis of each operand.
    pub(crate) fn spread(&self, operands: &[Type], result: &Type) -> (Shape, [Vec<usize>; 2]) {
        let contracted = self.contract[0].iter().map(|&axis| operands[0].shape()[axis]);
        let mut free = self.batch[0].len()..;
        let dims = [0, 1].map(|side| {
            let dims = (0..operands[side].rank()).filter_map(|axis| {
                let among = |axes: &[usize]| axes.iter().position(|&other| other == axis);
                among(&self.batch[side])
                    .or(among(&self.contract[side]).map(|at| result.rank() + at))
                    .or_else(|| free.next())
            });
            dims.collect()
        });
        (result.shape().iter().copied().chain(contracted).collect(), dims)
    }
}
