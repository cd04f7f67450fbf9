//! Rewrites of a module that suit a processor with caches, before it is lowered.
//!
//! [`branches`] turns a cheap `cond` into selects. [`products`] merges sums of matrix products into one product, over a batch or over the
//! steps of a loop, and [`panels`] packs a factor that those steps share. [`across`] vectorizes tiny arrays across their batch.
//! [`strips`] computes a large value and its readers a few rows at a time, for the [`groups`] and the [`epilogues`] that allow it, whose
//! [`axes`] it follows. They all add nodes through a [`builder`].

mod across;
mod axes;
mod branches;
mod builder;
mod epilogues;
mod groups;
mod panels;
mod products;
mod strips;

use primula_ir::prelude::*;
use primula_ir::{Control, Module, Region, Values};

use self::builder::Builder;
use self::groups::Groups;
use crate::options::Thresholds;

pub(crate) struct Rewriter {
    pub thresholds: Thresholds,
    pub has_fma: bool,
    /// The size of a line of a packed factor.
    pub panel_bytes: usize,
    /// Whether some value is now computed in two places, which must give the same bits.
    pub recomputes: bool,
}

impl Rewriter {
    /// `is_transposed` says whether the module runs within the backward pass of a loop.
    pub fn module(&mut self, module: &Module, is_transposed: bool) -> Module {
        let module = self.nodes(module, is_transposed);
        let module = self.in_strips(self.across_batches(module));
        match Groups::of_epilogues(&module, self.thresholds) {
            Some(groups) => self.strip_mined(&module, &groups),
            None => module,
        }
    }

    /// Applies the rewrites that replace one node.
    fn nodes(&mut self, module: &Module, is_transposed: bool) -> Module {
        if module.steps().all(|node| node.region().is_none() && products::contraction(node).is_none()) {
            return module.clone();
        }
        let (mut builder, uses) = (Builder::default(), module.use_counts());
        let mut values = module.table(builder.inputs(module.input_types()));
        for node in module.steps() {
            builder.site = node.site;
            let operands = node.map_operands(|operand| values[operand]);
            let results = match node.region() {
                Some(region) => self.region(&mut builder, region, operands, is_transposed),
                None => products::sum_over_batch(&mut builder, node, &operands, &uses)
                    .unwrap_or_else(|| builder.copy(node, operands)),
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        builder.finish(&Vec::from_iter(module.outputs.iter().map(|&output| values[output])))
    }

    fn region(
        &mut self,
        builder: &mut Builder,
        region: &Region,
        operands: Values,
        is_transposed: bool,
    ) -> Values {
        let is_swept = region.last_sweep() > 0;
        let is_transposed =
            is_transposed || is_swept || matches!(region.control, Control::Scan { is_transposed: true, .. });
        // One scan over strips could tie the work of two sweeps together.
        let rewrite = if is_swept { Self::nodes } else { Self::module };
        let region = region
            .with_graphs(region.graphs.iter().map(|graph| rewrite(self, graph, is_transposed)).collect());
        branches::as_selects(builder, &region, &operands, is_transposed, self.thresholds)
            .or_else(|| self.sum_over_steps(builder, &region, &operands))
            .unwrap_or_else(|| self.with_panels(builder, region, operands))
    }
}
