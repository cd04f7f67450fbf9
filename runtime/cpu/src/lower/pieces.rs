//! Lowers maps, reductions and placements of values that may be a [`grid`](super::grid), one cell at a time.
//!
//! As a result no loop tests an index, and a pad is never materialized. An axis too short to fill a vector is cut into
//! cells in the same way, which unrolls it.

use primula_ir::prelude::*;
use primula_ir::{Layout, Node, Placement, Reduction};

use super::dataflow::{FormulaId, Origin, View, Work};
use super::formula::Builtin;
use super::grid::{Cuts, MOST_CELLS, Value, cells, side_by_side};
use super::tasks::totals_layout;
use super::{Lowering, Values, Views};
use crate::backend::routine::{PlacedParts, Routine};
use crate::memory::ArrayId;
use crate::options::Thresholds;

/// The longest axis that is unrolled.
const SHORT: usize = 4;
/// From this size on, a run takes longer to copy than to start.
const LONG_RUN_BYTES: usize = 256;

/// The trailing axes that make up the shortest innermost run of any of the layouts, if that cannot fill a vector.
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
        let mut finest_last = Vec::from_iter(operands.iter().zip(&mut stretched));
        sort_by_number(&mut finest_last, |(_, stretched)| stretched.cuts().count());
        for (operand, stretched) in finest_last {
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
        // Unroll a short broadcast of a map's result, so that the map can fuse into its readers' loop.
        for view in &views {
            let is_map = view.array().is_some_and(|array| self.flow.map_of(array).is_some());
            if is_map && view.layout.distinct_size() * SHORT >= shape.size() {
                let broadcast = (0..shape.rank()).filter(|&axis| view.layout.axes[axis].stride == 0);
                let is_near = |&axis: &usize| shape.strides()[axis] <= self.thresholds.unrolled_stride;
                cuts.unroll(broadcast.filter(varies).filter(is_near));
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

    /// Reduces each cell, and then combines the results of the cells that lie along the reduced axes.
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
        let mut cuts = operand.cuts();
        if shape.size() <= SHORT.saturating_mul(ty.size()) {
            cuts.unroll(axes.iter().copied());
        }
        let to = totals_layout(&shape, &kept);
        cuts.unroll(short_tail(&shape, operand.view().map(|view| &view.layout).into_iter().chain([&to])));

        let result = Cuts(kept.iter().map(|&axis| cuts.0[axis].clone()).collect());
        let mut terms = vec![Vec::new(); result.count()];
        for cell in cuts.cells() {
            let (number, _) = result.find(kept.iter().map(|&axis| cell.start[axis]));
            let ty = ty.with_shape(Shape::from_iter(kept.iter().map(|&axis| cell.shape[axis])));
            terms[number].push(self.fold(reduction, &operand.cell(&cell), axes, &ty));
        }
        let formula = self.formulas.builtin(Builtin::Fold(reduction), ty.dtype());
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
        let parts = parts.map(|(part, operand)| (&part.to, operand.through(&part.from, &part.domain)));
        let parts = Vec::from_iter(parts);
        let origin = match parts.iter().map(|(_, part)| part.shape().size()).sum() {
            0 => return Value::Whole(View::splat(Literal::ZERO, ty)),
            placed if placed == ty.size() => Origin::Computed,
            _ => Origin::Zeros,
        };
        if ty.size() >= self.thresholds.large
            && let Some(value) = side_by_side(&parts, ty)
        {
            return value;
        }
        let whole = Layout::row_major(ty.shape());
        let cells = parts.iter().flat_map(|(to, part)| cells(part, &whole.through(to, &part.shape())));
        Value::Whole(self.assemble(cells.collect(), ty, origin))
    }

    /// Copies parts of inputs run by run, if the module only returns the result.
    ///
    /// Such a copy has nothing to fuse with. If its runs are long, and one thread is enough, a loop of its own is no faster.
    pub(super) fn copy_parts(
        &mut self,
        node: &Node,
        places: &[Placement],
        operands: &[Value],
    ) -> Option<Value> {
        let (ty, Thresholds { unrolled, chunk_work, .. }) = (&node.def.results[0], self.thresholds);
        (self.module.outputs[..] == [node.first] && ty.size() > unrolled && ty.bytes() < 2 * chunk_work)
            .then_some(())?;
        let (whole, mut reads, mut layouts) = (Layout::row_major(ty.shape()), Views::new(), Vec::new());
        let parts = places.iter().zip(operands).filter(|(place, _)| place.domain.size() > 0);
        for (Placement { domain, from, to }, operand) in parts {
            let view = operand.view().filter(|view| !view.is_conjugate)?;
            matches!(self.flow.arrays[view.array()?].origin, Origin::Input(_)).then_some(())?;
            let view = view.with_layout(view.layout.through(from, domain));
            layouts.push(Layout::merged_together([view.layout.clone(), whole.through(to, domain)]));
            reads.push(view);
        }
        let is_filled = reads.iter().map(|view| view.layout.size()).sum::<usize>() == ty.size();
        let routine = PlacedParts { dtype: ty.dtype(), layouts };
        (1..=ty.bytes() / LONG_RUN_BYTES).contains(&routine.runs()).then_some(())?;
        let result = self.declare(ty, if is_filled { Origin::Computed } else { Origin::Zeros });
        self.push(Work::Routine(Routine::CopyParts(routine)), reads, result.array().into_iter().collect());
        Some(Value::Whole(result))
    }

    /// A value as a single view. A grid is first copied to one array, at most once.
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

    fn joined_as(&mut self, value: &Value, shape: &Shape) -> View {
        let view = self.joined(value);
        view.with_layout(view.layout.broadcast(shape))
    }

    /// Copies a value to a new array, which a routine or a region may update in place.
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
