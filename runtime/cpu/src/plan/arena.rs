//! Assigns memory to arrays. Temporaries whose live ranges do not overlap share bytes of one arena.

use primula_ir::out_of_memory;
use primula_ir::prelude::*;

use super::in_place::Aliases;
use crate::backend::Port;
use crate::lower::{Dataflow, Origin};
use crate::memory::{ArrayId, pack};
use crate::run::{Home, Homes, Step};

/// Gives each array a home, and records in each step which arrays it must zero first. Also returns the arena's size.
pub(super) fn assign(flow: &Dataflow, steps: &mut [Step], aliases: &Aliases) -> Result<(Homes, usize)> {
    let homes = flow.arrays.values().map(|array| match &array.origin {
        Origin::Input(index) => Home::Input(*index),
        Origin::Constant(tensor) => Home::Constant(tensor.clone()),
        Origin::Computed | Origin::Zeros | Origin::Stack => Home::Nowhere,
    });
    let mut homes: Homes = homes.collect();
    for (index, &output) in flow.outputs.iter().enumerate() {
        if let Home::Nowhere = homes[output] {
            homes[output] = Home::Output(index);
        }
    }

    let mut is_written = flow.arrays.table(false);
    for step in steps.iter_mut() {
        let new =
            step.writes.iter().copied().filter(|&array| !std::mem::replace(&mut is_written[array], true));
        step.clears = new.filter(|&array| matches!(flow.arrays[array].origin, Origin::Zeros)).collect();
    }
    let is_temporary = |array: &ArrayId| matches!(homes[*array], Home::Nowhere);
    let uses = steps.iter().map(|step| {
        let owners = step.arrays().map(|array| *aliases.get(&array).unwrap_or(&array));
        owners.filter(is_temporary).map(Port::Array).collect()
    });
    let ty = |port: Port| &flow.arrays[port.array()].ty;
    let packing =
        pack(&Vec::from_iter(uses), &|port| ty(port).bytes()).map_err(|port| out_of_memory(ty(port)))?;
    packing.ranges.into_iter().for_each(|(port, bytes)| homes[port.array()] = Home::Arena(bytes));
    Ok((homes, packing.bytes))
}
