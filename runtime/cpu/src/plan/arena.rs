//! Assigns memory to arrays. Temporaries whose live ranges do not overlap share bytes of one arena.

use primula_ir::out_of_memory;
use primula_ir::prelude::*;

use super::in_place::Aliases;
use crate::lower::{Dataflow, Origin};
use crate::memory::{ArrayId, pack};
use crate::run::{Home, Plan, Step};

impl Plan {
    /// Gives each array a home, and records in each step which arrays it must zero first.
    pub fn new(flow: &Dataflow, steps: &mut [Step], aliases: &Aliases) -> Result<Self> {
        let homes = flow.arrays.values().map(|array| match &array.origin {
            Origin::Input(index) => Home::Input(*index),
            Origin::Constant(tensor) => Home::Constant(tensor.clone()),
            Origin::Computed | Origin::Zeros => Home::Nowhere,
        });
        let mut homes: IdVec<ArrayId, Home> = homes.collect();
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
            step.arrays().map(|array| *aliases.get(&array).unwrap_or(&array)).filter(is_temporary).collect()
        });
        let packing = pack(&Vec::from_iter(uses), |&array| flow.arrays[array].ty.bytes())
            .map_err(|array| out_of_memory(&flow.arrays[array].ty))?;
        packing.ranges.into_iter().for_each(|(array, bytes)| homes[array] = Home::Arena(bytes));
        Ok(Self { homes, arena_bytes: packing.bytes })
    }
}
