//! The classes of array ops. A class describes an op fully, so that a back end never has to call the op's body.

use std::ops::RangeInclusive;

use crate::lane::Binary;
use crate::prelude::*;

/// The class of one call of an array op, as its `lower!` block states it. The op must have one output.
#[derive(Clone, Debug)]
pub enum Class {
    /// Each element of the result is the element of the operand that a map picks.
    View(IndexMap),
    /// Windows along an axis of the operand, which may overlap. A new last axis runs within a window.
    Sliding(Sliding),
    /// The operand's elements in the same order.
    Reshape,
    /// Each element is its own index along an axis.
    Iota(usize),
    /// An array of zeros, with a part of each operand placed in it. The parts are disjoint along one axis.
    Place(Vec<Placement>),
    /// The operand, reduced over these axes.
    Reduce(Reduction, Vec<usize>),
    /// A batch of matrix products.
    Contract(Contraction),
    /// Takes an array and indices, and reads the indexed elements.
    Gather(Indexing),
    /// Takes an array, indices and updates, and adds each update to the indexed element. The updates broadcast to the
    /// domain.
    Scatter(Indexing),
    /// Takes an array and a start, and reads the window there. The start is clamped so that the window fits.
    Window,
    /// Takes an array, an update and a start, and replaces that window by the update.
    Overwrite,
    /// Takes an array, an update and a start, and adds the update to that window.
    AddWindow,
    /// The running sum along an axis.
    PrefixSum(usize),
}

