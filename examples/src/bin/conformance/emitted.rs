//! Runs the cases through emitted code.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

use primula::prelude::{Graph, Tensor};
use primula_examples::targets::Compiled;

use crate::case::{Case, Stop};
use crate::check::check_one_way;
use crate::way::Traced;

/// Compiles every graph that the cases ask for, which a run on the reference interpreter shows.
pub fn compile<'a>(cases: impl Iterator<Item = &'a Case>) -> anyhow::Result<Compiled> {
    let graphs = RefCell::new(Vec::new());
    let noting = Traced(|graph: &Graph, inputs: &[&Tensor]| {
        graphs.borrow_mut().push(graph.clone());
        graph.interpret(inputs)
    });
    for case in cases {
        // A panic is reported when the case is checked.
        drop(panic::catch_unwind(AssertUnwindSafe(|| check_one_way(case, &noting))));
    }
    Compiled::new(&graphs.into_inner())
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        error.downcast::<primula::Error>().map_or_else(|other| Self::Broken(format!("{other:#}")), Self::from)
    }
}

/// A case that needs a type which WGSL lacks is skipped. So is one that goes wrong on numbers which WGSL need not have.
#[cfg(feature = "wgsl")]
pub fn check_wgsl(case: &Case, gpu: &primula_examples::targets::Gpu) -> crate::check::Verdict {
    use crate::check::Verdict;

    let run = |graph: &Graph, inputs: &[&Tensor]| match gpu.run(graph, inputs).map_err(Stop::from) {
        Err(Stop::Refused(error)) if error.to_string().contains("WGSL has no") => {
            Err(Stop::Inexpressible(error.to_string()))
        }
        outcome => outcome,
    };
    let optional = [&case.value, &case.jvp, &case.cotangent].into_iter().flatten();
    let lists = [&case.tangents, &case.vjp, &case.hvp].into_iter().flatten().flatten();
    let is_unusual =
        case.inputs.iter().chain(optional).chain(lists).any(|tensor| tensor.is_beyond_normal_singles());
    match check_one_way(case, &Traced(run)) {
        Verdict::Differs(_) if is_unusual => Verdict::Skipped(
            "it depends on an infinity, a NaN or a subnormal, which WGSL need not keep".into(),
        ),
        verdict => verdict,
    }
}
