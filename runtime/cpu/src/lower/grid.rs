//! Values that are a grid of views. A pad or a concatenation is represented as its operands side by side.

use std::cell::OnceCell;
use std::rc::Rc;

use primula_ir::prelude::*;
use primula_ir::{IndexMap, Layout};

use super::dataflow::{Base, View};

/// The limit on the cells of a grid, since each cell becomes a loop to compile.
pub(super) const MOST_CELLS: usize = 16;

#[derive(Clone)]
pub(super) enum Value {
    Whole(View),
    Pieces(Rc<Grid>),
}

pub(super) struct Grid {
    pub cuts: Cuts,
    /// In row-major order.
    pub cells: Vec<View>,
    /// The cached copy of all the cells in one array.
    pub joined: OnceCell<View>,
}

/// For each axis, the start index of each cell, followed by the extent of the axis.
#[derive(Clone)]
pub(super) struct Cuts(pub Vec<Vec<usize>>);

/// A box of positions.
pub(super) struct Cell {
    pub start: SmallVec<[usize; 4]>,
    pub shape: Shape,
}

impl Cuts {
    pub fn none(shape: &Shape) -> Self {
        Self(shape.iter().map(|&extent| vec![0, extent]).collect())
    }

    pub fn shape(&self) -> Shape {
        self.0.iter().map(|cuts| cuts[cuts.len() - 1]).collect()
    }

    /// Cuts an axis at each of `indices` that lies inside it.
    pub fn add(&mut self, axis: usize, indices: impl IntoIterator<Item = usize>) {
        let cuts = &mut self.0[axis];
        for index in indices {
            if let Err(place) = cuts.binary_search(&index)
                && place < cuts.len()
            {
                cuts.insert(place, index);
            }
        }
    }

    /// Also cuts these axes at every index, unless that makes too many cells.
    pub fn unroll(&mut self, axes: impl IntoIterator<Item = usize>) {
        let (mut finer, shape) = (self.clone(), self.shape());
        axes.into_iter().for_each(|axis| finer.add(axis, 0..shape[axis]));
        if finer.count() <= MOST_CELLS {
            *self = finer;
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().fold(1, |count, cuts| count.saturating_mul(cuts.len() - 1))
    }

    /// In row-major order.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        (0..self.count()).map(|mut rest| {
            let (mut start, mut extents) = (smallvec![0; self.0.len()], vec![0; self.0.len()]);
            for (axis, cuts) in self.0.iter().enumerate().rev() {
                let index = rest % (cuts.len() - 1);
                rest /= cuts.len() - 1;
                (start[axis], extents[axis]) = (cuts[index], cuts[index + 1] - cuts[index]);
            }
            Cell { start, shape: extents.into() }
        })
    }

    /// The number of the cell that holds a position, and where that cell starts.
    pub fn find(&self, position: impl Iterator<Item = usize>) -> (usize, SmallVec<[usize; 4]>) {
        let (mut number, mut start) = (0, SmallVec::new());
        for (cuts, index) in self.0.iter().zip(position) {
            let place = cuts.partition_point(|&cut| cut <= index) - 1;
            number = number * (cuts.len() - 1) + place;
            start.push(cuts[place]);
        }
        (number, start)
    }
}

impl Cell {
    /// The map from the cell's positions to the grid's.
    pub fn map(&self) -> IndexMap {
        IndexMap::strided(self.start.iter().map(|&start| (start, 1)))
    }

    /// The start and the end along each axis.
    pub fn ranges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.start.iter().zip(self.shape.iter()).map(|(&start, extent)| (start, start + extent))
    }
}

impl FromIterator<(usize, usize)> for Cell {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(ranges: I) -> Self {
        let (start, extents): (_, Vec<_>) =
            ranges.into_iter().map(|(start, end)| (start, end - start)).unzip();
        Self { start, shape: extents.into() }
    }
}

impl Value {
    pub fn new(cuts: Cuts, mut cells: Vec<View>) -> Self {
        match cells.len() {
            1 => Self::Whole(cells.remove(0)),
            _ => Self::Pieces(Rc::new(Grid { cuts, cells, joined: OnceCell::new() })),
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Self::Whole(view) => view.layout.shape(),
            Self::Pieces(grid) => grid.cuts.shape(),
        }
    }

    pub fn cuts(&self) -> Cuts {
        if let Self::Pieces(grid) = self { grid.cuts.clone() } else { Cuts::none(&self.shape()) }
    }

    /// A view of the positions that `map` selects, all of which must lie in one cell.
    fn within_cell(&self, mut map: IndexMap, shape: &Shape) -> View {
        let view = match self {
            Self::Whole(view) => view,
            Self::Pieces(grid) => {
                let (number, start) = grid.cuts.find(map.0.iter().map(|axis| axis.start));
                map.0.iter_mut().zip(start).for_each(|(axis, start)| axis.start -= start);
                &grid.cells[number]
            }
        };
        view.with_layout(view.layout.through(&map, shape))
    }

