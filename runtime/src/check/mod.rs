//! Checks of derivative rules: the test that each declaration generates, and the same checks for a whole graph.
//!
//! [`sample`] picks types and points for an op. [`derivative`] checks a graph at one point, against the finite
//! differences of [`difference`], and [`twin`] falls back on `f64` where those are too coarse in `f32`. [`linearity`]
//! checks a `transpose!`, and [`batching`] checks the op under `vmap`. [`numbers`] has their shared arithmetic.

mod batching;
mod derivative;
mod difference;
mod linearity;
mod numbers;
mod sample;
mod twin;

use self::derivative::{Checker, Evidence};
use self::numbers::show_all;
use self::sample::{Case, Sampler};
use crate::declare::{Form, Jvp, Primitive, Rng, Rule};
use crate::graph::Graph;
use crate::prelude::*;

/// Runs the checks of an op's generated test. Call it for an op that is declared inside a function,
/// where Rust runs no test.
///
/// In each element type, and with each subset of tangents absent, it compares the JVP with finite differences and the
/// VJP with the JVP, then does the same for the second derivative. It checks that each `transpose!` is of a linear map
/// and is its adjoint, that the kernel fits what `shape!` accepts, and that the tape and `vmap` agree with the kernel.
/// Samples are seeded, and those at a kink or outside the domain are left out. It is an error if none is left.
///
/// ```
/// # use primula::prelude::*;
/// primula::check_op::<primula::ops::Tanh>()?;
/// # Ok::<(), primula::Error>(())
/// ```
pub fn check_op<P: Primitive>() -> Result<()> {
    check_rule(P::RULE).map_err(|mut error| {
        if error.kind() == ErrorKind::WrongDerivative && matches!(P::RULE.0.jvp, Jvp::Reverse(_)) {
            error = error.with("note", "the rule to mend is the `vjp!`, which gives both modes");
        }
        error.within(format_args!("`{}` fails its check", P::RULE.name()))
    })
}

/// Checks a graph's first two derivatives at one point, by all its real and complex inputs, as
/// [`check_op`] does for an op. It is an error if the graph is not finite and smooth there.
pub fn check_graph(graph: &Graph, inputs: &[&Tensor]) -> Result<()> {
    let check = || {
        graph.interpret(inputs)?;
        let inputs = Vec::from_iter(inputs.iter().copied().cloned());
        let evidence = Checker::new(graph)?.check(&inputs, &mut Rng::new())?;
        let is_checked = evidence >= Evidence::Derivative;
        ensure!(is_checked, "no derivative could be checked here: try a point where it is smooth");
        Ok(())
    };
    check().map_err(|error| error.within("check_graph"))
}

fn check_rule(rule: &'static Rule) -> Result<()> {
    let Some(samples) = rule.0.samples else { return Ok(()) };
    let mut sampler = Sampler::new(rule, samples())?;
    let mut best = Evidence::None;
    for focus in sampler.foci() {
        let (mut found, mut has_derivative) = (Evidence::None, false);
        for case in sampler.cases(focus) {
            let evidence =
                check_case(rule, &case, &mut sampler).map_err(|error| error.with("call", &case))?;
            if evidence > Evidence::None {
                sampler.mark_used(&case);
            }
            found = found.max(evidence);
            has_derivative |= case.has_derivative();
        }
        if has_derivative && found < Evidence::Derivative {
            return Err(sampler.ask_for_samples(format_args!("no sample in {} is usable", focus.dtype)));
        }
        best = best.max(found);
    }
    let needed = if matches!(rule.0.jvp, Jvp::Zero) { Evidence::Value } else { Evidence::Derivative };
    match sampler.unused_param() {
        _ if best < needed => Err(sampler.ask_for_samples("no sample is usable")),
        Some(param) => Err(sampler.ask_for_samples(format_args!("no sample with {param} is usable"))),
        None => Ok(()),
    }
}

/// Checks one choice of types and parameters at several points.
fn check_case(rule: &'static Rule, case: &Case, sampler: &mut Sampler) -> Result<Evidence> {
    let (mut checker, mut evidence) = (None, Evidence::None);
    let (mut panic, mut has_run, mut points) = (None, false, Vec::new());
    for attempt in 0..sampler.points() {
        let point = match sampler.point(case, attempt)? {
            Ok(point) => point,
            Err(error) => {
                has_run |= error.kind() != ErrorKind::Panic;
                panic = Some(error.clone());
                sampler.last_rejection = Some(error);
                continue;
            }
        };
        has_run = true;
        let at = |error: Error| error.with("at", show_all(&point));
        for (_, group) in rule.linear_groups(point.len()) {
            linearity::check(case, &group, &point, &mut sampler.rng).map_err(at)?;
        }
        let checker = match &checker {
            Some(checker) => checker,
            None => checker.insert(Checker::new(&case.graph)?),
        };
        let found = checker.check(&point, &mut sampler.rng);
        let is_in_doubt = match &found {
            Ok(found) => *found == Evidence::None,
            Err(error) => error.kind() == ErrorKind::WrongDerivative,
        };
        let is_excused = is_in_doubt && twin::agrees_with_f64(case, &point);
        evidence = evidence.max(if is_excused { Evidence::Derivative } else { found.map_err(at)? });
        points.push(point);
    }
    batching::check(&case.graph, &points)?;
    match panic {
        // A panic at some points marks the edge of the domain. A panic at every point means that the shapes are wrong.
        Some(error) if !has_run && rule.form() == Form::Array => bail!(
            "`shape!` accepts these types, but the kernel does not: {error}\n\
             help: correct `shape!`, refuse such inputs there, or give valid samples with `check!`"
        ),
        _ => Ok(evidence),
    }
}
