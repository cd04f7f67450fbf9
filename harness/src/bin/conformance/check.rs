//! Computes each field that a case has, and compares it.

use clap::ValueEnum;
use primula::CompileOptions;
use primula::prelude::{Graph, Tensor};

use crate::batched::{self, Mapped};
use crate::case::{Case, Stop};
use crate::eager::Eagerly;
use crate::emitted;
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
    /// Emitted Rust, compiled by rustc
    Rust,
    /// Emitted WGSL, validated by naga and Tint, and run by wgpu; needs the feature `wgsl`
    Wgsl,
    /// StableHLO, run by the PJRT plugin that PRIMULA_PJRT_PLUGIN names; needs the feature `xla`
    Xla,
}

pub enum Verdict {
    Passed,
    /// The numbers that are not as expected.
    Differs(Vec<String>),
    Failed(String),
    Skipped(String),
}

pub type Checker = Box<dyn Fn(&Case) -> Verdict>;

/// Does what a mode needs to do once for all cases.
pub fn checker<'a>(mode: Mode, cases: impl Iterator<Item = &'a Case>) -> anyhow::Result<Checker> {
    let one_way = |way: Box<dyn Way>| Box::new(move |case: &Case| check_one_way(case, &*way)) as Checker;
    let tape = |is_portable| {
        one_way(Box::new(Traced(move |graph: &Graph, inputs: &[&Tensor]| {
            graph.compile_with(&CompileOptions::new().portable(is_portable))?.run(inputs)
        })))
    };
    Ok(match mode {
        Mode::Tape => tape(false),
        Mode::Portable => tape(true),
        Mode::Reference => one_way(Box::new(Traced(Graph::interpret))),
        Mode::Vmap => Box::new(check_batched),
        Mode::Eager => one_way(Box::new(Eagerly)),
        Mode::Rust => {
            let compiled = emitted::compile(cases)?;
            one_way(Box::new(Traced(move |graph: &Graph, inputs: &[&Tensor]| compiled.run(graph, inputs))))
        }
        #[cfg(feature = "wgsl")]
        Mode::Wgsl => {
            let gpu = primula_examples::targets::Gpu::new()?;
            Box::new(move |case| crate::wgsl::check(case, &gpu))
        }
        #[cfg(not(feature = "wgsl"))]
        Mode::Wgsl => anyhow::bail!("this build cannot run WGSL; pass `--features wgsl` to cargo"),
        #[cfg(feature = "xla")]
        Mode::Xla => {
            let client = primula::xla::Client::new()?;
            Box::new(move |case| crate::xla::check(case, &client))
        }
        #[cfg(not(feature = "xla"))]
        Mode::Xla => anyhow::bail!("this build cannot run StableHLO; pass `--features xla` to cargo"),
    })
}

fn check_batched(case: &Case) -> Verdict {
    let faults = [Mapped::All, Mapped::Even, Mapped::Odd].into_iter().flat_map(|mapped| {
        let way = Traced(|graph: &Graph, inputs: &[&Tensor]| batched::run(graph, inputs, mapped));
        check_one_way(case, &way)
            .faults()
            .into_iter()
            .map(move |fault| format!("{fault} ({mapped:?} inputs mapped)"))
    });
    Verdict::of(faults.collect())
}

impl Verdict {
    fn of(faults: Vec<String>) -> Self {
        if faults.is_empty() { Self::Passed } else { Self::Differs(faults) }
    }

    pub fn faults(self) -> Vec<String> {
        match self {
            Self::Differs(faults) => faults,
            Self::Failed(fault) => vec![fault],
            Self::Passed | Self::Skipped(_) => Vec::new(),
        }
    }
}

pub fn check_one_way(case: &Case, way: &dyn Way) -> Verdict {
    check_excusing(case, way, &|_, _, _, _| false)
}

/// Whether an element may be wrong. It takes the name of a field, what is written there, the index and the size of the error.
pub type Excuse<'a> = &'a dyn Fn(&str, &Written, usize, f64) -> bool;

pub fn check_excusing(case: &Case, way: &dyn Way, is_excused: Excuse<'_>) -> Verdict {
    let mut faults = Vec::new();
    match (compare_fields(case, way, is_excused, &mut faults), case.error) {
        (Ok(()), false) | (Err(Stop::Refused(_)), true) => Verdict::of(faults),
        (Ok(()), true) => Verdict::Failed("error: expected one, but there was none".into()),
        (Err(Stop::Refused(error)), false) => Verdict::Failed(error.to_string()),
        (Err(Stop::Malformed(cause)), _) => Verdict::Failed(format!("malformed case: {cause}")),
        (Err(Stop::Broken(cause)), _) => Verdict::Failed(cause),
        (Err(Stop::Inexpressible(reason)), _) if faults.is_empty() => Verdict::Skipped(reason),
        (Err(Stop::Inexpressible(_)), _) => Verdict::Differs(faults),
    }
}

fn compare_fields(
    case: &Case,
    way: &dyn Way,
    is_excused: Excuse<'_>,
    faults: &mut Vec<String>,
) -> Result<(), Stop> {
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
            let mismatch = want.mismatch(got, case.rtol, case.atol, &|index, error| {
                is_excused(&field, want, index, error)
            })?;
            faults.extend(mismatch.map(|mismatch| field + &mismatch));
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
