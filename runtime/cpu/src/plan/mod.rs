//! From a module to a procedure: runs lowering and fusion, chooses each step's code, and assigns memory.
//!
//! [`draft`] turns each fused group into a step, and recurses into a [`region`]. [`order`] delays the steps that take
//! memory, and [`in_place`] drops the copies before updates. [`arena`] gives each remaining array its memory, and [`verify`] checks the result.
//! [`resize`] reuses the steps for other extents.

mod arena;
mod draft;
mod in_place;
mod order;
mod region;
mod resize;
pub(crate) mod verify;

use primula_ir::Module;
use primula_ir::prelude::*;

use self::in_place::Aliases;
pub(crate) use self::resize::{LARGEST_FIXED, takes_whole_arrays};
use crate::backend::Target;
use crate::fuse;
use crate::lower::{self, Caller, Dataflow};
use crate::memory::ArrayId;
use crate::run::{Home, Procedure, Step};

impl Procedure {
    pub fn new(module: &Module, caller: &Caller<'_>, target: &mut Target) -> Result<Self> {
        Ok(Self::with_flow(module, caller, target)?.0)
    }

    /// Also returns the dataflow that it was planned from.
    pub fn with_flow(module: &Module, caller: &Caller<'_>, target: &mut Target) -> Result<(Self, Dataflow)> {
        let mut flow = lower::lower(module, caller, target)?;
        let fusion = fuse::fuse(&flow, target.thresholds);
        let steps = draft::steps(&mut flow, &fusion, target)?;
        let mut steps = order::allocate_late(&flow, steps, target.thresholds.large);
        let aliases = in_place::drop_copies(&flow, &mut steps, caller.in_place);
        Ok((Self::of_steps(&flow, steps, aliases, module.input_count, module.output_types())?, flow))
    }

    fn of_steps(
        flow: &Dataflow,
        mut steps: Vec<Step>,
        aliases: Aliases,
        input_count: usize,
        output_types: Vec<Type>,
    ) -> Result<Self> {
        let (homes, arena_bytes) = arena::assign(flow, &mut steps, &aliases)?;
        let is_computed = |&(index, array): &(usize, ArrayId)| match homes[array] {
            Home::Output(first) => first == index,
            _ => false,
        };
        let (computed, copied) = flow.outputs.iter().copied().enumerate().partition(is_computed);
        let outputs = flow.outputs.iter().copied().zip(output_types).collect();
        let input_types = flow.arrays.values().take(input_count).map(|input| input.ty.clone()).collect();
        let aliases = aliases.into_iter().collect();
        let procedure = Self { input_types, outputs, steps, homes, arena_bytes, computed, copied, aliases };
        verify::procedure(flow, &procedure)?;
        Ok(procedure)
    }
}
