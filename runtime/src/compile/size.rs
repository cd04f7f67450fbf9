//! Estimates the memory that a cached function holds.

use primula_ir::{Instr, Operation, Program};

use crate::graph::{Body, Graph};
use crate::prelude::*;

/// About what a function and its tape take, and what each of its nodes adds.
const FUNCTION_BYTES: usize = 12 << 10;
const NODE_BYTES: usize = 1 << 10;

/// About what a lane program takes, with its entry in a cache.
pub(crate) fn program_bytes(program: &Program) -> usize {
    NODE_BYTES / 2 + program.instrs.len() * size_of::<(Instr, DType)>()
}

/// About what a function of this many nodes takes.
pub(super) fn function_bytes(nodes: usize) -> usize {
    FUNCTION_BYTES + nodes * NODE_BYTES
}

impl Graph {
    /// The bytes of the graph and its compiled forms. A constant counts only if `is_own` holds for it.
    pub(crate) fn cached_bytes(&self, is_own: &mut dyn FnMut(&Tensor) -> bool) -> usize {
        self.node_bytes(is_own, &mut FxHashMap::default()).saturating_add(FUNCTION_BYTES)
    }

    fn node_bytes(
        &self,
        is_own: &mut dyn FnMut(&Tensor) -> bool,
        composites: &mut FxHashMap<*const Self, usize>,
    ) -> usize {
        let bytes = self.steps().map(|node| match &node.def.operation {
            Operation::Constant(tensor) if is_own(tensor) => tensor.type_ref().bytes(),
            Operation::Region(region) => region
                .graphs
                .iter()
                .map(|graph| graph.node_bytes(is_own, composites))
                .fold(0, usize::saturating_add),
            Operation::Call(call) if let Body::Composite(body) = &call.body => {
                composites.get(&std::ptr::from_ref(body)).copied().unwrap_or_else(|| {
                    let bytes = body.node_bytes(is_own, composites);
                    *composites.entry(body).or_insert(bytes)
                })
            }
            _ => NODE_BYTES,
        });
        bytes.fold(0, usize::saturating_add)
    }
}
