//! Multiplies a large matrix by a vector in several bands of rows at once.
//!
//! Such a product waits for memory, and a processor fetches more each second along several distant streams than along one.

use primula_ir::prelude::*;
use primula_ir::{Axis, IndexMap, Layout, Placement, Reduction};

use super::Lowering;
use super::dataflow::{Origin, View};
use super::formula::Builtin;
use super::grid::Value;

const BANDS: usize = 8;

/// A matrix whose rows are contiguous, and a vector along its rows or its columns.
pub(super) struct MatrixVector {
    matrix: View,
    /// It has the matrix's shape, and repeats along the axis that is kept.
    vector: View,
    summed: usize,
}

impl MatrixVector {
    /// `free` and `terms` are the matrix's axes, and `along` is the vector's.
    pub fn new(matrix: &View, [free, terms]: [Axis; 2], vector: &View, along: Axis) -> Option<Self> {
        let summed = [free, terms].iter().position(|axis| axis.stride == 1)?;
        let on_rows = |view: &View, mut axes: [Axis; 2]| {
            axes.rotate_left(1 - summed);
            view.with_layout(Layout { start: view.layout.start, axes: axes.into_iter().collect() })
        };
        let vector = on_rows(vector, [Axis { stride: 0, ..free }, along]);
        Some(Self { matrix: on_rows(matrix, [free, terms]), vector, summed })
    }

    fn rows(&self, first: usize, count: usize) -> [Value; 2] {
        let shape = Shape::from([count, self.matrix.layout.axes[1].extent]);
        let map = IndexMap::strided([(first, 1), (0, 1)]);
        [&self.matrix, &self.vector]
            .map(|view| Value::Whole(view.with_layout(view.layout.through(&map, &shape))))
    }
}

impl Lowering<'_> {
    /// The product as a vector, or `None` if bands do not pay.
    pub(super) fn in_bands(&mut self, product: &MatrixVector) -> Option<Value> {
        let (matrix, least) = (&product.matrix, self.thresholds.banded_bytes);
        let ([rows, columns], dtype) = ([0, 1].map(|axis| matrix.layout.axes[axis].extent), matrix.dtype);
        let is_stored =
            matches!(self.flow.arrays[matrix.array()?].origin, Origin::Input(_) | Origin::Constant(_));
        let is_large = rows * columns * dtype.size() >= least && columns * dtype.size() >= least >> 10;
        (is_stored && is_large && rows >= 2 * BANDS && dtype.kind() == Kind::Real).then_some(())?;

        let height = rows / BANDS;
        let mut parts = Vec::from_iter((0..BANDS).map(|band| (band * height, height)));
        parts.extend((rows % BANDS > 0).then_some((BANDS * height, rows % BANDS)));
        let [multiply, add] = [Builtin::Product { is_strong: [false; 2] }, Builtin::Fold(Reduction::Sum)]
            .map(|op| self.formulas.builtin(op, dtype));
        let terms = parts.iter().map(|&(first, count)| {
            self.apply(multiply, &product.rows(first, count), &[Type::new(dtype, [count, columns])]).remove(0)
        });
        let terms = Vec::from_iter(terms);

        if product.summed == 1 {
            let (mut places, mut sums) = (Vec::new(), Vec::new());
            for ((first, count), terms) in parts.into_iter().zip(&terms) {
                let (from, to) = (IndexMap::following([Some(0)]), IndexMap::strided([(first, 1)]));
                places.push(Placement { from, to, domain: [count].into() });
                sums.push(self.reduce(Reduction::Sum, terms, &[1], &Type::new(dtype, [count])));
            }
            return Some(self.place(&places, &sums, &Type::new(dtype, [rows])));
        }
        let total = |lowering: &mut Self, terms: &[Value]| {
            let ty = [Type::new(dtype, terms[0].shape())];
            terms.iter().cloned().reduce(|a, b| lowering.apply(add, &[a, b], &ty).remove(0))
        };
        let mut sums = Vec::new();
        for group in terms.chunks(BANDS) {
            let band = total(self, group)?;
            sums.push(self.reduce(Reduction::Sum, &band, &[0], &Type::new(dtype, [columns])));
        }
        total(self, &sums)
    }
}
