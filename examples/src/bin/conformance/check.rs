//! Computes each field that a case has, and compares it.

use clap::ValueEnum;
use primula::CompileOptions;
use primula::prelude::{Graph, Tensor};

use crate::batched::{self, Mapped};
use crate::case::{Case, Stop};
use crate::eager::Eagerly;
use crate::tensor::Written;
use crate::way::{Traced, Way};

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
    /// One op at a time, with `backward`
    Eager,
}

/// Everything that is wrong with a case's results.
pub fn check(case: &Case, mode: Mode) -> Vec<String> {
    let tape = |is_portable| {
        Traced(move |graph: &Graph, inputs: &[&Tensor]| {
            graph.compile_with(&CompileOptions::new().portable(is_portable))?.run(inputs)
        })
    };
    let batched = |mapped| {
        check_one_way(case, &Traced(|graph: &Graph, inputs: &[&Tensor]| batched::run(graph, inputs, mapped)))
            .into_iter()
            .map(move |fault| format!("{fault} ({mapped:?} inputs mapped)"))
    };
    match mode {
        Mode::Tape => check_one_way(case, &tape(false)),
        Mode::Portable => check_one_way(case, &tape(true)),
        Mode::Reference => check_one_way(case, &Traced(Graph::interpret)),
        Mode::Vmap => [Mapped::All, Mapped::Even, Mapped::Odd].into_iter().flat_map(batched).collect(),
        Mode::Eager => check_one_way(case, &Eagerly),
    }
}

fn check_one_way(case: &Case, way: &dyn Way) -> Vec<String> {
    let mut faults = Vec::new();
    match (compare_fields(case, way, &mut faults), case.error) {
        (Ok(()), false) | (Err(Stop::Refused(_)), true) => {}
        (Ok(()), true) => faults.push("error: expected one, but there was none".into()),
        (Err(Stop::Refused(error)), false) => faults.push(error.to_string()),
        (Err(Stop::Malformed(cause)), _) => faults.push(format!("malformed case: {cause}")),
    }
    faults
}

fn compare_fields(case: &Case, way: &dyn Way, faults: &mut Vec<String>) -> Result<(), Stop> {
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
    let cotangent = || Ok::<_, Stop>(needed(case.cotangent.as_ref(), "cotangent")?.rounded()?);

    let inputs = &rounded(&case.inputs)?;
    let result = way.value(case, inputs)?;
    if value.is_some() {
        compare("value", &[result], value.as_slice())?;
    }
    if jvp.is_some() || case.error && case.tangents.is_some() {
        let tangent = way.jvp(case, inputs, wrt()?, &tangents()?)?;
        compare("jvp", &[tangent][..jvp.iter().len()], jvp.as_slice())?;
    }
    if vjp.is_some() || case.error && case.cotangent.is_some() {
        let cotangents = way.vjp(case, inputs, wrt()?, &cotangent()?)?;
        vjp.iter().try_for_each(|vjp| compare("vjp", &cotangents, vjp))?;
    }
    if let Some(hvp) = hvp {
        compare("hvp", &way.hvp(case, inputs, wrt()?, &cotangent()?, &tangents()?)?, hvp)?;
    }
    Ok(())
}

fn needed<T>(field: Option<T>, name: &str) -> Result<T, Stop> {
    field.ok_or_else(|| Stop::Malformed(format!("a derivative needs `{name}`")))
}

fn rounded(tensors: &[Written]) -> Result<Vec<Tensor>, Stop> {
    Ok(tensors.iter().map(Written::rounded).collect::<primula::Result<_>>()?)
}