impl Class {
    #[doc(hidden)]
    pub fn name(&self) -> &'static str {
        match self {
            Self::View(_) => "view",
            Self::Sliding(_) => "sliding",
            Self::Reshape => "reshape",
            Self::Iota(_) => "iota",
            Self::Place(_) => "place",
            Self::Reduce(..) => "reduce",
            Self::Contract(_) => "contract",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Window => "window",
            Self::Overwrite => "overwrite",
            Self::AddWindow => "add_window",
            Self::PrefixSum(_) => "prefix_sum",
        }
    }

    /// Whether it reads or writes its first operand at positions that are known only at run time.
    #[doc(hidden)]
    pub fn is_indexing(&self) -> bool {
        matches!(self, Self::Gather(_) | Self::Scatter(_) | Self::Window | Self::Overwrite | Self::AddWindow)
    }

    /// Checks the class against the types of a call, so that the call reads in bounds and writes all of its result.
    ///
    /// The tape relies on this check, and does not clear a result first.
    #[doc(hidden)]
    pub fn check(&self, operands: &[Type], result: &Type) -> Result<()> {
        let (shape, is_alike) = (result.shape(), |ty: &Type| ty.dtype() == result.dtype());
        let (kind, dtype) = (result.dtype().kind(), result.dtype());
        match self {
            Self::Reduce(Reduction::Max | Reduction::Min, _) => {
                ensure!(matches!(kind, Kind::Integer | Kind::Real), "{dtype} has no order")
            }
            Self::Reduce(Reduction::Sum, _) | Self::Contract(_) | Self::Scatter(_) | Self::PrefixSum(_) => {
                ensure!(kind != Kind::Bool, "{dtype} cannot be summed")
            }
            _ => {}
        }
        let fits = match (self, operands) {
            (Self::View(map), [x]) => is_alike(x) && map.stays_inside(shape, x.shape()),
            (Self::Sliding(sliding), [x]) => is_alike(x) && sliding.fits(x.shape(), shape),
            (Self::Reshape, [x]) => is_alike(x) && x.size() == result.size(),
            (Self::Iota(axis), []) => *axis < shape.rank(),
            (Self::Place(parts), _) if parts.len() == operands.len() => {
                let is_inside = |(Placement { domain, from, to }, x): (&Placement, &Type)| {
                    is_alike(x) && from.stays_inside(domain, x.shape()) && to.stays_inside(domain, shape)
                };
                ensure!(parts.iter().zip(operands).all(is_inside), "a part leaves its operand or the result");
                ensure!(lie_apart(parts, shape.rank()), "the parts may overlap");
                true
            }
            (Self::Reduce(_, axes), [x]) => is_alike(x) && extents(x, &x.shape().other_axes(axes)?) == *shape,
            (Self::Contract(axes), [a, b]) => is_alike(a) && is_alike(b) && axes.shape([a, b])? == *shape,
            (Self::Gather(indexing), [x, indices]) => {
                is_alike(x) && indexing.fits(x, indices) && indexing.domain == *shape
            }
            (Self::Scatter(indexing), [x, indices, updates]) => {
                let reaches_domain = is_alike(updates) && updates.shape().broadcasts_to(&indexing.domain);
                x == result && indexing.fits(x, indices) && reaches_domain
            }
            (Self::Window, [x, start]) => is_window(x, result, start),
            (Self::Overwrite | Self::AddWindow, [x, update, start]) => {
                x == result && is_window(x, update, start)
            }
            (Self::PrefixSum(axis), [x]) => x == result && *axis < shape.rank(),
            _ => bail!("the class takes another number of operands"),
        };
        ensure!(fits, "the class does not give {result} from these operands");
        Ok(())
    }

    /// Whether the call is the identity, given that it has one operand and that the operand has the result's type.
    #[doc(hidden)]
    pub fn keeps_positions(&self, shape: &Shape) -> bool {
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

fn extents(ty: &Type, axes: &[usize]) -> Shape {
    axes.iter().map(|&axis| ty.shape()[axis]).collect()
}

fn is_window(array: &Type, window: &Type, start: &Type) -> bool {
    (window.dtype(), window.rank()) == (array.dtype(), array.rank())
        && window.shape().iter().zip(array.shape().iter()).all(|(own, whole)| own <= whole)
        && start.dtype().kind() == Kind::Integer
        && start.shape() == [array.rank()]
}

/// Whether no part writes an element twice, and the parts are disjoint along some axis of the result. They must lie
/// inside it.
fn lie_apart(parts: &[Placement], rank: usize) -> bool {
    let parts = Vec::from_iter(parts.iter().filter(|part| part.domain.size() > 0));
    let separates = |axis: usize| {
        let ranges = parts.iter().map(|part| part.to.0[axis].range(&part.domain).into_inner());
        let (mut firsts, mut lasts): (Vec<_>, Vec<_>) = ranges.map(|(a, b)| (a as usize, b as usize)).unzip();
        firsts.sort_unstable();
        lasts.sort_unstable();
        lasts.iter().zip(&firsts[1..]).all(|(last, next)| last < next)
    };
    parts.iter().all(|part| part.to.is_injective(&part.domain))
        && (parts.len() < 2 || (0..rank).any(separates))
}

/// Maps a position in some domain to a position in an array, with one entry per axis of the array.
#[derive(Clone, Debug)]
pub struct IndexMap(pub Vec<AxisMap>);

/// The index `start + step * position[axis]`, or just `start` if `axis` is `None`.
#[derive(Clone, Copy, Debug)]
pub struct AxisMap {
    /// The index at the first position.
    pub start: usize,
    /// How far the index moves with each step along `axis`.
    pub step: isize,
    /// The axis of the domain that the index follows.
    pub axis: Option<usize>,
}

impl AxisMap {
    /// The range of indices that the map reaches. The domain must not be empty.
    fn range(self, domain: &Shape) -> RangeInclusive<i128> {
        let (first, steps) = (self.start as i128, self.axis.map_or(0, |axis| domain[axis] - 1));
        let last = first.saturating_add(self.step as i128 * steps as i128);
        first.min(last)..=first.max(last)
    }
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

    /// Whether every position of the domain maps to a position in bounds of the array.
    fn stays_inside(&self, domain: &Shape, array: &Shape) -> bool {
        let is_inside = |(map, &extent): (&AxisMap, &usize)| {
            let range = map.range(domain);
            *range.start() >= 0 && *range.end() < extent as i128
        };
        self.0.len() == array.rank()
            && self.0.iter().filter_map(|map| map.axis).all(|axis| axis < domain.rank())
            && (domain.size() == 0 || self.0.iter().zip(array.iter()).all(is_inside))
    }

    fn is_injective(&self, domain: &Shape) -> bool {
        let is_followed = |axis| self.0.iter().any(|map| map.axis == Some(axis) && map.step != 0);
        (0..domain.rank()).all(|axis| domain[axis] == 1 || is_followed(axis))
    }

    /// Maps a position in `domain` to one in `own`, which broadcasts to `domain` by NumPy's rule.
    pub fn broadcasting(own: &Shape, domain: &Shape) -> Self {
        let axes = own.iter().zip(domain.rank() - own.rank()..);
        Self::following(axes.map(|(&extent, axis)| (extent > 1).then_some(axis)))
    }

    /// Each position maps to itself.
    pub fn identity(rank: usize) -> Self {
        Self::following((0..rank).map(Some))
    }
}

/// Element `k` of window `i` lies at `stride * i + dilation * k` on an axis.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    /// The axis of the operand, which in the result counts the windows.
    pub axis: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between the elements of a window.
    pub dilation: usize,
}

