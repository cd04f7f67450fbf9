//! Computes each field that a case has, and compares it.

use clap::ValueEnum;
use primula::CompileOptions;
use primula::prelude::{Graph, Tensor};

use crate::batched::{self, Mapped};
use crate::case::{Case, Stop};
use crate::program;
use crate::tensor::Written;

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// The compiled tape
    Tape,
    /// The compiled tape, without machine code
    Portable,
    /// The reference interpreter
    Reference,
    /// The compiled tape, in three batches that map different inputs along different axes
    Vmap,
}

/// One of the ways in which a mode runs a case.
#[derive(Clone, Copy)]
enum Way {
    Tape { is_portable: bool },
    Reference,
    Batched(Mapped),
}

impl Way {
    fn run(self, graph: &Graph, inputs: &[&[Tensor]]) -> primula::Result<Vec<Tensor>> {
        let inputs = Vec::from_iter(inputs.iter().copied().flatten());
        match self {
            Self::Tape { is_portable } => {
                graph.compile_with(&CompileOptions::new().portable(is_portable))?.run(&inputs)
            }
            Self::Batched(mapped) => batched::run(graph, &inputs, mapped),
            Self::Reference => graph.interpret(&inputs),
        }
    }
}

/// Everything that is wrong with a case's results.
pub fn check(case: &Case, mode: Mode) -> Vec<String> {
    let batched = |mapped| {
        check_one_way(case, Way::Batched(mapped))
            .into_iter()
            .map(move |fault| format!("{fault} ({mapped:?} inputs mapped)"))
    };
    match mode {
        Mode::Tape => check_one_way(case, Way::Tape { is_portable: false }),
        Mode::Portable => check_one_way(case, Way::Tape { is_portable: true }),
        Mode::Reference => check_one_way(case, Way::Reference),
        Mode::Vmap => [Mapped::All, Mapped::Even, Mapped::Odd].into_iter().flat_map(batched).collect(),
    }
}

fn check_one_way(case: &Case, way: Way) -> Vec<String> {
    let mut faults = Vec::new();
    match (compare_fields(case, way, &mut faults), case.error) {
        (Ok(()), false) | (Err(Stop::Refused(_)), true) => {}
        (Ok(()), true) => faults.push("error: expected one, but there was none".into()),
        (Err(Stop::Refused(error)), false) => faults.push(error.to_string()),
        (Err(Stop::Malformed(cause)), _) => faults.push(format!("malformed case: {cause}")),
    }
    faults
}

fn compare_fields(case: &Case, way: Way, faults: &mut Vec<String>) -> Result<(), Stop> {
    let Case { value, jvp, vjp, hvp, .. } = case;
    let has_results = value.is_some() || jvp.is_some() || vjp.is_some() || hvp.is_some();
    if has_results == case.error {
        return Err(Stop::Malformed(
            "it needs either `error`, or some of `value`, `jvp`, `vjp` and `hvp`".into(),
        ));
    }
    let mut compare = |field: &str, got: &[Tensor], want: &[Written]| {
        if got.len() != want.len() {
            return Err(Stop::Malformed(format!("`{field}` needs one tensor for each of `wrt`")));
        }
        for (index, (got, want)) in got.iter().zip(want).enumerate() {
            let field =
                if matches!(field, "vjp" | "hvp") { format!("{field}[{index}]") } else { field.into() };
            faults.extend(want.mismatch(got, case.rtol, case.atol)?.map(|mismatch| field + &mismatch));
        }
        Ok(())
    };
    let wrt = || needed(case.wrt.as_deref(), "wrt");
    let tangents = || rounded(needed(case.tangents.as_deref(), "tangents")?);
    let cotangent = || rounded(needed(case.cotangent.as_ref().map(std::slice::from_ref), "cotangent")?);

    let inputs = rounded(&case.inputs)?;
    let graph = program::graph(&case.program, inputs.iter().map(Tensor::ty).collect())?;
    let graph = if case.strong_zeros { graph.with_strong_zeros() } else { graph };
    let result = way.run(&graph, &[&inputs])?;
    if value.is_some() {
        compare("value", &result, value.as_slice())?;
    }
    if jvp.is_some() || case.error && case.tangents.is_some() {
        let results = way.run(&graph.jvp(wrt()?)?, &[&inputs, &tangents()?])?;
        compare("jvp", &results[1..][..jvp.iter().len()], jvp.as_slice())?;
    }
    if vjp.is_some() || case.error && case.cotangent.is_some() {
        let results = way.run(&graph.vjp(wrt()?)?, &[&inputs, &cotangent()?])?;
        vjp.iter().try_for_each(|vjp| compare("vjp", &results[1..], vjp))?;
    }
    if let Some(hvp) = hvp {
        let results = way.run(&graph.vjp(wrt()?)?.jvp(wrt()?)?, &[&inputs, &cotangent()?, &tangents()?])?;
        compare("hvp", &results[wrt()?.len() + 2..], hvp)?;
    }
    Ok(())
}

fn needed<T>(field: Option<T>, name: &str) -> Result<T, Stop> {
    field.ok_or_else(|| Stop::Malformed(format!("a derivative needs `{name}`")))
}

fn rounded(tensors: &[Written]) -> Result<Vec<Tensor>, Stop> {
    Ok(tensors.iter().map(Written::rounded).collect::<primula::Result<_>>()?)
}
