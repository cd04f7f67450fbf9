//! Lowers a contraction: to scalars if it is tiny, to matrix products where `gemm` pays, and otherwise
//! to a sum of products.

use primula_ir::prelude::*;
use primula_ir::{Contraction, IndexMap, Layout, Reduction};

use super::Lowering;
use super::dataflow::View;
use super::formula::Builtin;
use super::grid::Value;
use crate::backend::routine::{Matrices, Product, Routine};

/// Below this many multiplications, a call of `gemm` costs more than the product.
const SMALLEST_PRODUCT: usize = 256;

/// One operand, with its axes in the order batch, free, contracted.
struct Factor {
    view: View,
    /// Where the free axes start, and where the contracted ones do.
    splits: [usize; 2],
}

impl Factor {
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

    fn as_matrices(&self) -> Option<Matrices> {
        let [batch, free, contracted] = self.groups();
        self.view.array()?;
        let (rows, columns) = (free.as_single_axis()?, contracted.as_single_axis()?);
        Some(Matrices { batch: batch.merged(), rows, columns, is_conjugate: self.view.is_conjugate })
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
        let mut factors = [0, 1]
            .map(|side| Factor::new(&self.joined(operands[side]), &axes.batch[side], &axes.contract[side]));
        let [[_, m, k], [_, n, _]] =
            factors.each_ref().map(|factor| factor.groups().map(|group| group.size()));
        if k == 0 {
            return Ok(Value::Whole(View::splat(Literal::ZERO, ty)));
        }
        // If a factor is a vector, each element is read once, and a loop is as fast as `gemm` and also fuses. A loop
        // also wins for a tiny matrix, whose axes it unrolls.
        let is_small =
            [m, n, k].contains(&1) || m.min(n).max(k) <= 4 || (m * n).saturating_mul(k) < SMALLEST_PRODUCT;
        if is_small || !ty.dtype().is_differentiable() {
            return self.sum_of_products(&factors, is_strong, ty);
        }
        for factor in factors.iter_mut().filter(|factor| factor.as_matrices().is_none()) {
            factor.view = self.copied(&factor.view);
        }
        let whole = Layout::row_major(&Shape::from([ty.size() / (m * n), m, n]));
        let (rows, columns) = (whole.axes[1], whole.axes[2]);
        let product = Product {
            dtype: ty.dtype(),
            is_strong,
            factors: factors.each_ref().map(|factor| factor.as_matrices().expect("a copy is row-major")),
            result: Matrices { batch: whole.select(&[0]), rows, columns, is_conjugate: false },
        };
        Ok(self.routine(Routine::Product(Box::new(product)), &factors.map(|factor| factor.view), ty))
    }

    /// Multiplies elementwise over the result's axes and the contracted axes, and then sums over the contracted axes.
    fn sum_of_products(&mut self, factors: &[Factor; 2], is_strong: [bool; 2], ty: &Type) -> Result<Value> {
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
            return Ok(Value::Whole(self.contract_unrolled(&spread, is_strong, contracted.size(), ty)));
        }

        // The loop follows the larger factor through memory, with the result's axes still in their order.
        let larger =
            &spread[usize::from(factors[1].view.layout.size() > factors[0].view.layout.size())].layout;
        let stride = |axis: usize| larger.axes[axis].stride.unsigned_abs();
        let summed = outermost_first(larger, summed.collect());
        let finest = summed.iter().map(|&axis| stride(axis)).filter(|&stride| stride > 0).min().unwrap_or(0);
        let first = (0..ty.rank()).find(|&axis| (1..finest).contains(&stride(axis))).unwrap_or(ty.rank());
        let order = Vec::from_iter((0..first).chain(summed.iter().copied()).chain(first..ty.rank()));

        let operands = spread.map(|view| Value::Whole(view.with_layout(view.layout.select(&order))));
        let formula = self.formulas.builtin(Builtin::Product { is_strong }, ty.dtype());
        let products = self.apply(formula, &operands, &[ty.with_shape(operands[0].shape())]);
        Ok(self.reduce(Reduction::Sum, &products[0], &Vec::from_iter(first..first + summed.len()), ty))
    }
}

/// Sorts axes by decreasing stride. The key is a `usize`, so that the crate's small sorts share one instantiation.
pub(super) fn outermost_first(layout: &Layout, mut axes: Vec<usize>) -> Vec<usize> {
    axes.sort_by_cached_key(|&axis| usize::MAX - layout.axes[axis].stride.unsigned_abs());
    axes
}
