//! Rewrites of a module that suit a processor with caches, before it is lowered.
//!
//! [`branches`] turns a cheap `cond` into selects. [`products`] merges sums of matrix products into one product, over a batch or over the
//! steps of a loop, and [`panels`] packs a factor that those steps share. [`scatters`] merges sums of scatters.
//! [`widen`] keeps a long sparse gradient in double precision. [`across`] vectorizes tiny arrays across their batch.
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
mod scatters;
mod strips;
mod widen;

use primula_ir::prelude::*;
use primula_ir::ssa::Accumulations;
use primula_ir::{Module, Node, Region, Values};

use self::axes::broadcast_iota;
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
    /// Whether the module that is being rewritten runs inside a loop.
    pub is_in_loop: bool,
}

impl Rewriter {
    /// `sums` lists the inputs that are running totals of a transposed loop's gradients. No other sum may be reordered, since a
    /// backward pass also computes primal values again.
    pub fn module(&mut self, module: &Module, sums: &[usize]) -> Module {
        let module = self.nodes(module, sums);
        let module = self.in_strips(self.across_batches(module));
        match Groups::of_epilogues(&module, self.thresholds) {
            Some(groups) => self.strip_mined(&module, &groups),
            None => module,
        }
    }

    /// Applies the rewrites that replace one node.
    fn nodes(&mut self, module: &Module, sums: &[usize]) -> Module {
        let may_change = |node: &Node| {
            node.region().is_some()
                || products::contraction(node).is_some()
                || scatters::indexing(node).is_some()
        };
        if !module.steps().any(may_change) {
            return module.clone();
        }
        let (mut builder, uses) = (Builder::default(), module.use_counts());
        let mut values = module.table(builder.inputs(module.input_types()));
        let accumulations = (!sums.is_empty()).then(|| Accumulations::new(module));
        let chains = sums.iter().filter_map(|&input| accumulations.as_ref()?.chain(input));
        let additions = FxHashMap::from_iter(chains.flat_map(|chain| chain.additions));
        for node in module.steps() {
            builder.site = node.site;
            let operands = node.map_operands(|operand| values[operand]);
            let results = match node.region() {
                Some(region) => {
                    let sums = node.results().filter_map(|result| additions.get(&result).copied());
                    self.region(&mut builder, region, operands, sums.collect())
                }
                None => products::sum_over_batch(&mut builder, node, &operands, &uses)
                    .or_else(|| scatters::sum_over_batch(&mut builder, module, node, &values, &uses))
                    .or_else(|| broadcast_iota(&mut builder, node))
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
        mut operands: Values,
        mut sums: Vec<usize>,
    ) -> Values {
        let (totals, results): (Vec<_>, Vec<_>) =
            widen::accumulators(region, self.is_in_loop).into_iter().unzip();
        if !totals.is_empty() {
            for &at in &totals {
                operands[at] = builder.convert(operands[at], widen::wide(&builder.ty(operands[at])).dtype());
            }
            let mut outputs = self.region(builder, &widen::region(region, &totals), operands, sums);
            let types = region.result_types();
            results.into_iter().for_each(|at| outputs[at] = builder.convert(outputs[at], types[at].dtype()));
            return outputs;
        }
        sums.extend(region.long_sums().into_iter().map(|(operand, _)| operand));
        // One scan over strips could tie the work of two sweeps together.
        let rewrite = if region.last_sweep() > 0 { Self::nodes } else { Self::module };
        let was_in_loop = self.is_in_loop;
        self.is_in_loop |= region.control.is_loop();
        let region =
            region.with_graphs(region.graphs.iter().map(|graph| rewrite(self, graph, &sums)).collect());
        self.is_in_loop = was_in_loop;
        branches::as_selects(builder, &region, &operands, &sums, self.thresholds)
            .or_else(|| self.sum_over_steps(builder, &region, &operands))
            .unwrap_or_else(|| self.with_panels(builder, region, operands))
    }
}
