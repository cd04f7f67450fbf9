//! Lowers a contraction: to scalars if it is tiny, to matrix products where those pay, and otherwise
//! to a sum of products.

use primula_ir::prelude::*;
use primula_ir::{Contraction, IndexMap, Layout, Placement, Reduction};

use super::Lowering;
use super::bands::MatrixVector;
use super::dataflow::View;
use super::formula::Builtin;
use super::grid::{Cell, Value};
use crate::backend::product::{Factor, Matrices, Product};
use crate::backend::routine::Routine;

/// Below this many multiplications, setting up a matrix product costs more than computing it.
const SMALLEST_PRODUCT: usize = 256;

/// From this many terms, a sum over a window vectorizes well by itself.
const LONG_WINDOW: usize = 32;

/// A sum over a window of up to this many elements is unrolled, so that it needs no totals in memory. A matrix product adds as
/// many terms in the precision of its elements.
const UNROLLED_WINDOW: usize = 256;

/// Transposing an array is cheap beside a loop that visits each of its elements this many times.
const REUSED: usize = 8;

/// One operand, with its axes in the order batch, free, contracted.
struct Side {
    view: View,
    /// Where the free axes start, and where the contracted ones do.
    splits: [usize; 2],
}

impl Side {
    fn new(view: &View, batch: &[usize], contract: &[usize]) -> Self {
        let free =
            (0..view.layout.axes.len()).filter(|axis| !batch.contains(axis) && !contract.contains(axis));
        let order = [batch, &free.collect::<Vec<_>>(), contract].concat();
        let splits = [batch.len(), order.len() - contract.len()];
        Self { view: view.with_layout(view.layout.select(&order)), splits }
    }

    /// The layouts of the batch, free and contracted axes.
    fn groups(&self) -> [Layout; 3] {
        let (layout, [free, contracted]) = (&self.view.layout, self.splits);
        [0..free, free..contracted, contracted..layout.axes.len()]
            .map(|axes| layout.select(&Vec::from_iter(axes)))
    }

    /// The product of this factor and `other`, if they are one matrix and one vector.
    fn times_vector(&self, other: &Self) -> Option<MatrixVector> {
        let ([batch, free, terms], [_, single, along]) = (self.groups(), other.groups());
        (batch.size() == 1 && single.size() == 1 && free.size() > 1 && terms.size() > 1).then_some(())?;
        let axes = [free.as_single_axis()?, terms.as_single_axis()?];
        MatrixVector::new(&self.view, axes, &other.view, along.as_single_axis()?)
    }

    fn as_factor(&self) -> Factor {
        let [batch, rows, terms] = self.groups().map(|group| group.merged());
        let (rows, terms) = (Layout { start: 0, ..rows }, Layout { start: 0, ..terms });
        Factor { batch, groups: [rows, terms], is_conjugate: self.view.is_conjugate }
    }
}