    pub fn cell(&self, cell: &Cell) -> View {
        self.within_cell(cell.map(), &cell.shape)
    }

    /// This value seen through `map`, which takes the positions of `shape` to this value's.
    pub fn through(&self, map: &IndexMap, shape: &Shape) -> Self {
        let grid = match self {
            Self::Whole(view) => return Self::Whole(view.with_layout(view.layout.through(map, shape))),
            Self::Pieces(grid) => grid,
        };
        let mut cuts = Cuts::none(shape);
        for (own, map) in grid.cuts.0.iter().zip(&map.0) {
            let (Some(axis), step @ 1..) = (map.axis, map.step.unsigned_abs()) else { continue };
            // The first position on the far side of each cut.
            let crossings = own.iter().filter_map(|&cut| match map.step {
                0.. => Some(cut.checked_sub(map.start)?.div_ceil(step)),
                _ => Some(map.start.checked_sub(cut)? / step + 1),
            });
            cuts.add(axis, crossings);
        }
        let cells = cuts.cells().map(|cell| {
            let mut map = map.clone();
            for own in &mut map.0 {
                let index = own.axis.map_or(0, |axis| cell.start[axis]);
                own.start = own.start.wrapping_add_signed(index as isize * own.step);
            }
            self.within_cell(map, &cell.shape)
        });
        let cells = cells.collect();
        Self::new(cuts, cells)
    }

    /// Reshapes a grid, if `shape` differs from its own only in axes of extent 1.
    pub fn with_unit_axes(&self, shape: &Shape) -> Option<Self> {
        let Self::Pieces(grid) = self else { return None };
        let mut axes = (0..shape.rank()).filter(|&axis| shape[axis] > 1);
        let own = grid.cuts.shape();
        let follows = own.iter().map(|&extent| match extent {
            1 => Some(None),
            _ => axes.next().filter(|&axis| shape[axis] == extent).map(Some),
        });
        Some(self.through(&IndexMap::following(follows.collect::<Option<Vec<_>>>()?), shape))
    }

    pub fn broadcast(&self, shape: &Shape) -> Self {
        match self {
            Self::Whole(view) => Self::Whole(view.with_layout(view.layout.broadcast(shape))),
            Self::Pieces(_) => self.through(&IndexMap::broadcasting(&self.shape(), shape), shape),
        }
    }

    /// The least box outside which a grid has only cells of zeros, if that is not all of it.
    pub fn support(&self) -> Option<Cell> {
        let Self::Pieces(grid) = self else { return None };
        let is_zero = |view: &View| matches!(view.base, Base::Splat(value) if value.is_zero());
        let nonzero = grid.cuts.cells().zip(&grid.cells).filter(|(_, view)| !is_zero(view));
        let hull = |a: Cell, b: Cell| {
            a.ranges().zip(b.ranges()).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).collect()
        };
        nonzero.map(|(cell, _)| cell).reduce(hull).filter(|support| support.shape != self.shape())
    }

    pub fn view(&self) -> Option<&View> {
        if let Self::Whole(view) = self { Some(view) } else { None }
    }
}

/// Pairs each cell of a value with the matching part of `layout`, which has the value's shape.
pub(super) fn cells(value: &Value, layout: &Layout) -> Vec<(View, Layout)> {
    value.cuts().cells().map(|cell| (value.cell(&cell), layout.through(&cell.map(), &cell.shape))).collect()
}

/// Builds a grid of `parts` with zeros around them, if each part is a box and there are few enough cells.
pub(super) fn side_by_side(parts: &[(&IndexMap, Value)], ty: &Type) -> Option<Value> {
    let mut cuts = Cuts::none(ty.shape());
    for (to, part) in parts {
        let own = part.cuts().0;
        for (axis, map) in to.0.iter().enumerate() {
            (map.axis == Some(axis) && map.step == 1 && own.len() == ty.rank()).then_some(())?;
            cuts.add(axis, own[axis].iter().map(|cut| map.start + cut));
        }
        (cuts.count() <= MOST_CELLS).then_some(())?;
    }
    let cells = cuts.cells().map(|cell| {
        let covering = parts.iter().find_map(|(to, part)| {
            let shape = part.shape();
            let inside =
                |axis: usize| cell.start[axis].checked_sub(to.0[axis].start).filter(|&at| at < shape[axis]);
            let start = (0..ty.rank()).map(inside).collect::<Option<_>>()?;
            Some(part.cell(&Cell { start, shape: cell.shape.clone() }))
        });
        covering.unwrap_or_else(|| View::splat(Literal::ZERO, &ty.with_shape(cell.shape)))
    });
    let cells = cells.collect();
    Some(Value::new(cuts, cells))
}
