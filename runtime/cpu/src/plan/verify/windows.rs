//! Checks that no block of a nest, and therefore no thread, accesses an element that another block writes.
//!
//! Two stores cannot collide: each is injective, and together they [cover](super::coverage) an array exactly once.

use primula_ir::prelude::*;

use crate::backend::Port;
use crate::lower::Dataflow;
use crate::nest::{Nest, Place};

pub(crate) fn nest(flow: &Dataflow, nest: &Nest) -> Result<()> {
    let bodies = || nest.passes.iter().map(|pass| &pass.runner.body);
    bodies().try_for_each(|body| super::body(flow, body))?;
    let written = FxHashSet::from_iter(bodies().flat_map(|body| body.writes()));
    let passed_on =
        FxHashSet::from_iter(bodies().flat_map(|body| body.reads()).filter(|array| written.contains(array)));
    let rows = nest.cut.rows;
    for pass in &nest.passes {
        let body = &pass.runner.body;
        let is_covered = pass.row_length.saturating_mul(rows) >= body.length;
        invariant!(is_covered, "the rows of a nest leave out part of a loop");
        for (number, layout) in body.accesses() {
            let (port, array) = (body.ports[number], body.ports[number].array());
            let has_own_rows = || {
                pass.row_length * rows == body.length
                    && layout.rows_within(flow.extent(port).0).is_multiple_of(rows)
            };
            match pass.places[number] {
                Place::Array(_) => {
                    invariant!(matches!(port, Port::Array(_)), "threads share the totals of {array}");
                    let is_apart = !passed_on.contains(&array) || has_own_rows();
                    invariant!(is_apart, "a block of {array} reaches into another");
                }
                Place::Block { .. } => invariant!(has_own_rows(), "a block of {array} reaches into another"),
                Place::Chunk { .. } => {
                    invariant!(!passed_on.contains(&array), "{array} is read before its chunks are combined")
                }
            }
        }
    }
    Ok(())
}