impl Lowering<'_> {
    /// Lowers a contraction. A zero in a factor that `is_strong` gives a zero term, even against a NaN or an infinity.
    pub(super) fn contract(
        &mut self,
        axes: &Contraction,
        operands: [&Value; 2],
        is_strong: [bool; 2],
        ty: &Type,
    ) -> Result<Value> {
        ensure!(ty.dtype() != DType::Bool, "a contraction needs numbers");
        for side in (0..2).filter(|&side| is_strong[side]) {
            if let Some(support) = operands[side].support() {
                return self.contract_within(axes, operands, is_strong, ty, side, support);
            }
        }
        let mut factors = [0, 1]
            .map(|side| Side::new(&self.joined(operands[side]), &axes.batch[side], &axes.contract[side]));
        let [[_, m, k], [_, n, _]] =
            factors.each_ref().map(|factor| factor.groups().map(|group| group.size()));
        if k == 0 {
            return Ok(Value::Whole(View::splat(Literal::ZERO, ty)));
        }
        if self.may_band
            && let Some(product) = (0..2).find_map(|side| factors[side].times_vector(&factors[1 - side]))
            && let Some(vector) = self.in_bands(&product)
        {
            let view = self.joined(&vector);
            let layout = view.layout.reshaped(ty.shape());
            return Ok(Value::Whole(view.with_layout(layout.expect("a vector splits into any shape"))));
        }
        // If a factor is a vector, each element is read once, and a loop is as fast as a matrix product and also fuses. A loop
        // also wins for a tiny factor or result, whose axes it unrolls.
        let is_small = [m, n, k].contains(&1)
            || m.min(n).max(k) <= 4
            || m.max(n) <= 4
            || (m * n).saturating_mul(k) < SMALLEST_PRODUCT;
        if is_small || !ty.dtype().is_differentiable() {
            return self.sum_of_products(&factors, is_strong, ty);
        }
        for factor in &mut factors {
            // A copy can be shared and fused, so a view with short runs is left for the product to pack only if it repeats elements.
            let (view, is_scattered) = (&factor.view, !factor.as_factor().has_long_runs(ty.dtype()));
            if view.array().is_none_or(|array| is_scattered && view.layout.size() <= self.flow.size(array)) {
                factor.view = self.copied(view);
            }
        }
        let whole = Layout::row_major(&Shape::from([ty.size() / (m * n), m, n]));
        let (rows, columns) = (whole.axes[1], whole.axes[2]);
        let product = Product {
            level: self.level,
            dtype: ty.dtype(),
            is_strong,
            factors: factors.each_ref().map(Side::as_factor),
            result: Matrices { batch: whole.select(&[0]), rows, columns },
        };
        Ok(self.routine(Routine::Product(Box::new(product)), &factors.map(|factor| factor.view), ty))
    }

    /// Contracts only the box of one factor that holds all its nonzero elements, and pads the result with zeros.
    fn contract_within(
        &mut self,
        axes: &Contraction,
        operands: [&Value; 2],
        is_strong: [bool; 2],
        ty: &Type,
        side: usize,
        support: Cell,
    ) -> Result<Value> {
        let paired = |side: usize| axes.batch[side].iter().chain(&axes.contract[side]).copied();
        let mut boxes =
            operands.map(|operand| Vec::from_iter(operand.shape().iter().map(|&extent| (0, extent))));
        boxes[side] = support.ranges().collect();
        paired(side).zip(paired(1 - side)).for_each(|(own, other)| boxes[1 - side][other] = boxes[side][own]);
        let free = |side: usize| {
            let ranges = boxes[side].iter().enumerate();
            ranges.filter(move |&(axis, _)| paired(side).all(|other| other != axis)).map(|(_, &range)| range)
        };
        let result =
            Cell::from_iter(axes.batch[0].iter().map(|&axis| boxes[0][axis]).chain(free(0)).chain(free(1)));

        let [left, right] = [0, 1].map(|side| {
            let part = Cell::from_iter(boxes[side].iter().copied());
            operands[side].through(&part.map(), &part.shape)
        });
        let part = self.contract(axes, [&left, &right], is_strong, &ty.with_shape(&result.shape))?;
        let from = IndexMap::following((0..ty.rank()).map(Some));
        Ok(self.place(&[Placement { from, to: result.map(), domain: result.shape }], &[part], ty))
    }

    /// Adds one elementwise product for each position of the contracted axes, which follow the result's in both factors.
    fn sum_of_taps(&mut self, factors: &[View; 2], is_strong: [bool; 2], ty: &Type) -> Value {
        let [multiply, add] = [Builtin::Product { is_strong }, Builtin::Fold(Reduction::Sum)]
            .map(|op| self.formulas.builtin(op, ty.dtype()));
        let (kept, summed) =
            (Vec::from_iter(0..ty.rank()), Vec::from_iter(ty.rank()..factors[0].layout.axes.len()));
        let (types, mut total) = (std::slice::from_ref(ty), None);
        for tap in 0..factors[0].layout.select(&summed).size() {
            let operands = factors.each_ref().map(|view| {
                Value::Whole(view.with_layout(Layout {
                    start: view.layout.select(&summed).offset(tap),
                    ..view.layout.select(&kept)
                }))
            });
            let term = self.apply(multiply, &operands, types).remove(0);
            total = Some(match total {
                Some(total) => self.apply(add, &[total, term], types).remove(0),
                None => term,
            });
        }
        total.expect("a contraction has a term")
    }

    /// Multiplies elementwise over the result's axes and the contracted axes, and then sums over the contracted axes.
    fn sum_of_products(&mut self, factors: &[Side; 2], is_strong: [bool; 2], ty: &Type) -> Result<Value> {
        let [_, _, contracted] = factors[0].groups();
        let domain: Shape = ty.shape().iter().chain(contracted.shape().iter()).copied().collect();
        ty.with_shape(&domain).check_size()?;
        let ([batch, left_end], summed) = (factors[0].splits, ty.rank()..domain.rank());
        let spread =
            [(&factors[0], batch..left_end), (&factors[1], left_end..ty.rank())].map(|(factor, free)| {
                let map = IndexMap::following((0..batch).chain(free).chain(summed.clone()).map(Some));
                factor.view.with_layout(factor.view.layout.through(&map, &domain))
            });
        if domain.size() <= 8 * self.thresholds.unrolled && ty.size() <= self.thresholds.unrolled {
            self.flow.unrolled_terms = self.flow.unrolled_terms.max(contracted.size());
            return Ok(Value::Whole(self.contract_unrolled(&spread, is_strong, contracted.size(), ty)));
        }

        let side = usize::from(factors[1].view.layout.size() > factors[0].view.layout.size());
        let (larger, terms) = (&spread[side].layout, contracted.size());
        let mut kept = Vec::from_iter(0..ty.rank());
        let is_contiguous = |&axis: &usize| larger.axes[axis].stride == 1 && domain[axis] >= LONG_WINDOW;
        let is_strided = |last: usize| domain[last] > 1 && larger.axes[last].stride.unsigned_abs() > 2;
        let Some(inner) =
            kept.iter().copied().find(is_contiguous).filter(|_| terms >= REUSED && is_strided(ty.rank() - 1))
        else {
            return Ok(self.sum_in_order(spread, side, is_strong, ty));
        };
        // The result is computed transposed, so that the larger factor is read in order. A small other factor is copied to that order.
        kept[inner..].rotate_left(1);
        let order = Vec::from_iter(kept.iter().copied().chain(summed));
        let mut spread = spread.map(|view| view.with_layout(view.layout.select(&order)));
        let other = spread[1 - side].with_layout(spread[1 - side].layout.distinct());
        if other.layout.axes[ty.rank() - 1].stride.unsigned_abs() > 1
            && other.layout.size() <= domain.size() / REUSED
        {
            let terms_first = Vec::from_iter((ty.rank()..domain.rank()).chain(0..ty.rank()));
            let copy = self.copied(&other.with_layout(other.layout.select(&terms_first)));
            let back = Vec::from_iter(
                (domain.rank() - ty.rank()..domain.rank()).chain(0..domain.rank() - ty.rank()),
            );
            spread[1 - side] =
                copy.with_layout(copy.layout.select(&back).broadcast(&spread[side].layout.shape()));
        }
        let transposed = ty.with_shape(Shape::from_iter(kept.iter().map(|&axis| domain[axis])));
        let sums = self.sum_in_order(spread, side, is_strong, &transposed);
        Ok(sums.through(&IndexMap::following(kept.into_iter().map(Some)), ty.shape()))
    }

    /// Sums the products of two factors that have the result's axes and then the contracted ones. The loop follows factor
    /// `side` through memory, with the result's axes still in their order.
    fn sum_in_order(&mut self, spread: [View; 2], side: usize, is_strong: [bool; 2], ty: &Type) -> Value {
        let (larger, domain) = (&spread[side].layout, spread[side].layout.shape());
        let (summed, terms) = (ty.rank()..domain.rank(), domain[ty.rank()..].iter().product::<usize>());
        let stride = |axis: usize| larger.axes[axis].stride.unsigned_abs();
        let summed = outermost_first(larger, summed.collect());
        let finest = summed.iter().map(|&axis| stride(axis)).filter(|&stride| stride > 0).min().unwrap_or(0);
        // Short windows that overlap would not fill a vector, so there the loop runs across the windows.
        let window = summed.iter().find(|&&axis| stride(axis) == finest).map_or(0, |&axis| domain[axis]);
        let slides = |axis: usize| {
            axis + 1 == ty.rank()
                && window < domain[axis].min(LONG_WINDOW)
                && (1..finest * window).contains(&stride(axis))
        };
        if terms <= UNROLLED_WINDOW && ty.rank() > 0 && slides(ty.rank() - 1) {
            self.flow.unrolled_terms = self.flow.unrolled_terms.max(terms);
            return self.sum_of_taps(&spread, is_strong, ty);
        }
        let is_inner = |&axis: &usize| (1..finest).contains(&stride(axis)) || slides(axis);
        let first = (0..ty.rank()).find(is_inner).unwrap_or(ty.rank());
        let order = Vec::from_iter((0..first).chain(summed.iter().copied()).chain(first..ty.rank()));

        let operands = spread.map(|view| Value::Whole(view.with_layout(view.layout.select(&order))));
        let formula = self.formulas.builtin(Builtin::Product { is_strong }, ty.dtype());
        let products = self.apply(formula, &operands, &[ty.with_shape(operands[0].shape())]);
        self.reduce(Reduction::Sum, &products[0], &Vec::from_iter(first..first + summed.len()), ty)
    }
}

/// Sorts axes by decreasing stride. The key is a `usize`, so that the crate's small sorts share one instantiation.
pub(super) fn outermost_first(layout: &Layout, mut axes: Vec<usize>) -> Vec<usize> {
    sort_by_number(&mut axes, |&axis| usize::MAX - layout.axes[axis].stride.unsigned_abs());
    axes
}
