//! Emits the tasks that compute, reduce and copy views.

use primula_ir::prelude::*;
use primula_ir::{IndexMap, Label, Layout, MATH_COST, Reduction};

use super::dataflow::{Base, FormulaId, Origin, Task, View, Work};
use super::grid::Value;
use super::{ArrayInfo, Lowering, Views};
use crate::memory::ArrayId;
use crate::options::Thresholds;

/// The highest cost per element at which a map is rematerialized for a slice or a transpose.
const MOST_RECOMPUTED: usize = MATH_COST - 1;

/// The highest cost of a trivial map, and also the most trivial maps that a view is pushed through.
const TRIVIAL: usize = 4;

impl Lowering<'_> {
    /// Runs a formula on views of one shape. An axis along which every operand is broadcast is computed only once.
    pub(super) fn map(&mut self, formula: FormulaId, reads: &[View], shape: &Shape, types: &[Type]) -> Views {
        let varies = |axis: usize| reads.iter().any(|view| view.layout.axes[axis].stride != 0);
        let domain: Shape =
            (0..shape.rank()).map(|axis| if varies(axis) { shape[axis] } else { 1 }).collect();
        let mut reads = Views::from(reads);
        for view in &mut reads {
            view.layout.axes.iter_mut().zip(&*domain).for_each(|(axis, &extent)| axis.extent = extent);
            self.recompute(view);
            self.pack(view);
        }
        let mut results = if self.unrolls_map(formula, domain.size()) {
            self.map_unrolled(formula, &reads, &domain, types)
        } else {
            let costs = reads.iter().filter_map(|view| {
                let cost = self.info[view.array()?].cost;
                (cost <= MOST_RECOMPUTED || self.flow.whole(view).is_some()).then_some(cost)
            });
            let cost = costs.fold(self.formulas.list[formula].cost.max(1), usize::saturating_add);
            let types: SmallVec<[Type; 1]> = types.iter().map(|ty| ty.with_shape(&domain)).collect();
            let results = self.task(Work::Map(formula), reads, &types);
            results.iter().filter_map(View::array).for_each(|array| self.info[array].cost = cost);
            results
        };
        if domain != *shape {
            results.iter_mut().for_each(|view| view.layout = view.layout.broadcast(shape));
        }
        results
    }

    /// Packs a strided view into a contiguous array if it is read many times, as a coordinate is in a sum over pairs.
    fn pack(&mut self, view: &mut View) {
        let (layout, Thresholds { large, unrolled, .. }) = (&view.layout, self.thresholds);
        let innermost = layout.axes.iter().rfind(|axis| axis.extent > 1);
        if layout.size() >= large
            && view.array().is_some()
            && innermost.is_some_and(|axis| axis.stride.abs() > 1 && axis.extent > unrolled)
            && layout.size() / layout.distinct_size() >= 2 * unrolled
        {
            *view = self.packed(view);
        }
    }

    /// Pushes a view of a cheap map's result onto the map's operands, so that the result is rematerialized, not stored.
    pub(super) fn recompute(&mut self, view: &mut View) {
        let Some(array) = view.array() else { return };
        let Some((task, formula)) = self.flow.map_of(array) else { return };
        if self.flow.whole(view).is_some() || view.layout.distinct_size() < view.layout.size() {
            return;
        }
        let Task { reads, writes, ops, .. } = &self.flow.tasks[task];
        // A trivial map's only large operand can be stored instead of its result, and may serve other views too.
        let large = reads.iter().filter(|read| read.layout.distinct_size() == read.layout.size());
        let is_trivial =
            self.formulas.list[formula].cost <= TRIVIAL && large.count() == 1 && self.remat_depth < TRIVIAL;
        if self.info[array].cost > MOST_RECOMPUTED && !is_trivial {
            return;
        }
        let reads = reads.iter().map(|read| Some(read.with_layout(read.layout.composed_with(&view.layout)?)));
        let Some(reads): Option<Views> = reads.collect() else { return };
        let types = Vec::from_iter(writes.iter().map(|&array| self.flow.arrays[array].ty.clone()));
        let index = writes.iter().take_while(|&&other| other != array).count();

        let outer = std::mem::replace(&mut self.ops, ops.clone());
        self.remat_depth += 1;
        let result = self.map(formula, &reads, &view.layout.shape(), &types).swap_remove(index);
        (self.ops, self.remat_depth) = (outer, self.remat_depth - 1);
        *view = View { is_conjugate: view.is_conjugate, ..result };
    }

    /// Reduces a view along `axes`. The view may be empty only for a sum.
    pub(super) fn fold(&mut self, reduction: Reduction, operand: &View, axes: &[usize], ty: &Type) -> View {
        let domain = operand.layout.shape();
        if domain.size() == 0 || matches!(operand.base, Base::Splat(value) if value.is_zero()) {
            return View::splat(Literal::ZERO, ty);
        }
        let kept = Vec::from_iter((0..domain.rank()).filter(|axis| !axes.contains(axis)));
        if ty.size() == domain.size()
            && let Some(layout) = operand.layout.select(&kept).reshaped(ty.shape())
        {
            return operand.with_layout(layout);
        }
        let (mut operand, to) = (operand.clone(), totals_layout(&domain, &kept));
        self.recompute(&mut operand);
        if domain.size() <= 2 * self.thresholds.unrolled && ty.size() <= self.thresholds.unrolled {
            return self.fold_unrolled(reduction, &operand, &to, ty);
        }
        self.task(Work::Send(to, Some(reduction)), smallvec![operand], std::slice::from_ref(ty)).remove(0)
    }

    /// Copies a view to the offsets that a layout gives in an array.
    pub(super) fn send(&mut self, from: &View, array: ArrayId, to: Layout) {
        let mut from = from.clone();
        self.recompute(&mut from);
        if self.stay_vectors.get(to.size()).is_some_and(|&stays| !stays || from.array().is_none()) {
            self.send_unrolled(&from, array, &to);
        } else {
            let op = if from.array().is_some() { "copy" } else { "fill" };
            let site = self.ops.first().map(|label| label.site).unwrap_or_default();
            let ops = std::mem::replace(&mut self.ops, smallvec![Label { op, site, can_fail: false }]);
            self.push(Work::Send(to, None), smallvec![from], smallvec![array]);
            self.ops = ops;
        }
    }

    /// A row-major array with the elements of a view, copied only if necessary.
    pub(super) fn in_order(&mut self, view: &View) -> ArrayId {
        if view.layout.size() == 0 {
            let ty = Type::new(view.dtype, view.layout.shape());
            return self.new_array(&ty, Origin::Constant(Tensor::unfilled(&ty)));
        }
        self.flow.whole(view).filter(|_| !view.is_conjugate).unwrap_or_else(|| self.copy(view))
    }

    /// Like [`in_order`](Self::in_order), but returns a view of the array.
    pub(super) fn copied(&mut self, view: &View) -> View {
        View::new(Base::Array(self.in_order(view)), view.dtype, Layout::row_major(&view.layout.shape()))
    }

    /// A value as one row-major array, copied only if necessary.
    pub(super) fn row_major(&mut self, value: &Value) -> View {
        let view = self.joined(value);
        self.copied(&view)
    }

    /// A value in row-major order, which may be part of a larger array.
    pub(super) fn contiguous(&mut self, value: &Value) -> View {
        let view = self.joined(value);
        let is_stored = view.array().is_some_and(|array| self.flow.arrays[array].ty.dtype() == view.dtype);
        let is_in_order = view.layout.size() > 0 && view.layout.is_contiguous() && !view.is_conjugate;
        if is_stored && is_in_order { view } else { self.copied(&view) }
    }

    /// An equal view that is backed by an array and is not conjugated. `view` must not be empty.
    pub(super) fn in_memory(&mut self, view: &View) -> View {
        if view.array().is_some() && !view.is_conjugate { view.clone() } else { self.packed(view) }
    }

    /// An equal view of a contiguous copy. Broadcast elements are copied only once.
    fn packed(&mut self, view: &View) -> View {
        let distinct = view.with_layout(view.layout.distinct());
        let layout = Layout::row_major(&distinct.layout.shape()).broadcast(&view.layout.shape());
        View::new(Base::Array(self.copy(&distinct)), view.dtype, layout)
    }

    fn copy(&mut self, view: &View) -> ArrayId {
        let flat = view.with_layout(view.layout.merged());
        if let Some(&array) = self.copies.get(&flat) {
            return array;
        }
        let shape = view.layout.shape();
        let array = self.new_array(&Type::new(view.dtype, &shape), Origin::Computed);
        self.send(view, array, Layout::row_major(&shape));
        self.copies.insert(flat, array);
        array
    }

    pub(super) fn new_array(&mut self, ty: &Type, origin: Origin) -> ArrayId {
        self.info.push(ArrayInfo::default());
        self.flow.add_array(ty.clone(), origin)
    }

    pub(super) fn declare(&mut self, ty: &Type, origin: Origin) -> View {
        let array = self.new_array(ty, origin);
        self.flow.view(array)
    }

    /// Adds a task that writes new arrays of these types.
    pub(super) fn task(&mut self, work: Work, reads: Views, types: &[Type]) -> Views {
        let results: Views = types.iter().map(|ty| self.declare(ty, Origin::Computed)).collect();
        self.push(work, reads, results.iter().filter_map(View::array).collect());
        results
    }

    pub(super) fn push(&mut self, work: Work, mut reads: Views, writes: SmallVec<[ArrayId; 1]>) {
        for view in reads.iter_mut().filter(|view| matches!(view.base, Base::Scalars { .. })) {
            *view = self.in_memory(view);
        }
        let depth = 1 + self.depth(&reads);
        writes.iter().for_each(|&array| self.deepen(array, depth));
        self.flow.push(Task { work, reads, writes, ops: self.ops.clone() });
    }

    pub(super) fn deepen(&mut self, array: ArrayId, depth: u32) {
        self.info[array].depth = self.info[array].depth.max(depth);
    }

    /// The greatest depth among `views`.
    pub(super) fn depth<'a>(&self, views: impl IntoIterator<Item = &'a View>) -> u32 {
        let depths = views.into_iter().map(|view| match view.base {
            Base::Array(array) => self.info[array].depth,
            Base::Scalars { depth, .. } => depth,
            Base::Splat(_) | Base::Count => 0,
        });
        depths.max().unwrap_or(0)
    }
}

/// Maps each position of `domain` to its total, in a reduction that keeps these axes.
pub(super) fn totals_layout(domain: &Shape, kept: &[usize]) -> Layout {
    let totals = Layout::row_major(&kept.iter().map(|&axis| domain[axis]).collect());
    totals.through(&IndexMap::following(kept.iter().copied().map(Some)), domain)
}
