//! What the tape needs to know of an array op in order not to call its body.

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

    /// Each position maps to itself.
    pub fn identity(rank: usize) -> Self {
        Self::following((0..rank).map(Some))
    }
}

/// Copies `operand[from(p)]` to `result[to(p)]` for each position `p` of a domain.
#[derive(Clone)]
pub struct Placement {
    /// The extents of the domain.
    pub domain: crate::Shape,
    /// Where a position lies in the operand.
    pub from: IndexMap,
    /// Where it lies in the result.
    pub to: IndexMap,
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
