//! Tests through the public API. They are one program, so that they link once.

mod declarations;
mod errors;
mod random_graphs;
mod support;
mod tape;
mod transforms;
