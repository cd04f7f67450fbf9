//! Values that are a grid of views.
//!
//! A pad or a concatenation is its operands side by side, and a map or a reduction of it works on one
//! cell at a time. So no loop tests an index, and nothing is stored. An axis too short to fill a vector
//! is cut in the same way, which unrolls it.

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::{SmallVec, smallvec};

use super::{Lowering, Values, Views, splat};
use crate::array::{Literal, Shape, Type};
use crate::primitive::{IndexMap, Placement, Reduction};
use crate::tape::dataflow::{ArrayId, FormulaId, Origin, View};
use crate::tape::layout::Layout;

/// Each cell is a loop to compile.
const MOST_CELLS: usize = 16;
/// The longest axis that is unrolled.
const SHORT: usize = 4;

#[derive(Clone)]
pub(super) enum Value {
    Whole(View),
    Pieces(Rc<Grid>),
}

pub(super) struct Grid {
    cuts: Cuts,
    /// In row-major order.
    cells: Vec<View>,
    joined: OnceCell<View>,
}

/// For each axis, the indices at which a cell starts, and then the extent.
#[derive(Clone)]
struct Cuts(Vec<Vec<usize>>);

/// A box of positions.
struct Cell {
    start: SmallVec<[usize; 4]>,
    shape: Shape,
}

impl Cuts {
    fn none(shape: &Shape) -> Self {
        Self(shape.iter().map(|&extent| vec![0, extent]).collect())
    }

    fn shape(&self) -> Shape {
        self.0.iter().map(|cuts| cuts[cuts.len() - 1]).collect()
    }

