//! Prints a module as StableHLO, one array op at a time.
//!
//! `builder` writes operations and regions, with the types and literals of `syntax`. `nodes` walks a module, and passes each node to
//! `maps`, `views`, `indexing`, `contract` or `control`. XLA has no errors at run time, so `status` turns each of ours into a result.
//! `signature` names and splits the inputs and outputs.

mod builder;
mod contract;
mod control;
mod indexing;
mod loops;
mod maps;
mod nodes;
mod signature;
mod status;
mod syntax;
mod views;

use std::fmt::Write;

use itertools::Itertools;
use primula_ir::Module;
use primula_ir::loops::Formulas;
use primula_ir::prelude::*;

use self::builder::Builder;
pub use self::signature::{Port, Split};
pub use self::status::Failures;
use self::syntax::quoted;
pub use self::syntax::tensor_type;
use crate::{Interface, Source};

/// The text of a module, with what a caller needs to run it.
pub struct StableHlo {
    /// The text.
    pub source: Source,
    /// The parameters of `main`.
    pub inputs: Vec<Port>,
    /// Its results, except the last, which is the status.
    pub outputs: Vec<Port>,
    /// What each status means.
    pub failures: Failures,
}

/// Prints a module whose function `main` computes `module`. `formulas` replaces the micro-ops that XLA lacks or defines otherwise.
pub fn to_stablehlo(module: &Module, interface: &Interface, formulas: Formulas) -> Result<StableHlo> {
    let [inputs, outputs] = signature::ports(module, interface)?;
    let devices = interface.devices;
    let mut builder = Builder::new(formulas);
    let arguments = builder.arguments(&module.input_types());
    let mut results = builder.module(module, arguments.clone())?;
    results.push(builder.status_vector());
    builder.end("return", &results);

    let messages = builder.failures.messages().map(|message| quoted(&message)).join(", ");
    let mut text = format!(
        "module @{} attributes {{mhlo.num_partitions = {devices} : i32, mhlo.num_replicas = 1 : i32, primula.failures = [{messages}]}} {{\n",
        quoted(&interface.name),
    );
    if devices > 1 {
        _ = writeln!(text, "  sdy.mesh @mesh = <[\"devices\"={devices}]>");
    }
    let status = Port { name: "status".into(), ty: Type::i64([2]), axis: None };
    let parameters = arguments
        .iter()
        .zip(&inputs)
        .map(|(value, port)| format!("\n    {value}: {}", port.declaration(devices)));
    let results = outputs.iter().chain([&status]).map(|port| format!("\n    {}", port.declaration(devices)));
    _ = writeln!(
        text,
        "  func.func public @main({}\n  ) -> ({}\n  ) {{",
        parameters.format(","),
        results.format(",")
    );
    _ = writeln!(text, "{}  }}\n{}}}", builder.block, builder.functions.text);
    let source = Source { text, workspace_words: 0, storage_buffers: 0 };
    Ok(StableHlo { source, inputs, outputs, failures: builder.failures })
}
