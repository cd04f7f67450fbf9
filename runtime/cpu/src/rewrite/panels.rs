//! Packs a right factor that all the steps of a loop share, once, before the loop.
//!
//! The packing is written as array ops, and the step contracts with their result. A matrix product reads a factor that is already in
//! panels where it lies.

use primula_ir::prelude::*;
use primula_ir::{Body, Class, Contraction, Feed, IndexMap, Module, Node, Region, Values};

use super::Rewriter;
use super::builder::Builder;
use super::products::{contraction, origin};

/// A shorter loop would not pay for the copy.
const FEWEST_STEPS: usize = 4;

/// With more rows on the left, packing is a small part of each product.
const MOST_ROWS: usize = 256;

/// A product whose right factor is to be packed.
struct Shared<'m> {
    axes: &'m Contraction,
    factor: &'m Type,
    /// The factor's own axes, their number of positions, and that number in whole panels.
    free: Vec<usize>,
    columns: usize,
    panels: usize,
    width: usize,
}

impl Rewriter {
    /// Adds a region, and the packed factors of its products as further operands.
    pub(super) fn with_panels(
        &self,
        builder: &mut Builder,
        mut region: Region,
        mut operands: Values,
    ) -> Values {
        let step = region.graphs[0].clone();
        let is_long = region.control.is_loop() && region.control.max_trips() >= FEWEST_STEPS;
        let feeds = region.feeds.clone();
        if !is_long || step.steps().all(|node| self.shared(&step, &feeds, node).is_none()) {
            return builder.region(region, operands);
        }
        let (mut inner, mut packed) = (Builder::default(), FxHashMap::default());
        let mut values = step.table(inner.inputs(step.input_types()));
        for node in step.steps() {
            let own = node.map_operands(|operand| values[operand]);
            let results = if let Some(shared) = self.shared(&step, &feeds, node) {
                let panels =
                    *packed.entry((node.operands[1], &shared.axes.contract[1])).or_insert_with(|| {
                        let (source, views) = origin(&step, node.operands[1]);
                        let factor = views
                            .into_iter()
                            .fold(operands[source.index()], |x, view| builder.copy(view, smallvec![x])[0]);
                        operands.push(shared.pack(builder, factor));
                        region.feeds.push(Feed::Fixed);
                        inner.input(builder.ty(operands[operands.len() - 1]))
                    });
                smallvec![shared.multiply(&mut inner, node, own[0], panels)]
            } else {
                inner.copy(node, own)
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        region.graphs[0] = inner.finish(&Vec::from_iter(step.outputs.iter().map(|&output| values[output])));
        builder.region(region, operands)
    }

    fn shared<'m>(&self, step: &Module, feeds: &[Feed], node: &'m Node) -> Option<Shared<'m>> {
        let (axes, factor) = (contraction(node)?, &node.call()?.operands[1]);
        let is_fixed = feeds.get(origin(step, node.operands[1]).0.index()) == Some(&Feed::Fixed);
        (is_fixed && axes.batch[0].is_empty() && factor.dtype().is_differentiable()).then_some(())?;
        let free = factor.shape().other_axes(&axes.contract[1]).ok()?.to_vec();
        let (columns, width) = (
            free.iter().map(|&axis| factor.shape()[axis]).product::<usize>(),
            self.panel_bytes / factor.dtype().size(),
        );
        let (rows, panels) = (node.def.results[0].size().checked_div(columns)?, columns.div_ceil(width));
        // A product with a vector or with a few terms is a loop. Padding must add little work.
        let is_product = (2..=MOST_ROWS).contains(&rows) && factor.size() / columns > 4;
        (is_product && factor.size() >= self.thresholds.large && panels * width <= columns + columns / 8)
            .then_some(Shared { axes, factor, free, columns, panels, width })
    }
}

impl Shared<'_> {
    /// The factor with an axis for the panels, then its terms, and then an axis for the columns of a panel.
    fn pack(&self, builder: &mut Builder, factor: ValueId) -> ValueId {
        let (terms, shape) = (&self.axes.contract[1], self.factor.shape());
        let order = [&self.free[..], terms].concat();
        let map = IndexMap::following((0..order.len()).map(|axis| order.iter().position(|&own| own == axis)));
        let ordered = builder.view(factor, map, order.iter().map(|&axis| shape[axis]).collect());
        let with_terms = |first: &[usize]| {
            first.iter().copied().chain(terms.iter().map(|&axis| shape[axis])).collect::<Shape>()
        };
        let mut rows = vec![builder.reshape(ordered, with_terms(&[self.columns]))];
        if let padding @ 1.. = self.panels * self.width - self.columns {
            rows.push(builder.splat(Literal::ZERO, self.factor.with_shape(with_terms(&[padding]))));
        }
        let padded = builder.concatenate(&rows, 0);
        let panels = builder.reshape(padded, with_terms(&[self.panels, self.width]));
        builder.move_axis(panels, 1, terms.len() + 1)
    }

    fn multiply(&self, builder: &mut Builder, node: &Node, left: ValueId, panels: ValueId) -> ValueId {
        let (ty, contract) = (&node.def.results[0], &self.axes.contract);
        let axes = Contraction {
            contract: [contract[0].clone(), Vec::from_iter(1..=contract[1].len())],
            batch: Default::default(),
        };
        let rows = &ty.shape()[..ty.rank() - self.free.len()];
        let types = smallvec![ty.with_shape([rows, &[self.panels, self.width]].concat())];
        let product =
            builder.call_like(node, Body::Array(Class::Contract(axes)), smallvec![left, panels], types)[0];
        let padded = builder.reshape(product, [rows, &[self.panels * self.width]].concat().into());
        let kept = builder.slice(padded, rows.len(), 0..self.columns);
        builder.reshape(kept, ty.shape().clone())
    }
}