    /// Cuts an axis wherever one of `indices` lies inside it.
    fn add(&mut self, axis: usize, indices: impl IntoIterator<Item = usize>) {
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
    fn unroll(&mut self, axes: impl IntoIterator<Item = usize>) {
        let (mut finer, shape) = (self.clone(), self.shape());
        axes.into_iter().for_each(|axis| finer.add(axis, 0..shape[axis]));
        if finer.count() <= MOST_CELLS {
            *self = finer;
        }
    }

    fn count(&self) -> usize {
        self.0.iter().fold(1, |count, cuts| count.saturating_mul(cuts.len() - 1))
    }

    /// In row-major order.
    fn cells(&self) -> impl Iterator<Item = Cell> {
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
    fn find(&self, position: impl Iterator<Item = usize>) -> (usize, SmallVec<[usize; 4]>) {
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
    /// From the cell's own positions to those of the whole.
    fn map(&self) -> IndexMap {
        IndexMap::strided(self.start.iter().map(|&start| (start, 1)))
    }
}

impl Value {
    fn new(cuts: Cuts, mut cells: Vec<View>) -> Self {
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

    fn cuts(&self) -> Cuts {
        if let Self::Pieces(grid) = self { grid.cuts.clone() } else { Cuts::none(&self.shape()) }
    }

    /// The positions that a map picks, which all lie in one cell.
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

    fn cell(&self, cell: &Cell) -> View {
        self.within_cell(cell.map(), &cell.shape)
    }

    /// The value whose positions `map` takes to this one's.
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

    /// The same pieces under a shape that differs only in axes of extent 1, if it does.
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

    fn broadcast(&self, shape: &Shape) -> Self {
        match self {
            Self::Whole(view) => Self::Whole(view.with_layout(view.layout.broadcast(shape))),
            Self::Pieces(_) => self.through(&IndexMap::broadcasting(&self.shape(), shape), shape),
        }
    }

    fn view(&self) -> Option<&View> {
        if let Self::Whole(view) = self { Some(view) } else { None }
    }
}

/// The last axes, if some layout has a step after them and they are too short to fill a vector.
fn short_tail<'a>(shape: &Shape, layouts: impl IntoIterator<Item = &'a Layout>) -> Vec<usize> {
    let runs = layouts.into_iter().filter_map(|layout| layout.merged().axes.last().map(|axis| axis.extent));
    let Some(run @ ..=SHORT) = runs.min() else { return Vec::new() };
    (0..shape.rank()).filter(|&axis| shape[axis..].iter().product::<usize>() <= run).collect()
}

impl Lowering<'_> {
    /// Runs a formula on values that broadcast to the shape of the results.
    pub(super) fn apply(&mut self, formula: FormulaId, operands: &[Value], types: &[Type]) -> Values {
        let shape = types[0].shape();
        let mut stretched: Values = operands.iter().map(|operand| operand.broadcast(shape)).collect();
        if shape.size() < self.thresholds.large || stretched.is_empty() {
            let reads: Views = operands.iter().map(|operand| self.joined_as(operand, shape)).collect();
            return self.map(formula, &reads, shape, types).into_iter().map(Value::Whole).collect();
        }

        let mut cuts = Cuts::none(shape);
        for (operand, stretched) in operands.iter().zip(&mut stretched) {
            let mut finer = cuts.clone();
            stretched.cuts().0.into_iter().enumerate().for_each(|(axis, own)| finer.add(axis, own));
            match finer.count() {
                ..=MOST_CELLS => cuts = finer,
                _ => *stretched = Value::Whole(self.joined_as(operand, shape)),
            }
        }
        let views = Vec::from_iter(stretched.iter().filter_map(Value::view));
        let varies = |&axis: &usize| views.iter().any(|view| view.layout.axes[axis].stride != 0);
        cuts.unroll(short_tail(shape, views.iter().map(|view| &view.layout)).into_iter().filter(varies));
        // A map that is read a few times over can then stay in its readers' loop.
        for view in
            views.iter().filter(|view| view.array().is_some_and(|array| self.flow.map_of(array).is_some()))
        {
            if view.layout.distinct_size() * SHORT >= shape.size() {
                cuts.unroll(
                    (0..shape.rank()).filter(|&axis| view.layout.axes[axis].stride == 0).filter(varies),
                );
            }
        }

        let mut results = vec![Vec::new(); types.len()];
        for cell in cuts.cells() {
            let reads: Views = stretched.iter().map(|operand| operand.cell(&cell)).collect();
            let views = self.map(formula, &reads, &cell.shape, types);
            results.iter_mut().zip(views).for_each(|(cells, view)| cells.push(view));
        }
        results.into_iter().map(|cells| Value::new(cuts.clone(), cells)).collect()
    }

    /// Reduces each cell, and then the cells that lie along the axes.
    pub(super) fn reduce(
        &mut self,
        reduction: Reduction,
        operand: &Value,
        axes: &[usize],
        ty: &Type,
    ) -> Value {
        let shape = operand.shape();
        if shape.size() < self.thresholds.large {
            let view = self.joined(operand);
            return Value::Whole(self.fold(reduction, &view, axes, ty));
        }
        let kept = Vec::from_iter((0..shape.rank()).filter(|axis| !axes.contains(axis)));
        let kept_shape = |shape: &Shape| Shape::from_iter(kept.iter().map(|&axis| shape[axis]));
        let mut cuts = operand.cuts();
        if shape.size() <= SHORT.saturating_mul(ty.size()) {
            cuts.unroll(axes.iter().copied());
        }
        let to = Layout::row_major(&kept_shape(&shape))
            .through(&IndexMap::following(kept.iter().copied().map(Some)), &shape);
        cuts.unroll(short_tail(&shape, operand.view().map(|view| &view.layout).into_iter().chain([&to])));

        let result = Cuts(kept.iter().map(|&axis| cuts.0[axis].clone()).collect());
        let mut terms = vec![Vec::new(); result.count()];
        for cell in cuts.cells() {
            let (number, _) = result.find(kept.iter().map(|&axis| cell.start[axis]));
            let ty = ty.with_shape(kept_shape(&cell.shape));
            terms[number].push(self.fold(reduction, &operand.cell(&cell), axes, &ty));
        }
        let formula = self.formulas.fold(ty.dtype(), reduction);
        let cells = terms.into_iter().filter_map(|terms| {
            let pair = |a: View, b| {
                let shape = a.layout.shape();
                self.map(formula, &[a, b], &shape, std::slice::from_ref(ty)).remove(0)
            };
            terms.into_iter().reduce(pair)
        });
        let cells = cells.collect();
        Value::new(result, cells)
    }

    pub(super) fn place(&mut self, placements: &[Placement], operands: &[Value], ty: &Type) -> Value {
        let parts = placements.iter().zip(operands).filter(|(placement, _)| placement.domain.size() > 0);
        let parts = Vec::from_iter(
            parts.map(|(part, operand)| (&part.to, operand.through(&part.from, &part.domain))),
        );
        let origin = match parts.iter().map(|(_, part)| part.shape().size()).sum() {
            0 => return Value::Whole(splat(Literal::ZERO, ty)),
            placed if placed == ty.size() => Origin::Computed,
            _ => Origin::Zeros,
        };
        if let Some(value) = (ty.size() >= self.thresholds.large).then(|| side_by_side(&parts, ty)).flatten()
        {
            return value;
        }
        let whole = Layout::row_major(ty.shape());
        let cells = parts.iter().flat_map(|(to, part)| cells(part, &whole.through(to, &part.shape())));
        Value::Whole(self.assemble(cells.collect(), ty, origin))
    }

    /// One view of a value, whose pieces are copied to an array if it has any.
    pub(super) fn joined(&mut self, value: &Value) -> View {
        match value {
            Value::Whole(view) => view.clone(),
            Value::Pieces(grid) => {
                let ty = Type::new(grid.cells[0].dtype, grid.cuts.shape());
                let join =
                    || self.assemble(cells(value, &Layout::row_major(ty.shape())), &ty, Origin::Computed);
                grid.joined.get_or_init(join).clone()
            }
        }
    }

    pub(super) fn joined_as(&mut self, value: &Value, shape: &Shape) -> View {
        let view = self.joined(value);
        view.with_layout(view.layout.broadcast(shape))
    }

    /// A new array with the elements of a value, which a routine may update in place.
    pub(super) fn fresh(&mut self, value: &Value, ty: &Type) -> ArrayId {
        let array = self.new_array(ty, Origin::Computed);
        for (from, to) in cells(value, &Layout::row_major(ty.shape())) {
            self.send(&from, array, to);
        }
        array
    }

    fn assemble(&mut self, cells: Vec<(View, Layout)>, ty: &Type, origin: Origin) -> View {
        if ty.size() <= self.thresholds.unrolled {
            return self.assemble_unrolled(cells, ty);
        }
        let array = self.new_array(ty, origin);
        cells.into_iter().for_each(|(from, to)| self.send(&from, array, to));
        self.flow.view(array)
    }
}

/// Each cell of a value, with its part of a layout of the value's shape.
fn cells(value: &Value, layout: &Layout) -> Vec<(View, Layout)> {
    value.cuts().cells().map(|cell| (value.cell(&cell), layout.through(&cell.map(), &cell.shape))).collect()
}

/// The grid of some parts and the zeros around them, if each is a box and there are few enough cells.
fn side_by_side(parts: &[(&IndexMap, Value)], ty: &Type) -> Option<Value> {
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
        covering.unwrap_or_else(|| splat(Literal::ZERO, &ty.with_shape(cell.shape)))
    });
    let cells = cells.collect();
    Some(Value::new(cuts, cells))
}
