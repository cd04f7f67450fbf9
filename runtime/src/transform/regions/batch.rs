//! Batches a region. The result is the same region around batched graphs, unless its predicate is [`divergent`].

use itertools::izip;

use super::{divergent, serial};
use crate::graph::{Body, Call, Control, Feed, Graph, Marks, Region};
use crate::prelude::*;
use crate::trace::{graph_for, move_axis, push_region};
use crate::transform::batch::{self, Batch, Batched};

#[easy_ext::ext(RegionMap)]
pub(crate) impl Region {
    /// The graph that a [`Control::Map`] stands for.
    fn batched(&self) -> Result<Graph> {
        let example = self.graphs[0].inlined();
        // Report any node that failed to inline. Batching it would only wrap it in another map.
        for node in example.steps() {
            match (node.call(), node.region()) {
                (Some(call @ Call { body: Body::Linearized(linearized), .. }), _) => {
                    linearized.forward().map_err(|error| call.blame(error))?
                }
                (_, Some(region @ Self { control: Control::Map { .. }, .. })) => region.batched()?,
                _ => continue,
            };
        }
        let axes = Vec::from_iter(self.feeds.iter().map(|&feed| (feed == Feed::Sliced).then_some(0)));
        example.prune().vmap(self.control.extent().unwrap_or(0), &axes)
    }
}

pub(in crate::transform) fn batch(
    region: &Region,
    operands: &[Batched],
    mut batch: Batch,
) -> Result<Vec<Batched>> {
    let (mapped, size) = (region.dependents(operands.iter().map(|operand| operand.is_mapped)), batch.size);
    if batch.may_serialize && serial::is_cheaper_than_copies(region, &mapped) {
        if let Some(results) = serial::batch(region, operands, &mapped, size)? {
            return Ok(results);
        }
        batch.may_serialize = false;
    }
    let spread_if =
        |batched: Batched, is_mapped| if is_mapped { batched.spread(size) } else { Ok(batched.value) };
    let wires = izip!(operands, &region.feeds, &mapped.operands).map(|(&operand, &feed, &is_mapped)| {
        let value = spread_if(operand, is_mapped)?;
        Ok((if is_mapped && feed == Feed::Sliced { move_axis(value, 0, 1)? } else { value }, feed))
    });
    let wires = wires.collect::<Result<Vec<_>>>()?;
    let results = match region.control {
        Control::Cond if mapped.operands[0] => divergent::cond(region, &wires, &mapped, batch)?,
        Control::While { .. } if mapped.operands[0] => {
            divergent::while_loop(region, operands, &wires, batch)?
        }
        control => {
            let graphs = region.graphs.iter().map(|graph| {
                graph_for(&wires, |inputs| {
                    let outputs = batch::batch(graph, &tagged(inputs, &mapped), batch)?;
                    let outputs = outputs.into_iter().zip(&mapped.results);
                    outputs.map(|(output, &is_mapped)| spread_if(output, is_mapped)).collect()
                })
            });
            push_region(control, graphs.collect::<Result<_>>()?, &wires)?.to_vec()
        }
    };
    let results = izip!(results, region.sources(), mapped.results).map(|(value, source, is_mapped)| {
        let is_stacked = region.control.extent().is_some() && source.is_none();
        let value = if is_mapped && is_stacked { move_axis(value, 1, 0)? } else { value };
        Ok(Batched { value, is_mapped })
    });
    results.collect()
}

pub(super) fn tagged(values: &[ValueId], mapped: &Marks) -> Vec<Batched> {
    values.iter().zip(&mapped.operands).map(|(&value, &is_mapped)| Batched { value, is_mapped }).collect()
}
