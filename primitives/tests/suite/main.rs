//! Tests through the public API. They are one program, so that they link once.

mod batching;
mod catalog;
mod control_flow;
mod conventions;
mod declarations;
mod einsum;
mod errors;
mod every_op;
mod fusion;
mod grower;
mod jit;
mod large;
mod long_graphs;
mod memory;
mod op_reference;
mod random_graphs;
mod random_transforms;
mod reverse_rules;
mod simplify;
mod sparsity;
mod support;
mod tape;
mod threads;
mod transforms;
mod wrong_rules;
