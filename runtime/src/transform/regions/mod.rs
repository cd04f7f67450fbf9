//! Transforms of regions (branches, loops and checkpoints). Each transforms the region's graphs and rewires them.
//! [`batch`](mod@batch), [`forward`] and [`transpose`] serve the passes of those names. [`unzip`](mod@unzip) separates
//! primal from linear results before a graph is cut or transposed, and [`prune`] removes dead results.
//! [`coalesce`] merges a nest of loops that would save a large array at each step, as [`footprint`] estimates.
//! [`bounded`] turns a transposed `while_loop` into scans, [`unroll`] groups its steps into blocks, and [`late_terms`] keeps large arrays off its stacks.
//! If a predicate differs between examples, [`divergent`] runs the region under a mask, with the help of [`predicate`], [`safe_rules`] and [`join`], or
//! [`serial`] runs it on one example at a time, which [`rebatch`] may undo. [`selected_updates`] uses the same masks for a `select` of a whole table.

mod batch;
mod bounded;
mod coalesce;
mod counted;
mod divergent;
mod footprint;
mod forward;
mod join;
mod late_terms;
mod predicate;
mod prune;
mod rebatch;
mod safe_rules;
mod selected_updates;
mod serial;
mod transpose;
mod unroll;
mod unzip;

pub(crate) use self::batch::RegionMap;
pub(super) use self::batch::batch;
pub(crate) use self::bounded::as_scans;
pub(super) use self::footprint::origin;
pub(super) use self::forward::push_forward;
pub(super) use self::transpose::pull_back;
pub(super) use self::unzip::unzip;
use crate::graph::{Builder, Graph, Region, Values};
use crate::prelude::*;

impl Graph {
    /// A copy in which `replace` adds the nodes that stand for each region, given its operands.
    fn with_regions_replaced(
        &self,
        replace: fn(&mut Builder, &Region, &[ValueId]) -> Result<Values>,
    ) -> Result<Self> {
        let mut builder = Builder::new(self.roles);
        let inputs = Vec::from_iter(self.input_types().into_iter().map(|ty| builder.input(ty)));
        let outputs = self.walk(&inputs, |node, operands| match node.region() {
            Some(region) => replace(builder.visit(node), region, operands),
            None => Ok(builder.visit(node).push(&node.def, operands.into())),
        });
        Ok(builder.finish(&outputs?))
    }
}
