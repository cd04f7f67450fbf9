//! Lowers a contraction: to matrix products where `gemm` pays, and otherwise to a sum of products.

use std::borrow::Cow;

use num_complex::Complex;

use super::dataflow::{Origin, Routine, View, Work};
use super::layout::Layout;
use super::lower::{Lowering, splat};
use super::product::{Matrices, Product};
use crate::array::{DType, Literal, Shape, Type};
use crate::error::Result;
use crate::lane::{self, Lane, LaneArgs, Number, Program};
use crate::primitive::{Contraction, IndexMap, Reduction};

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
        Self {
            view: view.with_layout(view.layout.select(&order)),
            splits: [batch.len(), order.len() - contract.len()],
        }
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
        Some(Matrices { batch: batch.merged(), free: free.as_line()?, contracted: contracted.as_line()? })
    }
}

impl Lowering<'_> {
    pub(super) fn contract(&mut self, axes: &Contraction, operands: [&View; 2], ty: &Type) -> Result<View> {
        let mut factors =
            [0, 1].map(|side| Factor::new(operands[side], &axes.batch[side], &axes.contract[side]));
        let [[_, m, k], [_, n, _]] =
            factors.each_ref().map(|factor| factor.groups().map(|group| group.size()));
        if k == 0 {
            return Ok(splat(Literal::ZERO, ty));
        }
        // A dot product goes through the fused loop, which keeps its total in f64.
        let is_small = k == 1 || m * n == 1 || (m * n).saturating_mul(k) < SMALLEST_PRODUCT;
        if is_small || !ty.dtype().is_differentiable() {
            return self.sum_of_products(&factors, ty);
        }
        for factor in factors.iter_mut().filter(|factor| factor.as_matrices().is_none()) {
            factor.view = self.copied(&factor.view)?;
        }
        let product =
            Product(factors.each_ref().map(|factor| factor.as_matrices().expect("a copy is row-major")));
        let (work, reads) =
            (Work::Routine(Routine::Product(Box::new(product))), factors.map(|factor| factor.view));
        Ok(self.task(work, reads.into(), std::slice::from_ref(ty), || Origin::Computed).remove(0))
    }

    /// Multiplies over the result's axes and the contracted ones, and sums over the latter.
    fn sum_of_products(&mut self, factors: &[Factor; 2], ty: &Type) -> Result<View> {
        let [_, _, contracted] = factors[0].groups();
        let domain: Shape = ty.shape().iter().chain(contracted.shape().iter()).copied().collect();
        let terms = ty.with_shape(&domain);
        terms.check_size()?;
        let ([batch, left_end], summed) = (factors[0].splits, ty.rank()..domain.rank());
        let spread =
            [(&factors[0], batch..left_end), (&factors[1], left_end..ty.rank())].map(|(factor, free)| {
                let map = IndexMap::following((0..batch).chain(free).chain(summed.clone()).map(Some));
                factor.view.with_layout(factor.view.layout.through(&map, &domain))
            });
        let products = self.map(Cow::Owned(multiplication(ty.dtype())?), &spread, &[terms]);
        Ok(self.reduce(Reduction::Sum, &products[0], &Vec::from_iter(summed), ty))
    }
}

fn multiplication(dtype: DType) -> Result<Program> {
    fn kernel<T: Number>(args: &mut LaneArgs) {
        args.output(args.input::<T>(0) * args.input::<T>(1));
    }

    let kernel = match dtype {
        DType::Bool => bail!("a contraction needs numbers"),
        DType::I32 => kernel::<Lane<i32>>,
        DType::I64 => kernel::<Lane<i64>>,
        DType::U32 => kernel::<Lane<u32>>,
        DType::F32 => kernel::<Lane<f32>>,
        DType::F64 => kernel::<Lane<f64>>,
        DType::C32 => kernel::<Lane<Complex<f32>>>,
        DType::C64 => kernel::<Lane<Complex<f64>>>,
    };
    lane::record(&[dtype; 2], kernel)
}