impl Sliding {
    /// The stride and the dilation, with 0 for one that a result of this shape never takes, and that may be huge.
    #[doc(hidden)]
    pub fn steps(self, result: &Shape) -> [usize; 2] {
        [(self.stride, self.axis), (self.dilation, result.rank() - 1)]
            .map(|(step, axis)| if result[axis] > 1 { step } else { 0 })
    }

    fn fits(self, operand: &Shape, result: &Shape) -> bool {
        let Some((&size, rest)) = result.split_last().filter(|(_, rest)| self.axis < rest.len()) else {
            return false;
        };
        let last = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        let reach = last(rest[self.axis], self.stride).saturating_add(last(size, self.dilation));
        operand.with_extent(self.axis, rest[self.axis]).is_ok_and(|shape| *shape == *rest)
            && (result.size() == 0 || reach < operand[self.axis])
    }
}

/// Copies `operand[from(p)]` to `result[to(p)]` for each position `p` of a domain.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The extents of the domain.
    pub domain: Shape,
    /// Where a position lies in the operand.
    pub from: IndexMap,
    /// Where a position lies in the result.
    pub to: IndexMap,
}

/// Selects an element of an array for each position of a domain, as in a gather or a scatter.
#[derive(Clone, Debug)]
pub struct Indexing {
    /// The extents of the domain.
    pub domain: Shape,
    /// Where a position lies in the array, except on `axis`, where this map stays at 0.
    pub array: IndexMap,
    /// Where a position lies in the array of indices.
    pub indices: IndexMap,
    /// The axis of the array that an index moves along.
    pub axis: usize,
}

impl Indexing {
    fn fits(&self, array: &Type, indices: &Type) -> bool {
        // The indexed axis may be empty, since each index is checked against it at run time.
        let first = array.shape().with_extent(self.axis, 1);
        first.is_ok_and(|first| self.array.stays_inside(&self.domain, &first))
            && indices.dtype().kind() == Kind::Integer
            && self.indices.stays_inside(&self.domain, indices.shape())
    }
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
#[derive(Clone, Debug)]
pub struct Contraction {
    /// The axes that are summed over.
    pub contract: [Vec<usize>; 2],
    /// The axes that are paired but not summed over.
    pub batch: [Vec<usize>; 2],
}

impl Contraction {
    /// The shape of the result, if the paired axes exist and agree.
    fn shape(&self, operands: [&Type; 2]) -> Result<Shape> {
        let free = |side: usize| -> Result<Shape> {
            let paired = [&self.batch[side][..], &self.contract[side]].concat();
            Ok(extents(operands[side], &operands[side].shape().other_axes(&paired)?))
        };
        let (left, right) = (free(0)?, free(1)?);
        let [batch, contracted] =
            [&self.batch, &self.contract].map(|axes| [0, 1].map(|side| extents(operands[side], &axes[side])));
        ensure!(batch[0] == batch[1] && contracted[0] == contracted[1], "paired axes differ in extent");
        Ok([&batch[0], &left, &right].into_iter().flat_map(|shape| shape.iter().copied()).collect())
    }

    /// The iteration space, which has the result's axes and then the contracted ones. For each operand, also returns
    /// the axis of that space that each of its own axes follows.
    #[doc(hidden)]
    pub fn spread(&self, operands: &[Type], result: &Type) -> (Shape, [Vec<usize>; 2]) {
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

impl From<Reduction> for Binary {
    fn from(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::Add,
            Reduction::Max => Self::Max,
            Reduction::Min => Self::Min,
        }
    }
}
