//! From a module to a procedure: runs lowering and fusion, chooses each step's code, and assigns memory.
//!
//! [`draft`] turns each fused group into a step, and recurses into a [`region`]. [`order`] delays the steps that take
//! memory, and [`in_place`] drops the copies before updates. [`arena`] gives each remaining array its memory, and [`verify`] checks the result.

mod arena;
mod draft;
mod in_place;
mod order;
mod region;
pub(crate) mod verify;

use primula_ir::Module;
use primula_ir::prelude::*;

use crate::backend::Target;
use crate::fuse;
use crate::lower::{self, Caller};
use crate::memory::ArrayId;
use crate::run::{Home, Procedure};

impl Procedure {
    pub fn new(module: &Module, caller: &Caller<'_>, target: &mut Target) -> Result<Self> {
        let mut flow = lower::lower(module, caller, target)?;
        let fusion = fuse::fuse(&flow, target.thresholds);
        let steps = draft::steps(&mut flow, &fusion, target)?;
        let mut steps = order::allocate_late(&flow, steps, target.thresholds.large);
        let aliases = in_place::drop_copies(&flow, &mut steps, caller.in_place);
        let (homes, arena_bytes) = arena::assign(&flow, &mut steps, &aliases)?;
        let is_computed = |&(index, array): &(usize, ArrayId)| match homes[array] {
            Home::Output(first) => first == index,
            _ => false,
        };
        let (computed, copied) = flow.outputs.iter().copied().enumerate().partition(is_computed);
        let outputs = flow.outputs.iter().copied().zip(module.output_types()).collect();
        let input_types =
            flow.arrays.values().take(module.input_count).map(|input| input.ty.clone()).collect();
        let aliases = aliases.into_iter().collect();
        let procedure = Self { input_types, outputs, steps, homes, arena_bytes, computed, copied, aliases };
        verify::procedure(&flow, &procedure)?;
        Ok(procedure)
    }
}
