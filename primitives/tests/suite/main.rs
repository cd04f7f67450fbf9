//! Tests through the public API. They are one program, so that they link once.

mod catalog;
mod conventions;
mod declarations;
mod einsum;
mod errors;
mod every_op;
mod fusion;
mod large;
mod memory;
mod op_reference;
mod random_graphs;
mod reverse_rules;
mod support;
mod tape;
mod threads;
mod transforms;
mod wrong_rules;
